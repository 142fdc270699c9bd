"""The claims of the paper's appendix, each judged by a criterion that was fixed beforehand."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas import DataFrame as Runs  # of one experiment, a row for each seed

# What a claim rests on, by the names in docs/deviations.md.
DIGITS = ("Bernoulli pixels", "world first")
MARIO = ("own sprites", "Mario's aids")
CCVAE = ("CCVAE's prior", "tuned CCVAE")
DEVIATIONS = {
    "1": (*DIGITS, *CCVAE),
    "1b": (*DIGITS, *CCVAE),
    "1c": ("CCVAE's prior",),
    "2": (*DIGITS, "Eq. 15's batches"),
    "3": (*DIGITS, "Eq. 15's batches"),
    "4": (*MARIO, "one program a path"),
    "4b": ("own sprites", "one program a path"),
    "5": ("own sprites", *CCVAE),
    "5b": ("own sprites", *CCVAE),
    "6": (*DIGITS, *CCVAE, "more steps for small sets"),
    "7": ("judges' details",),
    "8": (*DIGITS, *MARIO),
}
SEEDS = 5  # with fewer, a verdict is only indicative
OPERATIONS = ["m_gen_multiplication", "m_gen_subtraction", "m_gen_power"]

Finding = tuple[str, bool | None]  # what was measured, and whether the criterion is met


def _draws_better(vael: Runs, ccvae: Runs) -> Finding:
    """VAEL's m_gen is 0.8 or more, and 0.1 or more above CCVAE's"""
    own, rival = vael["m_gen"].mean(), ccvae["m_gen"].mean()
    return f"{own:.3f} against {rival:.3f}", own >= max(0.8, rival + 0.1)


def _unseen_rules(taught: Runs) -> Finding:
    """With Eq. 15, m_gen is 0.9 or more on each"""
    scores = taught[OPERATIONS].mean()
    return ", ".join(f"{score:.3f}" for score in scores), scores.min() >= 0.9


def _swaps(vael: Runs, taught: Runs) -> Finding:
    """Some seed swaps; with Eq. 15 every seed reads 0.9 of the digits"""
    swaps, worst = sum(map(swapped, vael["confusion"])), taught["concept_accuracy"].min()
    measured = f"{swaps} of {len(vael)} swapped; worst seed with Eq. 15 {worst:.3f}"
    return measured, swaps > 0 and worst >= 0.9


def _walks(vael: Runs) -> Finding:
    """0.9 of paths are wholly right, and the next frame's pixel error is under 0.1"""
    paths, error = vael[["paths", "next_frame_error"]].mean()
    return f"{paths:.3f}; {error:.3f}", paths >= 0.9 and error < 0.1


def _loses_agent(ccvae: Runs) -> Finding:
    """Its pixel error is under 0.1, and the judge finds the agent in under half its frames"""
    error, kept = ccvae[["mean_absolute_error", "agent_kept"]].mean()
    return f"{error:.3f}; {kept:.3f}", error < 0.1 and kept < 0.5


def _hides_agent(ccvae: Runs) -> Finding:
    """Its pixel error is under 0.1, and under half its pairs show half the agent's contrast"""
    error, visible = ccvae[["mean_absolute_error", "agent_visible"]].mean()
    return f"{error:.3f}; {visible:.3f}", error < 0.1 and visible < 0.5


def _needs_more_data(vael: Runs, ccvae: Runs) -> Finding:
    """With 1,000 a pair, CCVAE is still behind on both m_class and m_gen"""
    few, many = (runs[["m_class", "m_gen"]].mean() for runs in (vael, ccvae))
    parts = (f"{key} {many[key]:.3f} against VAEL's {few[key]:.3f}" for key in few.index)
    return "; ".join(parts), bool((many < few).all())


def _judges(mnist: Runs, mario: Runs) -> Finding:
    """Their test accuracies round to those, or higher"""
    digits, cells = mnist["judge_accuracy"].mean(), mario["judge_accuracy"].mean()
    return f"{digits:.4f} and {cells:.4f}", digits >= 0.965 and cells >= 0.995


