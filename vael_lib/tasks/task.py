"""What every task provides: a program, and images labelled with that program's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from vael_lib.files import PACKAGE, checksum
from vael_lib.logic.limits import Limits
from vael_lib.models.slots import Slots
from vael_lib.models.spec import Spec, looks

UNKNOWN = -1  # in `Split.symbols`


def program(name: str) -> str:
    """The text of a program that ships with the kit."""
    return (PACKAGE / "programs" / f"{name}.pl").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Split:
    """Labelled images. An image has a tile for each slot, and images may share tiles."""

    tiles: Tensor  # [tiles, C, H, W] uint8
    index: Tensor  # [N, slots] into tiles
    labels: Tensor  # [N] into Task.labels
    symbols: Tensor  # [N, groups] in picture order, into Task.classes, or UNKNOWN

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        return Split(self.tiles, self.index[rows], self.labels[rows], self.symbols[rows])

    def images(self) -> Tensor:
        """[N, slots, C, H, W] in [0, 1]."""
        tiles = self.tiles.permute(0, 2, 3, 1).index_select(0, self.index.flatten())
        tiles = tiles.permute(0, 3, 1, 2)  # channels last in memory, as the networks are
        return tiles.unflatten(0, self.index.shape).float().div_(255)

    def to(self, device: torch.device) -> "Split":
        return replace(self, **{name: tensor.to(device) for name, tensor in vars(self).items()})


@dataclass(frozen=True)
class Task:
    """A data set and its logic. The models and the training loop see nothing else."""

    name: str
    source: str  # where the images come from, printed on every figure and result
    program: str  # ProbLog text, with a group for each slot
    classes: tuple[str, ...]  # what a slot can show: see `slots.classes_of`
    labels: tuple[str, ...]  # evidence terms, such as "sum(7)"
    train: Split
    val: Split
    test: Split
    taught: Tensor  # the rows of `train` whose true symbols Eq. 15 may use
    constraint: str | None = None  # holds in every image; Algorithm 1 draws worlds given it
    open_labels: bool = False  # labels are too many to rank, and `labels` lists only those seen
    judge: str | None = None  # a key of judges.JUDGES
    strong_judge: str | None = None
    rules: Mapping[str, str] = field(default_factory=dict)  # unseen programs to generate for
    policy: str | None = None  # for frames in time: a program whose queries are whole paths
    layout: Slots | None = None  # None: a slot for each group, in one row
    limits: Limits = field(default_factory=Limits)  # under which the program compiles

    @cached_property
    def spec(self) -> Spec:
        """What a model needs to know of this task."""
        images = self.train[:: 1 + self.train.index.numel() // 2000].images()
        _, slots, channels, height, width = images.shape
        least, most = looks(images).flatten(0, 1).aminmax(dim=0)
        logic = self.classes, self.labels, self.program, self.constraint, self.open_labels
        usual = least.tolist(), most.tolist()
        return Spec((channels, height, width), slots, *logic, self.layout, self.limits, usual)

    @cached_property
    def checksum(self) -> str:
        """Changes with anything that a model could learn from or be scored on."""
        splits = (self.train, self.val, self.test)
        tensors = [t for split in splits for t in (split.index, split.labels, split.symbols)]
        tensors += {id(split.tiles): split.tiles for split in splits}.values()
        rules = [line for line in self.program.splitlines() if not line.startswith("%")]
        return checksum([*rules, *self.classes, *self.labels, self.taught, *tensors])
