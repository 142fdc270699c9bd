"""Store what its validation pictures look like to a shipped model, as training does for a run.

Name the models. The digit models need the full MNIST. For dice-vael-plus, set VAEL_DICE_DIR to
the folder of photographs that benchmarks/dice.py reads.
"""

import os
import sys
from pathlib import Path

import pandas as pd
import torch

import vael_lib
from vael_lib.runs import familiarity, pictures
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.folder import read_split
from vael_lib.tasks.split import Split

# The photographs that were kept from the training of dice-vael-plus to validate it, by their times.
DICE = {
    "20191208": "111457 112025 112122 112214 112239 112415 112659 112905 112942 113004 113012",
    "20191209": "095348 095647 095854 095859 095923 100127 100200 100237 100535",
}


def dice_validation(run: vael_lib.Run) -> Split:
    source, spec = Path(os.environ["VAEL_DICE_DIR"]), run.model.spec
    names = [f"IMG_{day}_{time}.jpg" for day, times in DICE.items() for time in times.split()]
    totals = pd.read_csv(source / "labels.csv", index_col="image").label[names].tolist()
    finder = pictures.finder_of(run.folder, spec)
    return read_split(spec, finder, [source / "images" / name for name in names], totals)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        run = vael_lib.load(name, "cpu")
        validation = dice_validation(run) if name == "dice-vael-plus" else load_task(run.config).val
        familiarity.remember(run.model, validation, run.folder)
        print(name, familiarity.recall(run.folder, run.model.spec).ranges)
