% The left digit to the power of the right one. Zero to the power of zero is 1.
nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).

power(R) :- digit(0, A), digit(1, B), R is A ** B.

query(power(_)).
