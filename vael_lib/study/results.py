"""The small JSON file that stands behind each published number, and tables of those files."""

import json
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import read_json, shipped, write_json
from vael_lib.runs.run import Run
from vael_lib.runs.run_folder import FORMAT_VERSION


def write_result(folder: Path, experiment: str, run: Run) -> Path:
    config = run.config
    path = folder / f"{config.profile}-{experiment}-seed{config.seed}.json"
    settings = json.loads(config.model_dump_json(exclude_defaults=True))
    head = {"format_version": FORMAT_VERSION, "experiment": experiment, "seed": config.seed}
    write_json(path, head | run.metrics | {"config": settings})
    return path


def result_files(folder: Path, profile: str, experiment: str = "*") -> list[Path]:
    return sorted(folder.glob(f"{profile}-{experiment}-seed*.json"))


def read_results(paths: Iterable[Path]) -> pd.DataFrame:
    """A row for each run, with its metrics, task, model, profile, data source and hardware."""
    rows = []
    for path in paths:
        result = read_json(path)
        row = {key: result["config"][key] for key in ("task", "model", "profile")}
        row |= {key: result["provenance"][key] for key in ("data", "hardware")}
        rows.append(row | {k: float("nan") if v is None else v for k, v in result.items()})
    return pd.DataFrame(rows)


def published(*names: str) -> pd.DataFrame:
    """The shipped results of some experiments, or of all: the full profile's where it has them."""
    every = read_results(result_files(shipped("results"), "*")).assign(shipped=True)
    known, parts = {str(name): rows for name, rows in every.groupby("experiment")}, []
    for name in names or known:
        if name not in known:
            raise VaelError(f"No results ship for {name!r}.{did_you_mean(name, known)}")
        full = known[name]["profile"] == "full"
        parts.append(known[name][full] if full.any() else known[name])
    return pd.concat(parts, ignore_index=True)


def is_shipped(results: pd.DataFrame) -> pd.Series:
    return results.reindex(columns=["shipped"])["shipped"].eq(True)


def stamp(results: pd.DataFrame) -> str:
    """Which profile, data and seeds made these results."""
    seeds = sorted(results["seed"].unique())
    counts = results.groupby("experiment")["seed"].nunique()
    which = f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    if counts.min() < len(seeds):
        which += f" ({counts.min()} to {counts.max()} a setting)"
    named = results["profile"].mask(is_shipped(results), "shipped " + results["profile"])
    profiles, sources = (" and ".join(sorted(own.unique())) for own in (named, results["data"]))
    return f"{profiles} profile · {sources} · {which}"
