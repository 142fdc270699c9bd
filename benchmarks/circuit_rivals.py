"""Other ways to compute what `Circuit.forward` does: logits [B, facts] -> log P(query)."""

import functools
import itertools
from collections.abc import Callable

import klay
import torch
from problog.evaluator import Semiring
from problog.logic import Term
from problog.program import PrologString
from problog.sdd_formula import SDD
from pysdd.sdd import SddManager, SddNode, Vtree
from torch import Tensor
from torch.nn import functional

from vael_lib.logic.circuit import Circuit
from vael_lib.logic.compiler import compile_text
from vael_lib.logic.evaluate import log_sum

Side = Callable[[Tensor], Tensor]


def with_klay(circuit: Circuit) -> Side:
    """KLay, in log space, on the very SDD that the circuit is read from.

    SDDs are canonical, so building it again from the diagram gives the same one.
    """
    compiled = compile_text(circuit.source, circuit.limits)
    count, arity = len(circuit.groups), len(circuit.groups[0])
    manager = SddManager.from_vtree(Vtree(var_count=count * (arity - 1), vtree_type="right"))

    @functools.cache
    def sdd(node: int) -> SddNode:
        if node < 2:
            return manager.true() if node else manager.false()
        children = compiled.edges[compiled.first_edge[node] :][:arity].tolist()
        result = sdd(children[-1])
        for outcome in reversed(range(arity - 1)):
            literal = manager.literal(int(compiled.node_layer[node]) * (arity - 1) + outcome + 1)
            result = (literal & sdd(children[outcome])) | (~literal & result)
        return result

    layered = klay.Circuit()
    for query in circuit.queries:
        layered.add_sdd(sdd(compiled.roots[query]))
    module = layered.to_torch_module(semiring="log", compile=False)
    order = [layer.group for layer in compiled.layers]

    def run(logits: Tensor) -> Tensor:
        # A variable means "this outcome, given none of the earlier ones".
        scores = logits.view(-1, count, arity)[:, order]
        tail = scores.flip(2).logcumsumexp(2).flip(2)
        positive, negative = scores[..., :-1] - tail[..., :-1], tail[..., 1:] - tail[..., :-1]
        return module(positive.flatten(1), negative.flatten(1))

    return run


class TorchSemiring(Semiring):
    """Probabilities as tensors [B], looked up by the label p(Column)."""

    def __init__(self, probabilities: Tensor) -> None:
        self.columns = probabilities.unbind(1)

    def one(self) -> float:
        return 1.0

    def zero(self) -> float:
        return 0.0

    def is_one(self, value: Tensor | float) -> bool:
        return isinstance(value, float) and value == 1

    def is_zero(self, value: Tensor | float) -> bool:
        return isinstance(value, float) and value == 0

    def plus(self, a: Tensor, b: Tensor) -> Tensor:
        return b if self.is_zero(a) else a if self.is_zero(b) else a + b

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return b if self.is_one(a) else a if self.is_one(b) else a * b

    def negate(self, a: Tensor) -> Tensor:
        return 1 - a

    def normalize(self, a: Tensor, z: Tensor) -> Tensor:
        return a / z

    def value(self, label: Term) -> Tensor:
        return self.columns[int(label.args[0])]


def problog_text(circuit: Circuit) -> str:
    """The program with its nn/4 line written out as annotated disjunctions."""
    column = itertools.count()
    groups = ["; ".join(f"p({next(column)})::{h}" for h in heads) + "." for heads in circuit.groups]
    rules = [line for line in circuit.source.splitlines() if not line.startswith("nn(")]
    return "\n".join(groups + rules)


def with_problog(circuit: Circuit) -> Side:
    """ProbLog's own SDD and evaluator, one pass for the whole batch."""
    formula = SDD.create_from(PrologString(problog_text(circuit)))

    def run(logits: Tensor) -> Tensor:
        probabilities = logits.view(len(logits), len(circuit.groups), -1).softmax(2).flatten(1)
        answers = formula.evaluate(semiring=TorchSemiring(probabilities))
        by_name = {str(query): value for query, value in answers.items()}
        return torch.stack([by_name[query] for query in circuit.queries], 1).log()

    return run


def log_convolution(logits: Tensor) -> Tensor:
    """The distribution of a sum of digits, by hand and in log space, as the circuit works."""
    first, *others = logits.view(len(logits), -1, 10).log_softmax(2).permute(1, 2, 0).contiguous()
    total = first  # [sums, B]
    for digit in others:
        windows = functional.pad(total, (0, 0, 9, 9), value=-1e30).unfold(0, len(total) + 9, 1)
        total = log_sum(windows.transpose(1, 2) + digit.flip(0)[:, None], 0)
    return total.T


def plain_convolution(logits: Tensor) -> Tensor:
    """The same with conv1d on probabilities, which underflow when the logits are large."""
    first, *others = logits.view(len(logits), -1, 10).softmax(2).unbind(1)
    total = first[None]  # [1, B, sums]
    for digit in others:
        total = functional.conv1d(total, digit.flip(1)[:, None], padding=9, groups=len(logits))
    return total[0].log()
