"""What makes two runs the same, as checksums. See docs/runs.md."""

import io
import json
import sys
import tokenize
from collections.abc import Iterable
from functools import cache
from types import FunctionType, ModuleType

from torch import nn

from vael_lib.files import PACKAGE, checksum
from vael_lib.tasks.task import Task
from vael_lib.training.config import AFTER_TRAINING, Config
from vael_lib.training.fingerprint import fingerprint, is_library

# Settings that change no result, or only through the data, which has a checksum of its own.
NAMES = {"task", "profile", "full_data_only", "program", "image_column", "label_column"}
NAMES |= {"skip_bad_rows"}
MODELS = "vael_lib.models."
# What can change a model's weights: these files and folders, less the OTHER_CODE in them.
TRAINING_CODE = "models logic training tasks/split.py tasks/batching.py randomness.py settings.py"
OTHER_CODE = {"training/profile.py", "training/fingerprint.py", "training/unused.py"}
# These count only for loose objects, so no other run's key needs the extras.
OBJECTS_CODE = " ".join(
    f"extras/objects/{name}.py" for name in ("view", "reader", "relief", "stencils")
)

# The `code_key` of code that trains every released recipe to the same bits as the releases did,
RELEASED_CODE = "c790a299dd2a"
RELEASED_OBJECTS_CODE = "6e82d664d601"  # and likewise the `code_key(OBJECTS_CODE)`
LAST_RELEASE = "c3b6829dcc93"  # what that release stored as its own `code_key`

METRICS_EDITION = "4"  # a new one scores the weights of earlier runs again, in new folders
EARLIER_EDITIONS = ("3", "")


def training_key(config: Config, task: Task, *networks: nn.Module | None) -> str:
    """Covers all that changes the weights, except the device."""
    settings = config.model_dump(exclude_defaults=True, exclude=NAMES | AFTER_TRAINING)
    data = task.checksum, str(task.constraint), str(task.open_labels)
    own = [*map(_own, networks), *map(fingerprint, patches())]
    if code_key() != RELEASED_CODE:
        own.append(code_key())
    if task.loose and code_key(OBJECTS_CODE) != RELEASED_OBJECTS_CODE:
        own.append(code_key(OBJECTS_CODE))
    return checksum([json.dumps(settings, sort_keys=True), *data, *own])[:12]


def scoring_key(
    config: Config, judge: object, scorers: Iterable[object] = (), edition: str = METRICS_EDITION
) -> str:
    """Covers what changes a run's samples and metrics, given its weights and its test data."""
    settings = config.model_dump(exclude_defaults=True, include=set(AFTER_TRAINING))
    own = [fingerprint(scorer) for scorer in scorers if not is_library(scorer)]
    return checksum([json.dumps(settings, sort_keys=True) + edition, _own(judge), *own])[:6]


def edition_for(task: Task) -> str:
    """The edition, with what a task is scored on beyond its checksum: its objects' true places."""
    held_out = (task.val, task.test) if task.loose else ()
    return METRICS_EDITION + "".join(split.checksum() for split in held_out)


def trains_alike(code: str | None) -> bool:
    """Whether a stored `code_key` stands for code that gives the weights that this code gives."""
    return code == code_key() or (code == LAST_RELEASE and code_key() == RELEASED_CODE)


def patches() -> list[tuple[str, object]]:
    """The functions and methods of the kit's models that this process has replaced by its own."""
    modules = [sys.modules[name] for name in sorted(sys.modules) if name.startswith(MODELS)]
    classes = [c for module in modules for c in vars(module).values() if isinstance(c, type)]
    classes = [kind for kind in dict.fromkeys(classes) if kind.__module__.startswith(MODELS)]
    owners: list[ModuleType | type] = [*modules, *classes]
    return [
        (f"{owner.__name__}.{name}", member)
        for owner in owners
        for name, member in vars(owner).items()
        if isinstance(member, FunctionType) and not name.startswith("__") and not is_library(member)
    ]


@cache
def code_key(places: str = TRAINING_CODE) -> str:
    """Covers the code in some of the kit's files and folders, as this process found it."""
    return checksum(map(_bare, _sources(places)))[:12]


@cache
def _sources(places: str) -> list[str]:
    roots = [PACKAGE / place for place in places.split()]
    paths = [path for root in roots for path in (root, *root.rglob("*.py")) if path.is_file()]
    names = {path.relative_to(PACKAGE).as_posix() for path in paths} - OTHER_CODE
    return [(PACKAGE / name).read_text(encoding="utf-8") for name in sorted(names)]


def _bare(source: str) -> str:
    """Python code without its comments, docstrings and layout, the same in every Python."""
    marks = {tokenize.INDENT: "{", tokenize.DEDENT: "}", tokenize.COMMENT: ""}
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    words = (marks.get(token.type, token.string) for token in tokens)
    return "".join("".join(word.split()) for word in words if not word.startswith('"""'))


def _own(part: object) -> str:
    return "" if part is None else fingerprint(part)


# Read them now, while the files are those that were imported.
_sources(TRAINING_CODE)
_sources(OBJECTS_CODE)
