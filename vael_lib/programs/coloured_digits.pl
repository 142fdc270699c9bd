% Two digits side by side, each in a colour that has a price.
nn(digit,  [Slot], D, [0,1,2,3,4,5]) :: digit(Slot, D).
nn(colour, [Slot], C, [red, green, blue]) :: colour(Slot, C).
layout([[left, right]]).

price(red, 1). price(green, 2). price(blue, 3).

total(Sum, Price) :-
    digit(left, A), digit(right, B), Sum is A + B,
    colour(left, C), colour(right, D), price(C, PC), price(D, PD), Price is PC + PD.

query(total(_, _)).
