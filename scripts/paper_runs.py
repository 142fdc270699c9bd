"""Publish runs of the paper profile: results/paper/, figures/paper/ and a shipped model.

Only a run with exactly that profile's settings, on the full data, is taken. Of an unfinished one,
only its scores by epoch are. What was published from other folders stays, and the shipped
model stands in for a `mnist-vael` that the folder lacks, so that the figures keep its row.
"""

import shutil
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from vael_lib.errors import VaelError
from vael_lib.files import read_json, read_tensors, write_atomically
from vael_lib.runs import familiarity, run_folder
from vael_lib.runs.run import Run
from vael_lib.study import figures, plots
from vael_lib.study.results import (
    machine_of,
    read_results,
    result_files,
    rows_of,
    stamp,
    write_result,
)
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.task import program
from vael_lib.training.config import Config
from vael_lib.training.profile import Profile

SHIPPED = "paper-mnist-vael"
EPOCHS, LAST = "epochs.csv", "last.json"  # what by_epoch.py adds to a run's folder
OF_THE_MACHINE = {"mixed_precision", "cpu_bfloat16", "compile", "cuda_graph"}  # no recipe's
FIGURE_11 = {  # a program, its query, and the paper's columns
    "multiplication": ("product", [*range(11), 12, 14, 15, 16, 18, 20, 21, 24]),
    "subtraction": ("difference", [*range(10), *range(-9, 0)]),
    "power": ("power", [*range(10), 16, 32, 64, 128, 256, 512, 27, 81, 243]),
}

Drawn = tuple[str, Figure, pd.DataFrame]  # a file's name, the figure, and the runs behind it


def publish(out: Path, root: Path, profile: Profile | None = None) -> None:
    """Publish the runs under `out` in the checkout at `root`."""
    profile = profile or Profile("paper")
    results, first_seed = root / "results" / "paper", {}
    for name, config, folder in paper_runs(out, profile):
        finished = run_folder.finished(folder)
        if finished:
            run = Run(folder, "cpu")
            run.config = config
            last = {"last_epoch": read_json(folder / LAST)} if (folder / LAST).exists() else {}
            write_result(results, name, run, **last)
            if config.seed == profile.seeds[0]:
                first_seed[name] = run
        done = write_epochs(results, name, config, folder, finished)
        print(f"{name}, seed {config.seed}: {'finished' if finished else done}")

    target = root / "vael_lib" / "pretrained" / SHIPPED
    shipped = {"mnist-vael": Run(target, "cpu")} if target.exists() else {}
    drawn = shipped | first_seed if _titled(first_seed, "mnist-*") else first_seed
    for name, figure, source in draw(drawn, results):
        plots.save(plots.stamped(figure, stamp(source)), root / "figures" / "paper", name)
        print(f"Drew {name}")
    if run := first_seed.get("mnist-vael"):
        ship(run, target)
        print(f"Shipped {SHIPPED}")


def ship(run: Run, target: Path) -> None:
    """A small copy of the run for any machine, which knows its validation pictures' looks."""
    shutil.rmtree(target, ignore_errors=True)
    anywhere = {name: Config.model_fields[name].default for name in OF_THE_MACHINE}
    run_folder.write_small_copy(run.folder, target, run.config.changed(**anywhere))
    familiarity.remember(Run(target, "cpu").model, load_task(run.config).val, target)


def paper_runs(out: Path, profile: Profile) -> list[tuple[str, Config, Path]]:
    """The experiment, settings and folder of each run that is the profile's. Others are named."""
    names = [
        name
        for notebook in profile.tables.experiments.values()
        for name in notebook
        if not any(fnmatchcase(name, narrow) for narrow in profile.tables.like_full)
    ]
    found: dict[tuple[str, int], tuple[str, Config, Path]] = {}
    for path in sorted(out.glob(f"runs/[!.]*/{run_folder.CONFIG}")):
        folder = path.parent
        stored = run_folder.read_config(folder)[0]
        wanted = {name: profile.experiment(name, stored.seed) for name in dict.fromkeys(names)}
        matches = [name for name, config in wanted.items() if _recipe(config) == _recipe(stored)]
        if not matches:
            print(f"Left out, as no experiment of the paper profile: {folder}", file=sys.stderr)
            continue
        name, key = matches[0], (matches[0], stored.seed)
        if key in found:
            raise VaelError(f"{found[key][2]} and {folder} are both {name}. Move one of them away.")
        found[key] = name, wanted[name].changed(**stored.model_dump(include=OF_THE_MACHINE)), folder
    if not found:
        raise VaelError(f"{out / 'runs'} holds no run of the paper profile. Nothing was changed.")
    return list(found.values())


