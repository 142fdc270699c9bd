"""What wrong labels cost, and how many of them a run finds. See docs/own-data.md.

Pairs of MNIST digits go in as a user's arrays, labelled with their sum. A share of the labels is
replaced by another sum, drawn at random. Each seed has other pairs, errors and first weights.

Usage: python benchmarks/wrong_labels.py [SEED ...]
"""

import sys
from pathlib import Path
from typing import Any

import torch

import vael_lib
from vael_lib.files import write_json
from vael_lib.tasks.mnist_source import load_digits

PAIRS, WRONG, SUMS = 4000, 0.05, 19
ARMS = {"right labels": 0.0, "wrong labels": WRONG}
SCORES = "concept_accuracy", "m_class", "steps", "cpu_seconds", "provenance"


def pairs(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Images [N, 1, 28, 56] and their digits [N, 2], from an even number of MNIST's rows."""
    digits, rows = load_digits(), rows.view(-1, 2)
    return torch.cat(digits.images[rows].unbind(1), 3), digits.values[rows]


def planted(seed: int, share: float, held_out: torch.Tensor) -> tuple[vael_lib.Task, set[int]]:
    """A task, and the rows whose labels are wrong. Its test split, `held_out`, has none."""
    generator = torch.Generator().manual_seed(seed)
    images, digits = pairs(torch.randperm(50_000, generator=generator)[: 2 * PAIRS])
    labels = digits.sum(1)
    wrong = torch.randperm(PAIRS, generator=generator)[: round(share * PAIRS)]
    labels[wrong] += torch.randint(1, SUMS, wrong.shape, generator=generator)
    test, truth = pairs(held_out)
    task = vael_lib.Task.from_arrays(
        images, labels % SUMS, "sum", test=(test, truth.sum(1)), test_truth=truth, name="MNIST"
    )
    return task, set(wrong.tolist()) & set(task.train.origins.tolist())


def measure(task: vael_lib.Task, wrong: set[int], seed: int) -> dict[str, Any]:
    run = vael_lib.train(task, "vael-plus", profile="quick", seed=seed)
    listed = set(run.doubts["image"])
    counts = {"planted": len(wrong), "listed": len(listed), "found": len(listed & wrong)}
    return counts | {key: run.metrics[key] for key in SCORES}


if __name__ == "__main__":
    if load_digits().n_train != 60_000:
        raise SystemExit("This needs the full MNIST. Set VAEL_MNIST_DIR, or go online.")
    rows = {
        f"{arm}, seed {seed}": measure(*planted(seed, share, torch.arange(60_000, 70_000)), seed)
        for seed in map(int, sys.argv[1:] or [0])
        for arm, share in ARMS.items()
    }
    target = Path(__file__).resolve().parent.parent / "results" / "benchmarks" / "wrong_labels.json"
    write_json(target, rows)
    print(target.read_text())
