"""Every test runs offline, on the MNIST subset, and writes only to temporary folders."""

import inspect
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def sandbox(tmp_path_factory):
    root = tmp_path_factory.getbasetemp()
    shared = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        for name in "VAEL_MNIST_DIR", "VAEL_PROFILE", "VAEL_WORKERS":
            patch.delenv(name, raising=False)
        patch.setenv("VAEL_OFFLINE", "1")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("VAEL_DATA_DIR", str(shared / "data"))
        patch.setenv("VAEL_OUT", str(shared / "out"))
        yield shared


@pytest.fixture(scope="module")
def pretend_device(sandbox):
    """A test that uses this runs in a process where "auto" means the device of pretend.py.

    Its arguments are pickled, so they can be parameters and paths, but not `monkeypatch`.
    """
    from vael_lib.runs.pool import process_context, settle_in

    with ProcessPoolExecutor(1, process_context(), settle_in, (dict(os.environ),)) as process:
        process.submit(exec, "import torch, pretend; torch.set_num_threads(1)", {}).result()
        yield process


def pytest_pyfunc_call(pyfuncitem):
    process = pyfuncitem.funcargs.get("pretend_device")
    if process is None:
        return None  # pytest calls the test as usual
    names = inspect.signature(pyfuncitem.function).parameters
    arguments = {name: pyfuncitem.funcargs[name] for name in names}
    process.submit(pyfuncitem.function, **arguments).result()
    return True
