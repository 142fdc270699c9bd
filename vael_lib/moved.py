"""Module paths of earlier releases, and where their names live now."""

from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "vael_lib.explorer": ["study.explorer"],
    "vael_lib.figures": ["study.figures"],
    "vael_lib.models.autoencoder": ["models.model"],
    "vael_lib.models.base": ["models.model", "models.elbo", "models.slots", "models.spec"],
    "vael_lib.plots": ["study.plots"],
    "vael_lib.profile": ["training.profile"],
    "vael_lib.report": ["study.report"],
    "vael_lib.results": ["study.results"],
    "vael_lib.sheets": ["runs.sheets"],
    "vael_lib.sweeps": ["runs.sweeps"],
}


class MovedModules(MetaPathFinder, Loader):
    """Makes each old path importable, as a module that holds the names of its new homes."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for home in MOVED[module.__name__]:
            names = vars(import_module(f"vael_lib.{home}"))
            vars(module).update({k: v for k, v in names.items() if not k.startswith("_")})
