% Handwritten digits anywhere in a picture, labelled with their sum. See docs/objects.md.
nn(net, [Object], D, [none, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]) :: digit(Object, D).

% Up to 3 digits. They fill the slots from 0, from left to right, and the other slots hold none.
objects(3).

worth(Object, 0) :- digit(Object, none).
worth(Object, D) :- digit(Object, D), D \= none.

% The running total: the first K slots add up to Sum.
running(0, 0).
running(K, Sum) :-
    K > 0, Last is K - 1,
    running(Last, Before), worth(Last, Worth), Sum is Before + Worth.

sum(Sum) :- objects(N), running(N, Sum).

% There are K digits if slot K is the first that is empty.
count(K) :- objects(N), between(0, N, K), Last is K - 1, filled(Last), \+ filled(K).
filled(-1).
filled(Object) :- objects(N), Object >= 0, Object < N, \+ digit(Object, none).

query(sum(_)).
