"""One run from start to finish: train or resume, score, and fill the run folder."""

import math
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from vael_lib.devices import working_on
from vael_lib.errors import VaelError
from vael_lib.evaluation import diagnosis
from vael_lib.evaluation.metrics import evaluate
from vael_lib.files import damaged, lock, read_tensors, write_atomically, write_json, write_tensors
from vael_lib.models import backbone
from vael_lib.models.model import Model
from vael_lib.runs import familiarity, identity, parcel, run_folder
from vael_lib.runs.progress import say
from vael_lib.runs.run_folder import CONFIG, FINDER, HISTORY, METRICS, STATE, WEIGHTS
from vael_lib.tasks.batching import some
from vael_lib.tasks.task import Task
from vael_lib.training.config import Config
from vael_lib.training.fingerprint import fingerprints
from vael_lib.training.loop import Callback, Trainer, Watch, total_steps

Outcome = Path | Exception  # a run's folder, or what stopped it


@dataclass(eq=False)
class Job:
    """A run that is wanted. `complete` does whatever it still lacks."""

    config: Config
    task: Task
    runs: Path  # the folder that holds run folders
    fresh: str = ""  # a command's stamp. A run that lacks it is trained again
    encoder: nn.Module | None = None
    decoder: nn.Module | None = None
    judge: Any = None
    kind: type[Model] | None = None  # a user's own class
    callback: Callback | None = None  # no part of any key
    until: float = math.inf  # the time at which it saves its state and stops
    alone: bool = False  # whether it has a GPU to itself, so that its cost can be measured
    code: str = field(default_factory=identity.code_key)  # of the process that wants it

    def __post_init__(self) -> None:
        """An earlier release may have stored the user's class under another checksum."""
        if self.kind is None or not self.config.own_model:
            return
        for stored in self.config.own_model, *sorted(fingerprints(self.kind)):
            config = self.config.changed(own_model=stored)
            key = identity.training_key(config, self.task, self.encoder, self.decoder)
            if any(self.runs.glob(f"[!.]*-{key}-*")):
                self.config = config
                return

    @cached_property
    def key(self) -> str:
        """Jobs with the same key share their weights."""
        return identity.training_key(self.config, self.task, self.encoder, self.decoder)

    @cached_property
    def folder(self) -> Path:
        """It is found by its keys, so the data may have had another name.

        A run that an earlier release left unfinished goes on in the folder that it has.
        """
        scoring = partial(identity.scoring_key, self.config, self.judge, self.task.scorers)
        keys = f"{self.key}-{scoring(identity.edition_for(self.task))}"
        task = re.sub(r"[^\w-]+", "_", self.task.name)[:60]
        name = f"{task}-{self.config.model}-seed{self.config.seed}-{keys}"
        found = [*self.runs.glob(name), *sorted(self.runs.glob(f"[!.]*-{keys}"))]
        for edition in identity.EARLIER_EDITIONS:
            states = self.runs.glob(f"[!.]*-{self.key}-{scoring(edition)}/{STATE}")
            found += [state.parent for state in states]
        return found[0] if found else self.runs / name

    @property
    def workplace(self) -> Path:
        """The run's folder, or a hidden one while the run that it replaces is still there."""
        replacing = self.folder.exists() and not self._counts(self.folder)
        return self.folder.with_name(f".{self.folder.name}.fresh") if replacing else self.folder

    def finished(self) -> bool:
        return self._counts(self.folder) and run_folder.finished(self.folder)

    def trained(self) -> Path | None:
        """The folder that already has this job's weights: its own, or one scored in another way."""
        if (self.workplace / STATE).exists():
            return None
        others = filter(self._counts, sorted(self.runs.glob(f"[!.]*-{self.key}-*")))
        return next((f for f in (self.workplace, *others) if (f / WEIGHTS).exists()), None)

    def with_seed(self, seed: int, fresh: str) -> "Job":
        return replace(self, config=self.config.changed(seed=seed), fresh=fresh)

    def is_late(self) -> bool:
        return time.time() >= self.until

    def steps_left(self) -> int:
        done = run_folder.saved_step(self.workplace)
        return 0 if self.trained() else total_steps(self.config, self.task) - done

    def pickled(self) -> bytes:
        """For another process, with the user's classes as they are in memory."""
        return parcel.pack(self, (self.kind, type(self.encoder), type(self.decoder), self.judge))

    def trainer(self, device: torch.device, begun: bool = False) -> Trainer:
        """One that has `begun` gets its weights from a file, so it downloads no backbone."""
        with backbone.blank() if begun else nullcontext():
            return Trainer(self.config, self.task, device, self.encoder, self.decoder, self.kind)

    def complete(self, device: torch.device, watch: Watch | None = None) -> Path:
        """Train, or take the weights that exist, then score them. Returns the run's folder."""
        waiting = f"Waiting for another process that is training {self.folder.name}."
        with lock(self.runs / self.key, lambda: say(waiting)), working_on(device), _memory(device):
            if self.finished():
                return self.folder
            source = self.trained()
            trainer = self.trainer(device, begun=bool(source) or (self.workplace / STATE).exists())
            folder = self.begin(source)
            if notice := backbone.notice(trainer.model):
                write_atomically(folder / "NOTICE.txt", notice)
            if source:
                notes = _adopt(trainer, source, folder)
            else:
                notes = self.train(trainer, folder, watch)
            self._score(trainer, notes, folder)
            if folder != self.folder:
                run_folder.restamp(folder, self.fresh)  # an earlier command may have begun it
                _replace(self.folder, folder)
        return self.folder

    def begin(self, source: Path | None = None) -> Path:
        """Prepare the workplace. Weights taken from `source` keep the code that made them."""
        folder = self.workplace
        for leftover in folder.glob(".*.partial"):  # of a write that a kill cut short
            leftover.unlink()
        if self.task.finder and not (folder / FINDER).exists():
            self.task.finder.save(folder / FINDER)
        if not (folder / CONFIG).exists():
            data = {"source": self.task.source, "checksum": self.task.checksum}
            data |= run_folder.read_config(source)[2] if source else {"code": identity.code_key()}
            data = {key: value for key, value in data.items() if key not in ("judge", "fresh")}
            data |= {} if self.judge is None else {"judge": "own"}
            data |= {"fresh": self.fresh} if self.fresh else {}
            run_folder.write_config(folder, self.config, self.task.spec, data)
        return folder

    def train(self, trainer: Trainer, folder: Path, watch: Watch | None = None) -> dict[str, Any]:
        """Go from the folder's state, if any, to its weights. Returns the notes kept with them."""
        if self.code != identity.code_key():
            raise VaelError(
                "A worker has other code for the models than the process that asks for the run. "
                "After an edit to the kit, restart both, with the same copy of it."
            )
        on_gpu = trainer.device.type == "cuda"
        if on_gpu:
            torch.cuda.empty_cache()  # or the peak would count what earlier runs left reserved
            torch.cuda.reset_peak_memory_stats()
        model = trainer.fit(folder / STATE, watch, self.until, callback=self.callback)
        notes = {
            "train_seconds": round(trainer.seconds, 1),
            "cpu_seconds": round(trainer.cpu_seconds, 1),
            "provenance": trainer.machine,
            "history": trainer.history,
        }
        if probes := run_folder.probes(model):
            notes["probes"] = probes
        if on_gpu:
            notes |= {"peak_gpu_bytes": torch.cuda.max_memory_reserved(), "alone": self.alone}
        write_tensors(folder / WEIGHTS, model.state_dict(), notes)
        (folder / STATE).unlink()
        return notes

    def _counts(self, folder: Path) -> bool:
        """Whether a folder's run may be used."""
        return not self.fresh or run_folder.stamp_of(folder) == self.fresh

    def _score(self, trainer: Trainer, notes: dict[str, Any], folder: Path) -> None:
        model, task, history = trainer.model, self.task, notes.pop("history")
        notes.pop("probes", None)
        write_atomically(folder / HISTORY, pd.DataFrame(history).to_csv(index=False))
        steps = history[-1]["step"]  # a run may have ended early
        best = min(history, key=lambda row: row["val_objective"])
        validation = some(task.val, self.config.val_images)
        scores = diagnosis.validation_scores(model, validation)
        familiarity.remember(model, validation, folder, task.train)
        own = self.config.own_model or "decoder" in self.config.own_networks  # they draw themselves
        if task.finder and model.can("paint") and not own:
            task.finder.write_stock(folder / run_folder.STOCK, model, task.train)
        notes["provenance"] |= {"data": task.source, "data_checksum": task.checksum}
        about = {
            "steps": steps,
            "epochs": round(steps * trainer.batch_size / len(task.train), 2),
            "train_images": len(task.train),
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
            "validation": {"objective": best["val_objective"], "step": best["step"]} | scores,
            "warnings": diagnosis.warning_signs(model, task, scores),
        }
        (folder / run_folder.FURTHER).unlink(missing_ok=True)
        write_json(folder / METRICS, evaluate(model, task, task.test, self.judge) | about | notes)


def new_stamp(fresh: bool | str) -> str:
    """What marks the runs of a command that trains afresh. A notebook is given its command's."""
    return uuid.uuid4().hex[:12] if fresh is True else fresh or ""


@contextmanager
def _memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise VaelError(
            f"The memory of {device} ran out. Train fewer runs at once, as with VAEL_WORKERS=1, "
            "or lower batch_size or width. What was saved is kept."
        ) from None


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
    shutil.rmtree(spare := new.with_suffix(".old"), ignore_errors=True)
    old.rename(spare)
    new.rename(old)
    shutil.rmtree(spare)
