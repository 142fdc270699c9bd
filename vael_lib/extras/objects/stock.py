"""Drawing photographs with real objects, which a run keeps from its training pictures.

A few hundred photographs are too few for a decoder to learn texture from. So the model decides
which symbols a picture must show, and an object that it read as each of them is fitted in.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision import ops

from vael_lib.errors import VaelError
from vael_lib.extras.objects import collage, cutouts, graft
from vael_lib.extras.objects.cutouts import Cutout
from vael_lib.extras.objects.finder import FoundObjects, ObjectFinder, tile_of, within
from vael_lib.files import damaged, read_tensors, write_tensors
from vael_lib.models.model import Model
from vael_lib.models.plus import confidence
from vael_lib.models.rules import Rules
from vael_lib.tasks.batching import batches, some
from vael_lib.tasks.finder import Found, Stock
from vael_lib.tasks.split import Split

PORTRAIT = "jpegs", "lengths", "boxes", "alone"  # the entries of one
SIDE = 256  # the most pixels that an object keeps on its longer side
FITTED = 4 * SIDE  # that it has while it is fitted in. A larger place gets it enlarged
SCENE = 1280  # and that a drawn picture has
EACH = 120  # objects of one symbol, at most
PICTURES = 2000  # that they are chosen from, at most
SURE = 0.9  # the belief in an object's symbol that it needs
ALIKE = 40  # objects with the nearest colours, whose outlines are tried on a place
TRIED = 6  # of those, which fit best. The model reads each result
TURN = math.pi / 4  # by which an object is turned at most, unless the program allows turns


class Kept(NamedTuple):
    cutout: Cutout
    colours: graft.Colours
    alone: bool  # whether no other object's box overlapped its own


def portraits(pixels: Tensor, boxes: Tensor) -> list[dict[str, Tensor]]:
    """What a stock needs of each object in a picture, before anyone knows their symbols."""
    alone = (ops.box_iou(boxes, boxes) > 0.02).sum(1) == 1
    entries = []
    for box, free in zip(boxes, alone.tolist(), strict=True):
        picture, place = cutouts.around(pixels, box, SIDE)
        jpeg = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
        values = jpeg.flatten(), [len(jpeg)], place[None], [free]
        entries.append(dict(zip(PORTRAIT, map(torch.tensor, values), strict=True)))
    return entries


def joined(entries: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    names = entries[0] if entries else ()
    return {name: torch.cat([entry[name] for entry in entries]) for name in names}


@torch.no_grad()
def write_stock(path: Path, model: Model, train: Split, objects: dict[str, Tensor]) -> None:
    """Keep objects that the model is sure of, from pictures whose label it reads.

    `objects` are the joined portraits of the training tiles, which are numbered from 1.
    """
    rules, chosen = model.rules, dict[tuple[int, ...], list[int]]()
    for part in batches(some(train, PICTURES).to(model.device), model.spec):
        logits = model.logits(part.images())
        world = rules.most_likely(logits, model.evidence(part.labels))
        right = (world == rules.most_likely(logits)).all(2).all(1, keepdim=True)
        sure = right & (part.index > 0) & (confidence(rules, logits, world) > SURE)
        for tile, symbol in zip(part.index[sure].tolist(), world[sure], strict=True):
            chosen.setdefault(_key(symbol), []).append(tile - 1)

    jpegs, entries = objects["jpegs"].split(objects["lengths"].tolist()), []
    for symbol, numbers in chosen.items():
        for number in numbers[:: math.ceil(len(numbers) / EACH)]:
            outline = cutouts.outline_of(_decoded(jpegs[number]), objects["boxes"][number].numpy())
            shown = F.one_hot(torch.tensor(symbol), len(model.spec.classes)).any(0, keepdim=True)
            entry = {name: objects[name][[number]] for name in ("lengths", "boxes", "alone")}
            entry |= {"outlines": torch.tensor(outline), "corners": torch.tensor([len(outline)])}
            entries.append(entry | {"jpegs": jpegs[number], "symbols": shown})
    write_tensors(path, joined(entries))


class RealObjects(Stock):
    """The stock of a run."""

    def __init__(self, path: Path, model: Model, finder: ObjectFinder) -> None:
        self.model, self.finder = model, finder
        self.objects: dict[tuple[int, ...], list[tuple[Tensor, Tensor, Tensor, bool]]] = {}
        self._of_symbol = cache(self._decode)
        if not (stored := read_tensors(path)[0]):
            return
        try:
            jpegs = stored["jpegs"].split(stored["lengths"].tolist())
            outlines = stored["outlines"].split(stored["corners"].tolist())
            rows = zip(jpegs, stored["boxes"], outlines, stored["alone"].tolist(), strict=True)
            for symbol, row in zip(stored["symbols"], rows, strict=True):
                self.objects.setdefault(_key(symbol), []).append(row)
        except (KeyError, RuntimeError, ValueError):
            raise damaged(path, "it holds no objects") from None

    def put(
        self, picture: Tensor, found: Found, rules: Rules, world: Tensor, changed: Tensor
    ) -> Tensor:
        assert isinstance(found, FoundObjects)
        pixels, picture = (255 * picture).round().byte(), picture.clone()
        for slot in found.to_replace(self._shown(world), changed):
            place = picture[:, *within(found.boxes[slot])]
            costs, layers = zip(*self._grafts(pixels, found.boxes[slot], world[slot]), strict=True)
            parts = (_covered(place, layer) for layer in layers)
            doubts = -self._beliefs(parts, rules, world, slot).log()
            place[:] = _covered(place, layers[int((torch.tensor(costs) + doubts).argmin())])
        return picture

    def compose(self, worlds: Tensor, like: Found | None) -> Tensor:
        tiles = list(like.tiles[: len(like.boxes)]) if like else []
        looks = [graft.colours_of(_middle_of(tile)) for tile in tiles]
        return torch.stack([self._scene(world[self._shown(world)], looks) for world in worlds])

    def _grafts(self, pixels: Tensor, box: Tensor, symbol: Tensor) -> list[tuple[float, Tensor]]:
        """The objects that fit a box best: each one's cost, and its layer for `_covered`."""
        old = cutouts.cut_out(pixels, box, FITTED)
        colours, most = graft.colours_of(old), math.pi if self.finder.turns else TURN
        clashes = [
            (graft.clash(colours, own), new) for new, own, _ in self._of_symbol(_key(symbol))
        ]
        ranked = []
        for clash, new in sorted(clashes, key=lambda each: each[0])[:ALIKE]:
            cost, linear = graft.fit(new.outline, old.outline, most)
            ranked.append((clash + cost, new, linear))

        tries, (rows, columns) = [], within(torch.tensor(old.box).round())
        for cost, new, linear in sorted(ranked, key=lambda each: each[0])[:TRIED]:
            lit, cover = graft.grafted(old, new, linear)
            drawn = _as_tensor(lit[rows, columns], len(pixels))
            tries.append((cost, torch.cat([drawn, torch.tensor(cover[None, rows, columns])])))
        return tries

    @torch.no_grad()
    def _beliefs(self, parts: Iterable[Tensor], rules: Rules, world: Tensor, slot: int) -> Tensor:
        """The model's belief [N] that each box's pixels show what the world has in a slot."""
        seen = [tile_of((255 * part).round().byte(), self.finder.tile[1]) for part in parts]
        tiles = torch.zeros(len(seen), rules.slots, *self.finder.tile)
        tiles[:, slot] = torch.stack(seen) / 255
        logits = self.model.logits(tiles.to(self.model.device))
        worlds = world.to(logits).expand_as(logits)
        return confidence(rules, logits, worlds)[:, slot].cpu()

    def _scene(self, symbols: Tensor, looks: list[graft.Colours]) -> Tensor:
        """Objects with those symbols, from left to right, on a smooth backdrop."""
        habits, (height, width) = self.finder.habits, self.finder.size
        factor = min(1.0, SCENE / max(height, width))
        size = round(factor * height), round(factor * width)
        picture = collage.backdrop(habits, size).clamp(0, 1)
        spots = collage.places(len(symbols), habits, size)
        for slot, (symbol, spot) in enumerate(zip(symbols, spots.numpy(), strict=True)):
            whole = _typical(self._of_symbol(_key(symbol)))
            if looks:
                look = looks[slot % len(looks)]
                whole = sorted(whole, key=lambda each: graft.clash(look, each.colours))[:TRIED]
            new = whole[int(torch.randint(len(whole), ()))].cutout
            scale = float(spots[:, 2].min()) / (new.box[2:] - new.box[:2]).max()
            drawn, outline = cutouts.moved(new, scale * np.eye(2), spot[:2], size)
            cover = torch.tensor(cutouts.mask_of(outline, size))
            picture.lerp_(_as_tensor(drawn / 255, len(picture)), cover)
        return picture

    def _shown(self, world: Tensor) -> Tensor:
        """Which slots of a world hold an object."""
        return world[:, list(self.model.spec.empty)].sum(1) < 0.5

    def _decode(self, symbol: tuple[int, ...]) -> list[Kept]:
        if symbol not in self.objects:
            name = " and ".join(self.model.spec.classes[k] for k in symbol)
            raise VaelError(
                f"This run draws with real objects from its training pictures, and is sure of none "
                f"that shows {name}. Train it for longer, or on more pictures that have one."
            )
        decoded = []
        for jpeg, box, outline, alone in self.objects[symbol]:
            cutout = Cutout(_decoded(jpeg), box.numpy(), outline.numpy())
            decoded.append(Kept(cutout, graft.colours_of(cutout), alone))
        return decoded


