"""Load a program from whatever names it."""

from vael_lib.logic.source import source_of

__all__ = ["source_of"]
