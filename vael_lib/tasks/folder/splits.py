"""Training, validation and test splits of a user's rows."""

import hashlib
from collections import defaultdict

import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.tasks.folder.messages import some, tell
from vael_lib.tasks.task import UNKNOWN, Split

MIN_IMAGES = 4
HELD_OUT = 0.1  # for validation, and as much again for testing
FEW_TAUGHT = 0.25  # up to this share, all images with symbols stay in training


def split_rows(
    tiles: dict[int, Tensor], labels: dict[int, int], symbols: dict[int, list[int]]
) -> list[Split]:
    """Training, validation and test rows. They depend on no file's name and no row's place."""
    copies = defaultdict(list)  # identical images stay together; their hash is also their shuffle
    for line in sorted(tiles, key=lambda line: (labels[line], symbols[line])):
        copies[hashlib.sha256(tiles[line].numpy().tobytes()).digest()].append(line)
    if len(copies) < MIN_IMAGES:
        raise VaelError(
            f"The folder has {len(copies)} different images, and training, validation and testing "
            f"need {MIN_IMAGES} or more. Add images."
        )
    groups = [copies[key] for key in sorted(copies, key=lambda key: (labels[copies[key][0]], key))]
    mixed = sorted(n for group in groups if labels[group[0]] != labels[group[-1]] for n in group)
    if mixed:
        tell(f"Identical images have different labels on lines {some(mixed)}. All are used.")
    if repeats := len(tiles) - len(groups):
        tell(f"Rows that repeat an image: {repeats}. Copies stay in the same split.")

    taught = [any(s != UNKNOWN for line in group for s in symbols[line]) for group in groups]
    held = _hold_out([labels[group[0]] for group in groups], taught)
    splits = []
    for part in (sorted(set(range(len(groups))) - set(held)), held[0::2], held[1::2]):
        lines = [line for number in part for line in groups[number]]
        images = torch.stack([tiles[line] for line in lines])
        splits.append(
            Split(
                tiles=images.flatten(0, 1),
                index=torch.arange(images.shape[:2].numel()).view(images.shape[:2]),
                labels=torch.tensor([labels[line] for line in lines]),
                symbols=torch.tensor([symbols[line] for line in lines]),
            )
        )
    return splits


def _hold_out(labels: list[int], taught: list[bool]) -> list[int]:
    """The places to keep from training. `labels` is sorted, so even steps stratify."""
    count = 2 * max(1, round(HELD_OUT * len(labels)))
    few = sum(taught) <= FEW_TAUGHT * len(labels)
    free = [n for n in range(len(labels)) if not (few and taught[n])]
    spare = [n for n in free if n > 0 and labels[n] == labels[n - 1]]  # each label's first trains
    pool = spare if len(spare) >= count else free
    return [pool[(2 * step + 1) * len(pool) // (2 * count)] for step in range(count)]
