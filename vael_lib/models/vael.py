"""VAEL: image -> [z_sym, z] -> fact probabilities -> ProbLog -> a possible world -> image."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vael_lib.logic.circuit import EvidenceLike
from vael_lib.models import plus, restyle
from vael_lib.models.elbo import DONE, Objective, Pass, Stage, elbo, reparametrise, weights
from vael_lib.models.model import Batch, Model
from vael_lib.models.prior import build_prior
from vael_lib.models.rules import Rules


class VAEL(Model):
    """The paper's model for a task, as in `VAEL(task, width=16)`.

    Its networks see one *view* at a time, which is the whole image or one slot of it.
    """

    name, colour = "VAEL", "tab:blue"
    ignores = ("stack_slots", "w_classifier")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        config, facts = self.config, self.view.facts
        self.encoder = self.make_encoder(2 * (config.z_sym + config.z))
        self.mlp = nn.Sequential(
            nn.Linear(config.z_sym, config.mlp_hidden),
            nn.ReLU(),
            nn.Linear(config.mlp_hidden, facts),
        )
        self.decoder = self.make_decoder(config.z + facts)
        self.rules = self.make_rules()
        self.prior = build_prior(config, len(self.spec.classes))

    def forward(self, images: Tensor, labels: Tensor, stage: Stage = DONE) -> Pass:
        """One pass over images [B, slots, C, H, W], with labels [B] into the task's labels."""
        config, rules = self.config, self.rules
        if self.training:
            images = self.view.vary(images)
        if config.mc_samples > 1:  # the N of Eq. 12 and 13
            images = images.repeat_interleave(config.mc_samples, 0)
            labels = labels.repeat_interleave(config.mc_samples, 0)
        label = self.evidence(labels)

        mean, log_var = self.encode(images)
        z_sym, z = self._split(reparametrise(mean, log_var))
        logits = self.view.logits(self.mlp(z_sym), images)
        # Eq. 10 draws the world given the label, and Algorithm 1 without it.
        given = label if config.world_given_label else self.constraint()
        # Gumbel-Softmax, Eq. 14
        world = rules.sample(self.view.for_decoder(logits), given, config.temperature)
        z = F.dropout(self.view.style(z, stage), config.z_dropout, self.training)
        pixels = self.decode(z, world)

        q_sym, q_z = zip(self._split(mean), self._split(log_var), strict=True)
        log_symbols = rules.log_softmax(logits, rules.allowed)
        log_label = self.log_label(logits, label)
        out = Pass(images, q_sym, q_z, log_symbols, log_label, world, pixels, extra={})
        return out._replace(extra=plus.terms(self, out))

    def objective(self, batch: Batch, stage: Stage = DONE) -> Objective:
        return elbo(self(batch.images, batch.labels, stage), self.config, batch.symbols, stage)

    def term_names(self) -> list[str]:
        return list(weights(self.config))

    # The three networks

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log-variance of q(z_sym, z | x), each [B, views, z_sym + z]."""
        mean, log_var = self.view.encode(self.encoder, images).chunk(2, 2)
        return mean, log_var

    def fact_logits(self, z_sym: Tensor) -> Tensor:
        """[B, views, z_sym] -> [B, slots, classes]."""
        return self.mlp(z_sym).view(len(z_sym), -1, len(self.spec.classes))

    def decode(self, z: Tensor, world: Tensor) -> Tensor:
        """Pixel logits [B, slots, C, H, W] from z [B, views, z] and a world [B, slots, classes]."""
        codes = torch.cat([z, world.reshape(*z.shape[:2], -1)], 2)
        return self.view.decode(self.decoder, codes)

    # Reading images

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The fact logits and `z` at the posterior's mean."""
        z_sym, z = self._split(self.encode(images)[0])
        return self.view.logits(self.mlp(z_sym), images), z

    def logits(self, images: Tensor) -> Tensor:
        return self.read(images)[0]

    def reconstruct(self, images: Tensor) -> Tensor:
        logits, z = self.read(images)
        return self.decode(z, self.rules.most_likely(logits, self.constraint())).sigmoid()

    # Drawing images

    def imagine(self, rules: Rules, evidence: EvidenceLike, count: int) -> Tensor:
        shape = count, self.view.count(rules.slots), self.config.z_sym
        logits = self.prior.facts(self.fact_logits, shape, self.device)
        return self.view.imagine(rules, logits, evidence)

    def paint(self, rules: Rules, world: Tensor) -> Tensor:
        """Images [B, slots, C, H, W] of worlds, with `z` from the prior."""
        symbols, views = self.view.styled(world.argmax(2)), self.view.count(rules.slots)
        return plus.legible(
            self, rules, world, lambda _: self.prior.sample(symbols).expand(-1, views, -1)
        )

    def generate(self, labels: Tensor) -> Tensor:
        return self.paint(self.rules, self.imagine(self.rules, self.evidence(labels), len(labels)))

    def draw(
        self, rules: Rules | None, given: list[str], counts: list[int], like: Tensor | None = None
    ) -> Iterator[Tensor]:
        if rules is None or like is None:
            yield from super().draw(rules, given, counts, like)
            return
        logits, z = self.read(like)
        for count in counts:
            world = self.imagine(rules, [given], count)
            yield restyle.imitate(self, rules, world, logits.argmax(2), z)

    def follow(self, first: Tensor, labels: Tensor) -> Tensor:
        if not self.view.any_slots:
            first = restyle.repeated(first, self.spec.slots)
        return restyle.edit(self, self.rules, self.evidence(labels), first)

    @torch.no_grad()
    def fit_prior(self, batches: Iterable[Batch]) -> None:
        self.prior.fit_to(self._codes(*batch[:2]) for batch in batches)

    def _codes(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each view's `z`, and the class that it shows if the label is right."""
        logits, z = self.read(images)
        world = self.rules.most_likely(logits, self.evidence(labels))
        return z.flatten(0, 1), world.argmax(2)[:, : z.shape[1]].flatten()

    def _split(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        return latent[..., : self.config.z_sym], latent[..., self.config.z_sym :]
