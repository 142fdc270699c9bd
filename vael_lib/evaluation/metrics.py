"""The metrics of a trained model. docs/results.md defines each of them."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from vael_lib.evaluation import records, sample_quality
from vael_lib.evaluation.jury import Reader, judge_for
from vael_lib.logic.circuit import Circuit
from vael_lib.models import plus, restyle
from vael_lib.models.autoencoder import Autoencoder
from vael_lib.models.rules import Rules
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded
from vael_lib.tasks.held_out import HeldOut
from vael_lib.tasks.judges import Judge
from vael_lib.tasks.task import UNKNOWN, Split, Task
from vael_lib.training.loop import batches, rows_at_once, some

PATHS_PER_CELL = 10
CONFUSION_SIZE = 32  # slots x classes, at most


@torch.no_grad()
def evaluate(
    model: Autoencoder, task: Task, split: Split, judge: Reader | None = None
) -> dict[str, Any]:
    """Every metric that the task allows, on one of its splits. `judge` replaces the task's own."""
    metrics: dict[str, Any] = dict.fromkeys(("m_rec", "m_class", "m_gen", "concept_accuracy"))
    rules = Rules(Circuit.from_text(task.program, task.limits), task.classes, task.spec.map)
    with seeded(0):
        metrics |= reading(model, split)
        if (judge := judge_for(task, rules, model.config.judge_fraction, judge)) is None:
            return metrics
        metrics |= _generation(model, task, split, rules, judge)
        if task.policy:
            metrics["m_gen_prior"] = metrics["m_gen"]
            metrics |= _frames(model, split, judge)
        if not isinstance(model, VAEL):
            return metrics
        for name, text in task.rules.items():
            metrics[f"m_gen_{name}"] = _unseen_rules(model, Circuit.from_text(text), judge)
        if task.policy:
            metrics["paths"] = _paths(model, Circuit.from_text(task.policy), split, judge)
        if isinstance(task, HeldOut):
            unseen = task.unseen if split is task.test else task.unseen_val
            metrics |= _unseen_combinations(model, unseen, rules, judge)
        metrics |= records.scores(model, task, split)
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
        metrics["concept_accuracy"] = plain = _share((symbols == split.symbols)[known])
        if symbols.shape[1] == 2:
            swapped = _share((symbols.flip(1) == split.symbols)[known])
            metrics["concept_accuracy_up_to_swap"] = max(plain, swapped)
        if symbols.shape[1] * count <= CONFUSION_SIZE:  # across slots too, so that a swap shows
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
    model: Autoencoder, task: Task, split: Split, rules: Rules, judge: Reader
) -> dict[str, Any]:
    """m_gen, and the quality of the samples. A model that reads back is also scored without."""
    metrics = _samples(model, task, split, rules, judge)
    config = model.config
    if isinstance(model, VAEL) and config.read_back and config.per_slot and not config.tie_style:
        plain = copy.copy(model)
        plain.config = config.changed(read_back=0.0)
        first = _samples(plain, task, split, rules, judge, beside_real=False)
        for key in first.keys() & {"m_gen", "m_gen_strong", "precision", "recall"}:
            metrics[f"{key}_without_read_back"] = first[key]
        labels = some(split, rows_at_once(model.spec)).labels.to(model.device)
        world = model.imagine(model.rules, model.evidence(labels), len(labels))
        logits = model.read(plain.paint(model.rules, world))[0]
        metrics["redrawn"] = _share(plus.confidence(model.rules, logits, world) < config.read_back)
    return dict(sorted(metrics.items()))


