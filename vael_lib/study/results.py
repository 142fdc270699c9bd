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
    """The shipped results of some experiments, or of all.

    The first release's notebooks name experiments that the full profile lacks. They get that
    release's results, which their stamp tells apart as those of the quick profile.
    """
    folder = shipped("results")
    paths = [] if names else result_files(folder, "*")
    for name in names:
        found = result_files(folder, "*", name) or result_files(folder / "first-release", "*", name)
        if not found:
            known = read_results(result_files(folder, "*"))["experiment"].unique()
            raise VaelError(f"No results ship for {name!r}.{did_you_mean(name, known)}")
        paths += found
    return read_results(paths).assign(shipped=True)


def rehearsed() -> pd.DataFrame:
    """The shipped results of the rehearsal profile. Their names are the full profile's too."""
    paths = result_files(shipped("results") / "rehearsal", "rehearsal")
    return read_results(paths).assign(shipped=True)


def is_shipped(results: pd.DataFrame) -> pd.Series:
    return results.reindex(columns=["shipped"])["shipped"].eq(True)


def stamp(results: pd.DataFrame) -> str:
    """Which profile, data and seeds made these results."""
    seeds = sorted(results["seed"].unique())
    counts = results.groupby("experiment")["seed"].nunique()
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {', '.join(map(str, seeds))}"
    if len(seeds) > 5 and seeds == list(range(seeds[0], seeds[-1] + 1)):
        which = f"seeds {seeds[0]} to {seeds[-1]}"
    if counts.min() < len(seeds):
        which += f" ({counts.min()} to {counts.max()} a setting)"
    named = results["profile"].mask(is_shipped(results), "shipped " + results["profile"])
    profiles, sources = (" and ".join(sorted(own.unique())) for own in (named, results["data"]))
    return f"{profiles} profile · {sources} · {which}"
