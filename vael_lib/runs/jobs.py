"""One run from start to finish: train or resume, score, and fill the run folder."""

import re
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from vael_lib.config import Config
from vael_lib.devices import working_on
from vael_lib.errors import VaelError
from vael_lib.evaluation import diagnosis
from vael_lib.evaluation.metrics import evaluate
from vael_lib.files import damaged, lock, read_tensors, write_atomically, write_json, write_tensors
from vael_lib.models import backbone
from vael_lib.models.model import Model
from vael_lib.runs import identity, run_folder
from vael_lib.runs.progress import say
from vael_lib.runs.run_folder import CONFIG, HISTORY, METRICS, STATE, WEIGHTS
from vael_lib.tasks.batching import some
from vael_lib.tasks.task import Task
from vael_lib.training.loop import Trainer, Watch, total_steps

Outcome = Path | Exception  # a run's folder, or what stopped it


@dataclass(eq=False)
class Job:
    """A run that is wanted. `complete` does whatever it still lacks."""

    config: Config
    task: Task
    runs: Path  # the folder that holds run folders
    since: float = 0.0  # a run that began before this time is trained again
    encoder: nn.Module | None = None
    decoder: nn.Module | None = None
    judge: Any = None
    kind: type[Model] | None = None  # a user's own class

    @cached_property
    def key(self) -> str:
        """Jobs with the same key share their weights."""
        return identity.training_key(self.config, self.task, self.encoder, self.decoder)

    @cached_property
    def folder(self) -> Path:
        """It is found by its keys, so the data may have had another name."""
        keys = f"{self.key}-{identity.scoring_key(self.config, self.judge, self.task.scorers)}"
        name = re.sub(r"[^\w-]+", "_", self.task.name)[:60]
        folder = self.runs / f"{name}-{self.config.model}-seed{self.config.seed}-{keys}"
        return folder if folder.exists() else min(self.runs.glob(f"[!.]*-{keys}"), default=folder)

    @property
    def workplace(self) -> Path:
        """The run's folder, or a hidden one while the run that it replaces is still there."""
        replacing = self.folder.exists() and not self._recent(self.folder)
        return self.folder.with_name(f".{self.folder.name}.fresh") if replacing else self.folder

    def finished(self) -> bool:
        return self._recent(self.folder) and run_folder.finished(self.folder)

    def trained(self) -> Path | None:
        """The folder that already has this job's weights: its own, or one scored in another way."""
        if (self.workplace / STATE).exists():
            return None
        others = filter(self._recent, self.runs.glob(f"[!.]*-{self.key}-*"))
        newest = sorted(others, key=lambda folder: folder.stat().st_mtime, reverse=True)
        return next((f for f in (self.workplace, *newest) if (f / WEIGHTS).exists()), None)

    def steps_left(self) -> int:
        done = run_folder.saved_step(self.workplace)
        return 0 if self.trained() else total_steps(self.config, self.task) - done

    def trainer(self, device: torch.device) -> Trainer:
        begun = self.trained() or (self.workplace / STATE).exists()
        with backbone.blank() if begun else nullcontext():
            return Trainer(self.config, self.task, device, self.encoder, self.decoder, self.kind)

    def complete(self, device: torch.device, watch: Watch | None = None) -> Path:
        """Train, or take the weights that exist, then score them. Returns the run's folder."""
        waiting = f"Waiting for another process that is training {self.folder.name}."
        with lock(self.runs / self.key, lambda: say(waiting)), working_on(device):
            if not self.finished():
                trainer, source = self.trainer(device), self.trained()
                folder = self.begin(source)
                notes = _adopt(trainer, source, folder) if source else train(trainer, folder, watch)
                self._score(trainer, notes, folder)
                if folder != self.folder:
                    _replace(self.folder, folder)
        return self.folder

    def begin(self, source: Path | None = None) -> Path:
        """Prepare the workplace. Weights taken from `source` keep the code that made them."""
        folder = self.workplace
        for leftover in folder.glob(".*.partial"):  # of a write that a kill cut short
            leftover.unlink()
        if not (folder / CONFIG).exists():
            data = {"source": self.task.source, "checksum": self.task.checksum}
            data |= run_folder.read_config(source)[2] if source else {"code": identity.code_key()}
            data.pop("judge", None)
            data |= {} if self.judge is None else {"judge": "own"}
            run_folder.write_config(folder, self.config, self.task.spec, data)
        return folder

    def _recent(self, folder: Path) -> bool:
        config = folder / CONFIG
        return not self.since or (config.exists() and config.stat().st_mtime >= self.since)

    def _score(self, trainer: Trainer, notes: dict[str, Any], folder: Path) -> None:
        model, task, history = trainer.model, self.task, notes.pop("history")
        notes.pop("probes", None)
        write_atomically(folder / HISTORY, pd.DataFrame(history).to_csv(index=False))
        best = min(history, key=lambda row: row["val_objective"])
        validation = some(task.val, self.config.val_images)
        scores = diagnosis.validation_scores(model, validation)
        notes["provenance"] |= {"data": task.source, "data_checksum": task.checksum}
        about = {
            "steps": trainer.total,
            "epochs": round(trainer.total * trainer.batch_size / len(task.train), 2),
            "train_images": len(task.train),
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
            "validation": {"objective": best["val_objective"], "step": best["step"]} | scores,
            "warnings": diagnosis.warning_signs(model, task, scores),
        }
        write_json(folder / METRICS, evaluate(model, task, task.test, self.judge) | about | notes)


def train(trainer: Trainer, folder: Path, watch: Watch | None = None) -> dict[str, Any]:
    """Go from the folder's state, if any, to its weights. Returns the notes stored with them."""
    on_gpu = trainer.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    model = trainer.fit(folder / STATE, watch)
    notes = {
        "train_seconds": round(trainer.seconds, 1),
        "cpu_seconds": round(trainer.cpu_seconds, 1),
        "provenance": trainer.machine,
        "history": trainer.history,
    }
    if probes := run_folder.probes(model):
        notes["probes"] = probes
    if on_gpu:
        notes["peak_gpu_bytes"] = torch.cuda.max_memory_reserved()
    write_tensors(folder / WEIGHTS, model.state_dict(), notes)
    (folder / STATE).unlink()
    return notes


def describe(error: Exception) -> str:
    """Whatever stopped a run, as a message."""
    return str(error) if isinstance(error, VaelError) else f"{type(error).__name__}: {error}"


def _adopt(trainer: Trainer, source: Path, folder: Path) -> dict[str, Any]:
    """Give the model and the folder the weights in `source`. Returns the notes stored with them."""
    weights, notes = read_tensors(source / WEIGHTS)
    if notes is None:  # format 1 keeps them only in the metrics
        raise damaged(source / METRICS, "the weights have no metrics")
    trainer.model.eval().load_state_dict(weights)
    write_tensors(folder / WEIGHTS, weights, notes)
    return notes


def _replace(old: Path, new: Path) -> None:
    (new / CONFIG).touch()  # it counts as begun now, even if an earlier command began it
    shutil.rmtree(spare := new.with_suffix(".old"), ignore_errors=True)
    old.rename(spare)
    new.rename(old)
    shutil.rmtree(spare)
