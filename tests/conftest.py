"""Every test runs offline, on the MNIST subset, and writes only to temporary folders."""

import os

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
