"""A trained model as users hold it: load one, give it a program, get images."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from vael_lib.runs import run_folder
from vael_lib.devices import pick_device
from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import PACKAGE, damaged, read_tensors
from vael_lib.logic.circuit import Circuit
from vael_lib.models.base import Autoencoder, join
from vael_lib.models.build import build_model
from vael_lib.models.rules import Rules
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded
from vael_lib.tasks.images import cut_tiles, read_image
from vael_lib.training.loop import PIXELS_AT_ONCE

PRETRAINED = PACKAGE / "pretrained"
MAX_PIXELS = 500_000_000  # in the result of one call: 2 GB of float32

Program = Circuit | Path | str | None
Picture = Tensor | Path | str
Terms = str | Sequence[str] | None


class Prediction(NamedTuple):
    label: str
    probability: float
    symbols: tuple[str, ...]  # of the most likely world with that label; empty for CCVAE


class Run:
    """A finished run. Get one from `load` or `train`.

    A *program* is a `Circuit`, a path, or ProbLog text, and by default the one trained with.
    An *image* is a file or a tensor [C, H, W x slots] in [0, 1]. *Evidence* is a term, or
    several terms that must all hold.
    """

    def __init__(self, folder: Path, device: str = "auto") -> None:
        self.folder, self._device = folder, pick_device(device)
        self.config, self._spec, self._data = run_folder.read_config(folder)
        if not (folder / run_folder.METRICS).exists():
            raise VaelError(f"{folder} is unfinished. Run the command that began it again.")
        self.metrics: dict[str, Any] = run_folder.read_metrics(folder)

    def __repr__(self) -> str:
        return f"Run({self.folder.name!r})"

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each validation: the mean training terms and the validation scores."""
        try:
            return pd.read_csv(self.folder / run_folder.HISTORY)
        except (OSError, ValueError) as error:
            raise damaged(self.folder / run_folder.HISTORY, error) from None

    @cached_property
    def model(self) -> Autoencoder:
        """The torch module, in evaluation mode."""
        model = build_model(self.config, self._spec)
        path = self.folder / run_folder.WEIGHTS
        try:
            model.load_state_dict(read_tensors(path)[0])
        except RuntimeError:
            raise damaged(path, "it does not fit the layers in config.json") from None
        return model.to(self._device).eval().requires_grad_(False)

    def generate(
        self,
        program: Program = None,
        evidence: Terms = None,
        n: int = 8,
        seed: int = 0,
        like: Picture | None = None,
    ) -> Tensor:
        """Draw `n` images in which the evidence holds: float32 [n, C, H, W x slots] in [0, 1].

        `like` keeps that image's handwriting or scenery.
        """
        if n < 1 or not 0 <= seed < 2**63:
            raise VaelError(f"n must be 1 or more and seed 0 or more, not {n} and {seed}.")
        model = self.model
        with seeded(seed):
            if not isinstance(model, VAEL):
                size = self._at_once(n, self._spec.slots)
                labels = self._baseline_labels(program, evidence, n)
                first = None if like is None else self._slots(like)
                parts = [
                    model.generate(part)
                    if first is None
                    else model.follow(first.expand(len(part), -1, -1, -1, -1), part)
                    for part in labels.split(size)
                ]
            else:
                rules = self._rules(model, program)
                given = _conjunction(evidence) or (None if program else self._spec.constraint)
                style = None if like is None else self._slots(like)
                size = self._at_once(n, rules.slots)
                counts = [min(size, n - start) for start in range(0, n, size)]
                parts = [model.imagine(rules, given, count, style)[0] for count in counts]
        return join(torch.cat([part.cpu() for part in parts])).contiguous()

    def edit(self, image: Picture, evidence: Terms, program: Program = None) -> Tensor:
        """Redraw an image in its own style so that the evidence holds, changing the fewest slots.

        A program with more slots than the image continues it. Returns [C, H, W x slots].
        """
        model = self.model
        if not isinstance(model, VAEL):
            raise VaelError("CCVAE has no symbols to edit. Use a vael or vael-plus run.")
        rules, slots = self._rules(model, program), self._slots(image)
        if slots.shape[1] > rules.slots:
            raise VaelError(f"The image has {slots.shape[1]} slots, and the program {rules.slots}.")
        return join(model.edit(rules, _conjunction(evidence), slots)[0])[0].cpu()

    def predict(self, image: Picture, program: Program = None) -> Prediction:
        """Read an image: its most probable label, and the most likely symbols behind it."""
        model, labels = self.model, self._spec.labels
        if not isinstance(model, VAEL):
            self._baseline_labels(program, None, 1)
            with seeded(0):
                log_p = model.predict(self._slots(image, self._spec.slots))[0]
            return Prediction(labels[int(log_p.argmax())], float(log_p.max().exp()), ())
        rules = self._rules(model, program)
        logits = model.read(self._slots(image, rules.slots))[0]
        if program is None and not self._spec.open_labels:
            log_p = rules.log_prob(logits.expand(len(labels), -1, -1), list(labels))
        elif not (labels := rules.circuit.queries):
            raise VaelError("The program has no query, so it has no label to predict. Add one.")
        else:
            log_p = rules.circuit(rules.facts(logits))[0]
        label = labels[int(log_p.argmax())]
        if program is None and self._spec.open_labels:  # a label is all the queries that hold
            world = rules.most_likely(logits).argmax(2)
            label = ", ".join(query for query in labels if rules.holds(world, query))
        symbols = rules.most_likely(logits, label).argmax(2)[0].tolist()
        probability = float(rules.log_prob(logits, label).exp())
        return Prediction(label, probability, tuple(self._spec.classes[k] for k in symbols))

    def _rules(self, model: VAEL, program: Program) -> Rules:
        if program is None:
            return model.rules
        if isinstance(program, Circuit):
            return model.bind(program)
        if isinstance(program, Path) or (program.endswith(".pl") and "\n" not in program):
            return model.bind(Circuit.from_file(program))
        return model.bind(Circuit.from_text(program))

    def _baseline_labels(self, program: Program, evidence: Terms, n: int) -> Tensor:
        """CCVAE knows its training labels and no logic."""
        labels, term = self._spec.labels, "".join((_conjunction(evidence) or "").split())
        if program is not None:
            raise VaelError("CCVAE cannot take a program. Use a vael or vael-plus run.")
        if not term:
            return torch.randint(len(labels), (n,), device=self._device)
        known = ["".join(label.split()) for label in labels]
        if term not in known:
            raise VaelError(f"CCVAE takes one of its labels as evidence: {', '.join(labels)}.")
        return torch.full((n,), known.index(term), device=self._device)

    def _at_once(self, n: int, slots: int) -> int:
        pixels = slots * torch.Size(self._spec.tile).numel()
        if n * pixels > MAX_PIXELS:
            raise VaelError(f"{n} images would pass 2 GB. Ask for {MAX_PIXELS // pixels} at most.")
        return max(1, PIXELS_AT_ONCE // pixels)

    def _slots(self, image: Picture, expected: int | None = None) -> Tensor:
        """[1, slots, C, H, W]. The image's proportions tell its slots; it may be scaled."""
        channels, height, width = self._spec.tile
        name = "The image" if isinstance(image, Tensor) else str(image)
        if not isinstance(image, Tensor):
            pixels = read_image(Path(image), channels)
        elif image.ndim != 3 or len(image) != channels or not image.numel():
            raise VaelError(f"{name} has shape {list(image.shape)}, not [{channels}, H, W].")
        elif not ((image >= 0) & (image <= 1)).all():
            raise VaelError(f"{name} has pixels outside [0, 1]. Divide bytes by 255.")
        else:
            pixels = (image.cpu() * 255).round().byte()
        exact = pixels.shape[2] / pixels.shape[1] * height / width
        if expected is None:
            expected = max(1, round(exact)) if self.config.per_slot else self._spec.slots
        if abs(exact / expected - 1) > 0.08:
            raise VaelError(
                f"{name} is {pixels.shape[2]}x{pixels.shape[1]} pixels, but {expected} slot(s) "
                f"side by side need {expected * width}x{height}, or those proportions."
            )
        pixels = pixels[:, :, : pixels.shape[2] // expected * expected]
        return cut_tiles(pixels, expected, (height, width))[None].to(self._device) / 255


def load(run: str | Path, device: str = "auto") -> Run:
    """Open a run folder, or a shipped model by its name, such as "mnist-vael-plus"."""
    names = sorted(path.parent.name for path in PRETRAINED.glob(f"*/{run_folder.CONFIG}"))
    if run in names and not (Path(run) / run_folder.CONFIG).exists():
        return Run(PRETRAINED / run, device)
    if not Path(run).is_dir():
        hint = did_you_mean(str(run), names)
        raise VaelError(f"{str(run)!r} is neither a run folder nor a shipped model.{hint}")
    return Run(Path(run), device)


def _conjunction(evidence: Terms) -> str | None:
    terms = [evidence] if isinstance(evidence, str) else evidence or []
    return ", ".join(term.strip().removesuffix(".") for term in terms if term.strip()) or None
