"""A trained model as users hold it: load one, give it a program, get images."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from vael_lib.devices import pick_device
from vael_lib.errors import Cannot, VaelError, did_you_mean
from vael_lib.files import PACKAGE, damaged, write_atomically
from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import Limits, TooLarge
from vael_lib.logic.programs import Solver, load_program
from vael_lib.models import restyle
from vael_lib.models.model import Model
from vael_lib.models.restyle import Styled
from vael_lib.models.rules import Rules
from vael_lib.models.spec import filled
from vael_lib.randomness import seeded
from vael_lib.runs import familiarity, pictures, run_folder, scoring, sheets
from vael_lib.runs.clues import Clues
from vael_lib.runs.missing import missing_slots
from vael_lib.runs.overlay import overlay
from vael_lib.runs.progress import say
from vael_lib.runs.reading import Prediction, Reading, doubt_as_seen, logits_of, settled_clues
from vael_lib.runs.rebuild import rebuild
from vael_lib.tasks.batching import rows_at_once
from vael_lib.tasks.finder import Finder, Stock
from vael_lib.tasks.images import Picture
from vael_lib.training.build import ModelLike

if TYPE_CHECKING:
    from pandas import DataFrame

PRETRAINED = PACKAGE / "pretrained"
MAX_PIXELS = 500_000_000  # in the result of one call: 2 GB of float32
FORMULA_GUARD = r"^'(?=['=+@\t\r-])"  # what keeps a cell of a CSV file text in a spreadsheet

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
        self._limits = limits or self._spec.limits
        self._described: set[str] = set()  # the texts of programs whose slots were shown
        self._too_large: set[str] = set()  # and of those that did not compile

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

    @property
    def doubts(self) -> "DataFrame":
        """The training images whose labels the model doubts, the least likely label first."""
        table = run_folder.read_doubts(self.folder)
        return table.replace(FORMULA_GUARD, "", regex=True)

    @cached_property
    def model(self) -> Model:
        """The torch module, in evaluation mode."""
        model = rebuild(self.folder, self.config, self._spec, *self._own)
        return model.to(self._device).eval().requires_grad_(False)

    @cached_property
    def _finder(self) -> Finder:
        return pictures.finder_of(self.folder, self._spec)

    @cached_property
    def _stock(self) -> Stock | None:
        return pictures.stock_of(self.folder, self.model, self._finder)

    @cached_property
    def _memory(self) -> familiarity.Memory:
        return familiarity.recall(self.folder, self._spec)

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
        if n < 1:
            raise VaelError(f"n must be 1 or more, not {n}.")
        if columns is not None and columns < 0:
            raise VaelError(f"columns must be 1 or more, not {columns}.")
        model, rules, given = self.model, None, _terms(evidence)
        with seeded(_checked(seed)):
            if model.can("paint"):
                rules, given = self._drawing_rules(program, evidence)
            elif program is not None and model.can("generate"):
                raise model.cannot("take a program to draw for", "paint")
            slots = rules.map if rules else self._spec.map

            found = style = None
            if like is not None:
                pixels, name = pictures.pixels_for(self._finder, like), pictures.name_of(like)
                found = pictures.part_of(model, self._finder, pixels, slots, name)
                style = pictures.style_of(model, self._finder, found)

            counts = self._counts(n, len(slots))
            if rules and self._stock:
                return self._stock.compose(model.imagine(rules, [given], n).cpu(), found)
            drawn = model.draw(rules, given, counts, style)
            tiles = torch.cat([part.cpu() for part in drawn])
            return self._finder.compose(tiles, filled(tiles), columns or slots.columns, found)

    def edit(self, image: Picture, evidence: Terms, program: Program = None) -> Tensor:
        """Redraw an image in its own style so that the evidence holds, changing the fewest slots.

        A program with more slots than the image continues it. Returns [C, H, W].
        """
        model = self._styled
        pixels, name = pictures.pixels_for(self._finder, image), pictures.name_of(image)
        rules, given = self._drawing_rules(program, evidence)
        found = pictures.part_of(model, self._finder, pixels, rules.map, name)
        rows, columns = found.grid  # the last of several rows may be filled up with blanks
        if max(1, rows - 1) * columns > rules.slots or not found.blank[rules.slots :].all():
            raise VaelError(f"{name} has {len(found.tiles)} slots, and the program {rules.slots}.")
        tiles = found.tiles[None, : rules.slots].to(self._device)
        blank = (found.blank[: rules.slots] & self._finder.knows_blanks).to(self._device)

        with found.hurry(rules, name):
            _refuse(name, doubt_as_seen(model, found, rules) or self._unlike(tiles, blank))
            drawn, world, changed = restyle.revise(model, rules, [given], tiles, blank, found.style)
        picture = pictures.exact(image, pixels)
        if self._stock:
            return self._stock.put(picture, found, rules, world[0].cpu(), changed[0].cpu())
        return found.edited(picture, drawn[0].cpu(), changed[0].cpu(), rules.map)

    def complete(
        self,
        image: Picture,
        evidence: Terms,
        program: Program = None,
        missing: Any = None,
        seed: int = 0,
        read: str | Path | None = None,
    ) -> Tensor:
        """Keep the visible pixels, and draw the rest in the same hand so that the evidence holds.

        `missing` lists slots by number or name, or is a mask with an entry for each. By default
        the blank slots are missing. `read` names a .png for what the others were read as, which is
        written even if they are refused. Returns [C, H, W], at the image's own size.
        """
        sheets.require_other(read, [image], "read=")
        model, seed = self._styled, _checked(seed)
        pixels, name = pictures.pixels_for(self._finder, image), pictures.name_of(image)
        rules, given = self._drawing_rules(program, evidence)
        found = self._finder.find(pixels, rules.map, name)
        gaps = found.blank if missing is None else missing_slots(missing, rules, found.grid)
        if not gaps.any():
            say(f"{name} has no blank slot, so nothing is drawn. Name the missing ones.")

        tiles, unknown = found.tiles[None].to(self._device), gaps.to(self._device)
        logits = logits_of(model, [found])
        symbols = rules.symbols(logits)[0]  # as they look, should the rules find no reading
        try:
            with seeded(seed), found.hurry(rules, name):
                terms = given + settled_clues(found, rules, given, logits, unknown)
                drawn, symbols = restyle.complete(model, rules, terms, tiles, unknown, found.style)
                doubt = found.doubt(rules, given, logits[0], symbols, unknown)
        finally:
            classes = self._spec.classes
            [clues] = Clues.of([found], rules, classes, logits, symbols[None], gaps[None])
            if read is not None:
                shown = overlay(pixels, found.boxes, clues.captions())
                write_atomically(Path(read), sheets.png(shown[None]))
        _refuse(name, doubt or self._unlike(tiles, unknown))
        for remark in clues.remarks(found):
            say(remark)
        picture = pictures.exact(image, pixels)
        if self._stock:
            return self._stock.put(picture, found, rules, rules.world(symbols[None])[0].cpu(), gaps)
        return found.put(picture, drawn[0].cpu(), gaps)

    # Reading

    def read(
        self,
        images: Iterable[Any],
        program: Program = None,
        evidence: Terms = None,
        *,
        warn: bool = True,
    ) -> Reading:
        """Read an array [N, C, H, W], a list of images, or a data set of (image, label).

        An image that is `unfamiliar` gets its best label too, and a warning if you `warn`.
        """
        model, rules, given = self.model, None, _terms(evidence)
        if model.can("logits"):
            rules = self._rules(program, given)
        elif program is not None or given:
            raise model.cannot("take a program or evidence", "logits")

        reading, slots = Reading(), rules.map if rules else self._spec.map
        with seeded(0):
            for seen in pictures.batches(images, self._finder, self._spec, slots):
                if rules and not len(reading) and seen.found[0].certain and not seen.blank.any():
                    rules = self._compiled(rules, program)
                unlike = familiarity.reasons(model, self._memory, seen.tiles, seen.blank)
                reading.add(model, seen, rules, given, unlike)
        if not len(reading):
            raise VaelError("There is no image to read.")
        if warn and (reasons := list(filter(None, reading.reasons))):
            count = f"{len(reasons)} of {len(reading)} readings" if len(reading) > 1 else "this"
            say(f"Warning: do not trust {count}. {reasons[0]}")
        return reading

    def predict(self, image: Picture, program: Program = None) -> Prediction:
        """Read one image: its most probable label, and the most likely symbols behind it."""
        return self.read([image], program)[0]

    def evaluate(
        self,
        images: Any,
        labels: Any = None,
        truth: Any = None,
        program: Program = None,
        metrics: scoring.Metrics | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Score on labelled pictures: arrays, a data set or a folder. Keys are as in `metrics`.

        `metrics` adds your own, as {name: function(run, data)}. The `options` give boxes and name
        columns, as in `Task.from_arrays`.
        """
        finder = self._finder if self._spec.loose else None
        return scoring.evaluate(
            self, finder, images, labels, truth, program, metrics, limits=self._limits, **options
        )

    # Arguments

    @property
    def _styled(self) -> Styled:
        """The model, if it keeps an image's style apart from its symbols."""
        model = self.model
        if not isinstance(model, Styled):
            raise Cannot(f"{model.title} cannot edit images. Use a vael or vael-plus run.")
        if not model.can("render"):
            raise model.cannot("edit or complete images", "decode")
        return model

    def _unlike(self, tiles: Tensor, skipped: Tensor) -> str:
        """What is unfamiliar in the slots of one picture that are not `skipped`, if any are."""
        if skipped.all():
            return ""
        return familiarity.reasons(self.model, self._memory, tiles, skipped[None])[0]

    def _rules(self, program: Program, given: list[str]) -> Rules:
        """With a solver, if the program does not compile quickly."""
        if program is None:
            return self.model.rules
        return self.model.bind(load_program(program, self._limits, True, [given]))

    def _compiled(self, rules: Rules, program: Program) -> Rules:
        """With a circuit in place of a solver, which gives probabilities, if the limits allow."""
        source = rules.circuit.source
        if isinstance(rules.circuit, Solver) and source not in self._too_large:
            if isinstance(program, Solver):
                return rules
            try:
                return self.model.bind(Circuit(source, self._limits))
            except TooLarge:
                self._too_large.add(source)
        return rules

    def _drawing_rules(self, program: Program, evidence: Terms) -> tuple[Rules, list[str]]:
        """The rules, and all that must hold. It says once where a new program's groups lie."""
        given = _terms(evidence)
        rules = self._rules(program, given)
        if self._spec.loose:  # the number of objects is drawn by its probability
            rules = self._compiled(rules, program)
        circuit = rules.circuit
        if circuit.source == self._spec.program:
            given += _terms(self._spec.constraint)
        elif circuit.source not in self._described:
            self._described.add(circuit.source)
            description = rules.map.describe(circuit)
            if rules.map != self._spec.map or "Warning" in description:
                say(description)
        return rules, given

    def _counts(self, n: int, slots: int) -> list[int]:
        """`n` images, in pieces that are small enough for one pass."""
        pixels = slots * torch.Size(self._spec.tile).numel()
        if n * pixels > MAX_PIXELS:
            raise VaelError(f"{n} images would pass 2 GB. Ask for {MAX_PIXELS // pixels} at most.")
        size = rows_at_once(self._spec, slots)
        return [min(size, n - start) for start in range(0, n, size)]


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


def _refuse(name: str, reason: str) -> None:
    if reason:
        raise VaelError(f"{name} {reason}")


def _checked(seed: int) -> int:
    if not 0 <= seed < 2**63:
        raise VaelError(f"The seed must be 0 or more, not {seed}.")
    return seed


def _terms(evidence: Terms) -> list[str]:
    terms = [] if evidence is None else [evidence] if isinstance(evidence, str) else evidence
    if not isinstance(terms, Iterable) or not all(isinstance(term, str) for term in terms):
        raise VaelError(f"Evidence must be text such as 'sum(7)', not {evidence!r}.")
    return [term.strip().removesuffix(".") for term in terms if term.strip()]
