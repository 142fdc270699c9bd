"""Training on a Dask cluster whose workers share no disk with the driver.

A worker gets a job, the data and any saved state, and returns the trained weights. The driver
stores them in the run folder and scores them, so only the driver needs the judges.
"""

import pickle
import threading
import time
import warnings
from concurrent.futures import CancelledError
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import torch

from vael_lib.devices import pick_device, working_on
from vael_lib.errors import VaelError
from vael_lib.files import lock, read_tensors, write_atomically
from vael_lib.runs import parcel
from vael_lib.runs.jobs import Job, describe
from vael_lib.runs.progress import say
from vael_lib.runs.run_folder import STATE, WEIGHTS
from vael_lib.runs.scheduler import Ending, Here, Place
from vael_lib.training.loop import OutOfTime

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 120.0  # to wait while the cluster has no worker
POLL_SECONDS = 0.25
KIT_VERSION = version("vael-kit")
DEADLY = "One worker after another died on this run. They may need more memory."
LOST = "Lost the Dask scheduler. Start it again, and the same command does what is missing."

Result = tuple[str, bytes] | VaelError  # a file of the run's folder, or the run's own fault

_one_at_a_time = threading.Lock()  # a process's threads share torch's random generator


class Cluster(Place):
    """It keeps one run on each worker's `device`, and scores the trained ones `here`.

    Left to itself, Dask would queue a run for each thread, on the workers that have the data.
    A worker on which a run fails gets no more, and the run goes to another. If no worker is left
    for it, the fault was the run's, and its workers are trusted again.
    """

    def __init__(self, address: str, device: str, here: torch.device) -> None:
        self.address, self.device, self.scoring = address, device, Here(here)
        self.queued: list[Job] = []  # that need a worker
        self.running: dict[Job, tuple[str, Future]] = {}  # with the worker's address
        self.endings: list[Ending] = []
        self.failures: dict[Job, dict[str, Exception]] = {}  # by worker
        self.versions: dict[str, object] = {}  # by worker, in the order in which they joined
        self.data: dict[str, Future] = {}  # by checksum
        self.broken: VaelError | None = None  # why nothing more can train
        self.client = _connect(address)
        try:
            _wait_for_workers(self.client, address)
        except BaseException:
            self.close()
            raise

    def has_room(self, job: Job) -> bool:
        return True

    def start(self, job: Job) -> None:
        self.queued.append(job)

    def wait(self) -> list[Ending]:
        self._collect()
        try:
            if (self.queued or self.running) and not self.broken:
                self._hand_out(_wait_for_workers(self.client, self.address))
        except VaelError as error:  # what is trained can still be scored
            self.broken = error
        if self.broken:
            self.endings += [(job, self.broken) for job in (*self.queued, *self.running)]
            self.queued, self.running = [], {}
        if self.scoring.jobs:
            self.endings += self.scoring.wait()
        elif not self.endings:
            time.sleep(POLL_SECONDS)
        endings, self.endings = self.endings, []
        return endings

    def close(self) -> None:
        self.client.close()

    def _hand_out(self, workers: list[str]) -> None:
        retired = {worker for failures in self.failures.values() for worker in failures}
        usable = [worker for worker in self._with_our_version(workers) if worker not in retired]
        if not usable and not self.running and self.queued:
            failed = next((job for job in self.queued if job in self.failures), None)
            if failed is None:
                raise VaelError("Every worker that is left has failed. Mend them, and run again.")
            self.queued.remove(failed)
            self.endings.append((failed, self.failures.pop(failed).popitem()[1]))
        busy = {worker for worker, _ in self.running.values()}
        idle = [worker for worker in usable if worker not in busy]
        while idle and self.queued:
            job = self.queued.pop(0)
            try:
                if job.is_late():
                    raise OutOfTime("The time was up before it started.")
                if job.trained():
                    self.scoring.start(job)
                else:
                    self.running[job] = idle[-1], self._send(job, idle[-1])
                    idle.pop()
            except (VaelError, OSError) as error:
                self.endings.append((job, error))

    def _collect(self) -> None:
        from distributed import KilledWorker

        for job, (worker, future) in list(self.running.items()):
            if not future.done():
                continue
            try:
                result = future.result(timeout=WORKER_SECONDS)
            except KilledWorker:
                self.endings.append((job, VaelError(DEADLY)))
            except CancelledError:
                self.endings.append((job, VaelError(LOST)))
            except Exception as error:  # noqa: BLE001 - one worker's failure spares the rest
                if future.status in ("lost", "pending"):
                    continue  # its worker went before we had the result, and Dask starts over
                say(f"The worker {worker} failed, and is set aside. {describe(error)}")
                self.failures.setdefault(job, {})[worker] = error
                self.queued.insert(0, job)
            else:
                self._store(job, result)
            del self.running[job]

    def _store(self, job: Job, result: Result) -> None:
        try:
            if isinstance(result, VaelError):
                raise result
            name, content = result
            with lock(job.runs / job.key):
                if not job.finished():
                    write_atomically(job.begin() / name, content)
                    if name == STATE:
                        raise OutOfTime("The time is up.")
                    (job.workplace / STATE).unlink(missing_ok=True)
            self.scoring.start(job)
        except VaelError as error:
            self.endings.append((job, error))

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

    def _send(self, job: Job, worker: str) -> "Future":
        state, task = None, job.task
        if (path := job.workplace / STATE).exists():
            read_tensors(path)  # so that a message about damage names this file
            state = path.read_bytes()
        if task.checksum not in self.data:
            # Unlike scattered data, a task's result is made again when its worker is lost.
            self.data[task.checksum] = self._submit(bytes, parcel.pack(task), worker=worker)
        bare = replace(job, task=None, judge=None, alone=False).pickled()  # type: ignore[arg-type]
        place = self.device, rank_on_host(worker, list(self.versions))
        return self._submit(_train, bare, self.data[task.checksum], state, *place, worker=worker)

    def _submit(self, *call: Any, worker: str) -> "Future":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(*call, workers=[worker], allow_other_workers=True, pure=False)


def rank_on_host(worker: str, workers: list[str]) -> int:
    """The place of a worker among those on its machine."""
    host = urlsplit(worker).hostname
    return [other for other in workers if urlsplit(other).hostname == host].index(worker)


def device_of(name: str, rank: int) -> torch.device:
    """The workers on one machine take its GPUs in turn."""
    device = pick_device(name)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", rank % torch.cuda.device_count())
    return device


def _train(bare: bytes, data: bytes, state: bytes | None, device: str, rank: int) -> Result:
    """All that a worker does. It returns the run's own faults, and raises the worker's."""
    with _one_at_a_time, TemporaryDirectory() as name:
        folder, chosen = Path(name), device_of(device, rank)
        job = replace(pickle.loads(bare), task=pickle.loads(data), runs=folder)
        if state:
            (folder / STATE).write_bytes(state)
        try:
            with working_on(chosen):
                job.train(job.trainer(chosen, begun=bool(state)), folder)
        except OutOfTime:
            return STATE, (folder / STATE).read_bytes()
        except VaelError as error:
            if isinstance(error.__cause__, OSError):
                raise
            return error
        return WEIGHTS, (folder / WEIGHTS).read_bytes()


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
