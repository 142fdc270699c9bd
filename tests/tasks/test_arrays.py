import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from vael_lib import Circuit, Limits, VaelError
from vael_lib.tasks.folder import load_folder
from vael_lib.tasks.own import loader
from vael_lib.tasks.task import UNKNOWN, Task, program

SUM = "sum_of_three_values"
DIGITS = np.array([(n % 3, n // 3 % 3) for n in range(30)])
LABELS = DIGITS.sum(1)
IMAGES = np.random.RandomState(0).randint(0, 256, (30, 8, 16), dtype=np.uint8)
IMAGES[:, 0, ::8] = DIGITS  # each slot's first pixel
FEW = np.where(np.arange(30)[:, None] < 3, DIGITS, np.nan)


def shown(split):
    return (split.images()[:, :, 0, 0, 0] * 255).round().long()


@pytest.fixture(scope="module")
def task():
    return Task.from_arrays(IMAGES, LABELS, SUM, FEW)


def test_arrays_give_the_task_of_the_same_folder(task, tmp_path):
    (tmp_path / "images").mkdir()
    for n, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / "images" / f"{n}.png")
    table = pd.DataFrame(FEW, columns=["symbol_0", "symbol_1"])
    table.assign(label=LABELS).to_csv(tmp_path / "labels.csv", index_label="image")
    (tmp_path / "program.pl").write_text(program(SUM))
    assert load_folder(tmp_path).checksum == task.checksum
    assert torch.equal(shown(task.train).sum(1), task.train.labels)
    assert len(task.taught) == 3 and not task.open_labels and task.layout is None


@pytest.mark.parametrize(
    ("images", "labels", "symbols"),
    [
        (torch.tensor(IMAGES)[:, None] / 255, torch.tensor(LABELS)[:, None], torch.tensor(FEW)),
        (IMAGES[..., None], LABELS.astype(np.float32), pd.DataFrame(FEW).astype("Int64")),
        (IMAGES, pd.Series(LABELS, range(30, 0, -1)), [*DIGITS[:3], *[(None, "")] * 27]),
        ([Image.fromarray(image) for image in IMAGES], [f"sum({n})" for n in LABELS], FEW),
    ],
)
def test_forms_of_arrays(task, images, labels, symbols):
    assert Task.from_arrays(images, labels, SUM, symbols, name="other").checksum == task.checksum


def test_a_circuit_brings_its_limits(task):
    circuit = Circuit(program(SUM), Limits(seconds=77))
    other = Task.from_arrays(IMAGES, LABELS, circuit, FEW)
    assert (other.checksum, other.limits.seconds) == (task.checksum, 77)


def test_large_data_sets_are_read_when_needed(task, monkeypatch):
    monkeypatch.setattr(loader, "MAX_BYTES", 1000)
    dataset = TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))
    lazy = pickle.loads(pickle.dumps(Task.from_dataset(dataset, SUM, FEW)))
    assert lazy.train.tiles.numel() == 0 and lazy.spec == task.spec
    rows = torch.tensor([5, 0, 5])
    part, held = lazy.train.to(torch.device("cpu"))[rows], task.train[rows]
    assert torch.equal(part.images(), held.images()) and torch.equal(part.labels, held.labels)
    assert torch.equal(lazy.test.images(), task.test.images())
    assert replace(lazy).checksum == Task.from_dataset(dataset, SUM, FEW).checksum
    dataset.tensors[0][7, 3, 3] += 1
    assert lazy.checksum != Task.from_dataset(dataset, SUM, FEW).checksum


def test_own_test_set_and_symbols_for_scoring():
    options = {"truth": DIGITS[:20], "test": (IMAGES[20:], LABELS[20:]), "test_truth": DIGITS[20:]}
    task = Task.from_arrays(IMAGES[:20], LABELS[:20], SUM, **options)
    assert [len(task.train), len(task.val), len(task.test), len(task.taught)] == [18, 2, 10, 0]
    assert sorted(shown(task.test).tolist()) == sorted(DIGITS[20:].tolist())
    for split in task.train, task.test:
        assert torch.equal(split.symbols, shown(split))


def test_conjunctions_are_open_labels():
    labels = [f"digit(0,{a}), digit(1,{b})" for a, b in DIGITS]
    task = Task.from_arrays(IMAGES, labels, SUM)
    assert task.open_labels and len(task.labels) == 9
    assert (task.train.symbols == UNKNOWN).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": LABELS[1:]}, "30 images and 29 labels"),
        ({"labels": [9, None, *LABELS[2:]]}, "row 0: .* the label '9'.*\n  row 1: no label"),
        ({"images": IMAGES * 1.0}, r"rows 0, 1, .* has pixels outside \[0, 1\]"),
        ({"images": IMAGES.reshape(30, -1)}, r"shape \[128\]"),
        ({"images": [IMAGES[0, :, :14], *IMAGES[1:]]}, "row 0: the size is 14x8"),
        ({"images": "pictures"}, "a str lacks"),
        ({"images": [], "labels": []}, "must not be empty"),
        ({"symbols": DIGITS.T}, r"shape \[2, 30\], not \[30, 2\]"),
        ({"symbols": DIGITS[::-1]}, "contradict"),
        ({"test": IMAGES}, r"test=\(images, labels\)"),
        ({"test": (IMAGES[:1], [9])}, "test set from row 30.*\n  row 30: "),
        ({"program": "summ"}, "Did you mean 'sum'"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(VaelError, match=message):
        Task.from_arrays(**{"images": IMAGES, "labels": LABELS, "program": SUM} | arguments)


def test_things_that_are_no_data_set():
    with pytest.raises(VaelError, match="a DataLoader lacks"):
        Task.from_dataset(DataLoader(list(IMAGES)), SUM)
    with pytest.raises(VaelError, match=r"not a pair \(image, label\)"):
        Task.from_dataset(list(IMAGES), SUM)
