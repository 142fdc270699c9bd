"""VAEL: image -> [z_sym, z] -> fact probabilities -> ProbLog -> a possible world -> image."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vael_lib.config import Config
from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit, Evidence, EvidenceLike
from vael_lib.logic.solver import Solver
from vael_lib.models import networks, plus, restyle
from vael_lib.models.autoencoder import Autoencoder, Batch
from vael_lib.models.elbo import DONE, Objective, Pass, Stage, elbo, reparametrise
from vael_lib.models.prior import build_prior
from vael_lib.models.rules import Rules
from vael_lib.models.slots import cut, join
from vael_lib.models.spec import HasSpec, Spec

# Appendix D.1, with the two choices that make it learn: see docs/deviations.md.
PAPER = Config(task="", model="vael", profile="", likelihood="bernoulli", world_given_label=True)


class VAEL(Autoencoder):
    """The paper's model for a task, as in `VAEL(task, width=16)`. vael-plus has other settings.

    The networks see one *view* at a time: the whole image, or with `per_slot` one slot of it.
    """

    def __init__(
        self,
        task: HasSpec | Spec,
        config: Config = PAPER,
        *,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        **settings: Any,
    ) -> None:
        config, spec = config.changed(**settings), task if isinstance(task, Spec) else task.spec
        super().__init__(config, spec)
        view = spec.tile if config.per_slot else spec.picture
        facts = len(spec.classes) * (1 if config.per_slot else spec.slots)
        self.encoder = networks.encoder(config, view, 2 * (config.z_sym + config.z), encoder)
        self.mlp = nn.Sequential(
            nn.Linear(config.z_sym, config.mlp_hidden),
            nn.ReLU(),
            nn.Linear(config.mlp_hidden, facts),
        )
        self.decoder = networks.decoder(config, view, config.z + facts, decoder)
        self.rules = Rules(Circuit.from_text(spec.program, spec.limits), spec.classes, spec.map)
        self.prior = build_prior(config, len(spec.classes))
        self._evidence: dict[tuple[torch.device, bool], Evidence] = {}

    def forward(self, images: Tensor, labels: Tensor, stage: Stage = DONE) -> Pass:
        """One pass over images [B, slots, C, H, W], with labels [B] into the task's labels."""
        config, rules = self.config, self.rules
        if self.training:
            images = plus.augmented(images, config)
        if config.mc_samples > 1:  # the N of Eq. 12 and 13
            images, labels = (x.repeat_interleave(config.mc_samples, 0) for x in (images, labels))
        label = self.evidence(labels)

        mean, log_var = self.encode(images)
        z_sym, z = self._split(reparametrise(mean, log_var))
        logits = self.fact_logits(z_sym)
        # Eq. 10 draws the world given the label, and Algorithm 1 without it.
        given = label if config.world_given_label else self._constraint()
        world = rules.sample(logits, given, config.temperature)  # Gumbel-Softmax, Eq. 14
        z = F.dropout(plus.style(z, config, stage), config.z_dropout, self.training)
        pixels = self.decode(z, world)

        q_sym, q_z = zip(self._split(mean), self._split(log_var), strict=True)
        log_p = rules.log_softmax(logits, rules.allowed), rules.log_prob(logits, label)
        out = Pass(images, q_sym, q_z, *log_p, world, pixels, extra={})
        return out._replace(extra=plus.terms(self, out))

    def objective(self, batch: Batch, stage: Stage = DONE) -> Objective:
        return elbo(self(batch.images, batch.labels, stage), self.config, batch.symbols, stage)

    # The three networks

    def views(self, images: Tensor) -> Tensor:
        """[B, slots, C, H, W] -> [B x views, C, H, W]."""
        if images.shape[2:] != self.spec.tile:
            raise VaelError(
                f"Expected images shaped [B, slots, {str(list(self.spec.tile))[1:]}, as a split's "
                f"images() gives them, not {list(images.shape)}."
            )
        return images.flatten(0, 1) if self.config.per_slot else join(images, self.spec.map.rows)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log-variance of q(z_sym, z | x), each [B, views, z_sym + z]."""
        mean, log_var = self.encoder(self.views(images)).unflatten(0, (len(images), -1)).chunk(2, 2)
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
        return cut(views, self.spec.slots, self.spec.map.rows)

    # Reading images

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The fact logits and `z` at the posterior's mean."""
        z_sym, z = self._split(self.encode(images)[0])
        return self.fact_logits(z_sym), z

    def symbols(self, images: Tensor) -> Tensor:
        """The most likely class of each group, [B, groups]."""
        return self.rules.symbols(self.rules.most_likely(self.read(images)[0]))

    def predict(self, images: Tensor) -> Tensor:
        logits, every = self.read(images)[0], self._compiled(constraint=False)
        return torch.stack([self.rules.log_prob(logits, every[k]) for k in range(len(every))], 1)

    def agrees(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.spec.open_labels:  # too many to rank: check the most likely world
            return self.rules.holds(self.symbols(images), self.evidence(labels))
        return super().agrees(images, labels)

    def reconstruct(self, images: Tensor) -> Tensor:
        logits, z = self.read(images)
        return self.decode(z, self.rules.most_likely(logits, self._constraint())).sigmoid()

    # Drawing images

    def bind(self, circuit: Circuit | Solver) -> Rules:
        """Attach another program. No weight changes."""
        same = circuit.source == self.spec.program and circuit.groups == self.rules.circuit.groups
        rules = Rules(circuit, self.spec.classes, self.spec.map if same else None, self.rules)
        if not self.config.per_slot and rules.slots != self.spec.slots:
            raise VaelError(
                f"The program has {len(circuit.groups)} groups in {rules.slots} slots, but this "
                f"model draws {self.spec.slots} slots at once. A model with per-slot networks, "
                "like vael-plus, draws any number."
            )
        return rules.on(self.device)

    def imagine(self, rules: Rules, evidence: EvidenceLike, count: int) -> Tensor:
        """Draw worlds [count, slots, classes] from the prior, given the evidence."""
        if self.prior.fitted:  # it knows the code of every class, so all worlds count alike
            logits = torch.zeros(count, rules.slots, rules.classes, device=self.device)
        else:
            views = rules.slots if self.config.per_slot else 1
            logits = self.fact_logits(torch.randn(count, views, self.config.z_sym).to(self.device))
        return rules.sample(logits, evidence)

    def paint(self, rules: Rules, world: Tensor) -> Tensor:
        """Images [B, slots, C, H, W] of worlds, with `z` from the prior."""
        views = rules.slots if self.config.per_slot else 1
        symbols = world.argmax(2)[:, : 1 if self.config.tie_style else views]
        return plus.legible(
            self, rules, world, lambda _: self.prior.sample(symbols).expand(-1, views, -1)
        )

    def generate(self, labels: Tensor) -> Tensor:
        return self.paint(self.rules, self.imagine(self.rules, self.evidence(labels), len(labels)))

    def follow(self, first: Tensor, labels: Tensor) -> Tensor:
        if not self.config.per_slot:
            first = restyle.repeated(first, self.spec.slots)
        return restyle.edit(self, self.rules, self.evidence(labels), first)

    @torch.no_grad()
    def fit_prior(self, batches: Iterable[Batch]) -> None:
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
