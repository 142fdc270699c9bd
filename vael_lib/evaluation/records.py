"""Scores that only handwritten digits have: Sudoku, regrouped long sums, copies and handwriting."""

import torch
from torch import Tensor

from vael_lib.evaluation import sample_quality
from vael_lib.logic.programs import load_program
from vael_lib.models import restyle
from vael_lib.models.rules import Rules
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded
from vael_lib.tasks.judges import Judge
from vael_lib.tasks.mnist import add
from vael_lib.tasks.task import Split, Task
from vael_lib.training.loop import batches, some

REGROUPINGS = 100
SELECTED = 1 / 6  # the benchmark keeps 1,000 of about 6,000 images of each digit


def scores(model: VAEL, task: Task, split: Split) -> dict[str, float]:
    if task.judge == "mnist" and task.open_labels:
        return {"m_class_regrouped": regrouped(model, split)}
    if task.strong_judge != "mnist-strong" or not model.config.per_slot:
        return {}
    found = copies(model, task, split) | {"handwriting_kept": handwriting_kept(model, split)}
    if count := model.config.boards:
        judge = Judge(task.strong_judge, model.config.judge_fraction)
        every, selected = (clue_digits(split, judge, share) for share in (1.0, SELECTED))
        for name, program, clues, digits in (
            ("sudoku_4x4", "sudoku", range(4, 9), every),
            ("sudoku_9x9", "sudoku_9x9", range(27), selected),
            ("sudoku_9x9_unselected", "sudoku_9x9", range(27), every),
        ):
            rules = model.bind(load_program(program, drawing=True))
            found[name] = solved(model, rules, digits, clues, count, judge)
    return found


def regrouped(model: VAEL, split: Split) -> float:
    """The share of right sums, over many ways to deal the split's digits into pairs of numbers."""
    read = torch.cat(
        [model.symbols(p.images()).cpu() for p in batches(split.to(model.device), model)]
    )
    right = 0
    for _ in range(REGROUPINGS):
        order = torch.randperm(read.numel()).view_as(read)
        rows = zip(read.take(order).tolist(), split.symbols.take(order).tolist(), strict=True)
        right += sum(seen == true or add(seen) == add(true) for seen, true in rows)
    return right / (REGROUPINGS * len(read))


def copies(model: VAEL, task: Task, split: Split) -> dict[str, float]:
    """How near samples come to a training digit, beside real digits that training never saw."""
    real = some(split, 1 + model.config.samples // 16)
    training = task.train.tiles[task.train.index.unique()]
    drawn = model.generate(real.labels.to(model.device)).cpu()
    return {
        "nearest_training": sample_quality.nearest_error(drawn.flatten(0, 1), training),
        "real_nearest_training": sample_quality.nearest_error(
            real.images().flatten(0, 1), training
        ),
    }


def handwriting_kept(model: VAEL, split: Split) -> float:
    """Redraw real digits as others: how well their ink and slant correlate with the originals'."""
    real = some(split, 2 + model.config.samples // 4)
    other = (
        real.symbols + torch.randint_like(real.symbols, 1, model.rules.classes)
    ) % model.rules.classes
    logits, z = model.read(real.images().to(model.device))
    world = model.rules.world(other.to(model.device))
    drawn = restyle.imitate(model, model.rules, world, logits.argmax(2), z).cpu()
    pairs = torch.stack([_hand(real.images(), real.symbols), _hand(drawn, other)], 1)
    return float(torch.stack([pair.corrcoef()[0, 1] for pair in pairs]).nan_to_num().mean())


def _hand(images: Tensor, symbols: Tensor) -> Tensor:
    """Each tile's ink and slant, [2, N], less the means of its class."""
    ink, symbols = images.flatten(0, 2), symbols.flatten()
    mass = ink / ink.sum((1, 2), keepdim=True)
    y, x = torch.arange(ink.shape[1])[:, None], torch.arange(ink.shape[2])
    y, x = (place - (mass * place).sum((1, 2), keepdim=True) for place in (y, x))
    traits = torch.stack([ink.sum((1, 2)), (mass * x * y).sum((1, 2)) / (mass * y * y).sum((1, 2))])
    same = (symbols[:, None] == symbols).float()
    return traits - traits @ same / same.sum(0)


def clue_digits(split: Split, judge: Judge, share: float) -> list[Tensor]:
    """For each value, the share of a split's distinct digits that the judge is surest of."""
    values = torch.full((len(split.tiles),), -1).index_put((split.index,), split.symbols)
    chosen = []
    for value in range(10):
        tiles = split.tiles[values == value] / 255
        logits = judge(tiles)
        margin = logits[:, value] - logits.index_fill(1, torch.tensor(value), -torch.inf).logsumexp(
            1
        )
        chosen.append(tiles[margin.topk(max(1, round(share * len(tiles)))).indices])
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
    return float(rules.holds(torch.cat(boards).to(model.device), "ok").double().mean())
