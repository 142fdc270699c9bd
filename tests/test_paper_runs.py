"""Publishing the paper profile's runs, tried on tiny runs and in a temporary checkout."""

import importlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import rigs
import torch

import vael_lib
from vael_lib.errors import VaelError
from vael_lib.study import Study, report, results
from vael_lib.training.profile import Profile

sys.path.append(str(Path(__file__).parent.parent / "scripts"))
by_epoch, doc_tables, paper_runs = map(
    importlib.import_module, ["by_epoch", "doc_tables", "paper_runs"]
)

pytestmark = pytest.mark.xdist_group("paper_runs")
SMALL = {"width": 2, "epochs": 3, "samples": 20, "val_images": 30, "judge_fraction": 0.01}
TINY = Profile("paper", SMALL | {"data_fraction": 0.005, "full_data_only": False})


class Stop(Exception):
    pass


def train(name, out, until_epoch=None):
    job = rigs.job(TINY.experiment(name), out)

    def watch(trainer):
        by_epoch.after_step(job, trainer)
        if len(trainer.history) == until_epoch:
            raise Stop

    with pytest.MonkeyPatch.context() as patch:
        rigs.before_each_step(lambda _: None, patch.setattr)  # so that it saves after each
        return job.complete(rigs.CPU, watch)


@pytest.fixture(scope="module")
def outs(tmp_path_factory):
    """A folder with mnist-vael after two epochs, and one in which it and CCVAE have finished."""
    early, late = (tmp_path_factory.mktemp(name) for name in ("early", "late"))
    with pytest.raises(Stop):
        train("mnist-vael", early, until_epoch=2)
    shutil.copytree(early, late, dirs_exist_ok=True)
    for name in "mnist-vael", "mnist-ccvae":
        train(name, late)
    return early, late


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "shipped", lambda name: tmp_path / name)
    return tmp_path


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def test_a_timed_run_gets_the_same_scores_after_its_training(outs, tmp_path):
    job = replace(rigs.job(TINY.experiment("mnist-vael"), tmp_path), alone=True)
    folder = by_epoch.complete(job, rigs.CPU)
    (usual,) = outs[1].glob("runs/mnist-vael-*")
    pd.testing.assert_frame_equal(*(pd.read_csv(own / "epochs.csv") for own in (folder, usual)))
    assert (folder / "last.json").read_text() == (usual / "last.json").read_text()
    assert not list(folder.glob("epochs/*"))


def test_a_run_on_two_threads_says_so(tmp_path, monkeypatch):
    seen = []
    rigs.before_each_step(lambda _: seen.append(torch.get_num_threads()), monkeypatch.setattr)
    job = rigs.job(TINY.experiment("mnist-vael"), tmp_path)
    folder = by_epoch.complete(job, rigs.CPU, threads=2)
    assert set(seen[1:]) == {2} and torch.get_num_threads() == 1
    assert json.loads((folder / "metrics.json").read_text())["provenance"]["threads"] == 2


def test_with_no_run_the_readme_says_so(root):
    block = doc_tables.blocks()["paper"]
    assert block.startswith("No run at the paper's own width and length has finished yet.\n")
    assert "| VAEL, the authors' choices | 0 | 0 | not run |" in block
    assert "| The authors' code, rerun by others | 8 | 50 | by that code | 0.923 | 0.249 |" in block


def test_an_unfinished_run_publishes_only_its_scores_by_epoch(outs, root):
    paper_runs.publish(outs[0], root, TINY)
    assert files(root) == {
        "results/paper/paper-mnist-vael-seed0.csv",
        "figures/paper/by_epoch.png",
        "figures/paper/by_epoch.pdf",
    }
    blocks = doc_tables.blocks()
    assert "has finished yet. mnist-vael has done 2 of its 3 epochs." in blocks["paper"]
    (scores,) = outs[0].glob("runs/*/epochs.csv")
    read = pd.read_csv(scores)["m_class"].iloc[-1]
    assert f"| VAEL | 1 | 2 of 3 | validation, so far | {read:.3f} |" in blocks["paper"]
    assert blocks["paper_verdicts"].startswith("No results")


