"""The format of a run folder. See docs/runs.md."""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from vael_lib.errors import VaelError
from vael_lib.files import damaged, read_json, read_tensors, write_json, write_tensors
from vael_lib.models.model import Model
from vael_lib.models.own_networks import OwnNetwork
from vael_lib.models.spec import Spec
from vael_lib.training.config import Config

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 3  # earlier formats lack only entries that have defaults
CONFIG, WEIGHTS, HISTORY = "config.json", "weights.safetensors", "history.csv"
METRICS = "metrics.json"  # written last: a run is finished when it exists
FURTHER = "scores.json"  # on further test sets, and by a user's own metrics
STATE = "state.safetensors"  # only while the run trains
FINDER = "finder.safetensors"  # only for loose objects
STOCK = "stock.safetensors"  # only for photographs of them: real objects to draw with
FAMILIAR = "familiar.json"  # what the validation pictures looked like, if the run kept that
CLOUD = "cloud.safetensors"  # only for photographs: where their objects lie among the features
DOUBTS = "doubts.csv"  # only for a user's own data


def write_config(folder: Path, config: Config, spec: Spec, data: dict[str, str]) -> None:
    rest = {"data": data, "spec": TypeAdapter(Spec).dump_python(spec, mode="json")}
    write_json(folder / CONFIG, {"format_version": FORMAT_VERSION} | config.model_dump() | rest)


def read_config(folder: Path) -> tuple[Config, Spec, dict[str, str]]:
    """The settings, the model's view of its task, and what the run was trained from.

    That is the data's `source` and `checksum`, and from format 2 on a checksum of the `code`.
    """
    stored = read_json(folder / CONFIG)
    version = stored.pop("format_version", None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise VaelError(
            f"{folder} has format {version}, and this version of the kit reads formats up to "
            f"{FORMAT_VERSION}. Nothing was changed. Upgrade the kit to open it."
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise damaged(folder / CONFIG, "it has no valid format_version")
    try:
        spec = TypeAdapter(Spec).validate_python(stored.pop("spec"))
        data = TypeAdapter(dict[str, str]).validate_python(stored.pop("data"))
        return Config.parse(stored), spec, data | {k: data[k] for k in ("source", "checksum")}
    except KeyError as error:
        raise damaged(folder / CONFIG, f"it lacks {error}") from None
    except ValidationError:
        raise damaged(folder / CONFIG, "its spec or data entry is not valid") from None
    except VaelError as error:
        raise damaged(folder / CONFIG, error) from None


def write_small_copy(source: Path, target: Path, config: Config) -> None:
    """A finished run with its layers in half precision, and no pictures, to ship in the package."""
    target.mkdir(parents=True, exist_ok=True)
    write_config(target, config, *read_config(source)[1:])
    (target / FAMILIAR).unlink(missing_ok=True)  # it would describe other weights
    optional = [path for name in (FINDER, FAMILIAR, CLOUD) for path in source.glob(name)]
    for path in source / HISTORY, source / METRICS, *optional:
        shutil.copy(path, target)
    weights, notes = read_tensors(source / WEIGHTS)
    layers = {k: v.half() for k, v in weights.items() if k.endswith("weight") and v.ndim > 1}
    write_tensors(target / WEIGHTS, weights | layers, notes)


def stamp_of(folder: Path) -> str:
    """The stamp of the command that trained a run afresh, if one did."""
    try:
        return read_config(folder)[2].get("fresh", "")
    except VaelError:  # a damaged run can be replaced too
        return ""


def restamp(folder: Path, stamp: str) -> None:
    config, spec, data = read_config(folder)
    write_config(folder, config, spec, data | {"fresh": stamp})


def read_metrics(folder: Path, further: bool = True) -> dict[str, Any]:
    """With `further`, also the latest score by each further test set and metric."""
    metrics = read_json(folder / METRICS)
    for key in "m_rec", "m_class", "m_gen", "concept_accuracy", "train_seconds", "provenance":
        if key not in metrics:
            raise damaged(folder / METRICS, f"it lacks {key}")
    for part in read_further(folder).values() if further else ():
        metrics |= part["scores"]
    return metrics


def read_further(folder: Path) -> dict[str, Any]:
    """For each test set and metric, its `scores` and the `key` of what they depend on."""
    path = folder / FURTHER
    parts = read_json(path) if path.exists() else {}
    if not all(isinstance(part, dict) and "scores" in part for part in parts.values()):
        raise damaged(path, "an entry has no scores")
    return parts


def write_further(folder: Path, parts: dict[str, Any]) -> None:
    write_json(folder / FURTHER, parts)


def read_doubts(folder: Path) -> "DataFrame":
    from pandas import read_csv

    if not (path := folder / DOUBTS).exists():
        raise VaelError(
            f"{folder} has no {DOUBTS}. `train` writes it for your own data, if the model reads "
            "labels. For a finished run, the same call adds it without training again."
        )
    try:
        texts = dict.fromkeys(("label", "reading", "symbols"), str)
        return read_csv(path, dtype=texts, keep_default_na=False)
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None


def finished(folder: Path) -> bool:
    """Whether the run is complete. A damaged or newer folder is an error."""
    if any((folder / name).exists() for name in (CONFIG, WEIGHTS, METRICS, STATE)):
        read_config(folder)
    if not (folder / METRICS).exists():
        return False
    read_metrics(folder)
    read_tensors(folder / WEIGHTS)
    return True


def saved_step(folder: Path) -> int:
    """The step that an unfinished run has saved. It reads only the header, and checks nothing."""
    try:
        with safe_open(folder / STATE, "pt") as file:
            return json.loads(file.metadata()["notes"])["step"]
    except (OSError, RuntimeError, SafetensorError, ValueError, KeyError, TypeError):
        return 0


def probes(model: Model) -> dict[str, list[float]]:
    """What a user's networks give for a fixed input. A run stores it, in place of their code."""
    return {
        name: network.probe()
        for name, network in model.networks().items()
        if isinstance(network, OwnNetwork) and name in getattr(model.config, "own_networks", ())
    }
