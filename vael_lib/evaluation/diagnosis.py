"""Checks on validation data that need no judge: scores for model selection, and warnings."""

import torch

from vael_lib.config import Config
from vael_lib.evaluation.metrics import generate, reading
from vael_lib.evaluation.shortcuts import Shortcuts, task_shortcuts
from vael_lib.models.autoencoder import Autoencoder
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded
from vael_lib.tasks.task import Split, Task
from vael_lib.training.loop import batches, some


@torch.no_grad()
def validation_scores(model: Autoencoder, val: Split) -> dict[str, float | None]:
    """Scores that mean the same whatever the loss weights were."""
    with seeded(0):
        scores = reading(model, val)
        read_back = []  # draw an image for each label, then let the model read it
        for part in batches(val.to(model.device), model):
            read_back.append(model.agrees(model.generate(part.labels), part.labels))
    return {
        "m_class": scores["m_class"],
        "read_back": float(torch.cat(read_back).float().mean()),
        "mean_absolute_error": scores["mean_absolute_error"],
        "concept_accuracy": scores.get("concept_accuracy"),
    }


@torch.no_grad()
def warning_signs(model: Autoencoder, task: Task, scores: dict[str, float | None]) -> list[str]:
    """What suggests a collapsed decoder or a reasoning shortcut."""
    signs, val = [], some(task.val, model.config.val_images)
    with seeded(0):
        sample = some(val, 64)
        if len(sample) > 1:
            drawn, real = (
                x.std(0).mean() for x in (generate(model, sample.labels), sample.images())
            )
            if drawn < 0.05 * real:
                signs.append(
                    "Collapsed decoder: it draws nearly the same image for every label. "
                    "Try likelihood=bernoulli, or batch_norm=true."
                )
    if not isinstance(model, VAEL):
        return signs
    symptoms = []
    if unused := _unused_symbols(model, val):
        symptoms.append(f"Possible reasoning shortcut: the model hardly ever reads {unused}.")
    concepts, labels = scores["concept_accuracy"], scores["m_class"]
    if concepts is not None and labels is not None and concepts < labels - 0.2:
        symptoms.append(
            f"Reasoning shortcut: {labels:.0%} of validation labels are right, but only "
            f"{concepts:.0%} of the symbols."
        )
    if symptoms or concepts is None:
        found = task_shortcuts(task, taught=bool(model.config.taught_per_batch))
        ambiguous = found.exact and found.count > 1
        if ambiguous and not symptoms and (found.one_to_one > 1 or not model.config.w_balance):
            symptoms.append("Possible reasoning shortcut: no validation image has true symbols.")
        cure = _cure(model.config, found if ambiguous else None)
        signs += [f"{symptom} {cure}" for symptom in symptoms]
    return signs


def _cure(config: Config, found: Shortcuts | None) -> str:
    """Advice that the run has not followed already."""
    if found:
        return (
            f"Try giving the true symbols of images that show {', '.join(found.to_label)}: "
            f"{found.count:,} readings of the symbols fit the labels equally well."
        )
    if not config.per_slot:
        symbols = "" if config.taught_per_batch else ", or true symbols for a few images"
        return f"Try the model vael-plus{symbols}."
    balance = "a higher w_balance" if config.w_balance else "w_balance=1"
    return f"Try more steps, another seed or {balance}: no shortcut is known for these labels."


def _unused_symbols(model: VAEL, val: Split) -> str:
    """Heads that the labels call for and the encoder avoids. This needs no true symbols."""
    rules = model.rules
    expected = seen = torch.zeros(len(rules.columns), device=model.device)
    for part in batches(val.to(model.device), model):
        logits = rules.facts(model.read(part.images())[0])
        given = rules.circuit.marginals(torch.zeros_like(logits), model.evidence(part.labels))
        expected = expected + given.sum(0)
        seen = seen + rules.circuit.most_likely(logits).sum(0)
    heads = [head for group in rules.circuit.groups for head in group]
    rare = ((expected >= 10) & (seen < 0.1 * expected)).tolist()
    return ", ".join(head for head, unused in zip(heads, rare, strict=True) if unused)
