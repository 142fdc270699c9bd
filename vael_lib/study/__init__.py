"""What the notebooks call: a study, its figures and tables, and the explorer."""

from vael_lib.study.study import Study

__all__ = ["Study"]
