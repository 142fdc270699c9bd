"""Discs and rings on paper, labelled with their worth: from no boxes to an edited picture."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.testing import assert_close

import vael_lib
from vael_lib import Task, VaelError
from vael_lib.extras.folders.doubts import left_out
from vael_lib.extras.objects import centres, collage, found, small_finder, teaching
from vael_lib.extras.objects import data as loose
from vael_lib.extras.objects.relief import relief
from vael_lib.extras.objects.scattered import scenes as digit_scenes
from vael_lib.extras.objects.split import match
from vael_lib.extras.objects.stored import load_finder
from vael_lib.extras.objects.teaching import teach
from vael_lib.randomness import seeded
from vael_lib.study import plots
from vael_lib.tasks.folder import read_split
from vael_lib.tasks.task import program

PROGRAM = program("dice").replace("1, 2, 3, 4, 5, 6", "1, 2").replace("objects(25)", "objects(3)")
PROGRAM = "\n".join(line for line in PROGRAM.splitlines() if "same_under" not in line)
SIDE, RADIUS, PAPER = 64, 6, 220


def picture(*coins):
    """Each coin is (x, y, worth). A disc is worth 1, and a ring 2."""
    y, x = np.mgrid[:SIDE, :SIDE] + 0.5
    pixels = np.full((SIDE, SIDE), PAPER, np.uint8)
    for across, down, worth in coins:
        distance = np.hypot(x - across, y - down)
        pixels[(distance < RADIUS) & (distance >= 3.5 * (worth - 1))] = 40
    return pixels


def boxes(coins):
    return np.array([[x - RADIUS, y - RADIUS, x + RADIUS, y + RADIUS] for x, y, _ in coins])


def scatter(count, seed):
    random, scenes = np.random.default_rng(seed), []
    for _ in range(count):
        cells = random.permutation(9)[: random.integers(1, 4)]
        places = np.stack([cells % 3, cells // 3], 1) * 19 + random.uniform(10, 16, (len(cells), 2))
        scenes.append(sorted((x, y, int(random.integers(1, 3))) for x, y in places))
    return scenes


def data(scenes):
    return [picture(*own) for own in scenes], [sum(coin[2] for coin in own) for own in scenes]


@pytest.fixture(scope="module")
def task():
    test = scatter(20, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(centres, "STEPS", 100)
        return Task.from_arrays(
            *data(scatter(100, 0)), PROGRAM, test=data(test), test_boxes=list(map(boxes, test))
        )


@pytest.fixture(scope="module")
def run(task):
    settings = {"steps": 150, "width": 8, "batch_size": 12, "validations": 1, "w_rec": 0.5}
    return vael_lib.train(task, "vael-plus", profile="quick", device="cpu", settings=settings)


THREE = (12, 40, 2), (30, 14, 1), (50, 44, 1)


def test_a_plain_background_needs_no_boxes_and_scores_go_by_place(run):
    assert run.metrics["objects_found"] == run.metrics["count_accuracy"] == 1
    assert run.metrics["false_finds"] == 0 and run.metrics["m_class"] >= 0.9


def test_objects_are_read_from_left_to_right_with_their_boxes(run):
    reading = run.read([picture(*THREE), picture()])
    assert reading.labels == ["total(4)", "total(0)"]
    assert reading.symbols == [("2", "1", "1"), ("none",) * 3]
    middles = reading.boxes[0].view(3, 2, 2).mean(1)
    assert (middles - torch.tensor(THREE)[:, :2]).abs().max() < 2.5


def test_more_objects_than_slots_need_a_larger_program(run, capsys):
    four = picture(*THREE, (52, 12, 2))
    assert run.read([four, picture(*THREE)]).unfamiliar == [True, False]
    assert "Give it objects(4) or more" in capsys.readouterr().err
    with pytest.raises(VaelError, match=r"shows 4 objects.*objects\(4\)"):
        run.edit(four, "total(3)")
    assert run.predict(four, PROGRAM.replace("objects(3)", "objects(5)")).label == "total(6)"


@pytest.mark.parametrize(
    ("scale", "side", "problem"),
    [(1, SIDE, ""), (0.6, SIDE, "smaller"), (1.6, SIDE, "larger"), (2, 2 * SIDE, "")],
    ids=["as trained", "from afar", "from near", "at twice the resolution"],
)
def test_objects_of_an_unpractised_size_are_doubted(task, monkeypatch, scale, side, problem):
    spots = torch.tensor([[x, y, scale * task.finder.side] for x, y, _ in THREE])
    monkeypatch.setattr(task.finder, "locate", lambda *_: [spots])
    seen = task.finder.find(torch.zeros(1, side, side).byte(), task.spec.map, "A picture")
    assert problem in seen.problem and bool(seen.problem) == bool(problem)


def test_an_edit_changes_one_object_and_no_other_pixel(run):
    before = torch.from_numpy(picture(*THREE))[None] / 255
    after = run.edit(before, "total(3)")
    assert run.predict(after).symbols == ("1", "1", "1")
    rows, columns = (after != before)[0].nonzero().T
    left, top, right, bottom = run.read([before]).boxes[0][0]
    assert left <= columns.min() and columns.max() < right
    assert top <= rows.min() and rows.max() < bottom
    assert torch.equal(run.edit(before, "total(4)"), before)


def test_an_edit_keeps_the_count_where_it_can_and_refuses_where_it_cannot(run):
    two_discs = picture((16, 16, 1), (44, 44, 1))
    assert run.predict(run.edit(two_discs, "total(4)")).symbols == ("2", "2", "none")
    with pytest.raises(VaelError, match="adds and removes none"):
        run.edit(two_discs, "total(6)")


def test_drawn_scenes_obey_the_evidence_and_show_no_squares(run):
    scenes = run.generate(evidence=["count(2)", "total(3)"], n=6)
    assert scenes.shape == (6, 1, SIDE, SIDE)
    assert [sorted(own) for own in run.read(scenes).symbols] == [["1", "2", "none"]] * 6
    paper = (scenes - PAPER / 255).abs() < 0.03
    assert paper.float().mean() > 1 - 2 * np.pi * (RADIUS + 2) ** 2 / SIDE**2


def test_the_finds_are_described_and_drawn(task):
    assert "blobs on a plain background" in found.describe_found(task)
    figure = found.draw_found(task)
    shown = [int(axes.get_title("left").split()[-2]) for axes in figure.axes[::2]]
    assert shown == [len(axes.patches) for axes in figure.axes[::2]] and min(shown) >= 1
    assert plots.render(figure, "png", 20).startswith(b"\x89PNG")


def test_a_reading_is_drawn_on_the_whole_picture(run):
    wide = np.pad(picture(*THREE), [(0, 0), (0, 2 * SIDE)], constant_values=PAPER)
    [axes] = found.draw_read([wide], ["$1 $2"], run.read([wide])).axes
    assert axes.get_xlim() == (0, 3 * SIDE) and axes.get_ylim() == (SIDE, 0)
    assert [tag.get_text() for tag in axes.texts] == ["2", "1", "1"]


def test_a_picture_whose_label_cannot_hold_is_left_out_and_named(task, monkeypatch):
    monkeypatch.setattr(loose, "finder_for", lambda *_: task.finder)
    pictures, totals = data(scatter(12, 2))
    three_coins_worth_one = [*pictures, picture(*THREE)], [*totals, 1]
    held_out = data(scatter(2, 3))
    with_boxes = [*[None] * 12, boxes(THREE)]  # which keep it out of the validation split
    slip = Task.from_arrays(*three_coins_worth_one, PROGRAM, boxes=with_boxes, test=held_out)
    assert 12 not in slip.train.origins
    [doubt], _ = left_out(slip)
    assert (doubt.image, doubt.label, doubt.probability) == (12, "total(1)", 0)
    assert "were found: row 12. Check the program" in found.describe_found(slip)
    assert "Give boxes" in found.describe_found(slip)
    unnamed = replace(slip.train, left_out=replace(slip.train.left_out, origins=None))
    assert "were found. Check the program" in found.describe_found(replace(slip, train=unnamed))


def test_new_pictures_are_cut_by_a_stored_finder_and_scored_against_their_boxes(run):
    finder = load_finder(run.folder / "finder.safetensors", run.model.spec.loose)
    right, misplaced = (
        read_split(run.model.spec, finder, [picture(*THREE)], [4], boxes=[boxes(THREE) + slip])
        for slip in (0, 7)
    )
    assert right.finds() == {"count_accuracy": 1, "objects_found": 1, "false_finds": 0}
    assert misplaced.finds() == {"count_accuracy": 1, "objects_found": 0, "false_finds": 3}
    assert right.checksum() != misplaced.checksum()


def test_an_interrupted_finder_says_that_it_is_not_saved(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(teaching, "teach", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Task.from_arrays(*data(scatter(6, 4)), PROGRAM)
    assert "is not saved" in capsys.readouterr().err


def test_large_objects_shrink_until_they_fit_into_a_drawn_picture():
    habits = collage.Habits(torch.zeros(1, 4, 4), torch.ones(16, 16), sides=torch.tensor([0.7]))
    dot = torch.zeros(1, 1, 16, 16)
    dot[..., 7:9, 7:9] = 1
    with seeded(0):
        scene = collage.scene(dot.expand(5, -1, -1, -1), habits, (100, 75), turns=False)
        assert ndimage.label(scene[0] > 0.5)[1] == 5
        with pytest.raises(VaelError, match="200 objects do not fit"):
            collage.scene(dot.expand(200, -1, -1, -1), habits, (100, 75), turns=False)


def test_a_picture_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(small_finder, "MAX_PIXELS", 1000)
    with pytest.raises(VaelError, match="The finder takes pictures with the area of at most"):
        run.predict(picture(*THREE))


def test_a_busy_background_asks_for_boxes():
    pictures = torch.from_numpy(np.stack(data(scatter(12, 0))[0]))[:, None]
    pictures[..., 2:5, :] = 0  # the edge of a table
    with pytest.raises(VaelError, match=r"not plain in 12 of the 12.*Give boxes"):
        teach(pictures.__getitem__, [None] * 12, turns=False, steps=2)


def test_a_true_box_matches_one_find_at_most():
    finds = torch.tensor([[11.0, 40], [13, 40], [30, 22], [50, 44]])
    mine, true = match(finds, torch.from_numpy(boxes(THREE)))
    assert true.tolist() == [0, 2] and mine.tolist() in ([0, 3], [1, 3])


def test_a_relief_is_the_same_in_other_colours():
    tile = torch.from_numpy(picture((16, 16, 2))[:32, :32]) / 255
    red = torch.stack([tile, tile / 3, tile / 3])[None]
    assert relief(red).std() > 0.1
    assert_close(relief(1 - red[:, [1, 2, 0]]), relief(red), atol=1e-3, rtol=0)


def test_the_shipped_dice_are_drawn_read_and_changed_in_their_own_colours():
    dice, faces = vael_lib.load("dice-vael-plus", "cpu"), ("6", "1", "3", "2", "none")
    [scene] = dice.generate(evidence=[f"die({n}, {face})" for n, face in enumerate(faces)], n=1)
    reading = dice.read([scene])
    assert reading.symbols[0][:5] == faces
    edited = dice.edit(scene, "total(17)")  # only the 1 can give five more
    assert dice.predict(edited).symbols[:5] == ("6", "6", "3", "2", "none")
    left, top, right, bottom = reading.boxes[0][1].round().long()
    before, after = (each[:, top:bottom, left:right].flatten(1) for each in (scene, edited))
    assert (after != before).sum() == (edited != scene).sum()
    assert (after - before).abs().median() < 0.03


def test_scattered_scenes_keep_their_digits_apart_and_add_them_up():
    made = digit_scenes("test", 30, 5, 5)
    photos = made.photos(boxed=True)
    assert photos.labels.tolist() == [int((shown - 1).sum()) for shown in photos.shown]
    assert min(torch.pdist(corners.float()).min() for corners in made.corners) >= 16
