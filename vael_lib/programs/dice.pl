% Dice anywhere in a photograph, labelled with their total. See docs/objects.md.
nn(net, [Object], Face, [none, 1, 2, 3, 4, 5, 6]) :: die(Object, Face).

% Up to 25 dice. They fill the slots from 0, from left to right, and the other slots hold none.
objects(25).

% A face stays the same when a die is turned, is seen in a mirror, or has other colours.
same_under(turns).
same_under(mirrors).
same_under(colours).

points(Object, 0) :- die(Object, none).
points(Object, Face) :- die(Object, Face), Face \= none.

% The running total: the first K slots add up to Total. One slot at a time keeps the circuit small.
running(0, 0).
running(K, Total) :-
    K > 0, Last is K - 1,
    running(Last, Before), points(Last, Points), Total is Before + Points.

total(Total) :- objects(N), running(N, Total).

% There are K dice if slot K is the first that is empty.
count(K) :- objects(N), between(0, N, K), Last is K - 1, filled(Last), \+ filled(K).
filled(-1).
filled(Object) :- objects(N), Object >= 0, Object < N, \+ die(Object, none).

query(total(_)).
