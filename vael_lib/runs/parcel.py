"""Packing a job for another process, with the user's code as it is in memory."""

import io
import sys
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle

from vael_lib.training.fingerprint import is_library


def pack(thing: object, own: Iterable[object] = ()) -> bytes:
    """The modules that define the `own` classes and functions travel too, unless installed."""
    for part in own:
        home = sys.modules.get(getattr(part, "__module__", ""))
        if home and not is_library(home):
            cloudpickle.register_pickle_by_value(home)
    parcel = io.BytesIO()
    _Pickler(parcel).dump(thing)
    return parcel.getvalue()


class _Pickler(cloudpickle.Pickler):
    """cloudpickle fails on modules with a class of their own, such as `torch.classes`.

    It takes that one along with any function that names both `torch` and `spec.classes`.
    """

    def reducer_override(self, thing: Any) -> Any:
        special = isinstance(thing, ModuleType) and type(thing) is not ModuleType
        if special and sys.modules.get(name := thing.__name__) is thing:
            return import_module, (name,)
        return super().reducer_override(thing)
