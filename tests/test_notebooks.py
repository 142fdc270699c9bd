"""The series under papermill and nbval, and the state of the committed copies."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from vael_lib.study import report, series
from vael_lib.errors import VaelError
from vael_lib.training.profile import Profile
from vael_lib.study.results import read_results, result_files
from vael_lib.runs.run import PRETRAINED
from vael_lib.study.study import PARAMETERS, Study
from vael_lib.tasks.mnist_source import FULL

ROOT = Path(__file__).parent.parent
NOTEBOOKS = series.notebooks()
FIGURES = sorted(f"figure_{n}.{kind}" for n in range(10, 16) for kind in ("png", "pdf"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def module(*arguments, cwd, **env):
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def nbval(*paths, cwd):
    options = "--nbval-lax", "--nbval-current-env", "-p", "no:cacheprovider"
    return module("pytest", *options, *paths, cwd=cwd, VAEL_PROFILE="smoke")


def compared(notebook):
    return [c for c in notebook.cells if "nbval-check-output" in c.metadata.get("tags", [])]


@pytest.mark.xdist_group("series")
def test_the_whole_series_runs_through_papermill(sandbox):
    out = sandbox / "out"
    series.execute(NOTEBOOKS, out, {"profile": "smoke"})
    assert sorted(path.name for path in (out / "figures").iterdir()) == FIGURES
    verdict = (out / "notebooks" / "13_verdict.ipynb").read_text(encoding="utf-8")
    assert "smoke profile · 5,000-digit MNIST subset" in verdict


@pytest.mark.xdist_group("series")
def test_nbval_finds_the_committed_outputs_again(tmp_path):
    status, output = nbval(*NOTEBOOKS, cwd=tmp_path)
    assert status == 0, output


def test_nbval_fails_on_a_changed_result(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[2], 4)
    (cell,) = (c for c in compared(notebook) if "by hand" in c.source)
    cell.source = cell.source.replace("0.5, 0.1, 0.4", "0.4, 0.1, 0.5")
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    status, output = nbval("changed.ipynb", cwd=tmp_path)
    assert status == 1 and "Cell outputs differ" in output
    assert "2 failed" in output  # the probabilities, and the gradients in the next cell
    assert cell.source.splitlines()[0] in output


def test_a_notebook_runs_alone_under_a_bare_papermill(tmp_path):
    arguments = NOTEBOOKS[6], "done.ipynb", "-p", "profile", "smoke", "-p", "pretrained", "false"
    status, output = module("papermill", *arguments, cwd=tmp_path, VAEL_OUT=str(tmp_path / "new"))
    assert status == 0, output
    assert len(result_files(tmp_path / "new" / "results", "smoke")) == 3


def test_a_misspelt_parameter_is_refused_and_the_cell_is_named(tmp_path):
    with pytest.raises(
        VaelError, match=r"00_overview.ipynb failed in cell In \[3\].*mean 'profile'"
    ):
        series.execute(NOTEBOOKS[:1], tmp_path / "odd {name}", {"profle": "smoke"})


def test_the_shipped_models_redraw_the_figures_without_training(tmp_path):
    series.execute(series.notebooks("6,7,8,9,10"), tmp_path, {"pretrained": True})
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == FIGURES
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("seeds", ["1,2", "[1, 2]", [1, 2], " 1, 2, 1"])
def test_parameters_may_arrive_as_text(seeds):
    study = Study("smoke", seeds, pretrained="false")
    assert (study.seeds, study.pretrained) == ([1, 2], False)


@each_notebook
def test_the_committed_copy_is_executed_compared_and_clean(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in code)
    assert code[0].metadata.tags == ["parameters"]
    assert re.findall(r"^(\w+) =", code[0].source, re.MULTILINE) == list(PARAMETERS)
    assert compared(notebook) and all(cell.outputs for cell in compared(notebook))
    outputs = [output for cell in code for output in cell.outputs]
    shown = json.dumps([[o.get("text"), o.get("data", {}).get("text/markdown")] for o in outputs])
    assert not re.search(r"smoke profile|MNIST subset|it/s|step/s|(?<![\w)])/\w+/\w+", shown)


def test_the_published_tables_are_those_of_the_results():
    tables = report.published(read_results(result_files(ROOT / "results", "*")))
    assert tables["headline"] in (ROOT / "README.md").read_text(encoding="utf-8")
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    assert [name for name, table in tables.items() if table not in page] == []


def test_the_results_come_from_todays_settings_and_the_full_data():
    paths = result_files(ROOT / "results", "*")
    assert paths
    profiles = {name: Profile(name) for name in ("quick", "paper")}
    for result in (json.loads(path.read_text()) for path in paths):
        config = profiles[result["config"]["profile"]].experiment(
            result["experiment"], result["seed"]
        )
        assert json.loads(config.model_dump_json(exclude_defaults=True)) == result["config"]
        assert "mario" in config.task or result["provenance"]["data"] == FULL


def test_the_shipped_models_fit_in_ten_megabytes():
    assert 0 < sum(path.stat().st_size for path in PRETRAINED.glob("*/*")) <= 10**7


def test_a_verdict_follows_its_results():
    results = read_results(result_files(ROOT / "results", "quick"))
    verdicts = []
    for m_gen in 0.1, 0.99:
        results.loc[results["experiment"] == "mnist-vael", "m_gen"] = 0.95
        results.loc[results["experiment"] == "mnist-ccvae", "m_gen"] = m_gen
        verdicts.append(report.verdicts(results)["Verdict"][0])
    assert verdicts == ["reproduced", "not reproduced"]
