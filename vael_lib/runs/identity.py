"""What makes two runs the same, as checksums. See docs/runs.md."""

import ast
import inspect
import json
import uuid
from contextlib import suppress
from functools import cache

from torch import nn

from vael_lib.config import AFTER_TRAINING, Config
from vael_lib.files import PACKAGE, checksum
from vael_lib.tasks.task import Task

NAMES = {"task", "profile", "full_data_only"}  # settings that change no result


def training_key(config: Config, task: Task, *networks: nn.Module | None) -> str:
    """Covers all that changes the weights, except the kit's code and the device."""
    settings = config.model_dump(exclude_defaults=True, exclude=NAMES | AFTER_TRAINING)
    data = task.checksum, str(task.constraint), str(task.open_labels)
    return checksum([json.dumps(settings, sort_keys=True), *data, *map(_own, networks)])[:12]


def scoring_key(config: Config, judge: object) -> str:
    """Covers what changes a run's samples and metrics, given its weights."""
    settings = config.model_dump(exclude_defaults=True, include=set(AFTER_TRAINING))
    return checksum([json.dumps(settings, sort_keys=True), _own(judge)])[:6]


def code_key() -> str:
    """Covers the source of the models and of the training loop."""
    paths = sorted((PACKAGE / "models").rglob("*.py"))
    paths += [PACKAGE / "training" / name for name in ("loop.py", "muon.py")]
    return checksum(_bare(path.read_text(encoding="utf-8")) for path in paths)[:12]


@cache
def _bare(source: str) -> str:
    """Python code without its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if documented and ast.get_docstring(node):  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree)


def _own(part: object) -> str:
    """A user's module: its layers, its code and its weights. Other objects never count as equal."""
    if not isinstance(part, nn.Module):
        return "" if part is None else uuid.uuid4().hex
    kinds = dict.fromkeys(kind for layer in part.modules() for kind in type(layer).__mro__)
    sources = []
    for kind in (kind for kind in kinds if not kind.__module__.startswith("torch.")):
        for member in filter(inspect.isfunction, vars(kind).values()):
            with suppress(OSError):  # a notebook keeps the source of methods, but not of classes
                sources.append(inspect.getsource(member))
    weights = (w.double() for w in part.state_dict().values() if not nn.parameter.is_lazy(w))
    return checksum([repr(part), *sources, *weights])
