"""VAEL: image -> [z_sym, z] -> fact probabilities -> ProbLog -> a possible world -> image."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vael_lib.config import Config
from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit, Evidence
from vael_lib.models import base, networks
from vael_lib.models.augment import warp
from vael_lib.models.base import Autoencoder, Batch, Spec
from vael_lib.models.prior import StylePrior
from vael_lib.models.rules import Given, Rules

EDIT_COST = 1e3  # in nats: far above any difference between the encoder's logits


class VAEL(Autoencoder):
    """The paper's model. `vael-plus` is this class with other settings.

    The networks see one *view* at a time: the whole image, or with `per_slot` one slot of it.
    """

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__(config, spec)
        channels, height, width = spec.tile
        slots_in_view = 1 if config.per_slot else spec.slots
        view = (channels, height, width * slots_in_view)
        facts = len(spec.classes) * slots_in_view
        self.encoder = networks.encoder(config, view, 2 * (config.z_sym + config.z))
        self.mlp = nn.Sequential(
            nn.Linear(config.z_sym, config.mlp_hidden),
            nn.ReLU(),
            nn.Linear(config.mlp_hidden, facts),
        )
        self.decoder = networks.decoder(config, view, config.z + facts)
        self.rules = Rules(Circuit.from_text(spec.program), spec.classes)
        self.prior = None
        if config.prior_components:
            self.prior = StylePrior(config.prior_components, len(spec.classes), config.z)
        self._evidence: dict[tuple[torch.device, bool], Evidence] = {}

    # The three networks

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log-variance of q(z_sym, z | x), each [B, views, z_sym + z]."""
        views = images.flatten(0, 1) if self.config.per_slot else base.join(images)
        mean, log_var = self.encoder(views).unflatten(0, (len(images), -1)).chunk(2, 2)
        return mean, log_var

    def fact_logits(self, z_sym: Tensor) -> Tensor:
        """[B, views, z_sym] -> [B, slots, classes]."""
        return self.mlp(z_sym).view(len(z_sym), -1, len(self.spec.classes))

    def decode(self, z: Tensor, world: Tensor) -> Tensor:
        """Pixel logits [B, slots, C, H, W] from z [B, views, z] and a world [B, slots, classes]."""
        code = torch.cat([z, world.reshape(*z.shape[:2], -1)], 2)
        views = self.decoder(code.flatten(0, 1))
        if self.config.per_slot:
            return views.unflatten(0, z.shape[:2])
        return base.cut(views, self.spec.slots)

    # The objective

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The negated terms of Eq. 11 and Eq. 16, and our focus and balance terms."""
        config, (images, labels, symbols) = self.config, batch
        if self.training and config.augment:
            images = warp(images.flatten(0, 1), config.augment).view_as(images)
        mean, log_var = self.encode(images)
        draws = [
            self._sampled_terms(base.reparametrise(mean, log_var), images, labels, symbols)
            for _ in range(config.mc_samples)
        ]
        terms = {name: torch.stack([draw[name] for draw in draws]).mean() for name in draws[0]}
        for name, *part in zip(
            ("kl_sym", "kl_z"), self._split(mean), self._split(log_var), strict=True
        ):
            terms[name] = base.gaussian_kl(*part).mean()
        return terms

    def _sampled_terms(
        self, latent: Tensor, images: Tensor, labels: Tensor, symbols: Tensor | None
    ) -> dict[str, Tensor]:
        """One Monte Carlo draw of the expectations in Eq. 12, 13 and 16."""
        config = self.config
        z_sym, z = self._split(latent)
        logits = self.fact_logits(z_sym)
        evidence = self.evidence(labels)
        given = evidence if config.world_given_label else self._constraint()  # Eq. 10, or Alg. 1
        world = self.rules.sample(logits, given, config.temperature)  # Eq. 14
        if config.swap_style:
            z = z.roll(1, 1)
        pixels = self.decode(F.dropout(z, config.z_dropout, self.training), world)
        terms = {
            "reconstruction": base.reconstruction_loss(pixels, images, config.likelihood).mean(),
            "label": -self.rules.log_prob(logits, evidence).mean(),
        }
        if symbols is not None:
            log_p = logits[: len(symbols)].log_softmax(2).flatten(0, 1)
            total = F.nll_loss(log_p, symbols.flatten(), ignore_index=-1, reduction="sum")
            terms["symbols"] = total / len(symbols)
        if config.w_focus:  # squared error again, weighted to where the batch is drawn worst
            error = F.mse_loss(pixels.sigmoid(), images, reduction="none").mean((0, 1)).sum(0)
            terms["focus"] = (error * error.detach()).sum() / error.detach().mean()
        if config.w_balance:  # KL(uniform || the batch's mean distribution), for each slot
            log_mean = logits.log_softmax(2).logsumexp(0) - math.log(len(logits))
            terms["balance"] = (-log_mean.mean(1) - math.log(logits.shape[2])).sum()
        return terms

    def weights(self, step: float = math.inf) -> dict[str, float]:
        config = self.config
        return {
            "reconstruction": config.w_rec,
            "label": config.w_label,
            "kl_sym": config.w_kl,
            "kl_z": config.w_kl if config.w_kl_z is None else config.w_kl_z,
            "symbols": config.w_symbols,
            "balance": config.w_balance * max(0.0, 1 - step / config.balance_steps),
        } | ({"focus": config.w_focus} if config.w_focus else {})

    # Reading images

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The fact logits and `z` at the posterior's mean."""
        z_sym, z = self._split(self.encode(images)[0])
        return self.fact_logits(z_sym), z

    def symbols(self, images: Tensor) -> Tensor:
        """The most likely class of each slot, [B, slots]."""
        return self.rules.most_likely(self.read(images)[0]).argmax(2)

    def predict(self, images: Tensor) -> Tensor:
        logits, count = self.read(images)[0], len(self.spec.labels)
        every_label = torch.arange(count, device=self.device).repeat(len(images))
        log_p = self.rules.log_prob(logits.repeat_interleave(count, 0), self.evidence(every_label))
        return log_p.view(-1, count)

    def agrees(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.spec.open_labels:  # too many to rank: check the most likely world
            return self.rules.holds(self.symbols(images), self.evidence(labels))
        return super().agrees(images, labels)

    def reconstruct(self, images: Tensor) -> Tensor:
        logits, z = self.read(images)
        return self.decode(z, self.rules.most_likely(logits, self._constraint())).sigmoid()

    # Drawing images

    def bind(self, circuit: Circuit) -> Rules:
        """Attach another program. No weight changes."""
        rules = Rules(circuit, self.spec.classes).to(self.device)
        if not self.config.per_slot and rules.slots != self.spec.slots:
            raise VaelError(
                f"The program has {rules.slots} groups, but this model draws {self.spec.slots} "
                "slots at once. A model with per-slot networks, like vael-plus, draws any number."
            )
        return rules

    def imagine(
        self, rules: Rules, evidence: Given, count: int, like: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw worlds given the evidence, and their images. One image, `like`, fixes the style."""
        views = rules.slots if self.config.per_slot else 1
        logits = torch.zeros(count, rules.slots, rules.classes, device=self.device)
        if self.prior is None:
            z_sym = torch.randn(count, views, self.config.z_sym, device=self.device)
            logits = self.fact_logits(z_sym)
        world = rules.sample(logits, evidence)
        symbols = world.argmax(2)
        if like is not None:
            z = self._restyle(*self.read(like), symbols)
        else:
            drawn = 1 if self.config.tie_style else views
            z = torch.randn(count, drawn, self.config.z, device=self.device)
            if self.prior is not None:
                z = self.prior.sample(symbols[:, :drawn], self.config.prior_spread)
        return self.decode(_tile(z, views).expand(count, -1, -1), world).sigmoid(), symbols

    def edit(self, rules: Rules, evidence: Given, images: Tensor) -> tuple[Tensor, Tensor]:
        """Redraw images in their own style so that the evidence holds, changing the fewest slots.

        Slots of the program beyond those of the images are free. Returns images and symbols.
        """
        logits, z = self.read(images)
        logits = logits + EDIT_COST * F.one_hot(logits.argmax(2), rules.classes)
        world = rules.most_likely(F.pad(logits, (0, 0, 0, rules.slots - logits.shape[1])), evidence)
        symbols = world.argmax(2)
        return self.decode(self._restyle(logits, z, symbols), world).sigmoid(), symbols

    def _restyle(self, logits: Tensor, z: Tensor, symbols: Tensor) -> Tensor:
        """Codes that draw `symbols` [B, slots] in the style of an image that was read.

        A code fits its own symbol. With a fitted prior, another symbol takes over only the
        code's offset from its class's mean.
        """
        if not self.config.per_slot:
            return z
        z, seen = _tile(z, symbols.shape[1]), _tile(logits.argmax(2), symbols.shape[1])
        if self.prior is None or self.config.tie_style:
            return z
        offset = self.config.prior_spread * (z - self.prior.centre(seen))
        return torch.where((symbols == seen)[:, :, None], z, self.prior.centre(symbols) + offset)

    def generate(self, labels: Tensor) -> Tensor:
        return self.imagine(self.rules, self.evidence(labels), len(labels))[0]

    def follow(self, first: Tensor, labels: Tensor) -> Tensor:
        if not self.config.per_slot:
            first = _tile(first, self.spec.slots)
        return self.edit(self.rules, self.evidence(labels), first)[0]

    def finish(self, batches: Iterable[Batch]) -> None:
        if self.prior is None:
            return
        codes, symbols = [], []
        for images, labels, _ in batches:
            logits, z = self.read(images)
            world = self.rules.most_likely(logits, self.evidence(labels))
            codes.append(z.flatten(0, 1))
            symbols.append(world.argmax(2)[:, : z.shape[1]].flatten())
        self.prior.fit(torch.cat(codes), torch.cat(symbols))

    # Evidence, compiled once for each device

    def evidence(self, labels: Tensor) -> Evidence:
        """Each row's label as evidence for the model's own program."""
        return self._compiled(constraint=False)[labels]

    def _constraint(self) -> Evidence:
        return self._compiled(constraint=True)  # even an empty one has tables to keep

    def _compiled(self, constraint: bool) -> Evidence:
        key = (self.device, constraint)
        if key not in self._evidence:
            terms = self.spec.constraint if constraint else list(self.spec.labels)
            self._evidence[key] = self.rules.circuit.condition(terms).to(self.device)
        return self._evidence[key]

    def _split(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        return latent[..., : self.config.z_sym], latent[..., self.config.z_sym :]


def _tile(x: Tensor, count: int) -> Tensor:
    """Repeat [B, n, ...] along its second dimension until that has `count` entries."""
    return x[:, torch.arange(count, device=x.device) % x.shape[1]]
