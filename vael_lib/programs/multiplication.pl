% The product of two digits.
nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).

product(R) :- digit(0, A), digit(1, B), R is A * B.

query(product(_)).
