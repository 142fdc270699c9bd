"""m_gen against training time, for the three models of the quick profile on 2digit MNIST.

Each point is a whole run with its own schedule, seed 0, on one thread. Time is CPU time, and
includes validation and the fitting of the prior.
"""

from pathlib import Path

import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from vael_lib import devices
from vael_lib.study import plots
from vael_lib.evaluation.metrics import generate
from vael_lib.files import write_atomically, write_json
from vael_lib.training.profile import Profile
from vael_lib.randomness import seeded
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.judges import Judge
from vael_lib.training.loop import Trainer

ROOT = Path(__file__).resolve().parent.parent
CPU = torch.device("cpu")
GOAL = 0.95
RECIPES: dict[str, dict[str, float]] = {
    "default": {},
    "short": {"augment": 0.0, "batch_size": 32, "lr": 1e-2},  # tuned for runs of a few seconds
}
STEPS = {
    ("vael-plus", "short"): [100, 200, 250, 300, 400],
    ("vael-plus", "default"): [100, 200, 300, 400, 800],
    ("vael", "default"): [500, 1500, 3000, 3500, 4000],
    ("ccvae", "default"): [500, 1500, 4000],
}


def measure(model: str, recipe: str, steps: int) -> dict[str, float | str]:
    # One validation has no weights to choose between, so it needs few images.
    settings = {"steps": steps, "validations": 1, "val_images": 64} | RECIPES[recipe]
    config = Profile("quick").config("mnist", model).changed(**settings)
    trainer = Trainer(config, load_task(config), CPU)
    trained, sums = trainer.fit(), torch.arange(19).repeat(100)
    with seeded(0):
        right = Judge("mnist").read(generate(trained, sums)).sum(1) == sums
    score = round(right.double().mean().item(), 4)
    return {
        "model": model,
        "recipe": recipe,
        "steps": steps,
        "seconds": round(trainer.cpu_seconds, 1),
        "m_gen": score,
    }


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    axes = figure.subplots()
    for (model, recipe), own in table.groupby(["model", "recipe"]):
        line, note = ("o-", "") if recipe == "default" else ("o--", ", tuned for short runs")
        style = {"color": plots.COLOURS[model], "label": plots.NAMES[model] + note}
        axes.plot(own["seconds"], own["m_gen"], line, ms=4, **style)
    axes.axhline(GOAL, color="0.5", ls=":", label=f"m_gen {GOAL}")
    axes.set(xscale="log", xlabel="training time (CPU seconds)", ylabel="m_gen", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(fontsize=8, loc="outside upper center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    torch.set_num_threads(1)
    measure("vael-plus", "default", 2)  # pays for imports, so that no timed run does
    rows = [measure(*entry, steps) for entry, ladder in STEPS.items() for steps in ladder]
    table, source = pd.DataFrame(rows), load_task(Profile("quick").config("mnist", "vael")).source
    first = table[table["m_gen"] >= GOAL].groupby(["model", "recipe"])["seconds"].min()
    reached = {f"{model}, {recipe}": seconds for (model, recipe), seconds in first.items()}
    summary = {"seconds_to_goal": reached, "data": source, "provenance": devices.provenance(CPU)}
    write_json(ROOT / "results" / "benchmarks" / "time_to_quality.json", summary | {"runs": rows})
    figure = plots.stamped(plot(table), f"quick profile · {source} · seed 0")
    write_atomically(ROOT / "figures" / "time_to_quality.png", plots.render(figure, "png", 150))
    print(table.to_string(index=False), reached, sep="\n")
