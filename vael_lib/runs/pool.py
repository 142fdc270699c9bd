"""Many runs at once, on this machine or on a Dask cluster. One run's failure spares the rest."""

import multiprocessing
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from vael_lib.config import Config
from vael_lib.devices import cores, pick_device
from vael_lib.errors import VaelError
from vael_lib.runs import jobs
from vael_lib.runs.run_folder import folder_of
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.task import Task
from vael_lib.training.loop import estimate_seconds, total_steps

Outcome = Path | VaelError
WORTH_AN_ESTIMATE = 200  # steps
WATCHED = 64  # the progress bar follows this many unfinished runs, which start in order


def run_all(
    configs: Sequence[Config], out: Path, device: str = "auto", scheduler: str | None = None
) -> list[Outcome]:
    """Finish every run that is not finished. Returns each config's folder, or what stopped it."""
    done, pending = survey(configs, out)
    if pending:
        if scheduler:
            from vael_lib.runs.cluster import run_on_cluster

            outcomes = run_on_cluster(list(pending), out, device, scheduler)
        else:
            if sum(steps for _, steps in pending.values()) >= WORTH_AN_ESTIMATE * len(pending):
                seconds = estimate(list(pending), device)
                print(
                    f"Training {len(pending)} run(s): about {duration(seconds)}.", file=sys.stderr
                )
            outcomes = _run_here(list(pending), out, device)
        total, ended = sum(steps for _, steps in pending.values()), 0
        start = sum(jobs.saved_step(folder) for folder, _ in islice(pending.values(), WATCHED))
        style: dict[str, Any] = {"unit": "step", "mininterval": 2, "smoothing": 0, "leave": False}
        with tqdm(total=total, initial=start, **style) as bar:
            for news in outcomes:
                done |= news
                ended += sum(pending.pop(config)[1] for config in news)
                saved = (jobs.saved_step(folder) for folder, _ in islice(pending.values(), WATCHED))
                bar.update(ended + sum(saved) - bar.n)
    return [done[config] for config in configs]


def survey(
    configs: Sequence[Config], out: Path
) -> tuple[dict[Config, Outcome], dict[Config, tuple[Path, int]]]:
    """The runs that are finished or cannot start, and the folder and steps of each other one."""
    done: dict[Config, Outcome] = {}
    pending, task_of = {}, task_loader()
    for config in configs:
        try:
            task = task_of(config)
            folder = folder_of(config, task, out)
            if jobs.finished(folder):
                done[config] = folder
            else:
                pending[config] = folder, total_steps(config, task)
        except VaelError as error:
            done[config] = error
    return done, pending


def task_loader() -> Callable[[Config], Task]:
    """`load_task` for many configs. It looks through a user's folder once, not once for each."""
    tasks: dict[Any, Task] = {}

    def task_of(config: Config) -> Task:
        key = config.task, config.data_fraction, config.images_per_pair, config.full_data_only
        if key not in tasks:
            tasks[key] = load_task(config)
        return tasks[key]

    return task_of


def as_outcome(error: Exception) -> VaelError:
    """Whatever stopped a run, as a message."""
    return error if isinstance(error, VaelError) else VaelError(f"{type(error).__name__}: {error}")


def estimate(configs: Sequence[Config], device: str) -> float:
    """Seconds to train these runs here. One run of each network and batch size is timed."""
    chosen, threads = pick_device(device), torch.get_num_threads()
    steps: Counter[Any] = Counter()
    example: dict[Any, tuple[Config, int]] = {}
    task_of, longest = task_loader(), 0.0
    for config in configs:
        kind = config.task, config.model, config.width, config.layers, config.batch_size
        count = total_steps(config, task_of(config))
        steps[kind] += count
        if count > example.get(kind, (config, 0))[1]:
            example[kind] = config, count
    seconds = 0.0
    torch.set_num_threads(1)
    try:
        for kind, (config, count) in example.items():
            with suppress(VaelError):  # the run itself will report it
                alone = estimate_seconds(config, task_of(config), chosen)
                seconds, longest = seconds + alone * steps[kind] / count, max(longest, alone)
    finally:
        torch.set_num_threads(threads)
    return max(longest, seconds / _workers(chosen))


def duration(seconds: float) -> str:
    for unit, size in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} seconds"


def _workers(device: torch.device) -> int:
    """Single-threaded runs side by side do more than one run with many threads."""
    wanted = os.environ.get("VAEL_WORKERS") or str(min(cores(), 8) if device.type == "cpu" else 1)
    if not wanted.isdecimal() or int(wanted) < 1:
        raise VaelError(f"VAEL_WORKERS must be a whole number from 1 up, not {wanted!r}.")
    return int(wanted)


def process_context() -> Any:
    """Where the platform has a fork server, it imports torch once for all runs."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "sklearn.cluster", "torch._dynamo"])
    return context


def _run_here(configs: list[Config], out: Path, device: str) -> Iterator[dict[Config, Outcome]]:
    """Give each run a process of its own, and yield every second what has ended."""
    context, workers, waiting = process_context(), _workers(pick_device(device)), configs[::-1]
    running: dict[Any, tuple[Config, Any]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                config, (reader, writer) = waiting.pop(), context.Pipe(duplex=False)
                arguments = config, out, device, dict(os.environ), writer
                process = context.Process(target=_work, args=arguments)
                process.start()
                writer.close()
                running[reader] = config, process
            news: dict[Config, Outcome] = {}
            ready: list[Any] = wait(running, timeout=1)
            for reader in ready:
                config, process = running.pop(reader)
                try:
                    news[config] = reader.recv()
                except EOFError:
                    news[config] = VaelError("Its process died. The same command resumes it.")
                process.join()
            yield news
    finally:
        for _, process in running.values():
            process.kill()


def _work(config: Config, out: Path, device: str, env: dict[str, str], pipe: Connection) -> None:
    os.environ.clear()
    os.environ.update(env)  # the fork server's own may be older
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    with suppress(KeyboardInterrupt):
        try:
            pipe.send(jobs.complete(config, load_task(config), out, pick_device(device)))
        except VaelError as error:
            pipe.send(error)
        except Exception as error:
            pipe.send(as_outcome(error))
            raise


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
