"""Running the numbered notebooks through papermill."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from vael_lib.errors import VaelError
from vael_lib.files import shipped, write_atomically, write_json


def notebooks(only: str | None = None) -> list[Path]:
    """The series in order, or those of it whose numbers are in `only`, such as "04,07"."""
    series = {
        path.name[:2]: path for path in sorted(shipped("notebooks").glob("[0-9][0-9]_*.ipynb"))
    }
    if only is None:
        return list(series.values())
    numbers = sorted({word.strip().zfill(2) for word in only.split(",")})
    if unknown := [number for number in numbers if number not in series]:
        names = ", ".join(path.stem for path in series.values())
        raise VaelError(f"There is no notebook {unknown[0]}. Give numbers from: {names}.")
    return [series[number] for number in numbers]


def execute(paths: list[Path], out: Path, parameters: dict[str, Any]) -> None:
    """Run each notebook, and leave its executed copy under `out`. Stop at the first failure."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    with _own_kernel():
        for path in paths:
            print(f"== {path.stem}", file=sys.stderr, flush=True)
            target, start = out / "notebooks" / path.name, time.perf_counter()
            write_atomically(target, path.read_bytes())
            try:
                notebook = papermill.execute_notebook(
                    _literal(path),
                    _literal(target),
                    parameters | {"out": str(out)},
                    kernel_name="python3",
                    progress_bar=False,
                    stderr_file=sys.stderr,
                    extra_arguments=["--log-level=CRITICAL"],
                )
            except papermill.PapermillExecutionError as error:
                cause = (
                    error.evalue if error.ename == "VaelError" else f"{error.ename}: {error.evalue}"
                )
                raise VaelError(
                    f"{path.name} failed in cell In [{error.exec_count}]: {cause}\n"
                    f"See {target}. Finished runs are kept, and the same command goes on."
                ) from None
            except DeadKernelError:
                raise VaelError(
                    f"The kernel of {path.name} died, perhaps for lack of memory. {target} "
                    "shows the cell. Finished runs are kept, and the same command goes on."
                ) from None
            write_atomically(target, nbformat.writes(tidy(notebook)) + "\n")
            print(f"   {time.perf_counter() - start:.0f} s", file=sys.stderr)


def tidy(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Drop timestamps, paths and progress bars, and join what a cell printed."""
    notebook.metadata = {key: notebook.metadata[key] for key in ("kernelspec", "language_info")}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":
            kept: list[nbformat.NotebookNode] = []
            for output in cell.outputs:
                if output.get("name") == "stdout" and kept and kept[-1].get("name") == "stdout":
                    kept[-1].text += output.text
                elif output.get("name") != "stderr":
                    kept.append(output)
            cell.outputs = kept
    return notebook


def _literal(path: Path) -> str:
    """papermill reads a path as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


@contextmanager
def _own_kernel() -> Iterator[None]:
    """Make `python3` mean this very interpreter, whatever kernels the user has installed."""
    before = os.environ.get("JUPYTER_PATH")
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": "Python 3", "language": "python"}
        write_json(Path(folder, "kernels", "python3", "kernel.json"), spec)
        os.environ["JUPYTER_PATH"] = folder
        try:
            yield
        finally:
            del os.environ["JUPYTER_PATH"]
            if before is not None:
                os.environ["JUPYTER_PATH"] = before
