"""Train one experiment of the paper profile, and score its weights after every epoch.

    python scripts/by_epoch.py mnist-vael --out ../paper-runs

The run is the one that `vael train mnist-vael --profile paper` makes, and the same command resumes
it. Its folder also gets `epochs.csv`, with scores on validation data, and `last.json`, with the
last epoch's scores on test data. None of them feeds training.
"""

import argparse
import json
from functools import cache
from pathlib import Path

import pandas as pd
import torch

from vael_lib import devices
from vael_lib.evaluation.metrics import evaluate
from vael_lib.files import read_tensors, write_atomically, write_tensors
from vael_lib.models.model import Model
from vael_lib.runs.jobs import Job
from vael_lib.tasks.batching import some
from vael_lib.tasks.catalog import load_task
from vael_lib.training.build import build_model
from vael_lib.training.loop import Trainer
from vael_lib.training.profile import Profile, parse_settings

IMAGES = 2000  # of the validation split


def after_step(job: Job, trainer: Trainer) -> None:
    """Keep the weights of an epoch that has just ended. A timed run scores them at its end."""
    if not trainer.history or trainer.history[-1]["step"] != trainer.step:
        return
    epoch = len(trainer.history)
    notes = {"epoch": epoch, "step": trainer.step, "last": trainer.done}
    path = job.workplace / "epochs" / f"{epoch:03}.safetensors"
    write_tensors(path, trainer.model.state_dict(), notes)
    if not job.alone:
        score_kept(job, trainer.device)


def score_kept(job: Job, device: torch.device) -> None:
    """Score the weights that are kept, and delete them."""
    folder, model = job.workplace, spare_model(job, device)
    for path in sorted(folder.glob("epochs/*.safetensors")):
        weights, notes = read_tensors(path)
        model.load_state_dict(weights)
        if notes.pop("last"):
            last = evaluate(model, job.task, job.task.test)
            write_atomically(folder / "last.json", json.dumps(last))
        scores = evaluate(model, job.task, some(job.task.val, IMAGES))
        numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
        add_epoch(folder / "epochs.csv", notes | numbers)
        path.unlink()


@cache
def spare_model(job: Job, device: torch.device) -> Model:
    return build_model(job.config, job.task.spec).to(device).eval()


def add_epoch(path: Path, row: dict[str, float]) -> None:
    table = pd.DataFrame([row])
    if path.exists():
        earlier = pd.read_csv(path)  # a resumed run may repeat an epoch
        table = pd.concat([earlier[earlier["epoch"] < row["epoch"]], table])
    write_atomically(path, table.to_csv(index=False))


def complete(job: Job, device: torch.device) -> Path:
    folder = job.complete(device, lambda trainer: after_step(job, trainer))
    with devices.working_on(device):
        score_kept(job, device)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--alone", action="store_true", help="nothing else uses the GPU meanwhile")
    options = parser.parse_args()
    profile = Profile("paper", parse_settings(options.set))
    config = profile.experiment(options.experiment, options.seed)
    job = Job(config, load_task(config), options.out.resolve() / "runs", alone=options.alone)
    print(complete(job, devices.pick_device()))
