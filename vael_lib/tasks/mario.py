"""Pairs of frames, labelled only with the agent's move between them."""

from pathlib import Path

import torch

from vael_lib.files import cached, checksum
from vael_lib.logic.circuit import Circuit
from vael_lib.randomness import seeded
from vael_lib.tasks import mario_art
from vael_lib.tasks.scorers import frames as scorers
from vael_lib.tasks.task import Split, Task, program

MOVES = tuple(f"move({move})" for move in ("up", "down", "left", "right"))


def moves(fraction: float, hold_out_scenery: bool = False) -> Task:
    """Each of the 24 legal moves in each of the 280 sceneries."""
    key = checksum([Path(mario_art.__file__).read_text(encoding="utf-8")])[:12]
    frames = cached(f"mario-{key}", lambda: {"frames": mario_art.draw_frames()})["frames"]
    sceneries, cells = frames.shape[:2]
    circuit = Circuit.from_text(program("mario"))
    worlds = [circuit.worlds(move).view(-1, 2, cells).argmax(2).tolist() for move in MOVES]
    legal = torch.tensor([[move, *pair] for move, own in enumerate(worlds) for pair in sorted(own)])
    with seeded(0):
        if hold_out_scenery:
            scenery = torch.randperm(sceneries).repeat_interleave(len(legal))
            rows = scenery * len(legal) + torch.arange(len(legal)).repeat(sceneries)
            sizes = [count * len(legal) for count in (176, 84, 20)]
        else:
            rows, sizes = torch.randperm(sceneries * len(legal)), [4234, 2016, 470]
        parts = [part[torch.randperm(len(part))] for part in rows.split(sizes)]
    tiles, splits = frames.flatten(0, 1).contiguous(memory_format=torch.channels_last), []
    for part in parts:
        part = part[: max(len(legal), round(fraction * len(part)))]
        scenery, move = part // len(legal), legal[part % len(legal)]
        splits.append(Split(tiles, scenery[:, None] * cells + move[:, 1:], move[:, 0], move[:, 1:]))
    train, val, test = splits
    return Task(
        name="mario-held-out" if hold_out_scenery else "mario",
        source="Mario with our own sprites",
        program=program("mario"),
        classes=tuple(map(str, range(cells))),
        labels=MOVES,
        train=train,
        val=val,
        test=test,
        taught=torch.arange(len(legal)),
        constraint="legal",
        judge="mario",
        strong_judge="mario",
        policy=program("shortest_path"),
        scorers=scorers.SCORERS,
    )
