"""A training step at the paper's size, beside a plain eager step and the matrix-multiply rate.

Run it on an idle machine. Each side gets a fresh process, because the trainer changes how its
process allocates memory. The sides take turns, and each figure is a median.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from vael_lib import devices
from vael_lib.files import write_json
from vael_lib.models import networks
from vael_lib.models.base import Batch
from vael_lib.models.build import build_model
from vael_lib.training.profile import Profile
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.task import Split
from vael_lib.training.loop import Trainer, spec_of

CPU = torch.device("cpu")
STEPS = {"mnist": 15, "mario": 2}
ROUNDS = 2


def seconds(step: Callable[[], Any], repeats: int, warm_up: int = 1) -> float:
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return median(times[warm_up:])


def plain(name: str) -> dict[str, float]:
    """The same layers and circuit, with torch's stock modules, layout and Adam."""
    config = Profile("paper").config(name, "vael")
    task = load_task(config)
    model = build_model(config, spec_of(task)).to(memory_format=torch.contiguous_format)
    for network in model.encoder, model.decoder:
        for i, layer in enumerate(network):
            if isinstance(layer, networks.Dropout):
                network[i] = nn.Dropout(layer.p)
            elif isinstance(layer, networks.ChannelsLast):
                network[i] = nn.Identity()
            elif isinstance(layer, networks.PixelLayer):
                layer.__class__ = nn.ConvTranspose2d
            elif isinstance(layer, nn.ReLU | nn.SELU):
                layer.inplace = False
    optimiser = torch.optim.Adam(model.parameters(), config.lr)

    def step() -> None:
        part = task.train[torch.randint(len(task.train), (config.batch_size,))]
        terms = model.terms(Batch(part.images().contiguous(), part.labels))
        optimiser.zero_grad()
        sum(model.weights()[key] * term for key, term in terms.items()).backward()
        optimiser.step()

    with FlopCounterMode(display=False) as counter:
        step()
    return {"plain": seconds(step, STEPS[name]), "gflop": counter.get_total_flops() / 1e9}


def ours(name: str, compiled: bool = False) -> dict[str, float]:
    config = Profile("paper").config(name, "vael").changed(compile=compiled)
    trainer = Trainer(config, load_task(config), CPU)
    step = seconds(trainer.advance, STEPS[name], warm_up=2)
    if compiled:
        return {"compiled": step}
    model, labels = trainer.model, trainer.train.labels[: config.batch_size]
    logits = torch.randn(len(labels), 2, len(model.spec.classes), requires_grad=True)

    def circuit() -> None:
        evidence = model.evidence(labels)
        world = model.rules.sample(logits, evidence)
        (model.rules.log_prob(logits, evidence).sum() + (world * logits).sum()).backward()

    return {"ours": step, "circuit": seconds(circuit, 50)}


def matmul() -> dict[str, float]:
    square = torch.rand(2048, 2048)
    return {"matmul_gflops": 2 * 2048**3 / 1e9 / seconds(lambda: square @ square, 5)}


def epoch(images: int) -> dict[str, float]:
    """One epoch of the quick profile's vael-plus, on images that share no tile."""
    config = Profile("quick").config("mnist", "vael-plus").changed(steps=None, epochs=1)
    task = load_task(config)
    rows = task.train[:images]
    index = torch.arange(2 * images).view(-1, 2)
    train = Split(rows.tiles[rows.index.flatten()], index, rows.labels, rows.symbols)
    trainer = Trainer(config, replace(task, train=train), CPU)
    trainer.advance()
    total = seconds(lambda: [trainer.advance() for _ in range(trainer.total)], 1, warm_up=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux gives kilobytes
    return {"seconds": total, "data_mb": train.tiles.numel() / 1e6, "peak_mb": peak}


def apart(function: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(name: str) -> dict[str, float]:
    rounds = [apart(plain, name) | apart(ours, name) | matmul() for _ in range(ROUNDS)]
    row = {key: median(one[key] for one in rounds) for key in rounds[0]} | apart(ours, name, True)
    return row | {
        "speed_up": row["plain"] / row["ours"],
        "speed_up_compiled": row["plain"] / row["compiled"],
        "share_of_matmul_rate": row["gflop"] / row["ours"] / row["matmul_gflops"],
        "circuit_share": row["circuit"] / row["ours"],
    }


if __name__ == "__main__":
    rows = {name: compare(name) for name in STEPS}
    rows |= {f"epoch_of_{images}": apart(epoch, images) for images in (4_200, 42_000)}
    rounded = {name: {k: round(v, 4) for k, v in row.items()} for name, row in rows.items()}
    target = Path(__file__).resolve().parent.parent / "results" / "benchmarks" / "step.json"
    write_json(target, rounded | {"provenance": devices.provenance(CPU)})
    print(target.read_text())
