% Two handwritten digits and their sum. The network gives the probabilities of digit/2.
nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).

sum(S) :- digit(0, A), digit(1, B), S is A + B.

query(sum(_)).
