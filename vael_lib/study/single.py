"""Training one model in this process, as `vael train` does."""

import sys
from pathlib import Path
from typing import Any

from vael_lib.config import Config
from vael_lib.devices import pick_device
from vael_lib.files import out_dir, write_atomically
from vael_lib.runs import jobs
from vael_lib.runs.pool import WORTH_AN_ESTIMATE, duration
from vael_lib.runs.run import Run
from vael_lib.runs.run_folder import folder_of
from vael_lib.study import plots
from vael_lib.tasks.catalog import BUILT_IN, load_task
from vael_lib.training.loop import estimate_seconds, total_steps
from vael_lib.training.profile import Profile, with_settings

TAUGHT_PER_BATCH = 4


def train(
    task: str | Path,
    model: str = "vael",
    *,
    profile: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    device: str = "auto",
    settings: dict[str, Any] | None = None,
) -> Run:
    """Train on a built-in task or a folder. A finished run is reused, and a stopped one goes on."""
    config = configure(Profile(profile).config(task, model, seed), settings or {})
    chosen, data = pick_device(device), load_task(config)
    steps = total_steps(config, data)
    if not jobs.finished(folder_of(config, data, out_dir(out))) and steps >= WORTH_AN_ESTIMATE:
        seconds = estimate_seconds(config, data, chosen)
        print(f"{steps} steps on {chosen}: about {duration(seconds)} in all.", file=sys.stderr)
    run = Run(jobs.complete(config, data, out_dir(out), chosen, progress=True), device)
    for name, draw in ("curves.png", plots.learning_curves), ("samples.png", plots.sample_sheet):
        if not (run.folder / name).exists():
            figure = plots.stamped(
                draw(run), f"{config.profile} profile · {data.source} · seed {config.seed}"
            )
            write_atomically(run.folder / name, plots.render(figure, "png", 150))
    for warning in run.metrics["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    return run


def configure(config: Config, settings: dict[str, Any]) -> Config:
    """Apply a user's settings. A folder's true symbols are used unless those say otherwise."""
    config = with_settings(config, settings)
    if config.task not in BUILT_IN and config.model != "ccvae" and len(load_task(config).taught):
        return config.changed(taught_per_batch=settings.get("taught_per_batch", TAUGHT_PER_BATCH))
    return config
