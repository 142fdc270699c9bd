"""Training on a Dask cluster whose workers share no disk with the driver.

A worker gets a config, the data and any saved state, and returns the trained weights. The driver
stores them in the run folder and scores them, so only the driver needs the judges.
"""

import pickle
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import torch

from vael_lib.config import Config
from vael_lib.devices import pick_device, working_on
from vael_lib.errors import VaelError
from vael_lib.files import lock, read_tensors, write_atomically
from vael_lib.runs.jobs import Job, Outcome, describe, train
from vael_lib.runs.pool import Endings, next_job, run_here
from vael_lib.runs.progress import say
from vael_lib.runs.run_folder import STATE, WEIGHTS
from vael_lib.training.loop import Trainer

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 120.0  # to wait while the cluster has no worker
POLL_SECONDS = 0.25
KIT_VERSION = version("vael-kit")
DEADLY = "One worker after another died on this run. They may need more memory."
LOST = "Lost the Dask scheduler. Start it again, and the same command does what is missing."

_one_at_a_time = threading.Lock()  # a process's threads share torch's random generator


def run_on_cluster(jobs: list[Job], scheduler: str, device: str, here: torch.device) -> Endings:
    """Keep one run on each worker's `device`, and score the trained ones `here`."""
    with _connect(scheduler) as client:
        _wait_for_workers(client, scheduler)
        driver = _Driver(client, list(jobs), device)
        while driver.waiting or driver.running or driver.trained:
            yield from driver.collect()
            try:
                if driver.waiting or driver.running:
                    yield from driver.hand_out(_wait_for_workers(client, scheduler))
            except VaelError as error:  # what is trained can still be scored
                yield from ((job, error) for job in (*driver.waiting, *driver.running))
                driver.waiting, driver.running = [], {}
            if driver.trained:
                yield from run_here([driver.trained.pop(0)], here, lambda *_: None)
            else:
                time.sleep(POLL_SECONDS)


class _Driver:
    """Moves each run from waiting to running to trained. Its methods yield the runs that failed.

    A worker on which a run fails gets no more, and the run goes to another. If no worker is left
    for it, the fault was the run's, and its workers are trusted again.
    """

    def __init__(self, client: "Client", jobs: list[Job], device: str) -> None:
        self.client, self.device, self.waiting = client, device, jobs
        self.running: dict[Job, tuple[str, Future]] = {}  # with the worker's address
        self.trained: list[Job] = []
        self.failures: dict[Job, dict[str, Exception]] = {}  # by worker
        self.versions: dict[str, object] = {}  # by worker
        self.data: dict[str, Future] = {}  # by checksum

    def hand_out(self, workers: list[str]) -> Iterator[tuple[Job, Outcome]]:
        """Left to itself, Dask would queue a run for each thread, on workers that have the data."""
        retired = {worker for failures in self.failures.values() for worker in failures}
        usable = [worker for worker in self._with_our_version(workers) if worker not in retired]
        if not usable and not self.running and self.waiting:
            failed = next((job for job in self.waiting if job in self.failures), None)
            if failed is None:
                raise VaelError("Every worker that is left has failed. Mend them, and run again.")
            self.waiting.remove(failed)
            yield failed, self.failures.pop(failed).popitem()[1]
        idle = [w for w in usable if w not in {worker for worker, _ in self.running.values()}]
        while idle and (job := next_job(self.waiting, list(self.running))):
            try:
                if job.trained():
                    self.trained.append(job)
                else:
                    self.running[job] = idle[-1], self._start(job, idle[-1])
                    idle.pop()
            except (VaelError, OSError) as error:
                yield job, error

    def collect(self) -> Iterator[tuple[Job, Outcome]]:
        from distributed import KilledWorker

        for job, (worker, future) in list(self.running.items()):
            if not future.done():
                continue
            try:
                result = future.result(timeout=WORKER_SECONDS)
            except KilledWorker:
                yield job, VaelError(DEADLY)
            except CancelledError:
                yield job, VaelError(LOST)
            except Exception as error:  # noqa: BLE001 - one worker's failure spares the rest
                if future.status in ("lost", "pending"):
                    continue  # its worker went before we had the result, and Dask starts over
                say(f"The worker {worker} failed, and is set aside. {describe(error)}")
                self.failures.setdefault(job, {})[worker] = error
                self.waiting.insert(0, job)
            else:
                yield from self._store(job, result)
            del self.running[job]

    def _store(self, job: Job, result: bytes | VaelError) -> Iterator[tuple[Job, Outcome]]:
        try:
            if isinstance(result, VaelError):
                raise result
            with lock(job.runs / job.key):
                if not job.finished():
                    write_atomically(job.begin() / WEIGHTS, result)
                    (job.workplace / STATE).unlink(missing_ok=True)
            self.trained.append(job)
        except VaelError as error:
            yield job, error

    def _with_our_version(self, workers: list[str]) -> list[str]:
        if new := [worker for worker in workers if worker not in self.versions]:
            found = self.client.run(version, "vael-kit", workers=new, on_error="return")
            self.versions |= found
            for worker in (worker for worker in found if found[worker] != KIT_VERSION):
                say(f"The worker {worker} is not used. Its version of the kit is: {found[worker]}.")
        if not (fit := [worker for worker in workers if self.versions.get(worker) == KIT_VERSION]):
            raise VaelError(
                f"Every worker lacks version {KIT_VERSION} of the kit. Install it there."
            )
        return fit

    def _start(self, job: Job, worker: str) -> "Future":
        state, task = None, job.task
        if (path := job.workplace / STATE).exists():
            read_tensors(path)  # so that a message about damage names this file
            state = path.read_bytes()
        if task.checksum not in self.data:
            # Unlike scattered data, a task's result is made again when its worker is lost.
            self.data[task.checksum] = self._submit(bytes, pickle.dumps(task), worker=worker)
        arguments = job.config, self.data[task.checksum], state, self.device
        return self._submit(_train, *arguments, worker=worker)

    def _submit(self, *call: Any, worker: str) -> "Future":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(*call, workers=[worker], allow_other_workers=True, pure=False)


def _train(config: Config, data: bytes, state: bytes | None, device: str) -> bytes | VaelError:
    """All that a worker does. It returns the run's own faults, and raises the worker's."""
    with _one_at_a_time, TemporaryDirectory() as name, working_on(chosen := pick_device(device)):
        folder = Path(name)
        if state:
            (folder / STATE).write_bytes(state)
        try:
            train(Trainer(config, pickle.loads(data), chosen), folder)
        except VaelError as error:
            if isinstance(error.__cause__, OSError):
                raise
            return error
        return (folder / WEIGHTS).read_bytes()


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
            say(f"Waiting for a worker to join {address}.")
        told = True
        time.sleep(POLL_SECONDS)
    raise VaelError(LOST)
