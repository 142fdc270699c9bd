"""MNIST's sources, on a ten-digit stand-in and a loopback mirror."""

import gzip
import hashlib
import os
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from torchvision.datasets import MNIST

from vael_lib.errors import VaelError
from vael_lib.tasks import mnist_source
from vael_lib.tasks.mnist_source import FULL, SUBSET, load_digits

PIXELS = np.random.RandomState(0).randint(0, 256, (10, 1, 28, 28), dtype=np.uint8)
VALUES = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3]
FILES = {
    "train-images-idx3-ubyte": struct.pack(">4I", 2051, 7, 28, 28) + PIXELS[:7].tobytes(),
    "train-labels-idx1-ubyte": struct.pack(">2I", 2049, 7) + bytes(VALUES[:7]),
    "t10k-images-idx3-ubyte": struct.pack(">4I", 2051, 3, 28, 28) + PIXELS[7:].tobytes(),
    "t10k-labels-idx1-ubyte": struct.pack(">2I", 2049, 3) + bytes(VALUES[7:]),
}
BUILD_SUBSET = mnist_source._build_subset


class Mirror(BaseHTTPRequestHandler):
    """Serves /BEHAVIOUR/FILE.gz."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.requests.append(self.path)
        if behaviour == "hang":
            self.server.finished.wait(30)  # then it serves, so a missing timeout fails the test
        if behaviour == "403":
            return self.send_error(403)
        body = gzip.compress(b"<html>" if behaviour == "fake" else FILES[name.removesuffix(".gz")])
        try:
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if behaviour == "truncated" else body)
        except ConnectionError:
            pass  # the client has given up

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VAEL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("VAEL_MNIST_DIR", raising=False)
    monkeypatch.delenv("VAEL_OFFLINE", raising=False)
    monkeypatch.setattr(MNIST, "mirrors", [])
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(mnist_source, "CHECKSUMS", sums)
    stub = {"images": torch.zeros(1, 1, 28, 28, dtype=torch.uint8), "values": torch.zeros(1).long()}
    monkeypatch.setattr(mnist_source, "_build_subset", lambda: stub)
    return tmp_path / "data" / "MNIST" / "raw"


@pytest.fixture
def mirrors():
    """Call it with behaviours to set the mirrors. It returns the list of requests."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.finished = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def use(*behaviours):
            MNIST.mirrors[:] = [f"http://127.0.0.1:{server.server_port}/{b}/" for b in behaviours]
            return server.requests

        yield use
        server.finished.set()
        server.shutdown()


def write(folder, suffix="", pack=bytes):
    folder.mkdir(parents=True)
    for name, content in FILES.items():
        (folder / f"{name}{suffix}").write_bytes(pack(content))


def assert_full(digits):
    assert (digits.source, digits.n_train, digits.values.tolist()) == (FULL, 7, VALUES)
    assert (digits.images.dtype, digits.values.dtype) == (torch.uint8, torch.int64)
    assert np.array_equal(digits.images, PIXELS)


@pytest.mark.parametrize("layout", ["", "raw", "MNIST/raw"])
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_named_folder(tmp_path, monkeypatch, layout, suffix, pack):
    write(tmp_path / "mine" / layout, suffix, pack)
    monkeypatch.setenv("VAEL_MNIST_DIR", str(tmp_path / "mine"))
    assert_full(load_digits())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "neither t10k-labels"),
        (FILES["t10k-labels-idx1-ubyte"][:-1] + b"\x07", "t10k-labels.*checksum"),
        (gzip.compress(FILES["t10k-labels-idx1-ubyte"])[:-9], "t10k-labels.*damaged"),
    ],
    ids=["missing", "changed", "truncated"],
)
def test_damaged_named_folder_never_falls_back(tmp_path, monkeypatch, cache, content, message):
    write(cache)
    write(tmp_path / "mine")
    path = tmp_path / "mine" / "t10k-labels-idx1-ubyte"
    path.write_bytes(content) if content else path.unlink()
    monkeypatch.setenv("VAEL_MNIST_DIR", str(tmp_path / "mine"))
    with pytest.raises(VaelError, match=f"VAEL_MNIST_DIR.*{message}"):
        load_digits()


def test_memory_follows_the_environment(tmp_path, monkeypatch, cache):
    write(cache)
    assert load_digits() is load_digits()
    monkeypatch.setenv("VAEL_MNIST_DIR", str(tmp_path / "nowhere"))
    with pytest.raises(VaelError, match="nowhere is not a folder"):
        load_digits()


def test_download_tries_the_next_mirror_and_fills_the_cache(mirrors, monkeypatch):
    mirrors("403", "truncated", "good")
    assert_full(load_digits())
    monkeypatch.setenv("VAEL_OFFLINE", "1")
    assert_full(load_digits())


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [("403", "Error 403"), ("hang", "timed out"), ("truncated", "damaged"), ("fake", "damaged")],
)
def test_failed_download_says_why_and_caches_nothing(
    mirrors, monkeypatch, capsys, cache, behaviour, reason
):
    mirrors(behaviour)
    if behaviour == "hang":
        monkeypatch.setattr(mnist_source, "TIMEOUT", 0.1)
    assert load_digits().source == SUBSET
    notice = capsys.readouterr().err.splitlines()[-1]
    assert SUBSET in notice and reason in notice
    assert not cache.exists()
    assert socket.getdefaulttimeout() is None


def test_after_a_failed_download_this_process_and_its_children_keep_the_subset(mirrors):
    mirrors("403")
    assert load_digits().source == SUBSET
    assert os.environ["VAEL_OFFLINE"] == "1"
    mirrors("good")
    mnist_source._load.cache_clear()  # as in a new process
    assert load_digits().source == SUBSET


def test_damaged_cache_fetches_only_the_damaged_file(mirrors, cache):
    requests = mirrors("good")
    write(cache)
    (cache / "train-labels-idx1-ubyte").write_bytes(b"")
    assert_full(load_digits())
    assert set(requests) == {"/good/train-labels-idx1-ubyte.gz"}


def test_two_at_once_download_once(mirrors, monkeypatch):
    mirrors("good")
    download, names = mnist_source._download, []
    monkeypatch.setattr(mnist_source, "_download", lambda n: names.append(n) or download(n))
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(load_digits) for _ in range(2)]:
            assert_full(future.result())
    assert names == list(FILES)


def test_offline_subset_is_stratified_and_disjoint(mirrors, monkeypatch, capsys):
    requests = mirrors("good")
    monkeypatch.setenv("VAEL_OFFLINE", "1")
    monkeypatch.setattr(mnist_source, "_build_subset", BUILD_SUBSET)
    digits = load_digits()
    assert requests == []
    assert digits.source == SUBSET and SUBSET in capsys.readouterr().err
    assert digits.values[: digits.n_train].bincount().tolist() == [400] * 10
    assert digits.values[digits.n_train :].bincount().tolist() == [100] * 10
    assert len({image.tobytes() for image in digits.images.numpy()}) == 5000
    ink = [digits.images[digits.values == value].float().mean() for value in range(10)]
    assert ink[0] > 2 * ink[1]  # the values still belong to their images
