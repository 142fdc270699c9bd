% Five frames of a shortest path to the target, which is in cell 2. There the agent stays.
% The board:  0 1 2
%             3 4 5
%             6 7 8
nn(net, [Frame], Cell, [0,1,2,3,4,5,6,7,8]) :: at(Frame, Cell).

up(From, To)    :- From > 2,       To is From - 3.
right(From, To) :- From mod 3 < 2, To is From + 1.

% next(Priority, From, To): make the preferred move if it is possible, else the other one.
next(up_first,    From, To) :- up(From, To).
next(up_first,    From, To) :- \+ up(From, _), right(From, To).
next(right_first, From, To) :- right(From, To).
next(right_first, From, To) :- \+ right(From, _), up(From, To).
next(_, 2, 2).

follows(_, 0, Cell) :- at(0, Cell).
follows(Priority, T, To) :-
    T > 0, Before is T - 1,
    follows(Priority, Before, From), next(Priority, From, To), at(T, To).

path(Priority) :- follows(Priority, 4, _).

query(path(up_first)).
query(path(right_first)).
