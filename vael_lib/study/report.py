"""Tables of results, and the verdict on each of the paper's claims."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from vael_lib.study.plots import NAMES
from vael_lib.study.results import stamp

MODELS = ("ccvae", "vael", "vael-plus")
HEADLINE = [f"{task}-{model}" for task in ("mnist", "mario") for model in MODELS]
TASKS = {"mnist": "2digit MNIST", "mario": "Mario"}
OPERATIONS = ["m_gen_multiplication", "m_gen_subtraction", "m_gen_power"]
CLAIMS = [*HEADLINE, "mnist-vael.eq15", "mnist3-vael.n10", "mnist3-ccvae.n1000"]
TARGETS = [  # what we ask of vael-plus: experiment, metrics, how seeds are combined, target
    ("mnist-vael-plus", ["m_class", "m_gen", *OPERATIONS], "mean", 0.985),
    ("mnist-vael-plus", ["concept_accuracy"], "min", 0.99),
    ("mnist3-vael-plus.n10", ["m_class"], "mean", 0.99),
    ("mnist3-vael-plus.n10", ["m_gen"], "mean", 0.98),
    ("mnist-vael-plus.few10", ["m_class"], "mean", 0.975),
    ("mnist-vael-plus.few10", ["m_gen"], "mean", 0.98),
    ("mario-vael-plus", ["m_class", "concept_accuracy", "m_gen", "m_gen_prior"], "min", 0.99),
    (
        "mario-held-out-vael-plus",
        ["m_class", "concept_accuracy", "m_gen", "m_gen_prior"],
        "min",
        0.97,
    ),
    ("mario-vael-plus", ["paths"], "mean", 0.99),
]


def means(results: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each experiment: its number of seeds, and each metric's mean over them."""
    groups = results.reindex(columns=["experiment", *metrics]).groupby("experiment", sort=False)
    return pd.concat([groups.size().rename("seeds"), groups.mean()], axis=1)


def headline(results: pd.DataFrame) -> pd.DataFrame:
    """Mean ± standard deviation (worst seed) for the three models on both tasks."""
    rows = []
    for experiment in HEADLINE:
        own = results[results["experiment"] == experiment]
        first = own.iloc[0]
        row = {"Task": TASKS[first["task"]], "Model": NAMES[first["model"]], "Seeds": len(own)}
        row |= {metric: _spread(own[metric]) for metric in ("m_class", "m_gen", "concept_accuracy")}
        row["m_rec"] = f"{own['m_rec'].mean():.0f}"
        row["Budget"] = f"{first['steps']} steps, {own['cpu_seconds'].mean():.0f} CPU s"
        rows.append(row)
    return pd.DataFrame(rows)


def targets(results: pd.DataFrame) -> pd.DataFrame:
    """Each of our targets for vael-plus beside its measured value."""
    rows = []
    for experiment, metrics, combine, target in TARGETS:
        own = results[results["experiment"] == experiment]
        for metric in metrics:
            value = own[metric].agg(combine)
            over = f"{'worst' if combine == 'min' else 'mean'} of {len(own)}"
            rows.append(
                (
                    experiment,
                    metric,
                    over,
                    target,
                    f"{value:.4f}",
                    "yes" if value >= target else "no",
                )
            )
    return pd.DataFrame(
        rows, columns=["Experiment", "Metric", "Seeds", "Target", "Measured", "Met"]
    )


def quality(results: pd.DataFrame) -> pd.DataFrame:
    """How the three models' digits compare with real ones."""
    digits = results[results["experiment"].isin(HEADLINE[:3])]
    shared = ["precision", "recall", "faint", "unclear"]
    table = means(digits, ["m_gen", "m_gen_strong", "evenness", *shared]).drop(columns="seeds")
    table.loc["real images", shared] = [digits[f"real_{name}"].mean() for name in shared]
    return table


