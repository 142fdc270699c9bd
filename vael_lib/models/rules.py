"""A program bound to a model: groups go to slots, and heads to the classes that they name."""

import torch
from torch import Tensor, nn

from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit, Evidence

Given = Evidence | str | list[str] | None


class Rules(nn.Module):
    """A circuit whose logits and worlds are shaped [B, slots, classes]."""

    columns: Tensor  # [facts] into slots x classes

    def __init__(self, circuit: Circuit, classes: tuple[str, ...]) -> None:
        super().__init__()
        if not circuit.groups:
            raise VaelError(
                "The program has no group, so there is no slot to draw. Add one, such as "
                f"nn(net, [Slot], X, [{', '.join(classes)}]) :: shows(Slot, X), and use it."
            )
        columns = []
        for slot, (heads, values) in enumerate(zip(circuit.groups, circuit.values, strict=True)):
            for head, value in zip(heads, values, strict=True):
                if value not in classes:
                    raise VaelError(
                        f"{head} names the value {value}, which this model does not know. "
                        f"It knows: {', '.join(classes)}."
                    )
                columns.append(slot * len(classes) + classes.index(value))
        self.circuit = circuit
        self.slots, self.classes = len(circuit.groups), len(classes)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)

    def facts(self, logits: Tensor) -> Tensor:
        """[B, slots, classes] -> the circuit's [B, facts]."""
        return logits.flatten(1).index_select(1, self.columns)

    def by_slot(self, facts: Tensor) -> Tensor:
        """The circuit's [B, facts] -> [B, slots, classes]."""
        empty = facts.new_zeros(len(facts), self.slots * self.classes)
        return empty.index_add(1, self.columns, facts).unflatten(1, (self.slots, self.classes))

    def log_prob(self, logits: Tensor, evidence: Given) -> Tensor:
        return self.circuit.log_prob(self.facts(logits), evidence)

    def sample(self, logits: Tensor, evidence: Given, temperature: float = 1.0) -> Tensor:
        worlds = self.circuit.sample(self.facts(logits), evidence, temperature=temperature)
        return self.by_slot(worlds)

    def most_likely(self, logits: Tensor, evidence: Given = None) -> Tensor:
        return self.by_slot(self.circuit.most_likely(self.facts(logits), evidence))

    def holds(self, symbols: Tensor, evidence: Given) -> Tensor:
        """Whether the symbols [B, slots] make a world of the program that fits the evidence."""
        worlds = symbols[:, :, None] == torch.arange(self.classes, device=symbols.device)
        return self.circuit.holds(self.facts(worlds.float()), evidence)
