import numpy as np
import pytest
import torch

import satseg
from satseg.nets.losses import Memory, jaccard_loss
from satseg.training.schedule import Keeper, learning_rate
from tests.helpers import (
    BANDS,
    TINY,
    WEST,
    ground_box,
    prediction,
    prepare,
    roofs,
    utm,
    write_tif,
    write_vectors,
)


def test_tversky_on_paper():
    """1 pixel found, 1 false and 2 missed, with each mistake costing 30 in cross-entropy."""
    logits = torch.tensor([30.0, 30, -30, -30]).view(1, 1, 1, 4)
    targets = torch.tensor([1.0, 0, 1, 1]).view(1, 1, 1, 4)
    for tversky, index in ((0.5, 1 / 4), (0.75, 1 / (1 + 0.5 + 3)), (0.25, 1 / (1 + 1.5 + 1))):
        loss = jaccard_loss(logits, targets, targets * 0 + 1, smoothing_px=1e-9, tversky=tversky)
        assert loss.item() == pytest.approx(22.5 - np.log(index))


def test_memory_has_the_running_value_and_the_batchs_gradient():
    memory, sums = Memory(0.9), torch.tensor([0.0, 10], requires_grad=True)
    memory(torch.tensor([50.0, 100]))
    shared, united = memory(sums)
    (-torch.log(shared / united)).backward()
    assert [shared.item(), united.item()] == pytest.approx([45, 91])
    assert sums.grad.tolist() == pytest.approx([-1 / 45, 1 / 91])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [99]),
        ({"average_share": 0.2}, [89.5]),
        ({"snapshots": 2}, [50, 99]),
        ({"snapshots": 2, "average_share": 0.2}, [44.5, 94.5]),
    ],
)
def test_the_weights_that_are_kept(settings, expected):
    network = torch.nn.BatchNorm2d(1)
    keeper = Keeper(network, satseg.Config(**settings))
    for step in range(100):
        network.weight.data[:] = network.running_mean[:] = step
        keeper.watch((step + 0.5) / 100)
    kept = keeper.finish()
    assert [n["weight"].item() for n in kept] == pytest.approx(expected)
    assert [n["running_mean"].item() for n in kept] == pytest.approx(expected)


def test_each_snapshot_has_a_whole_schedule():
    one, three = satseg.Config(), satseg.Config(snapshots=3)
    for cycle in range(3):
        assert learning_rate(three, (cycle + 0.4) / 3) == pytest.approx(learning_rate(one, 0.4))


@pytest.mark.parametrize(("frozen_share", "stays"), [(1, True), (0.5, False)])
def test_a_frozen_encoder_stays_while_the_decoder_learns(
    frozen_share, stays, town_data, town_run, town_model
):
    model = satseg.train(
        town_data, validation="c", start_from=town_run, frozen_share=frozen_share, **TINY
    )
    before, after = (dict(m.members[0].network.named_parameters()) for m in (town_model, model))
    assert torch.equal(before["down.0.0.weight"], after["down.0.0.weight"]) == stays
    assert not torch.equal(before["up.0.0.weight"], after["up.0.0.weight"])


def test_fine_tuning_keeps_what_is_known_by_class_name(town, town_run, tmp_path):
    boxes = [ground_box(90, 90, 94, 94), *(ground_box(*box) for box in roofs(0)[1])]
    labels = write_vectors(tmp_path / "l.gpkg", boxes, kind=["pond"] + ["roof"] * 9)
    data = satseg.open_dataset(town / "images/a.tif", labels=labels, class_field="kind")
    model = satseg.train(data, validation="none", start_from=town_run, steps=2, patch_px=32)
    assert (model.classes, model.spec.members[0].width) == (("pond", "roof"), 4)
    assert satseg.score(model.predict(data["a"]), data).classes["roof"].jaccard > 0.8
    with pytest.raises(satseg.SatsegError, match="keeps the width of its model"):
        satseg.train(data, validation="none", start_from=town_run, width=8)


def test_what_the_parent_learnt_from_is_not_passed_off_as_held_out(town_data, town_run):
    model = satseg.train(town_data, validation="a", start_from=town_run, **TINY)
    assert model.score.is_training_ground
    assert model.role(town_data["a"]) == "train"