def verdicts(results: pd.DataFrame) -> pd.DataFrame:
    """Each claim of the appendix, judged by a stated criterion on the means over seeds."""
    mean = results.groupby("experiment").mean(numeric_only=True).to_dict("index")
    vael, ccvae, taught = mean["mnist-vael"], mean["mnist-ccvae"], mean["mnist-vael.eq15"]
    walker, rival = mean["mario-vael"], mean["mario-ccvae"]
    few, many = mean["mnist3-vael.n10"], mean["mnist3-ccvae.n1000"]
    swaps = [swapped(m) for m in results[results["experiment"] == "mnist-vael"]["confusion"]]
    worst_taught = results[results["experiment"] == "mnist-vael.eq15"]["concept_accuracy"].min()
    quick = set(results["profile"]) != {"paper"}
    mnist_aids, mario_aids = ("9, 10, 11", "2, 10, 11, 12") if quick else ("9", "2")
    baseline = "; for CCVAE also 4" + ", 13" * quick
    rows = [
        (
            "1. VAEL draws a given sum better than CCVAE",
            "VAEL's m_gen is 0.8 or more, and 0.1 or more above CCVAE's",
            f"{vael['m_gen']:.3f} against {ccvae['m_gen']:.3f}",
            vael["m_gen"] >= max(0.8, ccvae["m_gen"] + 0.1),
            mnist_aids + baseline,
        ),
        (
            "2. It draws for three unseen operations",
            "With Eq. 15, m_gen is 0.9 or more on each",
            ", ".join(f"{taught[key]:.3f}" for key in OPERATIONS),
            min(taught[key] for key in OPERATIONS) >= 0.9,
            f"6, {mnist_aids}",
        ),
        (
            "3. Sums alone may swap the positions, and 100 labelled images mend that",
            "Some seed swaps; with Eq. 15 every seed reads 0.9 of the digits",
            f"{sum(swaps)} of {len(swaps)} swapped; worst seed with Eq. 15 {worst_taught:.3f}",
            any(swaps) and worst_taught >= 0.9,
            f"6, {mnist_aids}",
        ),
        (
            "4. It follows the shortest path and keeps the scenery",
            "0.9 of paths are wholly right, and the next frame's pixel error is under 0.1",
            f"{walker['paths']:.3f}; {walker['next_frame_error']:.3f}",
            walker["paths"] >= 0.9 and walker["next_frame_error"] < 0.1,
            f"{mario_aids}; paths as in 7",
        ),
        (
            "5. CCVAE reconstructs the scenery and loses the agent",
            "Its pixel error is under 0.1, and the judge finds the agent in under half its frames",
            f"{rival['mean_absolute_error']:.3f}; {rival['agent_kept']:.3f}",
            rival["mean_absolute_error"] < 0.1 and rival["agent_kept"] < 0.5,
            mario_aids + baseline,
        ),
        (
            "6. CCVAE needs about 3,000 images a pair to match VAEL with 10",
            "With 1,000 a pair, CCVAE is still behind on both m_class and m_gen",
            f"m_class {many['m_class']:.3f} against VAEL's {few['m_class']:.3f}; "
            f"m_gen {many['m_gen']:.3f} against {few['m_gen']:.3f}",
            many["m_class"] < few["m_class"] and many["m_gen"] < few["m_gen"],
            mnist_aids + baseline,
        ),
        (
            "7. The judges reach 0.97 and 1.0",
            "Their test accuracies round to those, or higher",
            f"{vael['judge_accuracy']:.4f} and {walker['judge_accuracy']:.4f}",
            vael["judge_accuracy"] >= 0.965 and walker["judge_accuracy"] >= 0.995,
            "8",
        ),
        _cost_claim(results),
    ]
    words = {True: "reproduced", False: "not reproduced", None: "not testable at this budget"}
    return pd.DataFrame(
        [(*row[:3], words[row[3]], row[4]) for row in rows],
        columns=["Claim", "Criterion", "Measured", "Verdict", "Deviations needed"],
    )


def _cost_claim(results: pd.DataFrame) -> tuple[str, str, str, bool | None, str]:
    claim = "8. 100 epochs take 75 minutes and 2 GB, or 90 minutes and 2.8 GB"
    criterion = "The paper profile on a GPU needs at most a quarter more than that"
    own = results[results["experiment"].isin(["mnist-vael", "mario-vael"])]
    if set(own["profile"]) != {"paper"} or "peak_gpu_bytes" not in own:
        return claim, criterion, "no such run", None, ""
    cost = own.groupby("task")[["train_seconds", "peak_gpu_bytes"]].mean().loc[["mnist", "mario"]]
    used = cost.to_numpy() / [60, 1e9]
    measured = "; ".join(f"{minutes:.0f} minutes and {size:.1f} GB" for minutes, size in used)
    return (
        claim,
        criterion,
        measured,
        bool((used <= 1.25 * np.array([[75, 2], [90, 2.8]])).all()),
        "9",
    )


def swapped(confusion: list[list[int]]) -> bool:
    """Whether most digits are read correctly, but in the other slot."""
    counts = np.array(confusion)
    return bool(np.roll(counts, len(counts) // 2, 1).trace() > 0.8 * counts.sum() / 2)


def published(results: pd.DataFrame) -> dict[str, str]:
    """The tables of the README and of docs/results.md, as Markdown, from all of results/."""
    quick, paper = (results[results["profile"] == name] for name in ("quick", "paper"))
    scores = ["m_class", "concept_accuracy", "m_gen", "m_gen_strong", "mean_absolute_error"]
    budget = ["epochs", "cpu_seconds"]
    long_sums = quick[quick["task"] == "mnist-long"]
    tables = {
        "headline": (headline(quick), quick[quick["experiment"].isin(HEADLINE)]),
        "verdicts": (verdicts(quick), quick[quick["experiment"].isin(CLAIMS)]),
        "targets": (targets(quick), quick[quick["experiment"].isin([t[0] for t in TARGETS])]),
        "quality": (_listed(quality(quick)), quick[quick["experiment"].isin(HEADLINE[:3])]),
        "long_sums": (_listed(means(long_sums, [*scores[:3], *budget])), long_sums),
        "full_width": (_listed(means(paper, [*scores, *budget])), paper),
    }
    return {
        name: f"{markdown(table)}\n\n*{stamp(rows)} · {' and '.join(rows['hardware'].unique())}*"
        for name, (table, rows) in tables.items()
    }


def _listed(table: pd.DataFrame) -> pd.DataFrame:
    text = table.map(lambda value: "" if pd.isna(value) else f"{round(value, 3):g}")
    return text.rename_axis("experiment").reset_index()


def markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _spread(values: pd.Series) -> str:
    if values.isna().all():
        return "n/a"
    if len(values) == 1:
        return f"{values.iloc[0]:.3f}"
    return f"{values.mean():.3f} ± {values.std():.3f} ({values.min():.3f})"
