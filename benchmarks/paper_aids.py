"""Which of the paper profile's aids VAEL needs: each trial is a rehearsal that leaves some out.

It adds the rows that results/trials/paper-aids.csv lacks, so it can be stopped and started again.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pandas as pd
from trials import SEED, TRIALS, add, trial

from vael_lib.training.config import Config
from vael_lib.training.profile import Profile, parse_settings

TABLE = TRIALS / "paper-aids.csv"
NOTHING = "nothing"
WANTED = [  # an experiment, the aids that it goes without, and its number of seeds
    ("mnist-vael", "pixel_bias w_label", 5),
    ("mario-vael", "swap_style", 3),
    ("mnist-vael", "pixel_bias", 5),
    ("mario-vael", "w_balance", 3),
    ("mnist-vael", "likelihood", 1),
    ("mario-vael", NOTHING, 3),
    ("mnist-vael", NOTHING, 5),
    ("mario-vael", "w_focus", 1),
    ("mario-vael", "batch_norm", 1),
    ("mnist-vael", "world_first", 1),
    ("mnist-vael", "w_label", 1),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = parse_settings(options.set)
    done = set(pd.read_csv(TABLE)[["experiment", "without", "seed"]].itertuples(index=False))
    rows, configs = [], []
    for experiment, without, seeds in WANTED:
        aids = [] if without == NOTHING else without.split()
        plain = {aid: Config.model_fields[aid].default for aid in aids}
        profile = Profile("rehearsal", plain | settings)
        for seed in range(SEED, SEED + seeds):
            if (experiment, without, seed) not in done:
                rows.append({"experiment": experiment, "without": without} | settings)
                configs.append(profile.experiment(experiment, seed))
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for row, scores in zip(rows, pool.map(trial, configs), strict=True):
            add(TABLE, row | scores)
