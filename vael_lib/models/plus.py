"""What is ours, not the paper's: aids to training, extra terms, and reading back.

With default settings each function here does nothing.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from vael_lib.config import Config
from vael_lib.models.elbo import Pass, Stage
from vael_lib.models.rules import Rules

if TYPE_CHECKING:
    from vael_lib.models.vael import VAEL

FADE = 0.1  # the share of a run over which z comes in after `world_first`
DECODER_SHARE = 0.1
NEARLY_GREY = 0.002  # a mean square of colour that may be mere noise
TRIES = 8  # to draw a slot legibly


# Aids to training


def augmented(images: Tensor, config: Config) -> Tensor:
    """Warp a share of a batch's tiles."""
    if not config.augment:
        return images
    tiles = images.flatten(0, 1)
    count = max(1, round(config.augment_share * len(tiles)))
    return torch.cat([_warp(tiles[:count], config.augment), tiles[count:]]).view_as(images)


def _warp(tiles: Tensor, strength: float) -> Tensor:
    """Give each tile [B, C, H, W] a small affine map and a smooth bend of its own."""
    count, _, height, width = tiles.shape
    device = tiles.device
    # The sampling grid is bilinear between 4 x 4 control points, which lie in [-1, 1].
    line = torch.linspace(-1, 1, 4, device=device)
    points = torch.cartesian_prod(line, line).flip(1).T  # [2, 16], as (x, y)
    noise = strength * (2 * torch.rand(count, 2, 19, device=device) - 1)
    linear, shift, bend = noise.split([2, 1, 16], 2)
    moved = points + 0.15 * linear @ points + 0.1 * shift + 0.12 * bend
    grid = _spread(height, line) @ moved.view(count, 2, 4, 4) @ _spread(width, line).T
    return F.grid_sample(tiles, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True)


def _spread(size: int, line: Tensor) -> Tensor:
    """Linear interpolation from the control points to `size` pixels, as a matrix."""
    pixels = torch.linspace(-1, 1, size, device=line.device)
    return (1 - 1.5 * (pixels[:, None] - line).abs()).clamp(min=0)


def style(z: Tensor, config: Config, stage: Stage) -> Tensor:
    """The `z` that the decoder gets. While it is withheld, the world must explain the image."""
    if config.swap_style:
        z = z.roll(1, 1)
    if config.world_first:
        done = stage.step / min(stage.steps, config.world_first_within or stage.steps)
        z = z * min(1.0, max(0.0, (done - config.world_first) / FADE))
    return z


# Extra terms


def terms(model: "VAEL", out: Pass) -> dict[str, Tensor]:
    config, found = model.config, {}
    if config.w_focus:
        found["focus"] = focus(out.pixels, out.images)
    if config.w_balance:
        found["balance"] = balance(*model.view.contested(out.log_symbols, model.rules.allowed))
    if config.w_colour:
        found["colour"] = colour(out.pixels, out.images)
    if config.w_features:
        found["features"] = _features(model, out)
    if config.w_recombine:
        found["recombine"] = _recombine(model, out)
    return found


def focus(pixels: Tensor, images: Tensor) -> Tensor:
    """The squared error again, weighted to where the batch is drawn worst."""
    error = F.mse_loss(pixels.sigmoid(), images, reduction="none").mean((0, 1)).sum(0)
    return (error * error.detach()).sum() / error.detach().mean()


def colour(pixels: Tensor, images: Tensor) -> Tensor:
    """The share of the images' colour that is drawn wrongly, apart from their brightness.

    Pale colours are a small part of the pixel error. Without this term the decoder first learns to
    draw grey, the encoder then has no reason to keep colour, and neither leaves that state.
    """
    drawn, real = (x - x.mean(2, keepdim=True) for x in (pixels.sigmoid(), images))
    return F.mse_loss(drawn, real) / (real.square().mean() + NEARLY_GREY)


def balance(log_symbols: Tensor, allowed: Tensor) -> Tensor:
    """KL(uniform || the batch's mean distribution), summed over the groups."""
    log_mean, sizes = log_symbols.logsumexp(0) - math.log(len(log_symbols)), allowed.sum(1)
    return (-(log_mean * allowed).sum(1) / sizes - sizes.log()).sum()


def _features(model: "VAEL", out: Pass) -> Tensor:
    """How far some reconstructions are from their images in the encoder's last hidden layer.

    Only the decoder learns from it.
    """
    rows, training = slice(-max(1, len(out.images) // 4), None), model.encoder.training
    body = nn.Sequential(*list(model.encoder)[:-1]).eval()
    frozen = {name: weight.detach() for name, weight in body.named_parameters()}
    frozen |= {name: buffer.clone() for name, buffer in body.named_buffers()}
    shown = model.view.occupied(out.images[rows])
    drawn = functional_call(body, frozen, model.view.split(out.pixels[rows].sigmoid())[shown])
    real = functional_call(body, frozen, model.view.split(out.images[rows])[shown])
    model.encoder.train(training)
    return F.mse_loss(drawn, real) / real.square().mean()


def _recombine(model: "VAEL", out: Pass) -> Tensor:
    """The loss of reading pictures drawn with each attribute taken from another image.

    The decoder gets only a share of its gradient, or the two networks agree on a private sign.
    """
    rules, symbols = model.rules, model.rules.symbols(out.world.detach())
    symbols = symbols.gather(0, torch.rand_like(symbols, dtype=torch.float).argsort(0))
    drawn = model.decode(out.z[0].detach(), rules.world(symbols)).sigmoid()
    drawn = torch.lerp(drawn.detach(), drawn, DECODER_SHARE)
    log_p = rules.log_softmax(model.read(drawn)[0], rules.allowed)
    return F.nll_loss(log_p.transpose(1, 2), symbols, reduction="sum") / len(symbols)


# Reading back


def legible(model: "VAEL", rules: Rules, world: Tensor, codes: Callable[[int], Tensor]) -> Tensor:
    """Draw a world, and draw again each slot that the model itself does not read back.

    `codes(attempt)` gives `z` for all slots. A slot that never passes keeps its best attempt.
    """
    config = model.config
    images = model.decode(codes(0), world).sigmoid()
    if not config.read_back or model.view.one_style:
        return images
    logits = model.read(images)[0]
    for attempt in range(1, TRIES):
        before = confidence(rules, logits, world)
        if not (poor := before < config.read_back).any():
            break
        drawn, read = images.clone(), logits.clone()
        drawn[poor] = model.decode(codes(attempt)[poor][None], world[poor][None])[0].sigmoid()
        read[poor] = model.read(drawn[poor][None])[0][0]
        better = confidence(rules, read, world) > before
        images[better], logits[better] = drawn[better], read[better]
    return images


def confidence(rules: Rules, logits: Tensor, world: Tensor) -> Tensor:
    """The probability [B, slots] that the logits give to what the world has in each slot."""
    log_p = rules.log_softmax(logits, rules.rivals).gather(2, rules.symbols(world)[..., None])
    return logits.new_zeros(logits.shape[:2]).index_add(1, rules.slot_of, log_p[..., 0]).exp()
