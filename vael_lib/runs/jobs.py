"""One run from start to finish: train or resume, evaluate, and fill the run folder."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import torch
from filelock import Timeout
from safetensors import SafetensorError, safe_open

from vael_lib.config import Config
from vael_lib.evaluation import diagnosis
from vael_lib.evaluation.metrics import evaluate
from vael_lib.files import lock, read_tensors, write_atomically, write_json, write_tensors
from vael_lib.runs import run_folder
from vael_lib.runs.run_folder import CONFIG, HISTORY, METRICS, STATE, WEIGHTS
from vael_lib.tasks.task import Task
from vael_lib.training.loop import Trainer


def finished(folder: Path) -> bool:
    """Whether the run is complete. A damaged or newer folder is an error."""
    if any((folder / name).exists() for name in (CONFIG, WEIGHTS, METRICS, STATE)):
        run_folder.read_config(folder)
    if not (folder / METRICS).exists():
        return False
    run_folder.read_metrics(folder)
    read_tensors(folder / WEIGHTS)
    return True


def saved_step(folder: Path) -> int:
    """The step that an unfinished run has saved. It reads only the header, and checks nothing."""
    try:
        with safe_open(folder / STATE, "pt") as file:
            return json.loads(file.metadata()["notes"])["step"]
    except (OSError, RuntimeError, SafetensorError, ValueError, KeyError, TypeError):
        return 0


def complete(
    config: Config, task: Task, out: Path, device: torch.device, progress: bool = False
) -> Path:
    """Do whatever the run still lacks, and return its folder."""
    folder = run_folder.folder_of(config, task, out)
    with _alone_in(folder):
        if not finished(folder):
            _train(config, task, folder, device, progress)
        (folder / STATE).unlink(missing_ok=True)
    return folder


def store_state(config: Config, task: Task, out: Path, state: bytes) -> None:
    """Take the state file of a run that was trained elsewhere. `complete` goes on from it."""
    folder = run_folder.folder_of(config, task, out)
    with _alone_in(folder):
        if not finished(folder):
            run_folder.write_config(folder, config, task)
            write_atomically(folder / STATE, state)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    guard = lock(folder)
    try:
        guard.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for another process that is training {folder.name}.", file=sys.stderr)
        guard.acquire()
    try:
        yield
    finally:
        guard.release()


def _train(config: Config, task: Task, folder: Path, device: torch.device, progress: bool) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    trainer = Trainer(config, task, device)
    trains_here = saved_step(folder) < trainer.total
    for leftover in folder.glob(".*.partial"):  # of a write that a kill cut short
        leftover.unlink()
    if not (folder / CONFIG).exists():
        run_folder.write_config(folder, config, task)
    model = trainer.fit(folder / STATE)
    write_tensors(folder / WEIGHTS, model.state_dict())
    write_atomically(folder / HISTORY, pd.DataFrame(trainer.history).to_csv(index=False))

    best = min(trainer.history, key=lambda row: row["val_objective"])
    scores = diagnosis.validation_scores(model, trainer.val.to(torch.device("cpu")))
    metrics = evaluate(model, task, task.test) | {
        "train_seconds": round(trainer.seconds, 1),
        "cpu_seconds": round(trainer.cpu_seconds, 1),
        "steps": trainer.total,
        "epochs": round(trainer.total * trainer.batch_size / len(task.train), 2),
        "train_images": len(task.train),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "validation": {"objective": best["val_objective"], "step": best["step"]} | scores,
        "warnings": diagnosis.warning_signs(model, task.val[: config.val_images], scores),
        "provenance": trainer.machine | {"data": task.source, "data_checksum": task.checksum},
    }
    if device.type == "cuda" and trains_here:
        metrics["peak_gpu_bytes"] = torch.cuda.max_memory_allocated()
    write_json(folder / METRICS, metrics)