def _cost(mnist: Runs, mario: Runs) -> Finding:
    """The paper profile, alone on a GPU, needs at most a quarter more than that"""
    columns = ["train_seconds", "peak_gpu_bytes"]
    both = (runs.reindex(columns=[*columns, "alone"]) for runs in (mnist, mario))
    used = np.array([runs[runs["alone"].eq(True)][columns].mean() for runs in both]) / [60, 1e9]
    if {*mnist["profile"], *mario["profile"]} != {"paper"} or np.isnan(used).any():
        return "no such run", None
    measured = "; ".join(f"{minutes:.0f} minutes and {size:.1f} GB" for minutes, size in used)
    met = bool((used <= 1.25 * np.array([[75, 2], [90, 2.8]])).all())
    return f"{measured}, counting what torch reserved and not CUDA's own memory", met


# A claim, the function that judges it, whose docstring is the criterion, and that one's arguments.
_CLAIMS: dict[str, tuple[Callable[..., Finding], str]] = {
    "1. VAEL draws a given sum better than CCVAE": (_draws_better, "mnist-vael mnist-ccvae"),
    "1b. It does so when trained as Algorithm 1 says": (
        _draws_better,
        "mnist-vael.algorithm1 mnist-ccvae",
    ),
    "1c. It does so with the appendix to the letter": (
        _draws_better,
        "mnist-vael.literal mnist-ccvae.literal",
    ),
    "2. It draws for three unseen operations": (_unseen_rules, "mnist-vael.eq15"),
    "3. Sums alone may swap the positions, and 100 labelled images mend that": (
        _swaps,
        "mnist-vael mnist-vael.eq15",
    ),
    "4. It follows the shortest path and keeps the scenery": (_walks, "mario-vael"),
    "4b. It does so with the appendix to the letter": (_walks, "mario-vael.literal"),
    "5. CCVAE reconstructs the scenery and loses the agent": (_loses_agent, "mario-ccvae"),
    "5b. The agent is lost to the eye": (_hides_agent, "mario-ccvae"),
    "6. CCVAE needs about 3,000 images a pair to match VAEL with 10": (
        _needs_more_data,
        "mnist3-vael.n10 mnist3-ccvae.n1000",
    ),
    "7. The judges reach 0.97 and 1.0": (_judges, "mnist-vael mario-vael"),
    "8. 100 epochs take 75 minutes and 2 GB, or 90 minutes and 2.8 GB": (
        _cost,
        "mnist-vael mario-vael",
    ),
}
_NAMED = dict.fromkeys(name for _, names in _CLAIMS.values() for name in names.split())
LITERAL = [name for name in _NAMED if name.endswith(".literal")]  # only the paper profile has them
JUDGED = [name for name in _NAMED if name not in LITERAL]


def verdicts(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim whose experiments have results, judged on the means over seeds."""
    rows = []
    for claim, (judge, names) in _CLAIMS.items():
        runs = [results[results["experiment"] == name] for name in names.split()]
        if judge is _hides_agent:  # earlier releases' results lack its measure
            runs = [own[own.reindex(columns=["agent_visible"]).notna().all(axis=1)] for own in runs]
        if seeds := min(map(len, runs)):
            measured, met = judge(*runs)
            needed = "" if met is None else _deviations(claim.partition(".")[0], pd.concat(runs))
            rows.append((claim, judge.__doc__, seeds, measured, _verdict(met, seeds), needed))
    columns = ["Claim", "Criterion", "Seeds", "Measured", "Verdict", "Deviations needed"]
    return pd.DataFrame(rows, columns=columns)


def _deviations(number: str, runs: Runs) -> str:
    names = list(DEVIATIONS[number])
    recipes = {profile.partition("+")[0] for profile in runs["profile"]}
    if recipes == {"rehearsal"} and number != "7":
        names.append("a rehearsal's size")
    elif recipes != {"paper"} and number != "7":
        names += ["narrow networks", "one-cycle rate"]
        names += ["Mario's aids"] if "own sprites" in names else []
    return ", ".join(dict.fromkeys(names))


def _verdict(met: bool | None, seeds: int) -> str:
    if met is None:
        return "not testable at this budget"
    if seeds < SEEDS:
        return "indicative: criterion met" if met else "indicative: criterion not met"
    return "reproduced" if met else "not reproduced"


def swapped(confusion: list[list[int]]) -> bool:
    """Whether most digits are read correctly, but in the other slot."""
    counts = np.array(confusion)
    return bool(np.roll(counts, len(counts) // 2, 1).trace() > 0.8 * counts.sum() / 2)