def test_finished_runs_give_results_figures_a_verdict_and_the_shipped_model(outs, root):
    paper_runs.publish(outs[1], root, TINY)
    drawn = {path.stem for path in (root / "figures" / "paper").iterdir()}
    assert drawn == {"by_epoch", "figure_10", "figure_11", "digit_samples", "digit_reconstructions"}
    (folder,) = outs[1].glob("runs/mnist-vael-*")
    shipped = vael_lib.load(root / "vael_lib" / "pretrained" / "paper-mnist-vael", "cpu")
    assert shipped.metrics == vael_lib.load(folder, "cpu").metrics
    assert (shipped.folder / "familiar.json").exists()
    assert shipped.generate(evidence="sum(3)", n=1).shape == (1, 1, 28, 56)

    blocks, last = doc_tables.blocks(), json.loads((folder / "last.json").read_text())
    assert "with one seed each: mnist-ccvae, mnist-vael.\n" in blocks["paper"]
    for weights, scores in ("best", shipped.metrics), ("last", last):
        cells = f"{scores['m_class']:.3f} | {scores['m_gen']:.3f}"
        assert f"| VAEL | 1 | 3 | test, {weights} epoch | {cells} |" in blocks["paper"]
    verdicts = report.verdicts(Study("smoke").at_paper_size()[0], every=True)
    assert verdicts["Measured"][0].startswith(f"{shipped.metrics['m_gen']:.3f} against")
    assert verdicts["Verdict"][0].startswith("indicative")
    assert set(verdicts["Verdict"][1:]) == {"not judged"}

    paper_runs.publish(outs[0], root, TINY)  # an earlier state of the same run
    assert doc_tables.blocks() == blocks


def test_a_later_folder_draws_its_runs_beside_the_shipped_model(outs, root, monkeypatch):
    drawn, samples = [], paper_runs.figures.conditional_samples
    monkeypatch.setattr(
        paper_runs.figures,
        "conditional_samples",
        lambda runs, title: drawn.append(list(runs)) or samples(runs, title),
    )
    for model in "vael", "ccvae":
        (folder,) = outs[1].glob(f"runs/mnist-{model}-*")
        shutil.copytree(folder, root / model / "runs" / folder.name)
        paper_runs.publish(root / model, root, TINY)
    assert drawn == [["VAEL"], ["CCVAE", "VAEL"]]


def test_nothing_shorter_or_narrower_than_the_paper_profile_is_published(outs, root, capsys):
    with pytest.raises(VaelError, match="holds no run of the paper profile"):
        paper_runs.publish(outs[1], root)
    assert capsys.readouterr().err.count("Left out") == 2
    for change in {"width": 4}, {"epochs": 4}, {"data_fraction": 0.01}:
        with pytest.raises(VaelError, match="holds no run"):
            paper_runs.publish(outs[1], root, Profile("paper", TINY.settings | change))
    assert not files(root)


def test_a_run_in_bfloat16_is_published_as_one(root):
    job = rigs.job(TINY.experiment("mnist-vael").changed(cpu_bfloat16=True), root / "out")
    by_epoch.complete(job, rigs.CPU)
    paper_runs.publish(root / "out", root, TINY)
    for table in results.shipped_results("paper"), results.shipped_epochs():
        assert table["hardware"].str.endswith(", networks in bfloat16").all()
    assert "networks in bfloat16" in doc_tables.blocks()["paper"]
    shipped = vael_lib.load(root / "vael_lib" / "pretrained" / "paper-mnist-vael", "cpu")
    assert not shipped.config.cpu_bfloat16  # which is slow on many processors


def test_two_runs_of_one_experiment_and_seed_are_refused(outs, root):
    (folder,) = outs[0].glob("runs/mnist-vael-*")
    for name in "a", "b":
        shutil.copytree(folder, root / "out" / "runs" / name)
    with pytest.raises(VaelError, match="are both mnist-vael"):
        paper_runs.publish(root / "out", root, TINY)
    assert not (root / "results").exists()
