"""A trained model as users hold it: load one, give it a program, get images."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from vael_lib.devices import pick_device
from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import PACKAGE, damaged
from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import Limits
from vael_lib.logic.programs import Solver, load_program
from vael_lib.models import restyle
from vael_lib.models.build import ModelLike
from vael_lib.models.model import Model
from vael_lib.models.rules import Rules
from vael_lib.models.slots import Slots, join
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded
from vael_lib.runs import pictures, run_folder
from vael_lib.runs.progress import say
from vael_lib.runs.reading import Prediction, Reading
from vael_lib.runs.rebuild import rebuild
from vael_lib.runs.sheets import wrap
from vael_lib.tasks.batching import rows_at_once
from vael_lib.tasks.images import Picture, as_pixels

if TYPE_CHECKING:
    from pandas import DataFrame

PRETRAINED = PACKAGE / "pretrained"
MAX_PIXELS = 500_000_000  # in the result of one call: 2 GB of float32

Program = Circuit | Solver | Path | str | None
Terms = str | Sequence[str] | None


class Run:
    """A finished run. Get one from `load` or `train`.

    A *program* is a `Circuit`, a path, a shipped program's name or ProbLog text, and by default
    the one trained with. An *image* is a path, a tensor, a numpy array or a PIL image. *Evidence*
    is a term, or several terms that must all hold. Results are float32 in [0, 1].
    """

    def __init__(
        self,
        folder: Path,
        device: str = "auto",
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        limits: Limits | None = None,
        model: ModelLike | None = None,
    ) -> None:
        self.folder, self._device = folder, pick_device(device)
        self.config, self._spec, self._data = run_folder.read_config(folder)
        if not (folder / run_folder.METRICS).exists():
            raise VaelError(f"{folder} is unfinished. Finish it with: vael resume {folder}")
        self.metrics: dict[str, Any] = run_folder.read_metrics(folder)
        self._own = model, encoder, decoder
        self._limits, self._described = limits or self._spec.limits, set[str]()

    def __repr__(self) -> str:
        return f"Run({self.folder.name!r})"

    @cached_property
    def history(self) -> "DataFrame":
        """A row for each validation: the mean training terms and the validation scores."""
        from pandas import read_csv

        try:
            return read_csv(self.folder / run_folder.HISTORY)
        except (OSError, ValueError) as error:
            raise damaged(self.folder / run_folder.HISTORY, error) from None

    @cached_property
    def model(self) -> Model:
        """The torch module, in evaluation mode."""
        model = rebuild(self.folder, self.config, self._spec, *self._own)
        return model.to(self._device).eval().requires_grad_(False)

    # Drawing

    def generate(
        self,
        program: Program = None,
        evidence: Terms = None,
        n: int = 8,
        seed: int = 0,
        like: Picture | None = None,
        columns: int | None = None,
    ) -> Tensor:
        """Draw `n` images in which the evidence holds, as [n, C, H x rows, W x columns].

        `like` keeps that image's handwriting or scenery. `columns` overrules the layout.
        """
        if n < 1 or not 0 <= seed < 2**63:
            raise VaelError(f"n must be 1 or more and seed 0 or more, not {n} and {seed}.")
        model, rules, given = self.model, None, _terms(evidence)
        with seeded(seed):
            if model.can("paint"):
                rules, given = self._drawing_rules(program, evidence)
            elif program is not None and model.can("generate"):
                raise VaelError(f"{model.title} cannot take a program. Use vael or vael-plus.")
            slots = rules.map if rules else self._spec.map
            style = None if like is None else self._part(like, slots)[0]
            counts = self._counts(n, len(slots))
            parts = [part.cpu() for part in model.draw(rules, given, counts, style)]
        return wrap(join(torch.cat(parts)), self._spec.tile[2], columns or slots.columns)

    def edit(self, image: Picture, evidence: Terms, program: Program = None) -> Tensor:
        """Redraw an image in its own style so that the evidence holds, changing the fewest slots.

        A program with more slots than the image continues it. Returns [C, H, W].
        """
        model = self._vael
        rules, given = self._drawing_rules(program, evidence)
        tiles, (rows, columns) = self._part(image, rules.map)
        if (rows - 1) * columns >= rules.slots or (rows == 1 and columns > rules.slots):
            raise VaelError(f"The image has {rows * columns} slots, and the program {rules.slots}.")
        drawn = restyle.edit(model, rules, [given], tiles[:, : rules.slots]).cpu()
        return wrap(join(drawn), self._spec.tile[2], columns if rows > 1 else rules.map.columns)[0]

    def complete(
        self,
        image: Picture,
        evidence: Terms,
        program: Program = None,
        missing: Any = None,
        seed: int = 0,
    ) -> Tensor:
        """Keep the visible pixels, and draw the rest in the same hand so that the evidence holds.

        `missing` lists slots by number or name, or is a mask with an entry for each. By default
        the blank slots are missing. Returns [C, H, W], at the image's own size.
        """
        if not 0 <= seed < 2**63:
            raise VaelError(f"The seed must be 0 or more, not {seed}.")
        model = self._vael
        rules, given = self._drawing_rules(program, evidence)
        spec, name, pixels = self._spec, pictures.name_of(image), self._pixels(image)
        grid = pictures.grids(pixels, spec.tile, rules.map, name)[0]
        tiles = pictures.tiles_of(pixels[None], grid, spec.tile)[:, : rules.slots]
        gaps = pictures.missing_slots(missing, tiles[0], rules.circuit.layout, rules.slots)
        if not gaps.any():
            say(f"{name} has no blank slot, so nothing is drawn. Name the missing ones.")
        pictures.warn_if_unusual(tiles[:, ~gaps], spec, [name])
        with seeded(seed):
            on_device = tiles.to(self._device), gaps.to(self._device)
            drawn, seen, taken = restyle.complete(model, rules, given, *on_device)
        for slot, was, now in zip(*(x.tolist() for x in (rules.slot_of, seen, taken)), strict=True):
            if was != now and not gaps[slot]:
                say(
                    f"Slot {slot} (row {slot // grid[1] + 1}, column {slot % grid[1] + 1}) looks "
                    f"like {spec.classes[was]}, but the evidence fits best if it is "
                    f"{spec.classes[now]}, so it is read as that."
                )
        return pictures.paste(image, pixels, grid, drawn[0].cpu(), gaps)

    # Reading

    def read(
        self, images: Iterable[Any], program: Program = None, evidence: Terms = None
    ) -> Reading:
        """Read an array [N, C, H, W], a list of images, or a data set of (image, label)."""
        model, spec, given = self.model, self._spec, _terms(evidence)
        if not model.can("logits"):
            if program is not None or given:
                raise VaelError(f"{model.title} cannot take a program or evidence. Use a VAEL run.")
            reading = Reading(spec.labels)
            with seeded(0):
                for tiles in pictures.batches(images, spec, spec.map):
                    reading.add_classes(model.predict(tiles.to(self._device)))
        else:
            rules = model.rules
            if program is not None:
                rules = model.bind(load_program(program, self._limits, evidence=[given]))
            heads = tuple(head for group in rules.circuit.groups for head in group)
            reading = Reading(rules.circuit.queries, heads)
            for tiles in pictures.batches(images, spec, rules.map):
                logits = model.logits(tiles.to(self._device))
                reading.add(logits, rules, given, spec, own=program is None)
        if not len(reading):
            raise VaelError("There is no image to read.")
        return reading

    def predict(self, image: Picture, program: Program = None) -> Prediction:
        """Read one image: its most probable label, and the most likely symbols behind it."""
        return self.read([image], program)[0]

    # Arguments

    @property
    def _vael(self) -> VAEL:
        """Only a VAEL keeps an image's style apart from its symbols."""
        if not isinstance(self.model, VAEL):
            raise VaelError(f"{self.model.title} cannot edit images. Use a vael or vael-plus run.")
        return self.model

    def _drawing_rules(self, program: Program, evidence: Terms) -> tuple[Rules, list[str]]:
        """The rules, and all that must hold. The first time, it says where the groups lie."""
        rules, given = self.model.rules, _terms(evidence)
        if program is not None:
            rules = self.model.bind(
                load_program(program, self._limits, drawing=True, evidence=[given])
            )
        if rules.circuit.source == self._spec.program:
            given += _terms(self._spec.constraint)
        if rules.circuit.source not in self._described:
            self._described.add(rules.circuit.source)
            say(rules.map.describe(rules.circuit))
        return rules, given

    def _counts(self, n: int, slots: int) -> list[int]:
        """`n` images, in pieces that are small enough for one pass."""
        pixels = slots * torch.Size(self._spec.tile).numel()
        if n * pixels > MAX_PIXELS:
            raise VaelError(f"{n} images would pass 2 GB. Ask for {MAX_PIXELS // pixels} at most.")
        size = rows_at_once(self._spec, slots)
        return [min(size, n - start) for start in range(0, n, size)]

    def _pixels(self, image: Picture) -> Tensor:
        return as_pixels(image, self._spec.tile[0])

    def _part(self, image: Picture, slots: Slots) -> tuple[Tensor, pictures.Grid]:
        """The tiles [1, slots, C, H, W] of a picture that may have any number, and their grid.

        A square may be one large slot or a board of them: the cut that redraws best wins.
        """
        pixels, tile, free = self._pixels(image), self._spec.tile, self.model.view.any_slots
        grids = pictures.grids(pixels, tile, slots, pictures.name_of(image), part=free)
        cuts = [pictures.tiles_of(pixels[None], grid, tile).to(self._device) for grid in grids]
        best = min(range(len(cuts)), key=lambda k: self._misfit(cuts[k])) if free else 0
        return cuts[best] if free else cuts[best][:, : len(slots)], grids[best]

    def _misfit(self, tiles: Tensor) -> float:
        """The share of the tiles' contrast that the model cannot redraw."""
        model = self._vael
        logits, z = model.read(tiles)
        world = (logits == logits.amax(2, keepdim=True)).float()
        error = (model.decode(z, world).sigmoid() - tiles).square().mean((2, 3, 4))
        contrast = tiles.var((2, 3, 4))
        return float(error[contrast > pictures.BLANK**2].sum() / contrast.sum().clamp(min=1e-9))


def load(
    run: str | Path,
    device: str = "auto",
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    limits: Limits | None = None,
    model: ModelLike | None = None,
) -> Run:
    """Open a run folder, or a shipped model by its name, such as "mnist-vael-plus".

    A run that was trained with your own model, encoder or decoder needs it again.
    """
    names = sorted(path.parent.name for path in PRETRAINED.glob(f"*/{run_folder.CONFIG}"))
    if run in names and not (Path(run) / run_folder.CONFIG).exists():
        run = PRETRAINED / run
    if not Path(run).is_dir():
        hint = did_you_mean(str(run), names)
        raise VaelError(f"{str(run)!r} is neither a run folder nor a shipped model.{hint}")
    return Run(Path(run), device, encoder, decoder, limits, model)


def _terms(evidence: Terms) -> list[str]:
    terms = [] if evidence is None else [evidence] if isinstance(evidence, str) else evidence
    if not isinstance(terms, Iterable) or not all(isinstance(term, str) for term in terms):
        raise VaelError(f"Evidence must be text such as 'sum(7)', not {evidence!r}.")
    return [term.strip().removesuffix(".") for term in terms if term.strip()]
