"""The README and the page on loose objects quote only what the benchmarks of photographs hold."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "objects.md").read_text(encoding="utf-8")


def benchmark(name):
    return json.loads((ROOT / "results" / "benchmarks" / f"{name}.json").read_bytes())


RUNS = {name: row for name, row in benchmark("photographs").items() if "test" in row}


@pytest.mark.parametrize(
    ("words", "part", "score"),
    [
        ("of the test cards", "test", "found_and_read"),
        ("of their totals", "test", "labels"),
        ("of the changed cards", "edited", "objects"),
        ("of the edited photographs", "edited", "whole_pictures"),
    ],
)
def test_the_readme_gives_the_worst_seed(words, part, score):
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    [figure] = re.findall(rf"(0\.\d+) {words}", readme)
    seeds = [RUNS[f"cards:vael-plus:{seed}"] for seed in range(3)]
    assert figure == f"{min(row[part][score] for row in seeds if part in row):.2f}"


@pytest.mark.parametrize("name", RUNS)
def test_each_run_has_its_row(name):
    row = RUNS[name]
    cells = "| {found:.3f} | {found_and_read:.3f} | {labels:.2f} |".format(**row["test"])
    assert f"seed {name[-1]} | {row['cpu_seconds']} {cells}" in PAGE
    if "edited" in row:
        edits = "| {objects:.2f} of {changed} | {whole_pictures:.2f} | {refused_pictures} |"
        assert edits.format(**row["edited"]) in PAGE


@pytest.mark.parametrize("seed", range(3))
def test_each_seed_of_the_shipped_dice_has_its_row(seed):
    row = benchmark("dice")[f"vael-plus:{seed}"]
    cells = "| {found_and_read:.3f} | {labels:.2f} |".format(**row["test"])
    assert f"seed {seed} | {row['cpu_seconds']} {cells}" in PAGE


@pytest.mark.parametrize("name", ["cards", "dice"])
def test_each_model_has_its_counts_of_unfamiliar_photographs(name):
    counts = benchmark("photographs")["unfamiliar"][name].values()
    cells = " | ".join("{unfamiliar} of {pictures}".format(**own) for own in counts)
    assert f"| {name.capitalize()} | {cells} |" in PAGE


def test_each_measure_of_growth_has_its_row():
    for row in benchmark("photographs")["growth"].values():
        assert "| {cpu_seconds:.0f} | {added_megabytes:,} |".format(**row) in PAGE
