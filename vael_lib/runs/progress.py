"""Showing how far training is: a bar in a terminal, a bar and live curves in a notebook."""

import io
import math
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from tqdm import tqdm

from vael_lib.training.loop import Trainer, Watch

Rows = list[dict[str, float]]  # of a run's history
CURVES = 8  # a notebook draws the latest runs' only


def say(text: str) -> None:
    """Tell the user. A notebook would paint standard error red."""
    tqdm.write(text, sys.stdout if _notebook_request().get("allow_stdin") else sys.stderr)


def reporter(report: Callable[[int, Rows], None]) -> Watch:
    """Watch a trainer, and report its step and new validations about once a second."""
    sent, due = 0, 0.0

    def watch(trainer: Trainer) -> None:
        nonlocal sent, due
        if time.monotonic() >= due or trainer.step == trainer.total:
            report(trainer.total - trainer.step, trainer.history[sent:])
            sent, due = len(trainer.history), time.monotonic() + 1

    return watch


class Progress:
    """The share of the work that is done. It makes no estimate beside the printed one."""

    def __init__(self, steps: Mapping[Any, int], pace: Mapping[Any, float]) -> None:
        """For each job, the steps that it has left and the seconds that one takes."""
        self.left, self.pace, self.jobs = dict(steps), pace, len(steps)
        self.total = sum(steps[job] * pace[job] for job in steps) or 1.0
        self.done, self.start = 0.0, time.monotonic()
        self.curves: dict[str, Rows] = {}
        request = _notebook_request()  # papermill and nbval take no input, and get no bar
        self.in_log = not request and not sys.stderr.isatty()
        style = "{percentage:3.0f}% |{bar}| {desc}"
        self.bar = tqdm(total=1, bar_format=style, leave=False, disable=None)
        self.displays = []
        if request.get("allow_stdin"):
            from IPython.display import display

            self.displays = [display({}, raw=True, display_id=True) for _ in ("bar", "curves")]
        self._show()

    def update(self, job: Any, left: int, rows: Rows) -> None:
        self.done += (self.left[job] - left) * self.pace[job]
        self.left[job] = left
        self._show()
        if rows and self.displays:
            name = f"{job.config.model}, seed {job.config.seed} ({job.key[:4]})"
            self.curves.setdefault(name, []).extend(rows)
            self.displays[1].update({"image/png": self._draw()}, raw=True)

    def end(self, job: Any) -> None:
        self.done += self.left.pop(job) * self.pace[job]
        self._show()
        if self.in_log and self.jobs > 1:
            say(f"{self._status()}: {job.folder.name}")

    def close(self) -> None:
        self.bar.close()
        for handle in self.displays:
            handle.update({}, raw=True)

    def _status(self) -> str:
        elapsed = tqdm.format_interval(time.monotonic() - self.start)
        return f"{self.jobs - len(self.left)} of {self.jobs} runs ended after {elapsed}"

    def _show(self) -> None:
        self.bar.n = share = min(1.0, max(0.0, self.done / self.total))
        self.bar.set_description_str(self._status())
        if self.displays:
            html = f'<progress value="{share}"></progress> {share:.0%}, {self._status()}'
            self.displays[0].update({"text/html": html}, raw=True)

    def _draw(self) -> bytes:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 2.6), layout="constrained")
        for axes, key in zip(figure.subplots(1, 2), ("objective", "m_class"), strict=True):
            for name, rows in list(self.curves.items())[-CURVES:]:
                scores = [row.get(f"val_{key}", math.nan) for row in rows]
                axes.plot([row["step"] for row in rows], scores, ".-", label=name)
            axes.set(xlabel="step", ylabel=f"validation {key}")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize=8)
        figure.savefig(png := io.BytesIO(), format="png", dpi=90)
        return png.getvalue()


def _notebook_request() -> dict[str, Any]:
    """What Jupyter asked of this process, or nothing if it is no kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return (
        shell.kernel.get_parent().get("content", {}) if shell and hasattr(shell, "kernel") else {}
    )