def _recipe(config: Config) -> dict[str, object]:
    """It includes `full_data_only`, so a run on a part of MNIST is never the profile's."""
    return config.model_dump(exclude=OF_THE_MACHINE)


def write_epochs(results: Path, name: str, config: Config, folder: Path, finished: bool) -> str:
    """Write a run's scores by epoch, if it has any. Returns how far they go."""
    if not (folder / EPOCHS).exists():
        return "no epoch is scored yet"
    target = results / f"paper-{name}-seed{config.seed}.csv"
    if not finished and target.with_suffix(".json").exists():
        return "unfinished, so the finished run that is published stays"
    if finished:
        machine = run_folder.read_metrics(folder)["provenance"]
    else:
        weights = folder / run_folder.WEIGHTS  # they replace the state before the scoring
        notes = read_tensors(weights if weights.exists() else folder / run_folder.STATE)[1]
        machine = notes.get("machine") or notes["provenance"]
    about = {
        "experiment": name,
        "seed": config.seed,
        "task": config.task,
        "model": config.model,
        "profile": config.profile,
        "data": run_folder.read_config(folder)[2]["source"],
        "hardware": machine_of(machine["hardware"], config.model_dump()),
        "epochs": config.epochs,
    }
    scores = pd.read_csv(folder / EPOCHS).round(5)
    table = pd.DataFrame(about, index=scores.index).join(scores)
    write_atomically(target, table.to_csv(index=False))
    return f"{scores['epoch'].max()} of {config.epochs} epochs"


def draw(runs: dict[str, Run], results: Path) -> Iterator[Drawn]:
    """The scores by epoch, and each of Figures 10 to 15 that there are runs for."""
    if paths := sorted(results.glob("*.csv")):
        epochs = pd.concat(map(pd.read_csv, paths), ignore_index=True)
        yield "by_epoch", figures.by_epoch(epochs), epochs
    yield from _digits(_titled(runs, "mnist-*"))
    yield from _mario(_titled(runs, "mario-*"))
    sizes = read_results(result_files(results, "paper", "mnist3-*"))
    if len(sizes) and sizes["train_images"].nunique() > 1:
        title = "Digits 0 to 2"
        yield "figure_15", figures.data_efficiency({title: sizes}, {title: 9}), sizes


def _titled(runs: dict[str, Run], pattern: str) -> dict[str, Run]:
    return {
        plots.title_of(name, run.config.model): run
        for name, run in sorted(runs.items())
        if fnmatchcase(name, pattern)
    }


def _digits(runs: dict[str, Run]) -> Iterator[Drawn]:
    if not runs:
        return
    source = rows_of(runs.values())
    pairs = load_task(next(iter(runs.values())).config).test[3:100:9]
    yield "figure_10", figures.conditional_samples(runs, "Sum"), source
    yield "digit_samples", figures.free_samples(runs), source
    title = "Test images and their reconstructions"
    yield "digit_reconstructions", figures.reconstructions(runs, pairs, title), source
    if vaels := _vaels(runs):
        panels = {
            name.capitalize(): (program(name), [f"{query}({value})" for value in values])
            for name, (query, values) in FIGURE_11.items()
        }
        yield "figure_11", figures.unseen_rules(vaels, panels), rows_of(vaels.values())


def _mario(runs: dict[str, Run]) -> Iterator[Drawn]:
    if not runs:
        return
    source, task = rows_of(runs.values()), load_task(next(iter(runs.values())).config)
    yield "figure_12", figures.samples_by_prior(runs, rows=2), source
    if vaels := _vaels(runs):
        cells, frames = task.test.symbols.flatten(), task.test.images().flatten(0, 1)
        starts = [frames[cells == cell][0] for cell in (6, 7)]
        yield "figure_13", figures.paths(vaels, task.policy, starts), rows_of(vaels.values())
    title = "Test pairs and their reconstructions"
    yield "figure_14", figures.reconstructions(runs, task.test[:4], title), source


def _vaels(runs: dict[str, Run]) -> dict[str, Run]:
    return {name: run for name, run in runs.items() if run.config.model == "vael"}
