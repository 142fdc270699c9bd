"""Training, validation and test splits of a user's rows."""

from collections import defaultdict

from vael_lib.errors import VaelError
from vael_lib.tasks.own.labels import Reading
from vael_lib.tasks.own.messages import some, tell

MIN_IMAGES = 4
HELD_OUT = 0.1  # for validation, and as much again for testing
FEW_TAUGHT = 0.25  # up to this share, all images with symbols stay in training


def split_rows(rows: dict[int, Reading], digests: dict[int, bytes], unit: str) -> list[list[int]]:
    """The rows of each split. They depend on no file's name and no row's place.

    Stored runs resume on these rows, in this order, so no library's shuffle may choose them.
    """
    copies = defaultdict(list)  # identical images stay together; their hash is also their shuffle
    for number in sorted(rows, key=rows.__getitem__):
        copies[digests[number], rows[number].split].append(number)
    parts: dict[str, list[list[int]]] = {"train": [], "val": [], "test": []}
    for digest, split in sorted(copies, key=lambda key: (rows[copies[key][0]].label, key)):
        parts[split].append(copies[digest, split])
    groups = parts["train"]
    if len(groups) < MIN_IMAGES:
        raise VaelError(
            f"There are {len(groups)} different images to train on, and training, validation and "
            f"testing need {MIN_IMAGES} or more. Add images."
        )
    mixed = [n for own in copies.values() if rows[own[0]].label != rows[own[-1]].label for n in own]
    if mixed:
        where = f"{unit}s {some(sorted(mixed))}"
        tell(f"Identical images have different labels on {where}. All are used.")
    if repeats := len(rows) - len(copies):
        tell(f"Rows that repeat an image: {repeats}. Copies stay in the same split.")
    if shared := len(copies) - len(set(digests.values())):
        tell(f"Images that your splits share: {shared}. Scores on them flatter the model.")

    taught = [any(rows[number].taught for number in group) for group in groups]
    held = _hold_out([rows[group[0]].label for group in groups], taught)
    training = dict(enumerate(groups))
    for split, places in ("val", held[0::2]), ("test", held[1::2]):
        parts[split] = parts[split] or [training.pop(place) for place in places]
    parts["train"] = list(training.values())
    return [[number for group in part for number in group] for part in parts.values()]


def _hold_out(labels: list[int], taught: list[bool]) -> list[int]:
    """The places to keep from training. `labels` is sorted, so even steps stratify."""
    count = 2 * max(1, round(HELD_OUT * len(labels)))
    few = sum(taught) <= FEW_TAUGHT * len(labels)
    free = [n for n in range(len(labels)) if not (few and taught[n])]
    spare = [n for n in free if n > 0 and labels[n] == labels[n - 1]]  # each label's first trains
    pool = spare if len(spare) >= count else free
    return [pool[(2 * step + 1) * len(pool) // (2 * count)] for step in range(count)]
