"""Rewrite what the repository publishes: notebooks, figures, results, models and tables.

Finished runs under out/ are reused. From nothing this takes about an hour on two cores.
"""

import argparse
import re
import shutil
from pathlib import Path

import nbformat

from vael_lib.study import report, series
from vael_lib.runs import run_folder
from vael_lib.errors import VaelError
from vael_lib.study.results import read_results, result_files
from vael_lib.runs.run import PRETRAINED
from vael_lib.study.study import Study
from vael_lib.tasks.mnist_source import FULL

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = [*report.HEADLINE, "mnist-vael.eq15"]
SIZES = (".n10", ".n100", ".n1000", "")
SEEDS = {  # the experiments that get more seeds than the profile's one
    5: sorted({row[0] for row in report.TARGETS}),
    3: [*SHIPPED, *(f"mnist3-{model}{size}" for model in report.MODELS for size in SIZES)],
}


def train(study: Study) -> None:
    if study.task("mnist").source != FULL:
        raise VaelError("Published results need the full MNIST. Set VAEL_MNIST_DIR.")
    for count, names in SEEDS.items():
        study.results(*names, seeds=range(count))


def copy_models(study: Study) -> None:
    for name, run in study.runs(*SHIPPED).items():
        (PRETRAINED / name).mkdir(parents=True, exist_ok=True)
        for file in run_folder.CONFIG, run_folder.WEIGHTS, run_folder.HISTORY, run_folder.METRICS:
            shutil.copy(run.folder / file, PRETRAINED / name)


def copy_series(study: Study, only: str | None) -> None:
    paths = series.notebooks(only)
    series.execute(paths, study.out, {"profile": "quick"})
    for path in paths:
        notebook = nbformat.read(study.out / "notebooks" / path.name, 4)
        notebook.cells = [
            c for c in notebook.cells if c.metadata.get("tags") != ["injected-parameters"]
        ]
        nbformat.write(notebook, path)
    shutil.copytree(study.out / "figures", ROOT / "figures", dirs_exist_ok=True)
    for path in result_files(study.out / "results", "quick"):
        shutil.copy(path, ROOT / "results")


def write_tables() -> None:
    """Fill each block between <!-- NAME --> and <!-- end --> in the README and the docs."""
    tables = report.published(read_results(result_files(ROOT / "results", "*")))
    for page in ROOT / "README.md", ROOT / "docs" / "results.md":
        text = re.sub(
            r"(<!-- (\w+) -->\n).*?(<!-- end -->)",
            lambda block: f"{block[1]}{tables[block[2]]}\n{block[3]}",
            page.read_text(encoding="utf-8"),
            flags=re.DOTALL,
        )
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="execute only these notebooks, such as 04,07")
    arguments, study = parser.parse_args(), Study("quick")
    train(study)
    copy_models(study)
    copy_series(study, arguments.only)
    write_tables()
