"""The installed kit: with the tested versions, the oldest allowed, and Colab's.

It needs a package index; see the Makefile. uv fills each environment, since it unpacks torch only
once. The kit itself is then installed by pip, as a user would.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).resolve().parent.parent
pytestmark = pytest.mark.install

COLAB = """
import pathlib, sys, types
drive = types.SimpleNamespace(mount=lambda path: pathlib.Path(path, "MyDrive").stat())
drive.flush_and_unmount = lambda: print("flushed")
sys.modules["google.colab"] = types.SimpleNamespace(drive=drive)
"""


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture
def activate(tmp_path, monkeypatch):
    """Put a new environment with these packages on PATH, and go to an empty folder."""
    environment = tmp_path / "environment"

    def activate(*packages, python=sys.executable):
        uv = sys.executable, "-m", "uv"
        run(*uv, "venv", "--seed", "--python", python, environment)
        run(*uv, "pip", "install", "--python", environment, *packages)
        for name in "VAEL_DATA_DIR", "VAEL_OUT", "PYTHONPATH":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PATH", str(environment / "bin"), prepend=os.pathsep)
        (tmp_path / "empty").mkdir()
        monkeypatch.chdir(tmp_path / "empty")
        return environment

    yield activate
    shutil.rmtree(environment, ignore_errors=True)


def files(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


def reproduces_and_writes_only_here(environment):
    before = files(environment)
    run("vael", "reproduce", "--profile", "smoke", "--only", "00,06")
    run("vael", "reproduce", "--pretrained", "--only", "10")
    figures = {path.as_posix() for path in Path("out/figures").rglob("*.png")}
    assert figures == {
        "out/figures/figure_10.png",
        "out/figures/digit_reconstructions.png",
        "out/figures/digit_samples.png",
        "out/figures/shipped/figure_15.png",
        "out/figures/shipped/ten_digits.png",
    }
    assert files(environment) == before


def test_the_wheel_holds_every_file_that_ships(wheel):
    tracked = run("git", "ls-files", "vael_lib", "notebooks", "results", cwd=ROOT).splitlines()
    packed = run(sys.executable, "-m", "zipfile", "--list", wheel).split()
    assert {f"vael_lib/{name.removeprefix('vael_lib/')}" for name in tracked} <= set(packed)


def test_a_git_url_with_the_tested_versions(activate):
    pins = "--constraint", ROOT / "constraints.txt"
    environment = activate(*pins, "--requirement", ROOT / "pyproject.toml")
    run("pip", "install", *pins, f"git+{ROOT.as_uri()}")
    reproduces_and_writes_only_here(environment)


def test_a_wheel_with_the_oldest_versions(activate, wheel):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = [name.replace(">=", "==") for name in project["dependencies"]]
    environment = activate(*floors, python="3.11")
    before = set(run("pip", "freeze").splitlines())
    run("pip", "install", wheel)
    assert before < set(run("pip", "freeze").splitlines())
    reproduces_and_writes_only_here(environment)
    run("vael", "reproduce", "--profile", "smoke", "--only", "17,21,24")  # folders and finders


def test_the_colab_notebook_replaces_nothing_and_goes_on_in_a_second_sitting(activate, wheel):
    activate("--requirement", ROOT / "tests" / "colab.txt", python="3.13")
    before = set(run("pip", "freeze").splitlines())
    (kept := Path("drive/MyDrive/vael")).mkdir(parents=True)
    shutil.copy(wheel, kept)

    def sitting(hours):
        notebook = nbformat.read(ROOT / "notebooks" / "colab.ipynb", 4)
        choices = f"profile, only, hours = 'smoke', '06,23', {hours}"
        notebook.cells.insert(2, nbformat.v4.new_code_cell(COLAB + choices))
        nbformat.write(notebook, "sitting.ipynb")
        run("jupyter", "execute", "--inplace", "sitting.ipynb")
        return [
            o for cell in nbformat.read("sitting.ipynb", 4).cells for o in cell.get("outputs", [])
        ]

    first = sitting(1e-6)
    assert "The time is up" in str(first) and first[-1].text == "0 of the 6 figures are drawn.\n"
    assert before < set(run("pip", "freeze").splitlines())
    assert "flushed" in str(first)
    shutil.rmtree("vael")  # as Colab wipes its disk
    *_, figure, count = sitting(1)
    assert "image/png" in figure.data and count.text == "1 of the 6 figures are drawn.\n"
    assert (kept / "out" / "figures" / "figure_10.png").exists()
    assert {path.name for path in Path().iterdir()} == {"drive", "vael", "sitting.ipynb"}
