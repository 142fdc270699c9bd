"""A step of the paper profile on a GPU: replayed as a CUDA graph, beside plain torch.

Each figure is the median wall time of a step, over rounds in which the sides take turns.
Run it with the GPU otherwise idle.
"""

import time
from pathlib import Path
from statistics import median

import torch

from vael_lib import devices
from vael_lib.config import Config
from vael_lib.files import write_json
from vael_lib.tasks.catalog import load_task
from vael_lib.training.loop import Trainer
from vael_lib.training.profile import Profile

EXPERIMENTS = "mnist-vael", "mnist-ccvae", "mario-vael", "mario-ccvae"
ROUNDS, STEPS = 3, 30


def midway(config: Config, gpu: torch.device, replay: bool) -> Trainer:
    trainer = Trainer(config, load_task(config), gpu)
    trainer.may_replay, trainer.step = replay, trainer.total // 2
    return trainer


def milliseconds(experiment: str, gpu: torch.device) -> dict[str, float]:
    config = Profile("paper").experiment(experiment)
    sides = {
        "replayed": midway(config, gpu, replay=True),
        "replayed in float32": midway(config.changed(mixed_precision=False), gpu, replay=True),
        "plain": midway(config, gpu, replay=False),
    }
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + ROUNDS):
        for name, trainer in sides.items():
            start = time.perf_counter()
            for _ in range(STEPS):
                trainer.advance()
            torch.cuda.synchronize()
            times[name].append((time.perf_counter() - start) / STEPS)
    return {name: round(1000 * median(own[1:]), 2) for name, own in times.items()}


if __name__ == "__main__":
    gpu = devices.pick_device("cuda")
    with devices.working_on(gpu):
        rows = {name: milliseconds(name, gpu) for name in EXPERIMENTS}
        about = {"provenance": devices.provenance(gpu)}
    target = Path(__file__).resolve().parent.parent / "results" / "benchmarks" / "gpu_step.json"
    write_json(target, rows | about)
    print(target.read_text())
