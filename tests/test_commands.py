"""The commands that use a trained model."""

import subprocess
import sys

import numpy as np
import pytest
import rigs
from PIL import Image

MODEL = "mnist-vael-plus"


def test_generate_imports_nothing_heavy_but_torch(tmp_path):
    command = ["generate", MODEL, "--program", "multiplication", "--out", str(tmp_path / "a.png")]
    code = f"import sys; from vael_lib.cli import app; app({command}, standalone_mode=False)"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], capture_output=True, text=True
    )
    assert (tmp_path / "a.png").exists(), done.stderr
    heavy = {"pandas", "matplotlib", "sklearn", "torchvision", "problog", "torch._dynamo"}
    assert heavy & set(done.stdout.split()) == set()


@pytest.mark.parametrize("missing", [[], ["--missing", "1"]])
def test_complete_draws_the_missing_slot_and_keeps_the_other(missing, tmp_path, capsys):
    given, done = tmp_path / "given.png", tmp_path / "done.png"
    assert rigs.vael("generate", MODEL, "--evidence=sum(0)", "-n", 1, "--out", given) == 0
    pixels = np.array(Image.open(given))
    if not missing:
        pixels[:, 28:] = 0
        Image.fromarray(pixels).save(given)
    assert rigs.vael("complete", MODEL, given, "--evidence=sum(7)", *missing, "--out", done) == 0
    assert (np.array(Image.open(done))[:, :28] == pixels[:, :28]).all()
    capsys.readouterr()
    assert rigs.vael("predict", MODEL, done) == 0
    assert capsys.readouterr().out.split("\t")[1::2] == ["sum(7)", "0 7\n"]


def test_check_shows_the_cut_and_trains_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("VAEL_OUT", str(tmp_path))
    folder = rigs.make_folder(tmp_path / "bits")
    assert rigs.vael("check", folder, "--out", tmp_path / "cut.png") == 0
    assert "bit(0,_) | bit(1,_)" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bits", "cut.png"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"complete {MODEL} a.png --missing left --out b.png", "There is no slot left"),
        (f"complete {MODEL} a.png --read a.png --out b.png", "--read would overwrite"),
        (f"predict {MODEL} a.png --out a.png", "--out would overwrite"),
        (f"complete {MODEL} a.png --out b.jpg", "--out must end in .png or .npy"),
        (f"generate {MODEL} --limit secnds=1 --out b.png", "Did you mean 'seconds'"),
        (f"generate {MODEL} --program sudoku --limit source_bytes=9 --out b.png", "source_bytes=9"),
        (f"predict {MODEL} a.png --program power --limit source_bytes=9", "source_bytes=9"),
        ("query sum --limit source_bytes=9", "source_bytes=9"),
        ("train bits --limit source_bytes=9", "source_bytes=9"),
        ("sweep bits --limit source_bytes=9", "source_bytes=9"),
        ("check bits --limit source_bytes=9", "source_bytes=9"),
        ("resume nowhere", "is not a run folder"),
        ("reproduce --set lrr=1", "Did you mean 'lr'"),
        ("reproduce --set seed=1", "--seeds"),
        ("reproduce --profile absent.toml", "Cannot read the profile"),
    ],
)
def test_a_mistake_gives_one_message(command, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rigs.make_folder(tmp_path / "bits")
    Image.new("L", (56, 28)).save("a.png")
    assert rigs.vael(*command.split()) == 2
    assert message in capsys.readouterr().err
