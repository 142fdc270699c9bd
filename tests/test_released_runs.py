"""Runs that the releases stored. Never regenerate them: they stand for what users have."""

import json
import shutil
from pathlib import Path

import pytest
import rigs
import torch
from torch.nn import functional as F

import vael_lib

FIXTURE = Path(__file__).parent / "fixtures" / "run-format-1"


def test_a_format_1_run_folder_still_opens():
    run = vael_lib.load(FIXTURE, "cpu")
    expected = json.loads((FIXTURE.parent / "run-format-1-expected.json").read_text())
    image = torch.linspace(0, 1, 28 * 56).view(1, 28, 56)
    assert run.predict(image).probability == pytest.approx(expected["probability"], rel=1e-4)
    redrawn = run.model.reconstruct(torch.stack(image.chunk(2, dim=2))[None])
    assert redrawn.mean().item() == pytest.approx(expected["mean"], rel=1e-4)
    assert (run.metrics["m_class"], list(run.history["step"])) == (expected["m_class"], [3, 6])
    assert run.generate(evidence="sum(1)", n=2).shape == (2, 1, 28, 56)


def test_the_released_vael_plus_reads_draws_and_edits_as_it_did():
    run = vael_lib.load(FIXTURE.parent / "vael-plus-format-1", "cpu")
    expected = json.loads((FIXTURE.parent / "vael-plus-format-1-expected.json").read_text())
    drawn = run.generate(evidence="sum(3)", n=2, seed=1)
    alike = run.generate(evidence="sum(1)", n=2, like=drawn[0])
    edited = run.edit(drawn[0], "sum(2)")[None]
    for name, images in ("generate", drawn), ("like", alike), ("edit", edited):
        patches = F.adaptive_avg_pool2d(images.mean(0), (2, 4)).flatten().tolist()
        assert patches == pytest.approx(expected[name], abs=1e-4), name
    label, probability, symbols = run.predict(drawn[0])
    assert [label, pytest.approx(probability, rel=1e-4), list(symbols)] == expected["predict"]


def test_a_format_2_run_folder_reads_and_draws_as_it_did():
    run = vael_lib.load(FIXTURE.parent / "run-format-2", "cpu")
    expected = json.loads((FIXTURE.parent / "run-format-2-expected.json").read_text())
    drawn = run.generate(evidence="sum(3)", n=2, seed=1)
    patches = F.adaptive_avg_pool2d(drawn.mean(0), (2, 4)).flatten().tolist()
    assert patches == pytest.approx(expected["generate"], abs=1e-4)
    reading = run.model.predict(torch.stack(drawn.chunk(2, dim=3), 1)).exp().flatten().tolist()
    assert reading == pytest.approx(expected["predict"], abs=1e-4)
    assert list(run.history["step"]) == [3, 6]


def test_a_run_that_the_second_release_began_ends_as_it_would_have(tmp_path):
    folder = shutil.copytree(FIXTURE.parent / "run-format-2-unfinished", tmp_path / "run")
    assert rigs.vael("resume", folder, "--device=cpu") == 0
    whole = vael_lib.load(FIXTURE.parent / "run-format-2").history["val_objective"]
    assert vael_lib.load(folder).history["val_objective"].tolist() == pytest.approx(whole, rel=1e-3)
