"""What the repository ships: its results, the tables made of them, and the models behind them."""

import json
from pathlib import Path

import pytest

import vael_lib
from vael_lib.evaluation.metrics import reading
from vael_lib.randomness import seeded
from vael_lib.runs.run import PRETRAINED
from vael_lib.study import Study, report
from vael_lib.study.results import read_results, result_files
from vael_lib.tasks.mnist_source import FULL
from vael_lib.training.profile import Profile

ROOT = Path(__file__).parent.parent
RESULTS = result_files(ROOT / "results", "*") + result_files(ROOT / "results" / "rehearsal", "*")
MARIO, DIGITS = (
    sorted(p.name for p in PRETRAINED.glob(f"{task}-*")) for task in ("mario", "mnist")
)


def measured(run, split):
    with seeded(0):
        scores = reading(run.model, split)
    return {key: scores[key] for key in scores.keys() & run.metrics.keys() - {"confusion"}}


@pytest.mark.parametrize("name", MARIO)
def test_a_shipped_mario_model_has_its_stored_scores(name):
    """On the whole test split. Another CPU's rounding may flip one of its 470 readings."""
    run = vael_lib.load(name, "cpu")
    scores = measured(run, Study("quick").task("mario").test)
    for key in "m_rec", "mean_absolute_error":
        assert scores.pop(key) == pytest.approx(run.metrics[key], rel=1e-3)
    assert "m_class" in scores
    assert scores == pytest.approx({key: run.metrics[key] for key in scores}, abs=0.003)


@pytest.mark.parametrize("name", DIGITS)
def test_a_shipped_digit_model_comes_near_its_stored_scores(name):
    """Offline there are other digits than were scored, and the models have trained on most.

    So an accuracy may be off by 0.05, and the pixel error by a twentieth of itself.
    """
    run = vael_lib.load(name, "cpu")
    scores = measured(run, Study("quick").task("mnist").test[:1000])
    for key in "m_rec", "mean_absolute_error":
        assert scores.pop(key) == pytest.approx(run.metrics[key], rel=0.05)
    assert "m_class" in scores
    assert scores == pytest.approx({key: run.metrics[key] for key in scores}, abs=0.05)


def test_the_shipped_models_are_those_of_the_profile_and_the_results():
    assert sorted(MARIO + DIGITS) == sorted(Profile("full").tables.shipped)
    for name in MARIO + DIGITS:
        result = json.loads((ROOT / "results" / f"full-{name}-seed0.json").read_text())
        assert vael_lib.load(name).metrics.items() <= result.items()


def test_the_shipped_models_fit_in_ten_megabytes():
    assert 0 < sum(path.stat().st_size for path in PRETRAINED.glob("*/*")) <= 10**7


def test_the_published_tables_are_those_of_the_results():
    tables = report.published(read_results(RESULTS))
    assert tables.pop("digest") in (ROOT / "README.md").read_text(encoding="utf-8")
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    assert [name for name, table in tables.items() if table not in page] == []


def test_the_results_come_from_todays_settings_and_the_full_data():
    assert RESULTS
    profiles = {name: Profile(name) for name in ("quick", "full", "paper", "rehearsal")}
    for result in (json.loads(path.read_text()) for path in RESULTS):
        profile = profiles[result["config"]["profile"]]
        config = profile.experiment(result["experiment"], result["seed"])
        assert json.loads(config.model_dump_json(exclude_defaults=True)) == result["config"]
        assert config.task.startswith(("mario", "shapes")) or result["provenance"]["data"] == FULL


def test_the_results_are_exactly_the_runs_of_the_full_profile():
    full = Profile("full")
    names = {name for names in full.tables.experiments.values() for name in names}
    wanted = {f"full-{name}-seed{seed}.json" for name in names for seed in full.seeds_of(name)}
    assert {path.name for path in result_files(ROOT / "results", "full")} == wanted


def test_the_garments_table_is_that_of_the_benchmark():
    rows = json.loads((ROOT / "results" / "benchmarks" / "fashion.json").read_text())
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    scores = "{concept_accuracy:.3f} | {m_gen:.3f} | {recall:.3f} | {sharpness:.3f}"
    for title, name in ("The defaults", "defaults"), ("Plain", "plain"):
        assert f"| {title} | {scores} | {{cpu_seconds:.0f}} |".format(**rows[name]) in page
    assert "| {real_recall:.3f} | {real_sharpness:.3f} |".format(**rows["defaults"]) in page


def test_the_tables_of_loose_objects_are_those_of_the_benchmarks():
    page = (ROOT / "docs" / "objects.md").read_text(encoding="utf-8")
    cells = {
        "scattered": "{1 to 3[labels]:.3f} | {4_[labels]:.3f} | {5_[labels]:.3f} |",
        "dice": "{test[found_and_read]:.3f} | {test[labels]:.2f} |",
    }
    for benchmark, scores in cells.items():
        rows = json.loads((ROOT / "results" / "benchmarks" / f"{benchmark}.json").read_text())
        runs = {name.replace(":", ", seed "): row for name, row in rows.items() if ":" in name}
        assert len(runs) == 4
        for name, row in runs.items():
            row |= {f"{key}_": value for key, value in row.items()}  # a number names no field
            line = f"| {name} | {row['cpu_seconds']} | {scores.format(**row)}"
            if "edited" in row:
                line += f" {row['edited']['faces']:.2f} | {row['drawn']['faces']:.2f} |"
            assert line in page
