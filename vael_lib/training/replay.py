"""Replaying a training step as a CUDA graph.

A step of the paper's models is hundreds of tiny kernels, which take longer to start than to run.
A graph starts them all at once. It runs no Python, so it suits only a step that no longer changes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from vael_lib.models import elbo, plus
from vael_lib.models.build import MODELS
from vael_lib.models.elbo import Stage
from vael_lib.models.model import Model
from vael_lib.tasks.split import LazySplit, Split

WARM_STEPS = 3  # before the recording, in which torch sets up whatever it makes on first use


def is_steady(model: Model, train: Split, stage: Stage) -> bool:
    """Whether, from this stage on, steps differ only in their rows and their random numbers.

    Of a user's own model or network we cannot know that.
    """
    config = model.config
    ours = type(model) in MODELS.values()
    ours &= not any(network.own_input for network in model.networks().values())
    same_kernels = not (config.compile or model.spec.loose or isinstance(train, LazySplit))
    same_rate = config.optimiser == "adam" and config.schedule == "constant"
    aids_over = elbo.weights(config, stage) == elbo.weights(config)
    aids_over &= plus.share_of_z(config, stage) == 1
    return ours and same_kernels and same_rate and aids_over


class Replay:
    """Stands in for `step(rows)`: it calls it a few times, records it, and replays it from then."""

    def __init__(self, optimiser: torch.optim.Optimizer) -> None:
        self.optimiser, self.calls = optimiser, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, step: Callable[[Tensor], None], rows: Tensor) -> None:
        self.calls += 1
        if self.calls <= WARM_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                step(rows)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_STEPS + 1:
            self.rows = rows.clone()  # where the graph will always look for them
            for group in self.optimiser.param_groups:
                group["capturable"] = True
            with torch.cuda.graph(self.graph, stream=self.stream):
                step(self.rows)
        self.rows.copy_(rows)
        self.graph.replay()
