"""Rows of MNIST digits, labelled only with a sum."""

import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.files import cached, checksum
from vael_lib.randomness import seeded
from vael_lib.tasks.mnist_source import Digits, load_digits
from vael_lib.tasks.task import Split, Task, program

SPLITS = ("train", "val", "test")
LENGTH = 4  # of each number in a long sum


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
    key = checksum([digits.values])[:12]
    index = cached(f"{name}-{key}", lambda: _draw_pairs(digits, values, sizes))
    splits = []
    for split in SPLITS:
        rows = index[split][: max(pairs, round(fraction * len(index[split])))]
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
    )


def _draw_pairs(digits: Digits, values: int, sizes: tuple[int, ...]) -> dict[str, Tensor]:
    """Indices of source digits, [N, 2] a split. No source digit serves two splits.

    Rows go through the pairs in turn, so the first k x pairs rows hold k images of each pair.
    """
    index = {}
    with seeded(0):
        order, cut = torch.randperm(digits.n_train), digits.n_train * 5 // 6
        pools = order[:cut], order[cut:], torch.arange(digits.n_train, len(digits.values))
        for split, pool, size in zip(SPLITS, pools, sizes, strict=True):
            pair = torch.arange(size) % values**2
            wanted = torch.stack([pair // values, pair % values], 1)
            index[split] = torch.empty_like(wanted)
            for value in range(values):  # use every digit once before any is used twice
                own, places = pool[digits.values[pool] == value], wanted == value
                count = int(places.sum())
                rounds = [own[torch.randperm(len(own))] for _ in range(count // len(own) + 1)]
                index[split][places] = torch.cat(rounds)[:count]
    return index


def long_sums(fraction: float) -> Task:
    """Two 4-digit numbers, labelled with the digits of their sum. Each digit is used once."""
    digits = load_digits()
    with seeded(0):
        known = torch.randperm(digits.n_train)
        unseen = digits.n_train + torch.randperm(len(digits.values) - digits.n_train)
    known, unseen = (
        torch.stack(pool.split(2 * LENGTH)[: len(pool) // (2 * LENGTH)]) for pool in (known, unseen)
    )
    held = len(known) // 30
    parts = [
        rows[: max(8, round(fraction * len(rows)))] for rows in (known[held:], known[:held], unseen)
    ]
    place = 10 ** torch.arange(LENGTH - 1, -1, -1).repeat(2)
    totals, labels = (digits.values[torch.cat(parts)] * place).sum(1).unique(return_inverse=True)
    train, val, test = (
        Split(digits.images, rows, own, digits.values[rows])
        for rows, own in zip(parts, labels.split([len(rows) for rows in parts]), strict=True)
    )
    return Task(
        name="mnist-long",
        source=digits.source,
        program=program("long_sum"),
        classes=tuple(map(str, range(10))),
        labels=tuple(result_digits(total) for total in totals.tolist()),
        train=train,
        val=val,
        test=test,
        taught=torch.arange(0),
        open_labels=True,
        judge="mnist",
    )


def result_digits(total: int) -> str:
    """A sum as evidence for long_sum.pl."""
    return ", ".join(f"result({i},{d})" for i, d in enumerate(f"{total:0{LENGTH + 1}}"))
