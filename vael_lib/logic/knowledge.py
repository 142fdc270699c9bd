"""A program with the goals compiled so far: turns conjunctions into diagrams."""

import contextlib
import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

from vael_lib.errors import VaelError
from vael_lib.logic.compiler import Compiled, Layer, compile_text
from vael_lib.logic.diagram import Diagram, conjoin
from vael_lib.logic.limits import Limits
from vael_lib.logic.text import Conjunction, show, spelling

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?")
_KEPT = 32  # compilations for evidence beyond the queries


class Knowledge:
    def __init__(self, text: str, limits: Limits) -> None:
        self.text, self.limits = text, limits
        self.program = compile_text(text, limits)
        self._further: tuple[Compiled, ...] = ()  # replaced, never changed, so threads can share it
        if not conjoin(self.program, [()], limits).roots[0]:
            unconditioned = replace(self.program, given=())
            raise self._impossible(unconditioned, self.program.given)

    def diagram(
        self, conjunctions: Sequence[Conjunction], possible: bool = True, groups_first: bool = False
    ) -> Diagram:
        """The diagram of the conjunctions, each of which must be possible unless told otherwise."""
        compiled = self._compiled({goal for row in conjunctions for goal, _ in row}, groups_first)
        diagram = conjoin(compiled, conjunctions, self.limits)
        if possible and not diagram.roots.all():
            raise self._impossible(compiled, conjunctions[int(diagram.roots.argmin())])
        return diagram

    def _compiled(self, goals: set[str], groups_first: bool) -> Compiled:
        wanted = set(map(spelling, goals))
        for compiled in (self.program, *self._further):
            ordered = not groups_first or has_groups_first(compiled.layers)
            if ordered and wanted <= compiled.roots.keys():
                return compiled
        new = sorted(goal for goal in goals if spelling(goal) not in self.program.roots)
        compiled = compile_text(self.text, self.limits, new, groups_first=groups_first)
        self._further = (compiled, *self._further[: _KEPT - 1])
        return compiled

    def _impossible(self, compiled: Compiled, literals: Conjunction) -> VaelError:
        """Blame the first literal that cannot join those before it, and suggest others."""
        prefixes = [literals[: n + 1] for n in range(len(literals))]
        culprit = int(conjoin(compiled, prefixes, self.limits).roots.argmin())
        before, (goal, holds) = literals[:culprit], literals[culprit]
        message = f"The evidence {show(((goal, holds),))} is impossible"
        message += f" together with {show(compiled.given + before)}." * bool(
            compiled.given + before
        )
        message += "" if message.endswith(".") else "."
        nearest = self._nearest(compiled, before, spelling(goal)) if holds else []
        if nearest:
            message += f" The nearest possible terms are {', '.join(nearest)}."
        return VaelError(message)

    def _nearest(self, compiled: Compiled, before: Conjunction, goal: str) -> list[str]:
        name, bracket, arguments = goal.partition("(")
        if bracket and not any(atom.startswith(f"{name}(") for atom in self.program.roots):
            pattern = f"{name}({','.join('_' * (arguments.count(',') + 1))})"
            brief = replace(self.limits, seconds=min(self.limits.seconds, 3))
            with contextlib.suppress(VaelError):  # the predicate may need its arguments bound
                wider = compile_text(self.text, brief, [atom for atom, _ in before], [pattern])
                compiled = replace(wider, given=compiled.given)
        atoms = [atom for atom in compiled.roots if atom.startswith(f"{name}(")]
        atoms = sorted(atoms or compiled.queries, key=lambda atom: _distance(goal, atom))[:200]
        roots = conjoin(compiled, [(*before, (atom, True)) for atom in atoms], self.limits).roots
        return [atom for atom, root in zip(atoms, roots, strict=True) if root][:3]


def has_groups_first(layers: Sequence[Layer]) -> bool:
    numeric = [layer.group is None for layer in layers]
    return numeric == sorted(numeric)


def _distance(goal: str, atom: str) -> tuple[float, float]:
    """How far apart two terms are: in their words, then in their numbers."""
    words = difflib.SequenceMatcher(None, _NUMBER.sub("0", goal), _NUMBER.sub("0", atom)).ratio()
    pairs = zip(_NUMBER.findall(goal), _NUMBER.findall(atom), strict=False)
    return -words, sum(abs(float(left) - float(right)) for left, right in pairs)
