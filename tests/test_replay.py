"""A step is replayed as a CUDA graph once it is steady, and then learns as a plain one does."""

import pytest
import rigs
import torch
from torch import nn

from vael_lib.files import read_tensors
from vael_lib.models import plus
from vael_lib.models.build import build_model
from vael_lib.models.elbo import Stage
from vael_lib.models.vael import VAEL
from vael_lib.runs.jobs import Job
from vael_lib.tasks.catalog import load_task
from vael_lib.training.loop import Trainer
from vael_lib.training.profile import Profile
from vael_lib.training.replay import WARM_STEPS, is_steady

CUDA = torch.device("cuda")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def small(experiment, **changes):
    """The paper profile's recipe, narrow and on few images."""
    size = {"width": 4, "data_fraction": 0.02, "full_data_only": False, "val_images": 32}
    return Profile("paper").experiment(experiment).changed(**size | changes)


def steady(config, step, **own):
    task = load_task(config)
    return is_steady(build_model(config, task.spec, **own), task.train, Stage(step, 20_000))


@pytest.mark.parametrize(
    ("changes", "first"),
    [({}, 2100), ({"w_balance": 1.0, "balance_steps": 3000}, 3000)],
    ids=["world first", "balance"],
)
def test_a_step_is_steady_once_the_aids_have_faded(changes, first):
    config = small("mnist3-vael", **changes)
    found = [steady(config, step) for step in (0, first - 1, first + 1, 19_999)]
    assert found == [False, False, True, True]


@pytest.mark.parametrize(
    "changes", [{"schedule": "one-cycle"}, {"optimiser": "muon"}, {"compile": True}], ids=str
)
def test_some_settings_are_never_replayed(changes):
    assert not steady(small("mnist3-vael", **changes), 10_000)


def test_a_users_code_is_never_replayed():
    class Mine(VAEL):
        pass

    config = small("mnist3-vael")
    assert not steady(config, 10_000, kind=Mine)
    assert not steady(config, 10_000, encoder=nn.Conv2d(1, 2, 3))


@pytest.fixture
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def short(experiment, **changes):
    """It crosses the end of the aids, several epochs, and validations."""
    length = {"steps": 24, "validations": 3, "world_first_within": 10, "balance_steps": 5}
    return small(experiment, **length, mixed_precision=False, data_fraction=0.004, **changes)


@needs_gpu
@pytest.mark.usefixtures("exact_convolutions")
@pytest.mark.parametrize(
    "experiment",
    ["mnist-vael.eq15", "mnist-vael.literal", "mnist-ccvae.plus", "mario-vael", "mario-ccvae"],
)
def test_replayed_steps_learn_as_plain_ones_do(experiment):
    config = short(experiment, prior_components=0, batch_size=8)
    trainers = [Trainer(config, load_task(config), CUDA) for _ in range(2)]
    trainers[0].may_replay = True
    for trainer in trainers:
        trainer.fit()
    replayed, plain = trainers
    assert replayed.replay.calls > WARM_STEPS + 10 and plain.replay is None
    for mine, other in zip(replayed.history, plain.history, strict=True):
        del mine["seconds"], other["seconds"]
        assert mine == pytest.approx(other, rel=1e-3)


@needs_gpu
@pytest.mark.usefixtures("exact_convolutions")
def test_a_replayed_run_resumes_where_it_stopped(tmp_path):
    config = short("mnist3-vael")
    whole, broken = (Job(config, load_task(config), tmp_path / name) for name in ("a", "b"))

    def train(job):
        trainer = job.trainer(CUDA)
        job.train(trainer, job.begin())
        assert trainer.replay.calls > WARM_STEPS
        return read_tensors(job.folder / "weights.safetensors")[0]

    rigs.stop_at(13, lambda: train(broken))
    torch.testing.assert_close(train(broken), train(whole), rtol=1e-3, atol=1e-4)


@needs_gpu
def test_a_patched_kit_is_not_replayed(tmp_path, monkeypatch):
    config = small("mnist3-vael")
    job = Job(config, load_task(config), tmp_path)
    assert job.trainer(CUDA).may_replay
    monkeypatch.setattr(plus, "style", lambda z, config, stage: z * (stage.step % 2))
    assert not job.trainer(CUDA).may_replay
