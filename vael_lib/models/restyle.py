"""Drawing in the style of a given image: editing it, completing it, or imitating it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from vael_lib.logic.circuit import EvidenceLike
from vael_lib.models.plus import TRIES, legible
from vael_lib.models.rules import Rules

if TYPE_CHECKING:
    from vael_lib.models.vael import VAEL

EDIT_COST = 1e3  # in nats: far above any difference between the encoder's logits


def imitate(model: "VAEL", rules: Rules, world: Tensor, seen: Tensor, z: Tensor) -> Tensor:
    """Draw worlds with the codes `z` [B, views, z] of slots that showed the classes `seen`.

    The slots' styles repeat across the new slots. Where one is not legible, less of it is taken.
    """
    symbols = world.argmax(2)
    z = repeated(z, model.view.count(rules.slots)).expand(len(world), -1, -1)
    if model.view.one_style:
        return model.decode(z, world).sigmoid()
    seen = repeated(seen, rules.slots)
    return legible(
        model,
        rules,
        world,
        lambda attempt: model.prior.carry(z, seen, symbols, 1 - attempt / TRIES),
    )


def edit(model: "VAEL", rules: Rules, evidence: EvidenceLike, images: Tensor) -> Tensor:
    """Redraw images in their own style so that the evidence holds, changing the fewest symbols.

    Slots of the program beyond those of the images are free.
    """
    logits, z = model.read(images)
    shown = logits.shape[1]
    logits = F.pad(logits, (0, 0, 0, rules.slots - shown))
    seen = rules.world(rules.symbols(logits))[:, :shown]
    logits[:, :shown] += EDIT_COST * seen
    return imitate(model, rules, rules.most_likely(logits, evidence), seen.argmax(2), z)


def complete(
    model: "VAEL", rules: Rules, evidence: list[str], image: Tensor, missing: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Draw one image [1, slots, C, H, W] again, with new symbols in its `missing` [slots].

    Returns the drawing, the symbols that the image seems to show, and those that were drawn.
    """
    logits, z = model.read(image)
    logits = logits.masked_fill(missing[:, None], 0.0)
    reading = rules.most_likely(logits, [evidence])
    heads = [head for group in rules.circuit.groups for head in group]
    kept = rules.facts(reading.masked_fill(missing[:, None], 0.0))[0].nonzero().flatten().tolist()
    world = rules.sample(logits, [evidence + [heads[fact] for fact in kept]])
    looks = rules.symbols(logits)
    seen = rules.world(looks).argmax(2)
    if missing.all():
        seen = world.argmax(2)
        z = model.prior.sample(model.view.styled(seen))
    elif model.view.any_slots:
        seen, z = seen[:, ~missing], z[:, ~missing]
    return imitate(model, rules, world, seen, z), looks[0], rules.symbols(world)[0]


def repeated(x: Tensor, count: int) -> Tensor:
    """Repeat [B, n, ...] along its second dimension until that has `count` entries."""
    return x[:, torch.arange(count, device=x.device) % x.shape[1]]
