"""Rows of MNIST digits, labelled only with a sum."""

from itertools import chain

import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.randomness import seeded
from vael_lib.tasks.mnist_source import Digits, load_digits
from vael_lib.tasks.scorers import unseen
from vael_lib.tasks.scorers.digits import add, copies, handwriting, regrouped
from vael_lib.tasks.sudoku import sudoku
from vael_lib.tasks.task import Split, Task, program

LENGTH = 4  # of each number in long_sum.pl


def two_digits(fraction: float, images_per_pair: int | None) -> Task:
    """2digit MNIST."""
    return _pairs("mnist", 10, (42_000, 12_000, 6_000), fraction, images_per_pair)


def three_values(fraction: float, images_per_pair: int | None) -> Task:
    """Appendix F: only the digits 0, 1 and 2."""
    return _pairs("mnist3", 3, (24_000, 3_000, 3_000), fraction, images_per_pair)


def _pairs(
    name: str, values: int, sizes: tuple[int, ...], fraction: float, images_per_pair: int | None
) -> Task:
    digits, pairs = load_digits(), values**2
    splits = []
    with seeded(0):
        for pool, size in zip(digit_pools(digits), sizes, strict=True):
            pair = torch.arange(size) % pairs  # so the first k x pairs rows hold k of each pair
            rows = draw_rows(digits.values, pool, torch.stack([pair // values, pair % values], 1))
            rows = rows[: max(pairs, round(fraction * size))]
            symbols = digits.values[rows]
            splits.append(Split(digits.images, rows, symbols.sum(1), symbols))
    train, val, test = splits
    if images_per_pair:
        if images_per_pair * pairs > sizes[0]:
            raise VaelError(f"images_per_pair is at most {sizes[0] // pairs} for {name}.")
        train = train[: images_per_pair * pairs]
    operations = ("multiplication", "subtraction", "power") if values == 10 else ()
    return Task(
        name=name,
        source=digits.source,
        program=program("sum" if values == 10 else "sum_of_three_values"),
        classes=tuple(map(str, range(values))),
        labels=tuple(f"sum({total})" for total in range(2 * values - 1)),
        train=train,
        val=val,
        test=test,
        taught=torch.arange(pairs),
        judge="mnist",
        strong_judge="mnist-strong",
        rules={operation: program(operation) for operation in operations},
        scorers=(unseen.programs, copies, handwriting, sudoku),
    )


def digit_pools(digits: Digits) -> tuple[Tensor, Tensor, Tensor]:
    """The source digits for training, validation and test. None serves two splits."""
    order, cut = torch.randperm(digits.n_train), digits.n_train * 5 // 6
    return order[:cut], order[cut:], torch.arange(digits.n_train, len(digits.values))


def draw_rows(values: Tensor, pool: Tensor, wanted: Tensor) -> Tensor:
    """For each wanted value a member of the pool that has it. All serve once before any twice."""
    rows = torch.empty_like(wanted)
    for value in wanted.unique():
        own, places = pool[values[pool] == value], wanted == value
        count = int(places.sum())
        rounds = [own[torch.randperm(len(own))] for _ in range(count // len(own) + 1)]
        rows[places] = torch.cat(rounds)[:count]
    return rows


def long_sums(fraction: float, length: int = LENGTH) -> Task:
    """Two numbers of `length` digits, labelled with the digits of their sum. No digit is reused."""
    digits = load_digits()
    with seeded(0):
        known = torch.randperm(digits.n_train)
        unseen = digits.n_train + torch.randperm(len(digits.values) - digits.n_train)
    known, unseen = (
        torch.stack(pool.split(2 * length)[: len(pool) // (2 * length)]) for pool in (known, unseen)
    )
    held = max(2, len(known) // 30)
    least = max(2, 32 // length)
    parts = [
        rows[: max(least, round(fraction * len(rows)))]
        for rows in (known[held:], known[:held], unseen)
    ]
    totals = [[add(row) for row in digits.values[rows].tolist()] for rows in parts]
    places = {total: n for n, total in enumerate(sorted(set(chain(*totals))))}
    train, val, test = (
        Split(digits.images, rows, torch.tensor([places[t] for t in own]), digits.values[rows])
        for rows, own in zip(parts, totals, strict=True)
    )
    return Task(
        name="mnist-long" + str(length) * (length != LENGTH),
        source=digits.source,
        program=long_sum_program(length),
        classes=tuple(map(str, range(10))),
        labels=tuple(result_digits(total, length) for total in places),
        train=train,
        val=val,
        test=test,
        taught=torch.arange(0),
        open_labels=True,
        judge="mnist",
        scorers=(regrouped,),
    )


def long_sum_program(length: int) -> str:
    """long_sum.pl, for numbers of any length."""
    text = program("long_sum")
    if length == LENGTH:
        return text
    # A task's checksum covers its rules' text, so each number is replaced where it stands.
    rules = "\n".join(line for line in text.splitlines() if not line.startswith("%"))
    for pattern, offset in (
        ("between(1, {},", 0),
        ("Position + {},", -1),
        ("carry({},", 0),
        ("< {},", 0),
    ):
        rules = rules.replace(pattern.format(LENGTH + offset), pattern.format(length + offset))
    return rules


def result_digits(total: int, length: int = LENGTH) -> str:
    """A sum as evidence for long_sum.pl."""
    return ", ".join(f"result({i},{d})" for i, d in enumerate(f"{total:0{length + 1}}"))