def _covered(place: Tensor, layer: Tensor) -> Tensor:
    """Pixels [C, H, W] under a layer [C + 1, h, w], whose last channel says how much it covers."""
    layer = F.interpolate(layer[None], place.shape[1:], mode="bilinear")[0]
    return place.lerp(layer[:-1], layer[-1])


def _typical(objects: list[Kept]) -> list[Kept]:
    """Of those that lay alone, the third with the most usual shape. Others may be cut off."""
    objects = [each for each in objects if each.alone] or objects
    shapes = []
    for each in objects:
        outline = each.cutout.outline
        sides = sorted(cv2.minAreaRect(outline)[1])
        shapes.append([sides[0] / sides[1], cv2.contourArea(outline) / math.prod(sides)])
    oddness = np.abs(np.array(shapes) - np.median(shapes, 0)).sum(1)
    return [objects[number] for number in oddness.argsort()[: math.ceil(len(objects) / 3)]]


def _key(symbol: Tensor) -> tuple[int, ...]:
    """The classes that one slot of a world holds: one, or one for each attribute."""
    return tuple((symbol > 0.5).nonzero().flatten().tolist())


def _decoded(jpeg: Tensor) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(cv2.imdecode(jpeg.numpy(), cv2.IMREAD_COLOR))[..., ::-1])


def _as_tensor(picture: np.ndarray, channels: int) -> Tensor:
    colours = torch.tensor(picture).permute(2, 0, 1).float()
    return colours if channels == 3 else colours.mean(0, keepdim=True)


def _middle_of(tile: Tensor) -> Cutout:
    box = tile.shape[1] * np.array([0.3, 0.3, 0.7, 0.7])
    return Cutout(cutouts.as_array((255 * tile).byte()), box, box[[[0, 1], [2, 1], [2, 3], [0, 3]]])
