"""The kit's `deepproblog` model beside the package of that name, on sums of two MNIST digits.

Both sides train the same LeNet from the same first weights, with Adam and the same batches of 32.
The package uses its exact engine and its cache. The sides take turns on one thread, and each stops
when it reads 0.96 of the validation sums, or when its CPU seconds are spent.
"""

import copy
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from deepproblog.engines import ExactEngine
from deepproblog.model import Model
from deepproblog.network import Network
from deepproblog.query import Query
from problog.logic import Constant, Term
from torch import Tensor, nn

from vael_lib import devices
from vael_lib.files import write_json
from vael_lib.models.deepproblog import DeepProbLog
from vael_lib.models.model import Batch
from vael_lib.tasks.catalog import load_task
from vael_lib.tasks.split import Split
from vael_lib.training.profile import Profile

BATCH, RATE, TARGET = 32, 1e-3, 0.96
BUDGET = 120.0  # CPU seconds a side
TURN = {"kit": 0.25, "package": 10.0}  # CPU seconds between two validations
PROGRAM = """
nn(net, [X], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(X, D).
sum(X, Y, S) :- digit(X, A), digit(Y, B), S is A + B.
"""

Step = Callable[[Split], None]


def lenet() -> nn.Module:
    """Without its last layer, which the kit adds."""
    first = nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU()
    second = nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()
    dense = nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()
    return nn.Sequential(*first, *second, nn.Flatten(), *dense).to(
        memory_format=torch.channels_last
    )


def kit_step(model: DeepProbLog) -> Step:
    optimiser = torch.optim.Adam(model.parameters(), RATE, fused=True)

    def step(batch: Split) -> None:
        optimiser.zero_grad()
        model.objective(Batch(batch.images(), batch.labels))[0].backward()
        optimiser.step()

    return step


def package_step(network: nn.Module, tiles: Tensor) -> Step:
    """What the package's own training loop does with a batch."""

    class Tiles:
        def __getitem__(self, key: tuple[Constant]) -> Tensor:
            return tiles[int(key[0])] / 255

    wrapped = Network(nn.Sequential(network, nn.Softmax(1)), "net", batching=True)
    wrapped.optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)
    model = Model(PROGRAM, [wrapped], load=False)
    model.set_engine(ExactEngine(model), cache=True)
    model.add_tensor_source("tiles", Tiles())
    model.train()
    slots = Term("left"), Term("right")

    def query(places: list[int], total: int) -> Query:
        images = (Term("tensor", Term("tiles", Constant(place))) for place in places)
        return Query(Term("sum", *slots, Constant(total)), dict(zip(slots, images, strict=True)))

    def step(batch: Split) -> None:
        queries = list(map(query, batch.index.tolist(), batch.labels.tolist()))
        model.optimizer.zero_grad()
        for result, asked in zip(model.solve(queries), queries, strict=True):
            loss = model.solver.semiring.cross_entropy  # it also runs the backward pass
            loss(result, 1.0, weight=1 / len(queries), q=asked.substitute().query)
        model.optimizer.step()

    return step


@torch.no_grad()
def accuracy(network: nn.Module, split: Split) -> float:
    digits = network(split.images().flatten(0, 1)).argmax(1).view(-1, 2)
    return float((digits.sum(1) == split.labels).float().mean())


def race() -> dict[str, Any]:
    task = load_task(Profile("quick").config("mnist", "deepproblog"))
    torch.manual_seed(0)
    ours = DeepProbLog(task, encoder=lenet(), per_slot=True)
    networks = {"kit": ours.encoder, "package": copy.deepcopy(ours.encoder)}
    steps = {"kit": kit_step(ours), "package": package_step(networks["package"], task.train.tiles)}
    batches = torch.randint(len(task.train), (100_000, BATCH))
    validation = task.val[torch.randperm(len(task.val))[:2000]]
    rows = {side: {"steps": 0, "cpu_seconds": 0.0, "sums": 0.0} for side in steps}
    while racing := [
        s for s, r in rows.items() if r["sums"] < TARGET and r["cpu_seconds"] < BUDGET
    ]:
        side = min(racing, key=lambda side: rows[side]["cpu_seconds"] / TURN[side])
        row, start = rows[side], time.process_time()
        while time.process_time() - start < TURN[side]:
            steps[side](task.train[batches[int(row["steps"])]])
            row["steps"] += 1
        row["cpu_seconds"] += time.process_time() - start
        row["sums"] = accuracy(networks[side], validation)
    for row in rows.values():
        row["pairs_per_second"] = BATCH * row["steps"] / row["cpu_seconds"]
    return rows | {"data": task.source, "deepproblog": version("deepproblog")}


if __name__ == "__main__":
    torch.set_num_threads(1)
    target = Path(__file__).resolve().parent.parent / "results" / "benchmarks" / "deepproblog.json"
    write_json(target, race() | {"provenance": devices.provenance(torch.device("cpu"))})
    print(target.read_text())
