"""Profiles of settings, and the one training loop."""

from vael_lib.training.loop import spec_of

__all__ = ["spec_of"]
