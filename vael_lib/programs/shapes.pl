% Two objects side by side. Each has a shape and a colour, so each slot has two groups.
nn(shape,  [Slot], S, [triangle, square, pentagon, disc]) :: shape(Slot, S).
nn(colour, [Slot], C, [red, green, blue]) :: colour(Slot, C).
layout([[left, right]]).

weight(triangle, 1). weight(square, 2). weight(pentagon, 3). weight(disc, 4).
price(red, 1). price(green, 2). price(blue, 3).

% The label says what the two weigh together, and what they cost together.
total(Weight, Price) :-
    shape(left, A), shape(right, B), weight(A, WA), weight(B, WB), Weight is WA + WB,
    colour(left, C), colour(right, D), price(C, PC), price(D, PD), Price is PC + PD.

query(total(_, _)).
