% Colour a 12x12 board with the digits 1 to 5, so that cells that touch, even at a corner, differ.
% Slots 0 to 143 run along the rows. Give clues as evidence: ok, digit(0, 5).
% It is too large to compile, so a solver draws and completes its boards.
nn(net, [Slot], D, [1,2,3,4,5]) :: digit(Slot, D).

layout(12, 12).

% touch(A, B): B lies to the right of A or in the row below it.
touch(A, B) :- between(0, 143, A), A mod 12 < 11, B is A + 1.
touch(A, B) :- between(0, 131, A), B is A + 12.
touch(A, B) :- between(0, 131, A), A mod 12 < 11, B is A + 13.
touch(A, B) :- between(0, 131, A), A mod 12 > 0, B is A + 11.

clash :- touch(A, B), digit(A, D), digit(B, D).

ok :- \+ clash.

query(ok).
