"""The `vael` command. Each command imports what it needs, so that help comes at once."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import vael_lib
from vael_lib.errors import VaelError

app = typer.Typer(
    help="Train VAEL, reproduce its paper, and draw images from ProbLog programs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Task = Annotated[str, Argument(help="mnist, mario, or a folder of your own.")]
Model = Annotated[str, Option(help="vael, vael-plus or ccvae.")]
Profile = Annotated[
    str | None, Option(help="smoke, quick or paper. Default: VAEL_PROFILE, or quick.")
]
Seeds = Annotated[str | None, Option(help="Such as 0,1,2. Default: the profile's.")]
Out = Annotated[Path | None, Option(help="Where runs and results go. Default: out/.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to train on.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
RunName = Annotated[str, Argument(help="A run folder, or a shipped model such as mnist-vael-plus.")]
Program = Annotated[Path | None, Option(help="A ProbLog file. Default: the run's own program.")]


@app.command()
def reproduce(
    profile: Profile = None,
    seeds: Seeds = None,
    only: Annotated[str | None, Option(help="Notebook numbers, such as 04,07.")] = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Use the shipped models.")] = False,
    out: Out = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Run the notebooks in order, leaving notebooks/, figures/, results/ and runs/."""
    from vael_lib.study import series
    from vael_lib.study.study import Study

    paths = series.notebooks(only)
    study = Study(profile, seeds, out, pretrained, device, scheduler)
    if study.profile.config("mnist", "vael").full_data_only:
        study.task("mnist")  # refuse the offline subset before anything runs
    parameters = {"profile": study.profile.name, "seeds": seeds or "", "pretrained": pretrained}
    series.execute(paths, study.out, parameters | {"device": device, "scheduler": scheduler or ""})
    print(study.out)


@app.command()
def train(
    task: Task,
    model: Model = "vael",
    profile: Profile = None,
    seed: int = 0,
    settings: Settings = None,
    out: Out = None,
    device: Device = "auto",
) -> None:
    """Train one model, and print its run folder."""
    changes = _parse_settings(settings)
    run = vael_lib.train(
        task, model, profile=profile, seed=seed, out=out, device=device, settings=changes
    )
    for key in "m_rec", "m_class", "m_gen", "concept_accuracy", "train_seconds":
        value = run.metrics[key]
        print(f"{key}\t{'null' if value is None else round(value, 4)}")
    print(f"data\t{run.metrics['provenance']['data']}")
    print(run.folder)


@app.command()
def generate(
    run: RunName,
    out: Annotated[Path, Option(help="A .png sheet, or a .npy array of [N, C, H, W x slots].")],
    program: Program = None,
    evidence: Annotated[list[str] | None, Option(help="A term that must hold. Repeatable.")] = None,
    n: Annotated[int, Option("-n", help="How many images.")] = 8,
    seed: int = 0,
    like: Annotated[Path | None, Option(help="Keep this image's handwriting or scenery.")] = None,
    columns: Annotated[
        int | None, Option(min=1, help="Wrap the slots into rows of this many.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Draw images in which the evidence holds."""
    from vael_lib.runs.sheets import save_images, wrap

    if out.suffix.lower() not in (".png", ".npy"):
        raise VaelError(f"--out must end in .png or .npy, and {out} does not.")
    loaded = vael_lib.load(run, device)
    images = loaded.generate(program, evidence, n, seed, like)
    save_images(wrap(images, loaded.model.spec.tile[2], columns), out)
    print(out)


@app.command()
def predict(
    run: RunName,
    images: Annotated[list[Path], Argument(help="Image files, their slots side by side.")],
    program: Program = None,
    device: Device = "auto",
) -> None:
    """Print each image's label, its probability and the most likely symbols."""
    loaded = vael_lib.load(run, device)
    circuit = vael_lib.Circuit.from_file(program) if program else None
    problems = []
    for image in images:
        try:
            label, probability, symbols = loaded.predict(image, circuit)
            print(f"{image}\t{label}\t{probability:.4f}\t{' '.join(symbols)}")
        except VaelError as error:
            problems.append(str(error))
    if problems:
        raise VaelError("\n".join(dict.fromkeys(problems)))


@app.command()
def query(
    program: Annotated[Path, Argument(help="A ProbLog file with numeric probabilities only.")],
    device: Device = "auto",
) -> None:
    """Print the probability of each ground query."""
    import torch

    from vael_lib.devices import pick_device

    chosen, circuit = pick_device(device), vael_lib.Circuit.from_file(program)
    if circuit.groups:
        raise VaelError(
            f"{circuit.groups[0][0]} takes its probability from a network. "
            "Give it a number, or use vael predict."
        )
    if not circuit.queries:
        raise VaelError(f"{program} has no ground query. Add one, such as query(a).")
    chosen = torch.device("cpu") if chosen.type == "mps" else chosen  # it has no float64
    log_p = circuit.to(chosen)(torch.zeros(1, 0, dtype=torch.float64, device=chosen))
    for atom, probability in zip(circuit.queries, log_p[0].exp().tolist(), strict=True):
        print(f"{atom}\t{probability:.12g}")


@app.command()
def sweep(
    task: Task,
    model: Model = "vael",
    grid: Annotated[Path | None, Option(help="A TOML file. Default: the shipped grid.")] = None,
    sample: Annotated[int | None, Option(help="Try only this many configurations.")] = None,
    select: Annotated[str, Option(help="score, or objective as in the paper.")] = "score",
    dry_run: Annotated[bool, Option("--dry-run", help="Count runs and estimate time.")] = False,
    profile: Profile = None,
    seeds: Seeds = None,
    settings: Settings = None,
    out: Out = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Train a grid of configurations, choose one on validation data, and print the table's path."""
    from vael_lib.files import out_dir
    from vael_lib.runs import grid as grids
    from vael_lib.runs import sweeps
    from vael_lib.study.study import parse_seeds
    from vael_lib.training.profile import Profile

    budget, fixed = Profile(profile), _parse_settings(settings)
    base = sweeps.base_config(budget, task, model, fixed)
    repeats = parse_seeds(seeds) or budget.seeds
    values = grids.read_grid(grid) if grid else grids.shipped_grid(task, model)
    values = grids.checked({key: own for key, own in values.items() if key not in fixed})
    sweeps.criterion(select)  # refuse a wrong name before anything trains
    options: dict[str, Any] = {"seeds": repeats, "out": out_dir(out), "sample": sample}
    if dry_run:
        here = "auto" if scheduler else device
        for line in sweeps.forecast(base, values, **options, device=here):
            print(line, flush=True)
        return
    table = sweeps.sweep(base, values, **options, device=device, scheduler=scheduler)
    path = sweeps.write_table(table, base, out_dir(out))
    if table["error"].isna().any():
        print(sweeps.verdict(table, list(values), select))
    print(path)
    sweeps.raise_failures(table)


def _parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    settings = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise VaelError(f"--set takes KEY=VALUE, such as lr=1e-3, not {pair!r}.")
        try:
            settings[key] = None if text.lower() == "none" else json.loads(text)
        except ValueError:
            settings[key] = text
    return settings


def main() -> None:
    try:
        app(prog_name="vael")
    except VaelError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
