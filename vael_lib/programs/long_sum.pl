% The sum of two numbers of four digits, added column by column as on paper.
% Slots 0 to 3 hold the first number and slots 4 to 7 the second, most significant digit first.
nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).

% column(Position, Total): the two digits of a column and the carry into it add up to Total.
% Position 1 is the thousands and position 4 the units.
column(Position, Total) :-
    between(1, 4, Position),
    carry(Position, Carry), pair(Position, Sum), Total is Sum + Carry.

pair(Position, Sum) :-
    Upper is Position - 1, Lower is Position + 3,
    digit(Upper, A), digit(Lower, B), Sum is A + B.

% carry(Position, Carry): what the column to the right passes on.
carry(4, 0).
carry(Position, Carry) :-
    Position < 4, Right is Position + 1, column(Right, Total), Carry is Total // 10.

% result(Position, Digit): the five digits of the sum, most significant first, from position 0.
result(0, Digit) :- carry(0, Digit).
result(Position, Digit) :- column(Position, Total), Digit is Total mod 10.

query(result(_, _)).
