"""A program as it lies on a user's pictures."""

from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import DEFAULT_LIMITS, Limits
from vael_lib.logic.programs import load_program
from vael_lib.logic.source import is_text
from vael_lib.models.slots import Slots, classes_of
from vael_lib.tasks.own.messages import some
from vael_lib.tasks.own.spelling import Spellings
from vael_lib.tasks.split import UNKNOWN

Program = Circuit | str | Path
EXAMPLE = "nn(net, [Slot], X, [yes, no]) :: shows(Slot, X)"


class Scene:
    """A row of symbols has a column for each group, in picture order, and indexes `classes`."""

    def __init__(
        self, program: Program, limits: Limits | None = None, slots: Slots | None = None
    ) -> None:
        self.circuit = circuit = _compile(program, limits)
        self.slots = slots or Slots.of(circuit)
        self.groups = self.slots.picture_order()
        shown = classes_of(circuit, self.slots)
        self.classes = tuple(dict.fromkeys(chain(*shown)))
        self.options = [tuple(map(self.classes.index, shown[group])) for group in self.groups]
        self.class_of_fact = torch.tensor([self.classes.index(name) for name in chain(*shown)])
        self.column_of_fact = torch.tensor(
            [self.groups.index(group) for group, names in enumerate(shown) for _ in names]
        )
        self._spellings = [
            Spellings(zip([*circuit.values[group], *shown[group]], 2 * shown[group], strict=True))
            for group in self.groups
        ]

    def names(self, column: int) -> list[str]:
        """What a table may call a column, after `symbol_`. Messages use the first."""
        group = self.groups[column]
        slot, layout = self.slots.of_group[group], self.circuit.layout
        if layout is None or self.slots != Slots.of(self.circuit):
            return [str(slot)]
        numbered = any(name.isdigit() for name in chain(*layout))
        places = [self.circuit.inputs[group], *[str(slot)] * (not numbered)]
        if not self.slots.has_attributes:
            return places
        attributes = self.circuit.groups[group][0].partition("(")[0], self.circuit.networks[group]
        return [f"{place}_{name}" for place in places for name in attributes if name]

    def symbol(self, column: int, cell: str, kind: str = "symbol") -> int:
        """The class that a cell names, or UNKNOWN if it is empty."""
        if not cell:
            return UNKNOWN
        if name := self._spellings[column].find(cell):
            return self.classes.index(name)
        if cell.casefold() in ("na", "n/a", "nan"):
            return UNKNOWN
        values = self.circuit.values[self.groups[column]]
        raise VaelError(f"{kind}_{self.names(column)[0]} is {cell!r}. Use {some(values)}.")

    def facts(self, symbols: Tensor) -> Tensor:
        """Rows of symbols as the circuit's worlds, [N, facts]. An unknown group is all zeros."""
        return (symbols[:, self.column_of_fact] == self.class_of_fact).float()

    def symbols(self, worlds: Tensor) -> Tensor:
        """The inverse of `facts`."""
        rows = torch.zeros(len(worlds), len(self.groups), dtype=torch.long)
        return rows.index_add(1, self.column_of_fact, (worlds > 0.5) * self.class_of_fact)


def _compile(program: Program, limits: Limits | None) -> Circuit:
    """A circuit of our own, on the CPU, whose groups can all be slots."""
    if isinstance(program, Circuit):
        limits = limits or program.limits
        program = program.source
    circuit = load_program(program, limits or DEFAULT_LIMITS)
    name = "The program" if is_text(program) else program
    if not circuit.groups:
        raise VaelError(
            f"{name} has no group, so the images have no slots. "
            f"Declare one, such as {EXAMPLE}, and use it in a rule that a query reaches."
        )
    for heads, values in zip(circuit.groups, circuit.values, strict=True):
        if len(heads) == 1:
            raise VaelError(
                f"{name}: {heads[0]} is a lone fact, but a slot shows one of two or more values. "
                f'Write it as a group, such as {EXAMPLE}. Alternatives are joined by ";", not ".".'
            )
        if len(set(values)) < len(values):
            raise VaelError(
                f"{name}: the group of {heads[0]} repeats a last argument. "
                f"Put what the slot shows last, as in {EXAMPLE}."
            )
    return circuit
