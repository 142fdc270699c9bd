"""Which judge reads a task's generated images: the user's, the kit's, or one trained for it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from vael_lib.errors import VaelError
from vael_lib.models.rules import Rules
from vael_lib.tasks.batching import some
from vael_lib.tasks.judges import Examples, Judge, recipe_for
from vael_lib.tasks.scorers.exam import Reader
from vael_lib.tasks.task import UNKNOWN, Split, Task

ENOUGH = 20  # tiles of every class, to train a judge on
MOST = 40_000  # tiles


def judge_for(task: Task, rules: Rules, fraction: float, own: Reader | None) -> Reader | None:
    if own is not None:
        return checked(own, task)
    if task.judge:
        return Judge(task.judge, fraction)
    sources = task.judge_data or (task.train, task.test)
    train, test = (_known_tiles(split, rules) for split in sources)
    if not len(test[0]) or (train[1].sum(0) < ENOUGH).any():
        return None
    return Judge("own", fraction, recipe_for(train, test))


def checked(judge: Reader, task: Task) -> Reader:
    """A user's judge maps tiles [N, C, H, W] to logits over task.classes, or to places in it."""
    count = len(task.classes)
    if isinstance(judge, torch.nn.Module):
        judge.eval()
    device = next((p.device for p in getattr(judge, "parameters", list)()), torch.device("cpu"))

    @torch.no_grad()
    def read(images: Tensor) -> Tensor:
        tiles = images.flatten(0, -4).contiguous().to(device)
        seen = torch.cat([torch.as_tensor(judge(part)).cpu() for part in tiles.split(256)])
        if seen.shape == (len(tiles),) and (seen != seen.long()).any():
            raise VaelError(
                f"The judge gave a single fraction for each slot, such as {seen.max():.3g}. Give "
                "a whole class number, as `output > 0.5` does, or a logit for each class."
            )
        if seen.shape == (len(tiles),) and ((seen >= 0) & (seen < count)).all():
            seen = F.one_hot(seen.long(), count)
        if seen.shape != (len(tiles), count):
            raise VaelError(
                f"For {len(tiles)} slots the judge gave the shape {list(seen.shape)}. It must give "
                f"a logit for each of these {count} classes, in order: {', '.join(task.classes)}."
            )
        return seen.float().unflatten(0, images.shape[:-3])

    return read


def _known_tiles(split: Split, rules: Rules) -> Examples:
    """The slots whose every attribute is known, and a mask of the classes that each shows."""
    split = some(split[(split.symbols != UNKNOWN).any(1)], MOST // rules.slots)
    if not len(split):
        return torch.empty(0), torch.empty(0, rules.classes)
    unknown = (split.symbols == UNKNOWN).float()
    gaps = torch.zeros(len(split), rules.slots).index_add(1, rules.slot_of, unknown)
    shown = rules.world(split.symbols) > 0
    known = (gaps == 0) & shown.any(2)
    return (split.images()[known] * 255).round().byte(), shown[known]
