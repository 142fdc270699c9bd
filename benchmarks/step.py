"""What each hand-written speed trick gains, and `Run.read` beside the bare network.

Each figure is the median CPU time on one thread, over rounds in which the sides take turns.
"""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import nn

import vael_lib
from vael_lib import devices
from vael_lib.files import write_json
from vael_lib.models import speed
from vael_lib.models.slots import join
from vael_lib.tasks.catalog import load_task
from vael_lib.training.loop import Trainer
from vael_lib.training.profile import Profile

CPU = torch.device("cpu")
TRICKS = (speed.ChannelsLast, speed.Dropout, speed.PixelLayer)
ROUNDS = 7


def milliseconds(sides: dict[str, Callable[[], Any]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + ROUNDS):
        for name, side in sides.items():
            start = time.process_time()
            side()
            times[name].append(time.process_time() - start)
    return {name: round(1000 * median(own[1:]), 1) for name, own in times.items()}


def trainer_without(profile: str, experiment: str, *tricks: type) -> Trainer:
    """The same layers, with torch's own in place of some of the kit's."""
    config = Profile(profile).experiment(experiment)
    trainer = Trainer(config, load_task(config), CPU)
    for network in trainer.model.encoder, trainer.model.decoder:
        for i, layer in enumerate(network):
            if not isinstance(layer, tricks):
                continue
            if isinstance(layer, speed.PixelLayer):
                layer.__class__ = nn.ConvTranspose2d
            elif isinstance(layer, speed.Dropout):
                network[i] = nn.Dropout(layer.p)
            else:
                network[i] = nn.Identity()
                network.to(memory_format=torch.contiguous_format)
    return trainer


def step(profile: str, experiment: str) -> dict[str, float]:
    cases = {"kit": (), **{f"without {t.__name__}": (t,) for t in TRICKS}, "stock": TRICKS}
    trainers = {name: trainer_without(profile, experiment, *own) for name, own in cases.items()}
    model, labels = (
        trainers["kit"].model,
        trainers["kit"].train.labels[: trainers["kit"].batch_size],
    )
    logits = torch.randn(len(labels), 2, len(model.spec.classes), requires_grad=True)

    def circuit() -> None:
        evidence = model.evidence(labels)
        world = model.rules.sample(logits, evidence)
        (model.rules.log_prob(logits, evidence).sum() + (world * logits).sum()).backward()

    steps = {name: trainer.advance for name, trainer in trainers.items()}
    return milliseconds(steps | {"the circuit alone": circuit})


def read() -> dict[str, float]:
    run = vael_lib.load("mnist-vael-plus", "cpu")
    tiles = load_task(run.config).test[:1000].images()
    images = join(tiles)
    return milliseconds(
        {
            "Run.read": lambda: run.read(images),
            "bare network": lambda: [run.model.read(part) for part in tiles.split(500)],
        }
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    runs = ("paper", "mnist-vael"), ("quick", "mnist-vael"), ("quick", "mario-vael")
    rows = {f"step of {profile} {name}": step(profile, name) for profile, name in runs}
    rows["1,000 images"] = read()
    target = Path(__file__).resolve().parent.parent / "results" / "benchmarks" / "step.json"
    write_json(target, rows | {"provenance": devices.provenance(CPU)})
    print(target.read_text())
