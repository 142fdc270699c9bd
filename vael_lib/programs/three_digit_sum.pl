% A correct sum of three-digit numbers: ABC + DEF = GHI, in slots 0 to 8 from left to right.
nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).

% column(Slot, In, Out): the column with Slot at its top is right, given the carries in and out.
column(Slot, In, Out) :-
    Middle is Slot + 3, Bottom is Slot + 6,
    digit(Slot, A), digit(Middle, B),
    Total is A + B + In, Out is Total // 10, C is Total mod 10,
    digit(Bottom, C).

% Nothing is carried into the units or out of the hundreds.
ok :- column(2, 0, Tens), column(1, Tens, Hundreds), column(0, Hundreds, 0).

query(ok).
