"""Telling the user about the rows of their data."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

MAX_LISTED = 50  # problems in a message, and lines for one problem

Problems = list[tuple[int, str]]  # a row or a line of labels.csv, and what is wrong with it


def describe(source: Path | str, problems: Problems, unit: str) -> str:
    lines_by_problem = defaultdict(list)
    for line, problem in sorted(problems):
        lines_by_problem[problem].append(line)
    report = [f"Mend these rows of {source}, then run again:"]
    for problem, lines in islice(lines_by_problem.items(), MAX_LISTED):
        report.append(f"  {unit}{'s' * (len(lines) > 1)} {listed(lines, MAX_LISTED)}: {problem}")
    if rest := sorted({n for lines in list(lines_by_problem.values())[MAX_LISTED:] for n in lines}):
        report.append(f"  Further problems include {unit}s {listed(rest, MAX_LISTED)}.")
    return "\n".join(report)


def listed(items: Sequence[object], most: int = 10) -> str:
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def tell(notice: str) -> None:
    print(notice, file=sys.stderr)
