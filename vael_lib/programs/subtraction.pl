% The left digit less the right one.
nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).

difference(R) :- digit(0, A), digit(1, B), R is A - B.

query(difference(_)).
