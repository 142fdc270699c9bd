"""Tickets on a speckled ground, from a few boxes to an edit. The pretrained networks are random."""

import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from torch.testing import assert_close

import vael_lib
from vael_lib import VaelError
from vael_lib.extras.objects import cutouts, detector, graft, photo_finder, practice, reader
from vael_lib.extras.objects.counts import Counts
from vael_lib.extras.objects.finder import within
from vael_lib.models import backbone
from vael_lib.randomness import seeded
from vael_lib.runs import familiarity
from vael_lib.study.single import resume
from vael_lib.tasks.folder import load_folder
from vael_lib.tasks.scene import Scene
from vael_lib.tasks.task import program

pytestmark = pytest.mark.xdist_group("photographs")

PROGRAM = program("cards").replace("9, 10, 11, 12, 13, 14", "3, 4").replace("ts(6)", "ts(3)")
HEIGHT, WIDTH = 160, 240
PAPER = 235, 225, 200
TINY = {
    detector.FEATURES: {"embed_dim": 24, "depth": 7, "num_heads": 1, "mlp_ratio": 1},
    reader.PRETRAINED: {"channels": (8, 16, 16, 16), "layers": (1, 1, 1, 1)},
}
TWO = (20, 30, 50, 70, 3), (140, 70, 75, 55, 4)


def picture(*tickets, paper=PAPER, seed=0):
    """Each ticket is (left, top, width, height, worth). One worth 4 has a large black square."""
    pixels = np.random.default_rng(seed).integers(40, 110, (HEIGHT, WIDTH, 3), np.uint8)
    for left, top, width, height, worth in tickets:
        pixels[top : top + height, left : left + width] = paper
        if worth == 4:
            x, y = left + width // 2, top + height // 2
            pixels[y - 14 : y + 14, x - 14 : x + 14] = 20
    return pixels


def box_of(ticket):
    left, top, width, height, _ = ticket
    return [left, top, left + width, top + height]


@pytest.fixture(scope="module")
def tiny_networks():
    create = timm.create_model

    def tiny(name, pretrained, pretrained_cfg_overlay, **options):
        with seeded(0):
            return create(name, **TINY[name], **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", tiny)
        patch.setattr(practice, "WINDOW", 10 * detector.PATCH)
        for name, value in {"VIEWS": 60, "STEPS": (100, 200), "WORK": (168, 168)}.items():
            patch.setattr(photo_finder, name, value)
        detector.pretrained.cache_clear()
        yield
    detector.pretrained.cache_clear()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_networks):
    folder, random = tmp_path_factory.mktemp("tickets"), np.random.default_rng(0)
    labels, boxes = [], []
    for number in range(60):
        tickets = [
            (
                120 * side + random.integers(5, 35),
                random.integers(5, 70),
                *random.integers(50, 80, 2),
            )
            for side in random.permutation(2)[: random.integers(1, 3)]
        ]
        tickets = [(*ticket, random.integers(3, 5)) for ticket in tickets]
        Image.fromarray(picture(*tickets, seed=number)).save(folder / (name := f"{number}.png"))
        split = "test" if number >= 50 else "train"
        labels.append((name, sum(ticket[4] for ticket in tickets), split))
        if number < 10 or split == "test":
            boxes += [(name, *box_of(ticket)) for ticket in tickets]
    labels[20] = ("20.png", 12, "train")  # a wrong label, which needs three tickets
    pd.DataFrame(labels, columns=["image", "label", "split"]).to_csv(
        folder / "labels.csv", index=False
    )
    corners = ["image", "xmin", "ymin", "xmax", "ymax"]
    pd.DataFrame(boxes, columns=corners).to_csv(folder / "boxes.csv", index=False)
    (folder / "program.pl").write_text(PROGRAM)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    settings = {"steps": 150, "width": 4, "validations": 1, "encoder_lr": 0.01, "lr": 0.01}
    return vael_lib.train(folder, "vael-plus", profile="quick", device="cpu", settings=settings)


def test_objects_of_many_shapes_are_found_and_read(run):
    assert run.metrics["objects_found"] == 1 and run.metrics["m_class"] >= 0.9
    reading = run.read([picture(*TWO)])
    assert reading.symbols == [("3", "4", "none")]
    assert (reading.boxes[0] - torch.tensor(list(map(box_of, TWO)))).abs().max() < 12
    assert "resnet18" in (run.folder / "NOTICE.txt").read_text()


def test_no_training_picture_is_dropped_and_a_wrong_label_is_doubted(run, folder):
    task = load_folder(folder)
    assert len(task.train) + len(task.val) == 50 and task.train.left_out is None
    assert list(run.doubts["image"]) == ["20.png"]


