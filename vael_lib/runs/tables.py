"""Writing tables for a spreadsheet and for a report. Text stays text in both."""

from pathlib import Path
from typing import Any

import pandas as pd

from vael_lib.files import write_atomically
from vael_lib.runs import latex

NUMBER = r"-?\d+(?:\.\d+)?"
SPREAD = rf"^(?:n/a|(?P<mean>{NUMBER})(?: ± (?P<std>{NUMBER}))?(?: \((?P<worst>{NUMBER})\))?)$"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """A column of "0.95 ± 0.01 (0.93)" becomes three of numbers: NAME, NAME_std and NAME_worst."""
    columns: list[Any] = []
    for name, column in _flat(table).items():
        cells = column.dropna().astype(str)
        plain = cells.empty or pd.api.types.is_numeric_dtype(column)
        if plain or not cells.str.match(SPREAD).all():
            columns.append(column.map(_as_text).rename(_as_text(name)))
        else:
            parts = cells.str.extract(SPREAD).astype(float).reindex(column.index)
            spread = parts[["std", "worst"]].dropna(axis=1, how="all").add_prefix(f"{name}_")
            columns += [parts["mean"].rename(_as_text(name)), spread.rename(columns=_as_text)]
    write_atomically(path, pd.concat(columns, axis=1).to_csv(index=False, lineterminator="\n"))


def write_latex(path: Path, table: pd.DataFrame, source: str) -> None:
    """The table for the booktabs package, under a comment that says what made it."""
    flat = _flat(table)
    rows = [list(flat.columns), *([_shown(cell) for cell in row] for row in flat.itertuples(False))]
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in flat.dtypes]
    naming = max(1, flat.shape[1] - table.shape[1])  # the index, or else the first column
    write_atomically(path, f"% {' '.join(source.split())}\n{latex.table(rows, numeric, naming)}")


def _shown(cell: Any) -> str:
    if pd.isna(cell) is True:
        return "--"
    return f"{cell:.3f}" if pd.api.types.is_float(cell) else str(cell)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """With an index that means something as its first columns, and one row of headings."""
    numbered = table.index.name is None and pd.api.types.is_integer_dtype(table.index)
    flat = table.reset_index(drop=numbered, allow_duplicates=True)
    names = (name if isinstance(name, tuple) else (name,) for name in flat.columns)
    return flat.set_axis([" ".join(map(str, name)).strip() for name in names], axis=1)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
