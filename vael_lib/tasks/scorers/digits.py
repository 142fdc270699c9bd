"""Scores that only handwritten digits have: Sudoku, regrouped long sums, copies and handwriting."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vael_lib.logic.programs import load_program
from vael_lib.models import restyle
from vael_lib.models.rules import Rules
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded
from vael_lib.tasks.batching import some
from vael_lib.tasks.judges import Judge
from vael_lib.tasks.scorers.exam import Exam, generate, nearest_error, share
from vael_lib.tasks.split import Split

REGROUPINGS = 100
SELECTED = 1 / 6  # the benchmark keeps 1,000 of about 6,000 images of each digit


def regrouped(exam: Exam) -> dict[str, float]:
    """The share of right sums, over many ways to deal the split's digits into pairs of numbers."""
    if not exam.model.can("logits"):
        return {}
    read = torch.cat([exam.model.symbols(part.images()).cpu() for part in exam.batches()])
    right = 0
    for _ in range(REGROUPINGS):
        order = torch.randperm(read.numel()).view_as(read)
        rows = zip(read.take(order).tolist(), exam.split.symbols.take(order).tolist(), strict=True)
        right += sum(seen == true or add(seen) == add(true) for seen, true in rows)
    return {"m_class_regrouped": right / (REGROUPINGS * len(read))}


def add(row: Sequence[int]) -> int:
    """The sum of the two numbers whose digits stand in the halves of a row."""
    text, length = "".join(map(str, row)), len(row) // 2
    return int(text[:length]) + int(text[length:])


def copies(exam: Exam) -> dict[str, float]:
    """How near samples come to a training digit, beside real digits that training never saw."""
    model, train = exam.model, exam.task.train
    if not model.can("generate") or not model.view.any_slots:
        return {}
    real, training = (
        some(exam.split, 1 + model.config.samples // 16),
        train.tiles[train.index.unique()],
    )
    return {
        "nearest_training": nearest_error(generate(model, real.labels).flatten(0, 1), training),
        "real_nearest_training": nearest_error(real.images().flatten(0, 1), training),
    }


def handwriting(exam: Exam) -> dict[str, float]:
    """Redraw real digits as others: how well their ink and slant correlate with the originals'."""
    model, split = exam.model, exam.split
    if not isinstance(model, VAEL) or not model.view.any_slots:
        return {}
    real = some(split, 2 + model.config.samples // 4)
    shift = torch.randint_like(real.symbols, 1, model.rules.classes)
    other = (real.symbols + shift) % model.rules.classes
    logits, z = model.read(real.images().to(model.device))
    world = model.rules.world(other.to(model.device))
    drawn = restyle.imitate(model, model.rules, world, logits.argmax(2), z).cpu()
    pairs = torch.stack([_hand(real.images(), real.symbols), _hand(drawn, other)], 1)
    correlations = torch.stack([pair.corrcoef()[0, 1] for pair in pairs])
    return {"handwriting_kept": float(correlations.nan_to_num().mean())}


def _hand(images: Tensor, symbols: Tensor) -> Tensor:
    """Each tile's ink and slant, [2, N], less the means of its class."""
    ink, symbols = images.flatten(0, 2), symbols.flatten()
    mass = ink / ink.sum((1, 2), keepdim=True)
    y, x = torch.arange(ink.shape[1])[:, None], torch.arange(ink.shape[2])
    y, x = (place - (mass * place).sum((1, 2), keepdim=True) for place in (y, x))
    traits = torch.stack([ink.sum((1, 2)), (mass * x * y).sum((1, 2)) / (mass * y * y).sum((1, 2))])
    same = (symbols[:, None] == symbols).float()
    return traits - traits @ same / same.sum(0)


def sudoku(exam: Exam) -> dict[str, float]:
    """Boards completed from handwritten clues. The judge that grades them picks no clue."""
    model, count, found = exam.model, exam.model.config.boards, {}
    if not count or not isinstance(model, VAEL) or not model.view.any_slots:
        return {}
    judge = Judge("mnist-strong", model.config.judge_fraction)
    selector = Judge("mnist-strong", model.config.judge_fraction, seed=1)
    every, selected = (clue_digits(exam.split, selector, part) for part in (1.0, SELECTED))
    for name, program, clues, digits in (
        ("sudoku_4x4", "sudoku", range(4, 9), every),
        ("sudoku_9x9", "sudoku_9x9", range(27), selected),
        ("sudoku_9x9_unselected", "sudoku_9x9", range(27), every),
    ):
        rules = model.bind(load_program(program, drawing=True))
        found[name] = solved(model, rules, digits, clues, count, judge)
    return found


def clue_digits(split: Split, selector: Judge, part: float) -> list[Tensor]:
    """For each value, that part of a split's distinct digits of which a classifier is surest."""
    values = torch.full((len(split.tiles),), -1).index_put((split.index,), split.symbols)
    chosen = []
    for value in range(10):
        tiles = split.tiles[values == value] / 255
        logits = selector(tiles)
        rivals = logits.index_fill(1, torch.tensor(value), -torch.inf).logsumexp(1)
        margin = logits[:, value] - rivals
        chosen.append(tiles[margin.topk(max(1, round(part * len(tiles)))).indices])
    return chosen


def puzzle(rules: Rules, digits: list[Tensor], clues: int) -> tuple[Tensor, Tensor]:
    """A valid board [1, slots, C, H, W] with all but some cells blank, and the mask of those."""
    flat = torch.zeros(1, rules.slots, rules.classes, device=rules.columns.device)
    board = rules.symbols(rules.sample(flat, "ok"))[0].tolist()
    tiles = torch.stack([digits[value][torch.randint(len(digits[value]), ())] for value in board])
    missing = torch.randperm(rules.slots) >= clues
    return tiles.masked_fill(missing[:, None, None, None], 0)[None], missing


def solved(
    model: VAEL, rules: Rules, digits: list[Tensor], clues: range, count: int, judge: Judge
) -> float:
    """The share of completed pictures, clues' pixels and all, that the judge reads as valid."""
    boards = []
    for number in range(count):
        with seeded(model.config.seed * count + number):  # each seed's model gets other boards
            image, missing = puzzle(rules, digits, clues[number % len(clues)])
            on_device = image.to(model.device), missing.to(model.device)
            drawn = restyle.complete(model, rules, ["ok"], *on_device)[0].cpu()
        boards.append(judge.read(torch.where(missing[:, None, None, None], drawn, image)))
    return share(rules.holds(torch.cat(boards).to(model.device), "ok"))