@pytest.fixture
def partly_labelled(tmp_path):
    """`a` and `b` are labelled, `far` is not, and `over` shows half of `b` again."""
    for name, east in (("a", 0), ("b", 1000), ("far", 2000), ("over", 1048)):
        write_tif(
            tmp_path / f"images/{name}.tif",
            roofs(0)[0],
            transform=utm(west=WEST + east),
            names=BANDS,
        )
    for name, east in (("a", 0), ("b", 1000)):
        boxes = [ground_box(x0 + east, y0, x1 + east, y1) for x0, y0, x1, y1 in roofs(0)[1]]
        write_vectors(tmp_path / f"labels/{name}.gpkg", boxes)
    return satseg.open_dataset(
        tmp_path / "images", labels=tmp_path / "labels/{id}.gpkg", class_name="roof"
    )


def save_prediction(data, scene, values, folder, name="roof"):
    grid = data[scene].grid
    prediction({name: values}, transform=grid.transform, crs=grid.crs).save(folder / f"{scene}.tif")
    return folder


def test_pseudo_labels_use_confident_pixels_in_their_share(partly_labelled, tmp_path):
    chances = np.tile(np.repeat(np.float32([0.02, 0.3, 0.8, 0.95]), 24), (96, 1))
    pred = save_prediction(partly_labelled, "far", chances, tmp_path / "pred")
    setup, _ = prepare(partly_labelled, pseudo={"far": None}, pseudo_labels=pred)
    ground = setup.grounds[-1]
    target, weight = ground.labels(ground.grid.window, np.ones((96, 96), bool))[:, 0, ::24]
    assert (target.tolist(), weight.tolist()) == ([0, 0, 0, 255], [255, 0, 0, 255])
    images = [setup.sampler.draw(index).image for index in range(1000)]
    assert np.mean(np.equal(images, 2)) == pytest.approx(0.25, abs=0.04)


def test_pseudo_labels_keep_off_held_out_ground(partly_labelled, tmp_path):
    def trained(value):
        chances = np.zeros((96, 96), np.float32)
        chances[:, : 48 + 32] = value  # the ground of `b`, and the gap
        for scene in ("b", "over"):
            pred = save_prediction(partly_labelled, scene, chances, tmp_path / "pred")
        return satseg.train(
            partly_labelled, validation="b", pseudo_labels=pred, **TINY | {"steps": 8}
        )

    model = trained(0)
    assert model.id == trained(1).id
    assert model.id != satseg.train(partly_labelled, validation="b", **TINY | {"steps": 8}).id
    assert [model.role(scene) for scene in partly_labelled.values()] == [
        "train",
        "validation",
        "new",
        "train",
    ]


@pytest.mark.parametrize(
    ("scene", "values", "name", "message"),
    [
        ("a", np.zeros((96, 96), np.float32), "roof", "no prediction for an unlabelled scene"),
        ("far", np.zeros((96, 96), bool), "roof", "without --masks"),
        ("far", np.zeros((96, 96), np.float32), "tree", "it lacks roof"),
        ("far", np.zeros((48, 48), np.float32), "roof", "not on the grid"),
    ],
)
def test_unfit_pseudo_labels_are_refused(scene, values, name, message, partly_labelled, tmp_path):
    pred = save_prediction(partly_labelled, scene, values, tmp_path / "pred", name)
    with pytest.raises(satseg.SatsegError, match=message):
        satseg.train(partly_labelled, validation="b", pseudo_labels=pred, **TINY)


@pytest.mark.parametrize(("fresh", "expected"), [(False, [7, 10]), (True, [7, 4])])
def test_fresh_snapshots_start_again_from_the_first_weights(fresh, expected):
    network = torch.nn.BatchNorm2d(1)  # its weight starts at 1
    keeper = Keeper(network, satseg.Config(snapshots=2, fresh_snapshots=fresh))
    for step in range(9):
        network.weight.data += 1
        keeper.watch(step / 10)
    assert [kept["weight"].item() for kept in keeper.finish()] == expected


def test_a_pause_over_a_whole_cycle_keeps_no_untrained_snapshot():
    network = torch.nn.BatchNorm2d(1)
    keeper = Keeper(network, satseg.Config(snapshots=3, fresh_snapshots=True))
    for progress in (0.1, 0.7, 0.9):
        network.weight.data += 1
        keeper.watch(progress)
    assert [kept["weight"].item() for kept in keeper.finish()] == [3, 3, 2]
