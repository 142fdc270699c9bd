"""Profiles are TOML files of layered settings. This module turns them into configs."""

import os
import tomllib
from pathlib import Path
from typing import Any

from vael_lib.config import MODELS, Config, parse_config
from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import PACKAGE
from vael_lib.tasks.catalog import BUILT_IN

PROFILES = ("smoke", "quick", "paper")


class Profile:
    """The settings of every run at one budget."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or os.environ.get("VAEL_PROFILE") or "quick"
        if self.name not in PROFILES:
            raise VaelError(f"Unknown profile {self.name!r}.{did_you_mean(self.name, PROFILES)}")
        self._tables = _read(self.name)
        self.seeds: list[int] = self._tables["seeds"]

    def config(
        self, task: str | Path, model: str, seed: int = 0, variants: tuple[str, ...] = ()
    ) -> Config:
        """The settings for a built-in task, or for a user's folder."""
        if model not in MODELS:
            raise VaelError(f"Unknown model {model!r}.{did_you_mean(model, MODELS)}")
        if isinstance(task, str) and task in BUILT_IN:
            sections = [self._tables["families"].get(task), task]
        elif Path(task).is_dir():
            sections, task = ["folder"], str(Path(task).resolve())
        else:
            hint = did_you_mean(str(task), BUILT_IN)
            raise VaelError(f"{str(task)!r} is neither a built-in task nor a folder.{hint}")
        values: dict[str, Any] = {}
        for section in "all", *sections:
            for key in "all", model:
                values |= self._tables.get(section, {}).get(key, {})
        for variant in variants:
            values |= self.variant(variant)
        values |= self._tables.get("last", {})
        return parse_config(
            values | {"task": task, "model": model, "profile": self.name, "seed": seed}
        )

    def variant(self, name: str) -> dict[str, Any]:
        """The settings that a named variant changes."""
        known = self._tables["variants"]
        if name not in known:
            raise VaelError(f"Unknown variant {name!r}.{did_you_mean(name, known)}")
        return dict(known[name])

    def experiment(self, name: str, seed: int = 0) -> Config:
        """The settings of `TASK-MODEL`, or of `TASK-MODEL.VARIANT.VARIANT`."""
        stem, *variants = name.split(".")
        known = {f"{task}-{model}": (task, model) for task in BUILT_IN for model in MODELS}
        if stem not in known:
            raise VaelError(f"Unknown experiment {stem!r}.{did_you_mean(stem, known)}")
        return self.config(*known[stem], seed, tuple(variants))


def with_settings(config: Config, settings: dict[str, Any]) -> Config:
    """Apply a user's settings. Asking for epochs overrules the profile's number of steps."""
    if fixed := sorted(settings.keys() & {"task", "model", "profile"}):
        raise VaelError(f"{fixed[0]} is not a setting: it has an argument of its own.")
    return config.changed(**({"steps": None} if "epochs" in settings else {}) | settings)


def _read(name: str) -> dict[str, Any]:
    tables = tomllib.loads((PACKAGE / "profiles" / f"{name}.toml").read_text(encoding="utf-8"))
    return _merge(_read(tables.pop("extends")), tables) if "extends" in tables else tables


def _merge(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merge(under.get(key), value) for key, value in over.items()}
    return over
