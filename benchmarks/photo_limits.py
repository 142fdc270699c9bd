"""The models of photographs.py on pictures that they were not made for, and on more or larger ones.

python benchmarks/photo_limits.py unfamiliar SUDOKUS   # a folder of photographs of Sudokus
python benchmarks/photo_limits.py growth [MEASURE...]  # such as use:large. By default, all four
"""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from photo_sets import CARDS, DICE, photos
from photographs import trained
from scattered import peak_megabytes
from scenes import RESULTS, record
from torchvision.transforms.v2.functional import resize
from unfamiliar import count

from vael_lib import load
from vael_lib.extras.objects import detector
from vael_lib.extras.objects.counts import Counts
from vael_lib.extras.objects.data import finds_in
from vael_lib.extras.objects.stored import load_finder
from vael_lib.files import read_json
from vael_lib.runs.run_folder import FINDER
from vael_lib.tasks.scene import Scene

MEASURES = "find:1", "find:10", "use:small", "use:large"
LARGE = 12_000_000  # pixels
TRIED = 10  # test photographs, at their own size and enlarged


def unfamiliar(sudokus: Path) -> dict[str, object]:
    rows = {}
    for data, other in (DICE, CARDS), (CARDS, DICE):
        run = trained(data.name, "vael-plus", 0)
        own, foreign = photos(data, "test"), photos(other, "test")
        totals = own.labels.tolist()
        rows[data.name] = {
            "own": count(run, ((own.read(n), f"total({t})") for n, t in enumerate(totals))),
            other.name: count(run, ((foreign.read(n), None) for n in range(len(foreign.labels)))),
            "sudokus": count(run, ((path, None) for path in sorted(sudokus.glob("*.jpg")))),
        }
    return rows


def growth(measures: list[str]) -> dict[str, object]:
    """Each measure has a process of its own, for its peak memory. The other rows stay."""
    folder = trained("cards", "vael-plus", 0).folder
    row = read_json(RESULTS / "photographs.json").get("growth", {})
    for measure in measures or MEASURES:
        command = [sys.executable, __file__, measure, str(folder)]
        seconds, megabytes, *right = subprocess.check_output(command, text=True).split()
        row[measure] = {"cpu_seconds": float(seconds), "added_megabytes": int(megabytes)}
        if right:
            row[measure]["right_totals"] = int(right[0])
    return row


def find(times: int, folder: Path) -> None:
    """Cutting out the cards of all the training photographs, so many times over."""
    train, spec = photos(CARDS, "train"), load(folder, "cpu").model.spec
    finder, length = load_finder(folder / FINDER, spec.loose), len(train.labels)
    many = replace(train, read=lambda place: train.read(place % length))
    totals, labels = train.labels.unique(return_inverse=True)
    many = replace(many, names=train.names * times, labels=labels.repeat(times))
    counts = Counts(Scene(spec.program), [f"total({total})" for total in totals.tolist()])
    with TemporaryDirectory() as empty_cache:
        os.environ["VAEL_DATA_DIR"] = empty_cache
        began, before = _start()
        finds_in(many, finder, spec.slots, counts)
        print(round(time.process_time() - began, 1), peak_megabytes() - before)


def use(large: bool, folder: Path) -> None:
    """Reading a photograph and changing one card: the seconds are for one of each."""
    test, run, right, seconds = photos(CARDS, "test"), load(folder, "cpu"), 0, 0.0
    run.read([test.read(0)], warn=False)
    _, before = _start()
    for place in torch.linspace(0, len(test.labels) - 1, TRIED).long().tolist():
        pixels = test.read(place)
        factor = (LARGE / pixels[0].numel()) ** 0.5 if large else 1
        pixels = resize(pixels, [round(factor * side) for side in pixels.shape[1:]])
        began = time.process_time()
        reading = run.read([pixels], warn=False)
        if not reading.unfamiliar[0]:
            run.edit(pixels, "card(0, 9)" if reading.symbols[0][0] != "9" else "card(0, 14)")
        seconds += time.process_time() - began
        right += reading.labels[0] == f"total({test.labels[place]})"
    print(round(seconds / TRIED, 1), peak_megabytes() - before, right)


def _start() -> tuple[float, int]:
    detector.pretrained()
    Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak so far
    return time.process_time(), peak_megabytes()


if __name__ == "__main__":
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case ["unfamiliar", sudokus]:
            record("photographs", "unfamiliar", unfamiliar(Path(sudokus)))
        case ["growth", *measures] if set(measures) <= set(MEASURES):
            record("photographs", "growth", growth(measures))
        case ["find:1" | "find:10" as measure, folder]:
            find(int(measure.partition(":")[2]), Path(folder))
        case ["use:small" | "use:large" as measure, folder]:
            use(measure == "use:large", Path(folder))
        case _:
            sys.exit(__doc__)
