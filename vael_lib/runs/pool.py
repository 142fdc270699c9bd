"""Training on this machine: in the caller's process, or in a process for each run."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from tqdm import tqdm

from vael_lib.devices import cores
from vael_lib.errors import VaelError
from vael_lib.runs.jobs import Job, Outcome, describe
from vael_lib.runs.progress import Rows, reporter

Report = Callable[[Job, int, Rows], None]
Endings = Generator[tuple[Job, Outcome] | None, None, None]
CPU_WORKERS = 8  # at most, by default
RUNS_PER_GPU = 4  # one of these small models leaves a GPU mostly idle


def workers_on(device: torch.device) -> list[torch.device]:
    """The device of each worker. Single-threaded runs side by side beat one with many threads."""
    devices, default = [device], min(cores(), CPU_WORKERS) if device.type == "cpu" else 1
    if device.type == "cuda":
        if device.index is None:
            devices = [torch.device("cuda", n) for n in range(torch.cuda.device_count())]
        default = max(len(devices), min(cores(), RUNS_PER_GPU * len(devices)))
    count = os.environ.get("VAEL_WORKERS") or str(default)
    if not count.isdecimal() or int(count) < 1:
        raise VaelError(f"VAEL_WORKERS must be a whole number from 1 up, not {count!r}.")
    return [devices[n % len(devices)] for n in range(int(count))]


def run_here(jobs: list[Job], device: torch.device, report: Report) -> Endings:
    """One run after another, where a debugger and a notebook's edits reach them."""
    for job in jobs:
        try:
            yield job, job.complete(device, reporter(partial(report, job)))
        except Exception as error:  # noqa: BLE001 - one run's failure spares the rest
            yield job, error


def run_in_processes(jobs: list[Job], workers: list[torch.device], report: Report) -> Endings:
    """Each run in a process of its own, so that none can harm another.

    It first yields None, once the first runs have started.
    """
    context, waiting, idle = process_context(), list(jobs), workers[::-1]
    running: dict[Any, tuple[Job, torch.device, Any]] = {}  # by the pipe that it reports on

    def start_more() -> None:
        while idle and (job := next_job(waiting, [job for job, _, _ in running.values()])):
            device, (reader, writer) = idle.pop(), context.Pipe(duplex=False)
            arguments = pickle.dumps(job), device, dict(os.environ), writer  # no shared memory
            process = context.Process(target=_work, args=arguments, name=job.folder.name)
            running[reader] = job, device, process
            process.start()
            writer.close()

    try:
        start_more()
        yield None
        while running:
            ready: list[Any] = wait(list(running))
            for reader in ready:
                job, device, process = running[reader]
                try:
                    news = reader.recv()
                except EOFError:
                    news = VaelError("Its process died. The same command resumes it.")
                if isinstance(news, tuple):
                    report(job, *news)
                    continue
                process.join()
                del running[reader]
                idle.append(device)
                start_more()  # they work on while the caller deals with this one
                yield job, news
    finally:
        for _, _, process in running.values():
            if process.is_alive():
                process.kill()


def next_job(waiting: list[Job], running: list[Job]) -> Job | None:
    """Take the first waiting job whose weights no running one is making."""
    keys = {job.key for job in running}
    if job := next((job for job in waiting if job.key not in keys), None):
        waiting.remove(job)
    return job


def process_context(*modules: str) -> Any:
    """On Linux, a fork server imports torch and `modules` once. Metal does not survive a fork."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload([__name__, "sklearn.mixture", "torch._dynamo", *modules])
    with suppress(ValueError):  # only the main thread may set a handler
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C breaks those imports
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)
    return multiprocessing.get_context("forkserver")


def settle_in(env: dict[str, str]) -> None:
    """Make a new process follow its parent: in its environment, on Ctrl-C, and in death."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.clear()
    os.environ.update(env)  # the fork server's own may be older
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _work(pickled: bytes, device: torch.device, env: dict[str, str], pipe: Connection) -> None:
    settle_in(env)
    try:
        pipe.send(pickle.loads(pickled).complete(device, reporter(lambda *news: pipe.send(news))))
    except Exception as error:  # noqa: BLE001 - the parent reports it
        if not isinstance(error, VaelError):
            traceback.print_exc()
        pipe.send(VaelError(describe(error)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
