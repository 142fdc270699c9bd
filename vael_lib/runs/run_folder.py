"""The format of a run folder, and how a config finds its folder. See docs/runs.md."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from vael_lib.config import Config, parse_config
from vael_lib.errors import VaelError
from vael_lib.files import checksum, damaged, read_json, write_json
from vael_lib.models.base import Spec
from vael_lib.tasks.task import Task
from vael_lib.training.loop import spec_of

FORMAT_VERSION = 1
CONFIG, WEIGHTS, HISTORY = "config.json", "weights.safetensors", "history.csv"
METRICS = "metrics.json"  # written last: a run is finished when it exists
STATE = "state.safetensors"  # only while the run is unfinished


def folder_of(config: Config, task: Task, out: Path) -> Path:
    """Named by the settings and the data, wherever on disk that data lies."""
    settings = config.model_dump(exclude_defaults=True, exclude={"task"})
    key = checksum([json.dumps(settings, sort_keys=True), task.checksum])[:12]
    name = re.sub(r"[^\w-]+", "_", task.name)[:60]
    return out / "runs" / f"{name}-{config.model}-{config.profile}-seed{config.seed}-{key}"


def write_config(folder: Path, config: Config, task: Task) -> None:
    write_json(
        folder / CONFIG,
        {"format_version": FORMAT_VERSION}
        | config.model_dump()
        | {
            "data": {"source": task.source, "checksum": task.checksum},
            "spec": asdict(spec_of(task)),
        },
    )


def read_config(folder: Path) -> tuple[Config, Spec, dict[str, Any]]:
    """The settings, the model's view of its task, and the data's source and checksum."""
    stored = read_json(folder / CONFIG)
    version = stored.pop("format_version", None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise VaelError(
            f"{folder} has format {version}, and this version of the kit reads formats up to "
            f"{FORMAT_VERSION}. Nothing was changed. Upgrade the kit to open it."
        )
    if version != FORMAT_VERSION:
        raise damaged(folder / CONFIG, "it has no valid format_version")
    try:
        spec = TypeAdapter(Spec).validate_python(stored.pop("spec"))
        data = TypeAdapter(dict[str, str]).validate_python(stored.pop("data"))
        return parse_config(stored), spec, {key: data[key] for key in ("source", "checksum")}
    except KeyError as error:
        raise damaged(folder / CONFIG, f"it lacks {error}") from None
    except ValidationError:
        raise damaged(folder / CONFIG, "its spec or data entry is not valid") from None
    except VaelError as error:
        raise damaged(folder / CONFIG, error) from None


def read_metrics(folder: Path) -> dict[str, Any]:
    metrics = read_json(folder / METRICS)
    for key in "m_rec", "m_class", "m_gen", "concept_accuracy", "train_seconds", "provenance":
        if key not in metrics:
            raise damaged(folder / METRICS, f"it lacks {key}")
    return metrics
