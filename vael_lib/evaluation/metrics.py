"""The metrics of a trained model. docs/results.md defines each of them."""

import math
from typing import Any

import torch
from torch import Tensor

from vael_lib.evaluation import sample_quality
from vael_lib.logic.circuit import Circuit
from vael_lib.models.base import Autoencoder
from vael_lib.models.rules import Rules
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded
from vael_lib.tasks.judges import Judge
from vael_lib.tasks.task import UNKNOWN, Split, Task
from vael_lib.training.loop import batches, rows_at_once

PATHS_PER_CELL = 10
CONFUSION_SIZE = 32  # slots x classes, at most


@torch.no_grad()
def evaluate(model: Autoencoder, task: Task, split: Split) -> dict[str, Any]:
    """Every metric that the task allows, on one of its splits."""
    metrics: dict[str, Any] = dict.fromkeys(("m_rec", "m_class", "m_gen", "concept_accuracy"))
    with seeded(0):
        metrics |= reading(model, split)
        if task.judge:
            judge = Judge(task.judge, model.config.judge_fraction)
            rules = Rules(Circuit.from_text(task.program), task.classes)
            metrics |= _generation(model, task, split, rules, judge)
            if task.policy:
                metrics["m_gen_prior"] = metrics["m_gen"]
                metrics |= _frames(model, split, judge)
            if isinstance(model, VAEL):
                for name, text in task.rules.items():
                    metrics[f"m_gen_{name}"] = _unseen_rules(model, Circuit.from_text(text), judge)
                if task.policy:
                    metrics["paths"] = _paths(model, Circuit.from_text(task.policy), split, judge)
    return metrics


@torch.no_grad()
def reading(model: Autoencoder, split: Split) -> dict[str, Any]:
    """The metrics that need no judge: reconstruction, labels and symbols."""
    error, right, read = 0.0, 0, []
    for part in batches(split.to(model.device), model):
        images = part.images()
        error += float((model.reconstruct(images) - images).abs().sum())
        right += int(model.agrees(images, part.labels).sum())
        if isinstance(model, VAEL):
            read.append(model.symbols(images).cpu())
    pixels = math.prod(model.spec.tile) * model.spec.slots
    metrics: dict[str, Any] = {
        "m_rec": pixels * math.log(2) + error / len(split),
        "mean_absolute_error": error / len(split) / pixels,
        "m_class": right / len(split),
    }
    known = split.symbols != UNKNOWN
    if read and known.any():
        symbols, count = torch.cat(read), len(model.spec.classes)
        metrics["concept_accuracy"] = _share((symbols == split.symbols)[known])
        if model.spec.slots * count <= CONFUSION_SIZE:  # across slots too, so that a swap shows
            true, seen = (
                (s[:, :, None] == torch.arange(count)).flatten(1) for s in (split.symbols, symbols)
            )
            metrics["confusion"] = (true.double().T @ seen.double()).long().tolist()
    return metrics


@torch.no_grad()
def generate(model: Autoencoder, labels: Tensor) -> Tensor:
    """`model.generate` in pieces, on the CPU."""
    parts = labels.to(model.device).split(rows_at_once(model.spec))
    return torch.cat([model.generate(part).cpu() for part in parts])


def _generation(
    model: Autoencoder, task: Task, split: Split, rules: Rules, judge: Judge
) -> dict[str, Any]:
    labels = _in_turn(len(task.labels), model.config.samples)
    if task.open_labels:
        labels = split.labels[: model.config.samples]
    evidence = [task.labels[label] for label in labels.tolist()]
    images = generate(model, labels)
    metrics = {"m_gen": _share(rules.holds(judge.read(images), evidence))}
    metrics["judge_accuracy"] = judge.accuracy
    if task.strong_judge:
        strong = judge
        if task.strong_judge != task.judge:
            strong = Judge(task.strong_judge, model.config.judge_fraction)
        metrics["strong_judge_accuracy"] = strong.accuracy
        symbols = strong.read(images)
        right = rules.holds(symbols, evidence)
        metrics["m_gen_strong"] = _share(right)
        worlds = [len(rules.circuit.worlds(label)) for label in task.labels]
        metrics["evenness"] = sample_quality.evenness(symbols[right], labels[right], worlds)
        real = split[: model.config.samples // 2]
        drawn = generate(model, real.labels)  # so that both sets hold the same labels
        other = task.train[-len(real) :].images()
        for prefix, images in ("", drawn), ("real_", other):
            quality = sample_quality.compare(images, real.images(), strong)
            metrics |= {prefix + name: value for name, value in quality.items()}
        if task.policy:
            metrics["scenery_error"] = sample_quality.nearest_error(drawn[:128, 0], split.tiles)
    return metrics


def _frames(model: Autoencoder, split: Split, judge: Judge) -> dict[str, float]:
    """Whether the agent is in its place in the next frame, and in reconstructions."""
    right, kept, error = [], [], 0.0
    for part in batches(split.to(model.device), model):
        images, symbols = part.images(), part.symbols.cpu()
        drawn = model.follow(images[:, :1], part.labels)[:, 1]
        right.append(judge.read(drawn) == symbols[:, 1])
        kept.append(judge.read(model.reconstruct(images)) == symbols)
        error += len(part) * float((drawn - images[:, 1]).abs().mean())
    return {
        "m_gen": _share(torch.cat(right)),
        "next_frame_error": error / len(split),
        "agent_kept": _share(torch.cat(kept)),
    }


def _unseen_rules(model: VAEL, circuit: Circuit, judge: Judge) -> float:
    rules, right = model.bind(circuit), []
    evidence = circuit.condition(list(circuit.queries)).to(model.device)
    results = _in_turn(len(circuit.queries), model.config.samples // 2).to(model.device)
    for part in results.split(rows_at_once(model.spec)):
        images, _ = model.imagine(rules, evidence[part], len(part))
        right.append(rules.holds(judge.read(images).to(model.device), evidence[part]))
    return _share(torch.cat(right))


def _paths(model: VAEL, circuit: Circuit, split: Split, judge: Judge) -> float | None:
    """The share of paths with every frame right, over all starting cells and all queries."""
    if not model.config.per_slot:
        return None
    rules, right = model.bind(circuit), []
    for cell in split.symbols[:, 0].unique():
        starts = split[split.symbols[:, 0] == cell][:PATHS_PER_CELL].images()[:, :1]
        for query in circuit.queries:
            seen = judge.read(model.edit(rules, query, starts.to(model.device))[0])
            fits = rules.holds(seen.to(model.device), query).cpu()
            right.append(_share(fits & (seen[:, 0] == cell)))
    return sum(right) / len(right)


def _in_turn(kinds: int, samples: int) -> Tensor:
    """At least `samples` indices, equally many of each kind."""
    return torch.arange(kinds).repeat(math.ceil(max(1, samples) / kinds))


def _share(right: Tensor) -> float:
    return int(right.sum()) / right.numel()
