% The sum of two digits from 0 to 2 (Appendix F).
nn(net, [Slot], D, [0,1,2]) :: digit(Slot, D).

sum(S) :- digit(0, A), digit(1, B), S is A + B.

query(sum(_)).
