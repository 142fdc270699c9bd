"""Check that this checkout trains every recipe of another checkout to the same bits.

    git worktree add ../released b5bf06b
    python benchmarks/same_bits.py ../released

Each experiment of the other's full profile takes a few steps on a little data, in both checkouts.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

SHORT = {"steps": 6, "validations": 2, "val_images": 16, "data_fraction": 0.02}


def checksums(names: list[str]) -> dict[str, str]:
    """Of the trained weights, with whichever kit this process imports."""
    import torch

    from vael_lib.files import checksum
    from vael_lib.tasks.catalog import load_task
    from vael_lib.training.loop import Trainer
    from vael_lib.training.profile import Profile

    torch.set_num_threads(1)
    profile, found = Profile("full", SHORT), {}
    every = (name for own in profile.tables.experiments.values() for name in own)
    for name in names or dict.fromkeys(every):
        config = profile.experiment(name)
        weights = Trainer(config, load_task(config), torch.device("cpu")).fit().state_dict()
        found[name] = checksum(part for pair in sorted(weights.items()) for part in pair)
    return found


def in_checkout(root: Path, *names: str) -> dict[str, str]:
    command = [sys.executable, __file__, "--train", *names]
    environment = os.environ | {"PYTHONPATH": str(root.resolve())}
    return json.loads(subprocess.check_output(command, env=environment))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        print(json.dumps(checksums(sys.argv[2:])))
    elif len(sys.argv) != 2 or not Path(sys.argv[1], "vael_lib").is_dir():
        sys.exit(__doc__)
    else:
        theirs = in_checkout(Path(sys.argv[1]))
        ours = in_checkout(Path(__file__).parent.parent, *theirs)
        if differing := [name for name in theirs if ours[name] != theirs[name]]:
            sys.exit(f"These train to other bits: {', '.join(differing)}.")
        print(f"All {len(theirs)} recipes train to the same bits.")