def test_a_picture_at_another_resolution_gives_the_same_reading(run):
    large = picture(*TWO).repeat(5, 0).repeat(5, 1)
    small, big = run.read([picture(*TWO)]), run.read([large])
    assert big.symbols == small.symbols
    assert (big.boxes[0] / 5 - small.boxes[0]).abs().max() < 3


def test_an_edit_fits_in_a_real_object_in_the_old_ones_light(run):
    dim = [round(0.85 * value) for value in PAPER]
    before = torch.from_numpy(picture(*TWO, paper=dim)).permute(2, 0, 1) / 255
    after = run.edit(before, "total(6)")
    assert run.predict(after).symbols == ("3", "3", "none")
    assert_close(after[:, 97, 177], torch.tensor(dim) / 255, atol=0.04, rtol=0)  # it was black

    changed = (after != before).any(0)
    changed[within(run.read([before]).boxes[0][1])] = False
    assert not changed.any()
    assert torch.equal(run.edit(before, "total(7)"), before)
    with pytest.raises(VaelError, match="adds and removes none"):
        run.edit(before, "total(10)")


def test_a_huge_object_is_fitted_at_a_smaller_size_and_lands_in_the_same_place(run, monkeypatch):
    before = torch.from_numpy(picture(*TWO).repeat(3, 0).repeat(3, 1)).permute(2, 0, 1) / 255
    every = run._stock._of_symbol
    monkeypatch.setattr(run._stock, "_of_symbol", lambda symbol: every(symbol)[:1])  # the same one
    exact = run.edit(before, "total(8)")
    monkeypatch.setattr("vael_lib.extras.objects.stock.FITTED", 70)
    after, box = run.edit(before, "total(8)"), within(run.read([before]).boxes[0][0])
    assert 0 < (after - exact)[:, *box].abs().mean() < 0.2 * (before - exact)[:, *box].abs().mean()
    after[:, *box] = before[:, *box]
    assert torch.equal(after, before)


def test_a_named_object_is_completed(run):
    after = run.complete(picture(*TWO), "total(8)", missing=[0])
    assert run.predict(after).symbols == ("4", "4", "none")


def test_drawn_pictures_show_real_objects_that_obey_the_evidence(run):
    scenes = run.generate(evidence="total(4)", n=3, like=picture(*TWO))
    assert scenes.shape == (3, 3, HEIGHT, WIDTH)
    assert run.read(scenes, warn=False).labels == ["total(4)"] * 3
    assert (scenes.flatten(1).amin(1) < 0.12).all()  # the square is as black as in a photograph


def test_drawn_pictures_stay_small_where_the_photographs_are_huge(run, monkeypatch):
    monkeypatch.setattr(run._finder, "size", (3000, 4000))
    assert run.generate(evidence="total(3)", n=1).shape == (1, 3, 960, 1280)


def test_without_its_stock_a_run_draws_with_its_decoder(run, tmp_path):
    shutil.copytree(run.folder, tmp_path / "run")
    (tmp_path / "run" / "stock.safetensors").unlink()
    before = torch.from_numpy(picture(*TWO)).permute(2, 0, 1) / 255
    after = vael_lib.load(tmp_path / "run", "cpu").edit(before, "total(6)")
    assert not torch.equal(after, before) and not torch.equal(after, run.edit(before, "total(6)"))


def test_bare_ground_and_a_strip_get_no_answer(run):
    assert run.read([picture()], warn=False).unfamiliar == [True]
    with pytest.raises(VaelError, match="at most 8 times as long"):
        run.predict(picture()[:20])


def test_objects_with_another_pattern_are_unfamiliar(run, folder, tmp_path):
    assert (run.folder / "cloud.safetensors").exists()
    copy, train = shutil.copytree(run.folder, tmp_path / "run"), load_folder(folder).train
    familiarity.remember(run.model, train[:20], copy, train[20:])  # five pictures give wide ranges
    striped = picture(*[(*ticket[:4], 3) for ticket in TWO])
    for left, top, right, bottom in map(box_of, TWO):
        for row in range(top + 6, bottom - 6, 6):
            striped[row : row + 2, left + 6 : right - 6] = 20
    usual, strange = vael_lib.load(copy, "cpu").read([picture(*TWO), striped], warn=False).reasons
    assert not usual and "does not look like their objects" in strange

    (copy / "cloud.safetensors").unlink()
    with pytest.raises(VaelError, match=r"cloud\.safetensors"):
        vael_lib.load(copy, "cpu").read([striped])


