"""Our rebuilding of DeepProbLog (Manhaeve et al., 2018)."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from vael_lib.models.elbo import DONE, Stage, weigh, weights
from vael_lib.models.model import Batch, Model
from vael_lib.models.plus import balance


class DeepProbLog(Model):
    """An encoder and the circuit, with no decoder. It reads images, and cannot draw them."""

    name, colour = "DeepProbLog (rebuilt)", "tab:purple"
    recipe = "vael-plus"  # the same encoder, augmentation, optimiser and steps
    ignores = ("z", "z_sym", "likelihood", "w_rec", "w_kl", "w_kl_z", "prior_components")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.encoder = self.make_encoder(self.view.facts)
        self.rules = self.make_rules()

    def logits(self, images: Tensor) -> Tensor:
        return self.view.logits(self.view.encode(self.encoder, images), images)

    def objective(self, batch: Batch, stage: Stage = DONE) -> tuple[Tensor, dict[str, Tensor]]:
        images = self.view.vary(batch.images) if self.training else batch.images
        logits = self.logits(images)
        terms = {"label": -self.log_label(logits, self.evidence(batch.labels)).mean()}

        # Two aids that vael-plus may get, so that the comparison is fair.
        log_symbols = self.rules.log_softmax(logits, self.rules.allowed)
        if self.config.w_balance:
            terms["balance"] = balance(*self.view.contested(log_symbols, self.rules.allowed))
        if (true := batch.symbols) is not None:
            log_p = log_symbols[: len(true)].transpose(1, 2)
            terms["symbols"] = F.nll_loss(log_p, true, ignore_index=-1, reduction="sum") / len(true)
        return weigh(terms, weights(self.config, stage))
