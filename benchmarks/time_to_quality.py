"""m_gen against training time, for the three models of the quick profile on 2digit MNIST.

Each point is a whole run with its own schedule, seed 0, on one thread. Time is CPU time, and
includes validation and the fitting of the prior.
"""

from pathlib import Path

import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from vael_lib import devices, plots
from vael_lib.evaluation import generate
from vael_lib.files import write_atomically, write_json
from vael_lib.profile import Profile
from vael_lib.randomness import seeded
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.judges import Judge
from vael_lib.training import Trainer

ROOT = Path(__file__).resolve().parent.parent
CPU = torch.device("cpu")
GOAL = 0.95
STEPS = {
    "vael-plus": [100, 200, 300, 400, 800],
    "vael": [500, 1500, 3000, 4000],
    "ccvae": [500, 1500, 4000],
}


def measure(model: str, steps: int) -> dict[str, float | str]:
    config = Profile("quick").config("mnist", model).changed(steps=steps, validations=1)
    trainer = Trainer(config, load_task(config), CPU)
    trained, sums = trainer.fit(), torch.arange(19).repeat(100)
    with seeded(0):
        right = Judge("mnist").read(generate(trained, sums)).sum(1) == sums
    score = round(right.double().mean().item(), 4)
    return {
        "model": model,
        "steps": steps,
        "seconds": round(trainer.cpu_seconds, 1),
        "m_gen": score,
    }


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    axes = figure.subplots()
    for model, own in table.groupby("model"):
        style = {"color": plots.COLOURS[model], "label": plots.NAMES[model]}
        axes.plot(own["seconds"], own["m_gen"], "o-", ms=4, **style)
    axes.axhline(GOAL, color="0.5", ls=":", label=f"m_gen {GOAL}")
    axes.set(xscale="log", xlabel="training time (CPU seconds)", ylabel="m_gen", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    return figure


if __name__ == "__main__":
    torch.set_num_threads(1)
    measure("vael-plus", 2)  # pays for imports, so that no timed run does
    rows = [measure(model, steps) for model, ladder in STEPS.items() for steps in ladder]
    table, source = pd.DataFrame(rows), load_task(Profile("quick").config("mnist", "vael")).source
    reached = table[table["m_gen"] >= GOAL].groupby("model")["seconds"].min().to_dict()
    summary = {"seconds_to_goal": reached, "data": source, "provenance": devices.provenance(CPU)}
    write_json(ROOT / "results" / "benchmarks" / "time_to_quality.json", summary | {"runs": rows})
    figure = plots.stamped(plot(table), f"quick profile · {source} · seed 0")
    write_atomically(ROOT / "figures" / "time_to_quality.png", plots.render(figure, "png", 150))
    print(table.to_string(index=False), reached, sep="\n")
