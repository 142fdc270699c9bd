"""Train one experiment of the paper profile, and score its weights after every epoch.

    python scripts/by_epoch.py mnist-vael --out ../paper-runs

The run is the one that `vael train mnist-vael --profile paper` makes, and the same command resumes
it. Its folder also gets `epochs.csv`, with scores on validation data, and `last.json`, with the
last epoch's scores on test data. None of them feeds training.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
import torch
from joblib import Parallel, delayed

from vael_lib import devices
from vael_lib.evaluation.metrics import evaluate
from vael_lib.files import read_tensors, write_atomically, write_tensors
from vael_lib.runs.jobs import Job
from vael_lib.tasks.batching import some
from vael_lib.tasks.catalog import load_task
from vael_lib.training.build import build_model
from vael_lib.training.loop import Trainer
from vael_lib.training.profile import Profile, parse_settings

IMAGES = 2000  # of the validation split


def after_step(job: Job, trainer: Trainer, later: bool = False) -> None:
    """Keep the weights of an epoch that has just ended, and score them now or `later`."""
    if not trainer.history or trainer.history[-1]["step"] != trainer.step:
        return
    epoch = len(trainer.history)
    notes = {"epoch": epoch, "step": trainer.step, "last": trainer.done}
    path = job.workplace / "epochs" / f"{epoch:03}.safetensors"
    write_tensors(path, trainer.model.state_dict(), notes)
    if not later:
        score_kept(job, trainer.device)


def score_kept(job: Job, device: torch.device, workers: int = 1) -> None:
    """Add the kept weights' scores to the table, and delete those weights."""
    paths, table = sorted(job.workplace.glob("epochs/*.safetensors")), job.workplace / "epochs.csv"
    if not paths:
        return
    shares = (delayed(score)(job, device, paths[n::workers]) for n in range(workers))
    rows = pd.read_csv(table).to_dict("records") if table.exists() else []
    rows += [row for share in Parallel(workers)(shares) for row in share]
    epochs = pd.DataFrame(rows).drop_duplicates("epoch", keep="last")  # a resumed run repeats one
    write_atomically(table, epochs.sort_values("epoch").to_csv(index=False))
    for path in paths:
        path.unlink()


def score(job: Job, device: torch.device, paths: list[Path]) -> list[dict[str, float]]:
    task, rows = job.task, []
    with devices.working_on(device):
        model = build_model(job.config, task.spec).to(device).eval()
        for weights, notes in map(read_tensors, paths):
            model.load_state_dict(weights)
            if notes.pop("last"):
                last = evaluate(model, task, task.test)
                write_atomically(job.workplace / "last.json", json.dumps(last))
            scores = evaluate(model, task, some(task.val, IMAGES))
            rows.append(notes | {key: x for key, x in scores.items() if isinstance(x, float)})
    return rows


def complete(job: Job, device: torch.device, workers: int = 0, threads: int = 1) -> Path:
    """Scoring would add to a timed run's memory, so there it waits too."""

    def watch(trainer: Trainer) -> None:
        if trainer.machine["threads"] != threads:
            torch.set_num_threads(threads)
            trainer.machine["threads"] = threads
        after_step(job, trainer, later=job.alone or workers > 0)

    folder = job.complete(device, watch)
    score_kept(job, device, max(1, workers))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--alone", action="store_true", help="nothing else uses the GPU meanwhile")
    parser.add_argument(
        "--workers", type=int, default=0, help="score the epochs after training, so many at a time"
    )
    parser.add_argument(
        "--threads", type=int, default=1, help="train on so many cores, which changes the rounding"
    )
    options = parser.parse_args()
    if options.threads < 1:
        parser.error("--threads must be 1 or more")
    profile = Profile("paper", parse_settings(options.set))
    config = profile.experiment(options.experiment, options.seed)
    job = Job(config, load_task(config), options.out.resolve() / "runs", alone=options.alone)
    print(complete(job, devices.pick_device(), options.workers, options.threads))
