% Seven frames of a shortest walk to another goal, around a wall.
% The board:  0 1 2
%             3 4 5
%             6 7 8
nn(net, [Frame], Cell, [0,1,2,3,4,5,6,7,8]) :: at(Frame, Cell).

goal(0).
wall(3).
wall(4).

cell(C) :- between(0, 8, C), \+ wall(C).
beside(A, B) :- between(0, 8, A), cell(B), 1 =:= abs(A // 3 - B // 3) + abs(A mod 3 - B mod 3).

% within(Cell, N): the goal is at most N moves away.
within(C, _) :- goal(C).
within(C, N) :- N > 0, M is N - 1, beside(C, Next), within(Next, M).

% The policy: stay at the goal, else step to a cell that is nearer to it.
next(C, C) :- goal(C).
next(From, To) :- beside(From, To), between(0, 8, N), within(To, N), \+ within(From, N).

follows(0, Cell) :- at(0, Cell).
follows(T, To) :- T > 0, Before is T - 1, follows(Before, From), next(From, To), at(T, To).

walk :- follows(6, _).

query(walk).
