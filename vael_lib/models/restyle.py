"""Drawing in the style of a given image: editing it, completing it, or imitating it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from vael_lib.logic.circuit import EvidenceLike
from vael_lib.models.plus import TRIES, legible
from vael_lib.models.prior import MixturePrior
from vael_lib.models.rules import Rules

if TYPE_CHECKING:
    from vael_lib.models.vael import VAEL

EDIT_COST = 1e3  # in nats: far above any difference between the encoder's logits
IMPOSSIBLE = -1e5  # a view gives a lower logit to what a slot cannot show, as `none` to an object


def imitate(
    model: "VAEL", rules: Rules, world: Tensor, seen: Tensor, z: Tensor, share: float = 1.0
) -> Tensor:
    """Draw worlds with the codes `z` [B, views, z] of slots that showed the classes `seen`.

    The slots' styles repeat across the new slots. Where one is not legible, less of it is taken.
    A `share` below 1 first pulls every style toward the usual one of its class.
    """
    symbols = world.argmax(2)
    z = repeated(z, model.view.count(rules.slots)).expand(len(world), -1, -1)
    if model.view.one_style:
        return model.decode(z, world).sigmoid()
    seen = symbols if model.view.pure_style else repeated(seen, rules.slots)
    if share < 1 and isinstance(model.prior, MixturePrior):
        z = torch.lerp(model.prior.centre(seen), z, share)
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
    return revise(model, rules, evidence, images)[0]


def revise(
    model: "VAEL",
    rules: Rules,
    evidence: EvidenceLike,
    images: Tensor,
    blank: Tensor | None = None,
    share: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """`edit`, and which slots [B, slots] it changed. The `blank` [slots] are free too."""
    logits, z = model.read(images)
    shown = logits.shape[1]
    logits = F.pad(logits, (0, 0, 0, rules.slots - shown))
    seen = rules.world(rules.symbols(logits))[:, :shown]
    logits[:, :shown] += EDIT_COST * seen
    kept, styles = F.pad(seen, (0, 0, 0, rules.slots - shown)), seen.argmax(2)
    if blank is not None and blank.any():
        for part in logits, kept:
            part[:, :shown][:, blank] = 0.0
        if model.view.any_slots and not blank.all():
            hand = int((~blank).int().argmax())  # a blank slot has no style of its own
            z[:, blank], styles[:, blank] = z[:, hand, None], styles[:, hand, None]
    world = rules.most_likely(logits, evidence)
    changed = (kept > world).any(2) | (kept.sum(2) == 0)
    return imitate(model, rules, world, styles, z, share), changed


def complete(
    model: "VAEL",
    rules: Rules,
    evidence: list[str],
    image: Tensor,
    missing: Tensor,
    share: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Draw one image [1, slots, C, H, W] again, with new symbols in its `missing` [slots].

    Returns the drawing, and its symbols [groups].
    """
    logits, z = model.read(image)
    seen, possible = rules.world(rules.symbols(logits)).argmax(2), logits > IMPOSSIBLE
    logits = logits.masked_fill(missing[:, None] & possible, 0.0)
    reading = rules.most_likely(logits, [evidence])
    world = rules.sample(logits, [evidence + facts_in(rules, reading, ~missing)])
    if missing.all():
        seen = world.argmax(2)
        z = model.prior.sample(model.view.styled(seen))
    elif model.view.any_slots and possible.all():  # a loose object keeps its own style
        seen, z = seen[:, ~missing], z[:, ~missing]
    return imitate(model, rules, world, seen, z, share), rules.symbols(world)[0]


def facts_in(rules: Rules, world: Tensor, slots: Tensor) -> list[str]:
    """The facts that a world [1, slots, classes] has in some [slots], such as digit(0,7)."""
    heads = [head for group in rules.circuit.groups for head in group]
    true = rules.facts(world.masked_fill(~slots[:, None], 0.0))[0].nonzero().flatten()
    return [heads[fact] for fact in true.tolist()]


def repeated(x: Tensor, count: int) -> Tensor:
    """Repeat [B, n, ...] along its second dimension until that has `count` entries."""
    return x[:, torch.arange(count, device=x.device) % x.shape[1]]