def test_a_download_is_announced_with_its_licence(monkeypatch, capsys):
    monkeypatch.delenv("VAEL_OFFLINE")
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: torch.nn.Identity())
    for cached, notices in (None, 1), ("a file", 0):
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, c=cached: c)
        backbone.create(reader.PRETRAINED)
        assert capsys.readouterr().err.count("Its licence is apache-2.0") == notices


def test_a_run_that_began_with_the_small_finder_goes_on_with_it(folder, tmp_path, monkeypatch):
    def stop(step, _):
        raise KeyboardInterrupt

    monkeypatch.setattr("vael_lib.extras.objects.centres.STEPS", 150)
    with monkeypatch.context() as released:
        released.setattr(photo_finder, "suits", lambda _: False)
        shutil.copytree(folder, tmp_path / "old")
        with pytest.raises(KeyboardInterrupt):
            vael_lib.train(tmp_path / "old", profile="smoke", out=tmp_path, callback=stop)
    [begun] = (tmp_path / "runs").glob("old-*")
    assert not resume(begun).model.spec.loose.photographs


def test_offline_the_kit_says_what_it_lacks_and_takes_the_small_finder(folder, monkeypatch, capsys):
    def not_cached(*_, **__):
        raise OSError("offline")

    monkeypatch.setattr("vael_lib.extras.objects.centres.STEPS", 150)
    monkeypatch.setattr(timm, "create_model", not_cached)
    assert not load_folder(folder).loose.photographs
    assert f"{detector.FEATURES} and {reader.PRETRAINED}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("odds", "total", "count"),
    [([3, -1, -4], 7, 2), ([3, 1, -4], 4, 1), ([3, 3, -4], 8, 2), ([6, -6, -6], 12, 1)],
    ids=["a doubtful miss", "a doubtful find", "no doubt", "a wrong label"],
)
def test_a_label_mends_only_a_doubtful_count(odds, total, count):
    counts = Counts(Scene(PROGRAM), [f"total({total})"])
    assert counts.likeliest(torch.tensor(odds).float(), torch.tensor(0)) == count


def test_the_reader_is_told_the_turn_that_it_sees(monkeypatch):
    monkeypatch.setattr(reader, "_noise", lambda tiles, *shape: torch.zeros(len(tiles), *shape))
    tiles, zeros = torch.rand(1, 3, 8, 8).expand(4, -1, -1, -1), torch.zeros(4).long()
    quarters = reader.Changes(torch.arange(4) * reader.DIRECTIONS // 4, zeros, zeros, zeros)
    wanted = torch.stack([tiles[0].rot90(quarter, (1, 2)) for quarter in range(4)])
    assert_close(reader._moved(tiles, quarters), wanted)


@pytest.mark.parametrize(
    ("same_under", "kinds"),
    [((), 192), (("turns",), 24), (("colours",), 16), (("turns", "mirrors", "colours"), 1)],
)
def test_the_reader_is_told_only_of_changes_that_may_matter(same_under, kinds):
    with seeded(0):
        changes = reader.Changes.random(20_000, torch.device("cpu"))
    assert len(changes.told(same_under).unique(dim=0)) == kinds


def test_the_boxes_of_a_varied_view_lie_on_its_objects(tiny_networks, monkeypatch):
    monkeypatch.setattr(practice, "LIGHT", lambda pixels: pixels)
    blank = [(*ticket[:4], 3) for ticket in TWO]
    pixels = torch.from_numpy(picture(*blank)).permute(2, 0, 1)
    example = practice.Example(pixels, torch.tensor(list(map(box_of, TWO))).float())
    with seeded(0):
        views = [practice.view_of(example, example.whole_objects()) for _ in range(30)]
    assert max(len(view.boxes) for view in views) > 2
    for view in views:
        for box in view.boxes:
            assert (view.pixels[0][within(box)] > 135).float().mean() > 0.4


def test_an_outline_follows_a_turned_object_and_a_fit_finds_its_angle():
    corners = np.array([[-20, -35], [20, -35], [20, 35], [-20, 35]], np.float32)
    tilted = corners @ cutouts.turn(0.5).T + 80
    cover = cutouts.mask_of(tilted, (HEIGHT, WIDTH))[..., None]
    scene = (picture() * (1 - cover) + 230 * cover).astype(np.uint8)
    outline = cutouts.outline_of(scene, np.concatenate([tilted.min(0), tilted.max(0)]))
    assert np.abs(cutouts.mask_of(outline, scene.shape) - cover[..., 0]).sum() < 0.08 * 40 * 70
    assert np.abs(graft.fit(corners, outline, np.pi / 4).linear - cutouts.turn(0.5)).max() < 0.1
