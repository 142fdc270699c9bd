"""What a notebook asks for: the runs, results and judges of one profile, built when missing."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from vael_lib.config import Config
from vael_lib.devices import pick_device
from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import out_dir, shipped, write_atomically
from vael_lib.runs import jobs
from vael_lib.runs.pool import run_all
from vael_lib.runs.run import Run, load
from vael_lib.runs.run_folder import folder_of
from vael_lib.study.plots import render, stamped
from vael_lib.study.results import read_results, result_files, stamp, write_result
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.judges import Judge
from vael_lib.tasks.task import Task
from vael_lib.training.profile import Profile

PARAMETERS = ("profile", "seeds", "out", "pretrained", "device", "scheduler")


class Study:
    """Experiments are named `TASK-MODEL`, with variants after dots: "mnist-vael.eq15"."""

    def __init__(
        self,
        profile: str | None = None,
        seeds: Any = None,
        out: str | Path | None = None,
        pretrained: Any = False,
        device: str = "auto",
        scheduler: str | None = None,
    ) -> None:
        self.pretrained = parse_flag("pretrained", pretrained)
        if self.pretrained and (profile not in (None, "", "quick") or parse_seeds(seeds)):
            raise VaelError("The shipped models and results fix the profile (quick) and the seeds.")
        self.profile = Profile("quick" if self.pretrained else profile)
        self.seeds = parse_seeds(seeds) or self.profile.seeds
        self.out = out_dir(None if out in (None, "") else str(out))
        self.device, self.scheduler = device, scheduler or None  # where training happens
        self.here = pick_device("auto" if scheduler else device).type  # where runs are opened

    @classmethod
    def from_notebook(cls, namespace: dict[str, Any]) -> "Study":
        """Take a notebook's parameters, and refuse any that papermill injected by mistake."""
        injected = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
        for name in re.findall(r"^(\S+) = ", "\n".join(injected), re.MULTILINE):
            if name not in PARAMETERS:
                raise VaelError(f"Unknown parameter {name!r}.{did_you_mean(name, PARAMETERS)}")
        return cls(*(namespace[name] for name in PARAMETERS))

    def __repr__(self) -> str:
        if self.pretrained:
            return "The shipped models and results of the quick profile"
        return f"The {self.profile.name} profile on {self.here}, seeds {self.seeds}"

    def task(self, name: str) -> Task:
        return load_task(self.profile.config(name, "vael-plus"))

    def judge(self, name: str) -> Judge:
        return Judge(name, self.profile.config("mnist", "vael").judge_fraction)

    def runs(self, *names: str) -> dict[str, Run]:
        """The first seed's run of each experiment. Every seed is trained."""
        if self.pretrained:
            return {name: load(name, self.here) for name in names}
        return {name: runs[0] for name, runs in self._train(names).items()}

    def results(self, *names: str, seeds: Iterable[int] = ()) -> pd.DataFrame:
        """A row for each of the study's seeds, for `seeds`, and for others already finished."""
        if self.pretrained:
            folder = shipped("results")
            return read_results(p for name in names for p in result_files(folder, "quick", name))
        paths = []
        for name, runs in self._train(names, seeds).items():
            every = {run.config.seed: run for run in runs + self._other_seeds(runs[0].config)}
            paths += [write_result(self.out / "results", name, every[s]) for s in sorted(every)]
        return read_results(paths)

    def table(self, table: pd.DataFrame, source: pd.DataFrame | Iterable[Run] | str) -> None:
        """Show a table, with what made it."""
        with pd.option_context("display.width", 200):
            display(table.round(3), Markdown(f"*{self._stamp(source)}*"))

    def show(
        self, figure: Figure, source: pd.DataFrame | Iterable[Run] | str, name: str | None = None
    ) -> None:
        """Show a figure, with what made it. With a name, also save it under `figures/`."""
        stamped(figure, self._stamp(source))
        if name:
            write_atomically(self.out / "figures" / f"{name}.png", render(figure, "png", 150))
            write_atomically(self.out / "figures" / f"{name}.pdf", render(figure, "pdf", 150))
        display(Image(render(figure, "png", 100)))

    def _stamp(self, source: pd.DataFrame | Iterable[Run] | str) -> str:
        if isinstance(source, str):
            return f"{self.profile.name} profile · {source}"
        if not isinstance(source, pd.DataFrame):
            source = pd.DataFrame(
                {"experiment": i, "data": run.metrics["provenance"]["data"]} | dict(run.config)
                for i, run in enumerate(source)
            )
        return stamp(source)

    def _train(self, names: Iterable[str], seeds: Iterable[int] = ()) -> dict[str, list[Run]]:
        every = list(dict.fromkeys([*self.seeds, *seeds]))
        wanted = [(name, self.profile.experiment(name, seed)) for name in names for seed in every]
        outcomes = run_all([config for _, config in wanted], self.out, self.device, self.scheduler)
        runs: dict[str, list[Run]] = {}
        failures: dict[str, str] = {}
        for (name, config), outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, VaelError):
                failures.setdefault(str(outcome), f"{name}, seed {config.seed}: {outcome}")
            else:
                runs.setdefault(name, []).append(Run(outcome, self.here))
                write_result(self.out / "results", name, runs[name][-1])
        if failures:
            raise VaelError("\n".join(failures.values()))
        return runs

    def _other_seeds(self, config: Config) -> list[Run]:
        task, names = load_task(config), " ".join(p.name for p in (self.out / "runs").iterdir())
        seeds = {int(seed) for seed in re.findall(r"-seed(\d+)-", names)}
        folders = [folder_of(config.changed(seed=seed), task, self.out) for seed in seeds]
        return [Run(folder, self.here) for folder in folders if jobs.finished(folder)]


def parse_seeds(value: Any) -> list[int]:
    """3, "0,1,2", "[0, 1]" or a list. papermill may pass any of them."""
    words = re.split(r"[\s,]+", "" if value is None else str(value).strip("[]() ,"))
    if words == [""]:
        return []
    if not all(word.isdecimal() and int(word) < 2**31 for word in words):
        raise VaelError(f"Seeds are whole numbers from 0 up, such as 0,1,2, not {value!r}.")
    return list(dict.fromkeys(map(int, words)))


def parse_flag(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "1", "false", "no", "0", ""):
        raise VaelError(f"{name} is true or false, not {value!r}.")
    return word in ("true", "yes", "1")