def _samples(
    model: Autoencoder,
    task: Task,
    split: Split,
    rules: Rules,
    judge: Reader,
    beside_real: bool = True,
) -> dict[str, Any]:
    samples = max(1, model.config.samples * 2 // max(2, model.spec.slots))
    labels = (
        some(split, samples).labels if task.open_labels else _in_turn(len(task.labels), samples)
    )
    evidence = [task.labels[label] for label in labels.tolist()]
    images = generate(model, labels)
    metrics = {"m_gen": _share(rules.holds(_seen(judge, images, rules), evidence))}
    if isinstance(judge, Judge):
        metrics["judge_accuracy"] = judge.accuracy
    strong = judge if isinstance(judge, Judge) and not task.judge else None
    if task.strong_judge:
        strong = Judge(task.strong_judge, model.config.judge_fraction)
        symbols = strong.read(images)
        right = rules.holds(symbols, evidence)
        worlds = [len(rules.circuit.worlds(label)) for label in task.labels]
        metrics["evenness"] = sample_quality.evenness(symbols[right], labels[right], worlds)
        metrics |= {"strong_judge_accuracy": strong.accuracy, "m_gen_strong": _share(right)}
    if strong:
        real = some(split, max(1, samples // 2))
        drawn = generate(model, real.labels)  # so that both sets hold the same labels
        metrics |= sample_quality.compare(drawn, real.images(), strong)
        if beside_real:
            other = some(task.train, len(real)).images()
            quality = sample_quality.compare(other, real.images(), strong)
            metrics |= {f"real_{name}": value for name, value in quality.items()}
        if task.policy:
            metrics["scenery_error"] = sample_quality.nearest_error(drawn[:128, 0], split.tiles)
    return metrics


def _frames(model: Autoencoder, split: Split, judge: Reader) -> dict[str, float]:
    """Whether the agent is in its place in the next frame, and in reconstructions."""
    right, kept, error = [], [], 0.0
    for part in batches(split.to(model.device), model):
        images, symbols = part.images(), part.symbols.cpu()
        drawn = model.follow(images[:, :1], part.labels)[:, 1]
        right.append(judge(drawn).argmax(-1) == symbols[:, 1])
        kept.append(judge(model.reconstruct(images)).argmax(-1) == symbols)
        error += len(part) * float((drawn - images[:, 1]).abs().mean())
    return {
        "m_gen": _share(torch.cat(right)),
        "next_frame_error": error / len(split),
        "agent_kept": _share(torch.cat(kept)),
    }


def _unseen_rules(model: VAEL, circuit: Circuit, judge: Reader) -> float:
    rules, right = model.bind(circuit), []
    evidence = circuit.condition(list(circuit.queries)).to(model.device)
    results = _in_turn(len(circuit.queries), model.config.samples // 2).to(model.device)
    for part in results.split(rows_at_once(model.spec)):
        images = model.paint(rules, model.imagine(rules, evidence[part], len(part)))
        right.append(rules.holds(_seen(judge, images, rules), evidence[part]))
    return _share(torch.cat(right))


def _paths(model: VAEL, circuit: Circuit, split: Split, judge: Reader) -> float | None:
    """The share of paths with every frame right, over all starting cells and all queries."""
    if not model.config.per_slot:
        return None
    rules, right = model.bind(circuit), []
    for cell in split.symbols[:, 0].unique():
        starts = split[split.symbols[:, 0] == cell][:PATHS_PER_CELL].images()[:, :1]
        for query in circuit.queries:
            seen = _seen(judge, restyle.edit(model, rules, query, starts.to(model.device)), rules)
            right.append(_share(rules.holds(seen, query) & (seen[:, 0] == int(cell))))
    return sum(right) / len(right)


def _unseen_combinations(
    model: VAEL, split: Split, rules: Rules, judge: Reader
) -> dict[str, float]:
    """The share of slots that are read, and drawn, with every attribute right."""
    read, drawn = [], []
    for part in batches(split, model):
        true = rules.world(part.symbols)
        read.append(rules.world(model.symbols(part.images().to(model.device)).cpu()) == true)
        images = model.paint(model.rules, true.to(model.device))
        drawn.append(rules.world(_seen(judge, images, rules)) == true)
    return {
        "unseen_read": _share(torch.cat(read).all(2)),
        "unseen_drawn": _share(torch.cat(drawn).all(2)),
    }


def _seen(judge: Reader, images: Tensor, rules: Rules) -> Tensor:
    """The symbols that a judge sees. It may know further classes, which fit no world."""
    logits = judge(images).to(rules.columns.device)
    symbols = rules.symbols(logits[:, :, : rules.classes])
    return symbols.masked_fill(logits.argmax(2)[:, rules.slot_of] >= rules.classes, UNKNOWN)


def _in_turn(kinds: int, samples: int) -> Tensor:
    """At least `samples` indices, equally many of each kind."""
    return torch.arange(kinds).repeat(math.ceil(max(1, samples) / kinds))


def _share(right: Tensor) -> float:
    return int(right.sum()) / right.numel()
