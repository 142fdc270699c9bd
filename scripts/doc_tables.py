"""The tables that the README and the docs take from results/, as Markdown."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import shipped
from vael_lib.study import claims, report
from vael_lib.study.plots import title_of
from vael_lib.study.report import CONCEPTS, DIGITS, among
from vael_lib.study.results import (
    read_results,
    result_files,
    shipped_epochs,
    shipped_results,
    stamp,
)

BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
BASELINES = ["mnist-ccvae.plus", "mnist-deepproblog"]
SIZES = [f"mnist3-{model}{n}" for model in report.MODELS for n in (".n10", ".n100", ".n1000", "")]
SCORES = ["m_class", "m_gen", *CONCEPTS]
AGENT = ["agent_kept", "agent_visible", "agent_visible_drawn"]

Table = Callable[[pd.DataFrame], pd.DataFrame]


def pages(root: Path) -> list[Path]:
    return [root / "README.md", *sorted((root / "docs").glob("*.md"))]


def filled(page: str, tables: dict[str, str]) -> str:
    """A page with each of its blocks replaced by the table of that name."""

    def fill(block: re.Match[str]) -> str:
        start, name, end = block.groups()
        if name not in tables:
            raise VaelError(f"There is no table {name!r}.{did_you_mean(name, tables)}")
        return f"{start}{tables[name]}\n{end}"

    return BLOCK.sub(fill, page)


def blocks() -> dict[str, str]:
    """Every table, by the name of its block."""
    short_trials = read_results(result_files(shipped("results") / "trials", "paper"))
    return {
        **paper_blocks(shipped_results("paper"), shipped_epochs()),
        **full_blocks(shipped_results("full")),
        **rehearsal_blocks(shipped_results("rehearsal")),
        "full_width": block(
            listing(*SCORES, "mean_absolute_error", "epochs", "cpu_seconds"), short_trials
        ),
    }


def paper_blocks(results: pd.DataFrame, epochs: pd.DataFrame) -> dict[str, str]:
    parts = [report.paper_status(results, epochs), markdown(report.paper_scores(results, epochs))]
    if runs := [table for table in (results, epochs) if len(table)]:
        parts.append(caption(pd.concat(runs, ignore_index=True)))
    return {
        "paper": "\n\n".join(parts),
        "paper_verdicts": block(partial(claims.verdicts, every=True), results),
    }


def full_blocks(full: pd.DataFrame) -> dict[str, str]:
    headline = [*DIGITS, *BASELINES, *report.HEADLINE, "mario-held-out-*"]
    calibrated = full[full.reindex(columns=["concept_ece"])["concept_ece"].notna()]
    by_size = listing("train_images", "steps", *SCORES)
    return {
        "digest": block(digest, among(full, DIGITS)),
        "headline": block(report.headline, among(full, headline)),
        "draws": block(report.successes, among(full, report.DRAWS)),
        "verdicts": block(claims.verdicts, among(full, claims.JUDGED)),
        "quality": block(report.quality, among(full, DIGITS)),
        "data_efficiency": block(by_size, among(full, SIZES)),
        "ten_digits": block(by_size, among(full, report.TEN_DIGITS)),
        "records": block(report.records, among(full, report.RECORDS)),
        "attributes": block(
            listing("m_class", "m_gen", "unseen_read", "unseen_drawn"),
            among(full, ["shapes-*", "coloured-digits-*"]),
        ),
        "ablation": block(listing(*SCORES[:3], "recall"), among(full, ["*.short*"])),
        "calibration": block(report.calibration, among(calibrated, report.CALIBRATION)),
    }


def rehearsal_blocks(rehearsed: pd.DataFrame) -> dict[str, str]:
    unaided = [*claims.UNAIDED, "mnist-ccvae"]  # the authors' choices are judged against it
    return {
        "rehearsed_digits": block(
            listing("m_class", "m_gen", CONCEPTS[1], "steps", "cpu_seconds"),
            among(rehearsed, ["mnist-vael", "mnist-vael.*", "mnist-ccvae*", *SIZES]),
        ),
        "rehearsed_mario": block(
            listing(*SCORES[:3], *AGENT, "steps"),
            among(rehearsed, ["mario-vael", "mario-vael.*", "mario-ccvae*"]),
        ),
        "rehearsed_verdicts": block(claims.verdicts, among(rehearsed, unaided)),
    }


def digest(results: pd.DataFrame) -> pd.DataFrame:
    """The means of three scores, under plain names."""
    plain = {
        "seeds": "Seeds",
        "m_class": "Reads the sum",
        "m_gen": "Draws a given sum",
        "recall": "Variety",
    }
    table = report.means(results, ["m_class", "m_gen", "recall"]).rename(columns=plain)
    models = results.groupby("experiment")["model"].first()
    return table.rename(index=lambda name: title_of(name, models[name])).rename_axis("Model")


def listing(*metrics: str) -> Table:
    return partial(report.spreads, metrics=metrics)


def block(make: Table, results: pd.DataFrame) -> str:
    if results.empty:
        return "No results are published for this table."
    return f"{markdown(make(results))}\n\n{caption(results)}"


def caption(results: pd.DataFrame) -> str:
    hardware = "; ".join(results["hardware"].unique())
    return f"*{stamp(results.assign(shipped=False))} · {hardware}*"  # all that the docs show ships


def markdown(table: pd.DataFrame) -> str:
    if table.index.name:
        table = table.reset_index()
    cells = [list(map(_cell, row)) for row in table.itertuples(index=False)]
    lines = [map(str, table.columns), ["---"] * table.shape[1], *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else str(value)
