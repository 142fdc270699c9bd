"""VAEL's objective: Eq. 11 to 16 of the paper, negated so that lower is better."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vael_lib.config import Config


class Pass(NamedTuple):
    """What `VAEL.forward` computes. Each Monte Carlo draw of an image has a row of its own."""

    images: Tensor  # [B, slots, C, H, W]: x
    z_sym: tuple[Tensor, Tensor]  # the mean and log-variance of q(z_sym | x)
    z: tuple[Tensor, Tensor]  # and of q(z | x)
    log_symbols: Tensor  # [B, groups, classes]: log p(symbol | z_sym)
    log_label: Tensor  # [B]: log P(y | z_sym), from the program
    world: Tensor  # [B, slots, classes], one-hot
    pixels: Tensor  # the logits of p(x | z, world), shaped like the images
    extra: dict[str, Tensor]  # terms that are not the paper's, from plus.py


class Stage(NamedTuple):
    """How far training has come."""

    step: float
    steps: int


class Objective(NamedTuple):
    loss: Tensor
    terms: dict[str, Tensor]  # unweighted, each a mean over the batch


DONE = Stage(math.inf, 1)


def elbo(
    out: Pass, config: Config, symbols: Tensor | None = None, stage: Stage = DONE
) -> Objective:
    """The negative ELBO of a forward pass, for an optimiser to minimise.

    `symbols` [k, groups] are the true symbols of the first k images, with -1 where unknown.
    """
    # Eq. 11:  L = L_REC + L_Q - KL[q(z_sym, z | x) || N(0, I)]
    terms = {"kl_sym": gaussian_kl(*out.z_sym).mean(), "kl_z": gaussian_kl(*out.z).mean()}
    # Eq. 12:  L_REC = mean over draws of log p(x | z, world)
    terms["reconstruction"] = reconstruction_loss(out.pixels, out.images, config.likelihood).mean()
    # Eq. 13:  L_Q = mean over draws of log P(y | z_sym)
    terms["label"] = -out.log_label.mean()
    # Eq. 14 drew the world behind `out.pixels`, with Gumbel-Softmax: see `VAEL.forward`.
    # Eq. 15:  L_SUP = L + L_digits
    if symbols is not None:
        # Eq. 16:  L_digits = mean over draws of log p(true symbols | z_sym)
        true = symbols.repeat_interleave(config.mc_samples, 0)
        log_p = out.log_symbols[: len(true)].transpose(1, 2)
        terms["symbols"] = F.nll_loss(log_p, true, ignore_index=-1, reduction="sum") / len(true)
    return weigh(terms | out.extra, weights(config, stage))


def weigh(terms: dict[str, Tensor], weight: dict[str, float]) -> Objective:
    return Objective(torch.stack([weight[name] * terms[name] for name in terms]).sum(), terms)


def weights(config: Config, stage: Stage = DONE) -> dict[str, float]:
    """The weight of each of VAEL's terms, in the order of a run's history."""
    ours = {"focus": config.w_focus, "features": config.w_features, "recombine": config.w_recombine}
    ours["colour"] = config.w_colour
    return {
        "reconstruction": config.w_rec,
        "label": config.w_label,
        "kl_sym": config.w_kl,
        "kl_z": config.w_kl if config.w_kl_z is None else config.w_kl_z,
        "symbols": config.w_symbols,
        "balance": config.w_balance * max(0.0, 1 - stage.step / config.balance_steps),
    } | {name: weight for name, weight in ours.items() if weight}


def reconstruction_loss(logits: Tensor, images: Tensor, likelihood: str) -> Tensor:
    """-log p(x | z, world) for each image, less its constant. Scales are 1."""
    if likelihood == "bernoulli":
        loss = F.binary_cross_entropy_with_logits(logits, images, reduction="none")
    elif likelihood == "laplace":
        loss = (logits.sigmoid() - images).abs()
    else:
        return F.mse_loss(logits.sigmoid(), images, reduction="none").sum((1, 2, 3, 4)) / 2
    return loss.sum((1, 2, 3, 4))


def gaussian_kl(mean: Tensor, log_var: Tensor) -> Tensor:
    """KL(N(mean, exp(log_var)) || N(0, 1)) in closed form, summed over all but the batch."""
    return (mean.square() + log_var.exp() - 1 - log_var).flatten(1).sum(1) / 2


def reparametrise(mean: Tensor, log_var: Tensor) -> Tensor:
    """A draw from N(mean, exp(log_var)) through which gradients flow."""
    return mean + (log_var / 2).exp() * torch.randn_like(mean)
