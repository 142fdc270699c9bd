"""Data sets, their programs and their judges."""
