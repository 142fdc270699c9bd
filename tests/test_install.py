"""The installed kit, from a wheel and from a git URL. Needs a package index; see the Makefile."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
pytestmark = pytest.mark.install


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder


def files(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_kit_reproduces_from_an_empty_folder(
    source, environment, tmp_path, monkeypatch
):
    monkeypatch.delenv("VAEL_DATA_DIR")
    monkeypatch.delenv("VAEL_OUT")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    pip, vael, empty = environment / "bin" / "pip", environment / "bin" / "vael", tmp_path / "empty"
    empty.mkdir()
    run(pip, "uninstall", "--yes", "vael-kit", cwd=empty)
    run(pip, "install", "--constraint", ROOT / "constraints.txt", requirement, cwd=empty)

    before = files(environment)
    run(vael, "reproduce", "--profile", "smoke", "--only", "00,06", cwd=empty)
    run(vael, "reproduce", "--pretrained", "--only", "10", cwd=empty)
    assert {path.name for path in (empty / "out" / "figures").glob("*.png")} == {
        "figure_10.png",
        "figure_15.png",
    }
    assert files(environment) == before
