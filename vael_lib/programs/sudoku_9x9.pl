% A 9x9 Sudoku. Slots 0 to 80 run along the rows.
% Give clues as evidence: ok, digit(0, 5), digit(1, 3).
% It is too large to compile, so a solver draws and completes its boards.
nn(net, [Slot], D, [1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).

layout(9, 9).

% unit(Kind, Number, Slot): the slot lies in that row, column or box.
unit(row, N, Slot)    :- between(0, 8, K), Slot is 9 * N + K.
unit(column, N, Slot) :- between(0, 8, K), Slot is 9 * K + N.
unit(box, N, Slot)    :- between(0, 8, K), Slot is 27 * (N // 3) + 3 * (N mod 3) + 9 * (K // 3) + K mod 3.

peers(A, B) :- between(0, 8, N), unit(Kind, N, A), unit(Kind, N, B), A < B.

clash :- peers(A, B), digit(A, D), digit(B, D).

ok :- \+ clash.

query(ok).
