% Two frames, and the move that the agent made between them.
% The board:  0 1 2
%             3 4 5
%             6 7 8
nn(net, [Frame], Cell, [0,1,2,3,4,5,6,7,8]) :: at(Frame, Cell).

step(up,    From, To) :- From > 2,       To is From - 3.
step(down,  From, To) :- From < 6,       To is From + 3.
step(left,  From, To) :- From mod 3 > 0, To is From - 1.
step(right, From, To) :- From mod 3 < 2, To is From + 1.

move(Move) :- at(0, From), step(Move, From, To), at(1, To).
legal :- move(_).

query(move(_)).
