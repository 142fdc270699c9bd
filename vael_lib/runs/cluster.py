"""Training on a Dask cluster whose workers share no disk with the driver.

A worker gets a config, the data and any saved state, and returns the state after the last step.
The driver stores that in the run folder and evaluates it, so only the driver needs the judges.
"""

import pickle
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import torch

from vael_lib.config import Config
from vael_lib.devices import pick_device
from vael_lib.errors import VaelError
from vael_lib.files import read_tensors
from vael_lib.runs import jobs
from vael_lib.runs.pool import Outcome, as_outcome, task_loader
from vael_lib.runs.run_folder import STATE, folder_of
from vael_lib.training.loop import Trainer, total_steps

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 120.0  # to wait while the cluster has no worker
POLL_SECONDS = 0.25
KIT_VERSION = version("vael-kit")
LOST = "Lost the Dask scheduler. Start it again, and the same command does what is missing."

_one_at_a_time = threading.Lock()  # a process's threads share torch's random generator


def run_on_cluster(
    configs: list[Config], out: Path, device: str, scheduler: str
) -> Iterator[dict[Config, Outcome]]:
    """Keep one run on each worker, and yield again and again what has ended."""
    here = pick_device("auto" if device in ("cuda", "mps") else device)  # for evaluation only
    with _connect(scheduler) as client:
        _wait_for_workers(client, scheduler)
        _check_versions(client)
        driver, left = _Driver(client, configs, out, device), set(configs)
        while left:
            news = driver.collect()
            try:
                if driver.waiting or driver.running:
                    news |= driver.hand_out(_wait_for_workers(client, scheduler))
            except VaelError as error:  # what is trained can still be evaluated
                news |= dict.fromkeys([*driver.waiting, *driver.running], error)
                driver.waiting.clear()
                driver.running.clear()
            if driver.trained:
                news |= driver.evaluate_one(here)
            else:
                time.sleep(POLL_SECONDS)
            left -= news.keys()
            yield news


class _Driver:
    """Moves each run from waiting to running to trained. Each method returns the runs it ended."""

    def __init__(self, client: "Client", configs: list[Config], out: Path, device: str) -> None:
        self.client, self.out, self.device, self.task_of = client, out, device, task_loader()
        self.waiting = deque(configs)
        self.running: dict[Config, tuple[str, Future]] = {}  # with the worker's address
        self.trained: deque[Config] = deque()
        self.data: dict[str, Future] = {}  # by checksum

    def hand_out(self, workers: list[str]) -> dict[Config, Outcome]:
        """Left to itself, Dask would queue a run for each thread, on workers that have the data."""
        busy = {worker for worker, _ in self.running.values()}
        idle = [worker for worker in workers if worker not in busy]
        failed: dict[Config, Outcome] = {}
        while idle and self.waiting:
            config = self.waiting.popleft()
            task = self.task_of(config)
            folder, state = folder_of(config, task, self.out), None
            if jobs.saved_step(folder) == total_steps(config, task):
                self.trained.append(config)
                continue
            try:
                if (folder / STATE).exists():
                    read_tensors(folder / STATE)  # so that a message about damage names this file
                    state = (folder / STATE).read_bytes()
            except (VaelError, OSError) as error:
                failed[config] = as_outcome(error)
                continue
            if task.checksum not in self.data:
                # Unlike scattered data, a task's result is made again when its worker is lost.
                self.data[task.checksum] = self._submit(bytes, pickle.dumps(task))
            arguments, worker = (config, self.data[task.checksum], state, self.device), idle.pop()
            future = self._submit(_train, *arguments, workers=[worker], allow_other_workers=True)
            self.running[config] = worker, future
        return failed

    def collect(self) -> dict[Config, Outcome]:
        failed: dict[Config, Outcome] = {}
        for config, (_, future) in list(self.running.items()):
            if future.done():
                try:
                    state = future.result(timeout=WORKER_SECONDS)
                    jobs.store_state(config, self.task_of(config), self.out, state)
                    self.trained.append(config)
                except Exception as error:  # noqa: BLE001 - one run's failure spares the rest
                    if future.status in ("lost", "pending"):
                        continue  # its worker went before we had the result, and Dask starts over
                    failed[config] = _explain(error)
                del self.running[config]
        return failed

    def evaluate_one(self, device: torch.device) -> dict[Config, Outcome]:
        config = self.trained.popleft()
        try:
            return {config: jobs.complete(config, self.task_of(config), self.out, device)}
        except Exception as error:  # noqa: BLE001 - one run's failure spares the rest
            return {config: as_outcome(error)}

    def _submit(self, *call: Any, **options: Any) -> "Future":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(*call, pure=False, **options)


def _train(config: Config, data: bytes, state: bytes | None, device: str) -> bytes:
    """All that a worker does."""
    with _one_at_a_time, TemporaryDirectory() as folder:
        torch.set_num_threads(1)
        path = Path(folder) / STATE
        if state:
            path.write_bytes(state)
        Trainer(config, pickle.loads(data), pick_device(device)).fit(path)
        return path.read_bytes()


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise VaelError(
            "A scheduler needs Dask. Install the kit's extra `cluster`, or 'dask[distributed]'."
        ) from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise VaelError(
            f"Cannot reach a Dask scheduler at {address} ({error}). "
            "Start one with `dask scheduler`, and give its address as tcp://HOST:PORT."
        ) from None


def _wait_for_workers(client: "Client", address: str) -> list[str]:
    deadline, told = time.monotonic() + WORKER_SECONDS, False
    while client.status == "running":
        try:
            if workers := list(client.nthreads()):
                return workers
        except OSError:
            break
        if time.monotonic() > deadline:
            raise VaelError(
                f"The Dask scheduler at {address} has had no workers for {WORKER_SECONDS:.0f} "
                f"seconds. Start some with `dask worker {address}`, and run the same command again."
            )
        if not told:
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        told = True
        time.sleep(POLL_SECONDS)
    raise VaelError(LOST)


def _check_versions(client: "Client") -> None:
    for worker, found in client.run(version, "vael-kit", on_error="return").items():
        if found != KIT_VERSION:
            raise VaelError(
                f"The worker {worker} lacks version {KIT_VERSION} of the kit (it says: {found}). "
                "Install the same version for the scheduler and for every worker."
            )


def _explain(error: Exception) -> VaelError:
    from distributed import KilledWorker

    if isinstance(error, KilledWorker):
        return VaelError("One worker after another died on this run. They may need more memory.")
    if isinstance(error, CancelledError):
        return VaelError(LOST)
    return as_outcome(error)
