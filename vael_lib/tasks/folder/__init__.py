"""Training on a user's own folder. See docs/own-data.md."""

from vael_lib.tasks.folder.load import load_folder

__all__ = ["load_folder"]
