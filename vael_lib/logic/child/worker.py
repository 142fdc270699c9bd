"""The child process that grounds and compiles: a JSON request in, a JSON reply out."""

import contextlib
import faulthandler
import json
import os
import sys
import threading
import time
from dataclasses import asdict
from typing import Any

from problog.engine import UnknownClause
from problog.errors import ParseError, ProbLogError

from vael_lib.errors import VaelError
from vael_lib.logic.child.grounding import Grounder
from vael_lib.logic.child.layout import layout
from vael_lib.logic.child.program import parse
from vael_lib.logic.child.sdd import decision_diagram, layer_order
from vael_lib.logic.limits import Limits
from vael_lib.logic.text import spelling

_HINTS = {
    "'->'/2": "If-then-else (->) is not supported. Write a rule for each case, with \\+",
    "!/0": "The cut (!) is not supported. Write a rule for each case, with \\+",
}


def compile_program(
    text: str, limits: Limits, goals: list[str], patterns: list[str], groups_first: bool
) -> dict[str, Any]:
    """Compile the queries, the program's evidence, the groups' heads and any further goals."""
    program = parse(text)
    rows, grounder = layout(program), Grounder(program)
    queries, evidence = grounder.queries(), grounder.evidence()
    keys = grounder.in_order(grounder.groups() + ([] if queries else grounder.explore()))
    heads = [grounder.heads(key) for key in keys]

    roots = queries | {atom: node for atom, _, node in evidence}
    for goal in goals:
        (roots[goal],) = grounder.goal(goal).values()
    for pattern in patterns:
        roots |= {str(a): node for a, node in grounder.goal(pattern, ground=False).items()}
    order_by = list(roots.values())
    for head in (head for group in heads for head in group):
        (roots[str(head)],) = grounder.answers(head).values()

    choices, outcomes = grounder.choices(keys)
    formula, nodes = grounder.formula, list(roots.values())
    order = layer_order(formula, order_by, outcomes)
    order = list(
        dict.fromkeys(order + layer_order(formula, nodes, outcomes) + choices[: len(keys)])
    )
    if groups_first:
        order.sort(key=lambda choice: choice.group is None)
    numbers, layers, children = decision_diagram(formula, nodes, order, outcomes, limits)
    return {
        "groups": [[str(head) for head in group] for group in heads],
        "values": [[str(h.args[-1] if h.arity else h) for h in group] for group in heads],
        "networks": [program.declarations[key[0]].network for key in keys],
        "inputs": [grounder.inputs(key) for key in keys],
        "layout": rows,
        "queries": list(queries),
        "given": [(atom, holds) for atom, holds, _ in evidence],
        "roots": dict(zip(map(spelling, roots), numbers, strict=True)),
        "choices": [asdict(choice) for choice in order],
        "layers": layers,
        "children": children,
    }


def explain(error: Exception) -> str:
    """One message for whatever ProbLog raised."""
    if isinstance(error, VaelError):
        return str(error)
    if isinstance(error, RecursionError):
        return "The program nests too deeply. Does a recursion lack a base case?"
    if isinstance(error, ArithmeticError):
        return f"Arithmetic failed with {type(error).__name__}: {error.args[-1]}."
    if not isinstance(error, ProbLogError):
        return f"ProbLog cannot run this program ({type(error).__name__}: {error})."
    location = getattr(error, "location", None)
    known = isinstance(location, tuple) and len(location) == 3 and location[0] is None
    where = f" at line {location[1]}" if location and known else ""
    message = getattr(error, "base_message", str(error)).rstrip(".")
    if isinstance(error, ParseError):
        return f"Syntax error{where}: {message}."
    if isinstance(error, UnknownClause):
        signature = message.partition("'")[2][:-1]
        message = _HINTS.get(signature, f"The program does not define {signature}")
    return f"Error{where}: {message}." if where else f"{message}."


def answer(text: str, limits: Limits, **request: Any) -> str:
    try:
        with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):  # noqa: PTH123
            return json.dumps(compile_program(text, limits, **request))
    except MemoryError:
        pass  # leaving this block frees the memory that a reply needs
    except Exception as error:  # noqa: BLE001 - ProbLog raises all kinds on bad programs
        return json.dumps({"error": explain(error)})
    error_text = str(limits.exceeded("memory_mb", "Compiling the program ran out of memory"))
    return json.dumps({"error": error_text})


def _confine(limits: Limits, parent: int) -> None:
    """Cap this process's memory, and end it when its time is up or its parent is gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    # This timer needs no interpreter lock, so it also ends a long call into PySDD.
    faulthandler.dump_traceback_later(min(limits.seconds + 1, 1e6), exit=True)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError, OverflowError):  # above the system's own cap
            resource.setrlimit(resource.RLIMIT_DATA, (int(limits.memory_mb * 2**20),) * 2)


def main() -> None:
    request = json.load(sys.stdin)
    limits = Limits(**request.pop("limits"))
    sys.setrecursionlimit(100_000)
    _confine(limits, request.pop("parent"))
    print(answer(limits=limits, **request), flush=True)
    os._exit(0)  # skips the slow release of a large formula


if __name__ == "__main__":
    main()
