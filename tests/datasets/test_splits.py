import numpy as np
import pytest
import shapely

import satseg
from tests.helpers import WEST, ground_box, utm, write_tif, write_vectors


def strip_of_scenes(folder, easts, size=200):
    for east in easts:
        write_tif(
            folder / f"images/{east}.tif",
            np.ones((size, size), np.uint8),
            transform=utm(west=WEST + east),
        )
    boxes = [
        ground_box(east + x, y, east + x + 9, y + 9)
        for east in easts
        for x in range(0, size, 40)
        for y in range(0, size, 40)
    ]
    return satseg.open_dataset(folder / "images", labels=write_vectors(folder / "l.gpkg", boxes))


def ground(data, regions):
    parts = [
        [data[i].grid.footprint] if region is None else region for i, region in regions.items()
    ]
    return shapely.union_all(np.concatenate(parts))


@pytest.mark.parametrize("easts", [[0], [0, 200, 400], [0, 150]])
def test_one_scene_or_adjoining_ones_are_split_into_blocks_with_a_gap(easts, tmp_path):
    data = strip_of_scenes(tmp_path, easts)
    split = data.split()
    train, validation = ground(data, split.train), ground(data, split.validation)
    whole = ground(data, dict.fromkeys(data)).area
    assert round(train.distance(validation), 6) >= 7
    assert 0.1 < validation.area / whole < 0.35
    assert train.area / whole > 0.45


def test_scenes_that_adjoin_stay_together(tmp_path):
    data = strip_of_scenes(
        tmp_path, [east + step for east in range(0, 5000, 1000) for step in (0, 200)]
    )
    split = data.split()
    first, second = sorted(map(int, split.validation))
    assert second - first == 200
    assert list(split.train.values()) == [None] * 8


def test_training_keeps_off_the_ground_of_a_named_validation_scene(tmp_path):
    data = strip_of_scenes(tmp_path, [0, 150])
    assert ground(data, data.split("150").train).equals(ground_box(0, 0, 150 - 32, 200))


def test_a_class_of_one_scene_is_kept_for_training(tmp_path):
    easts = range(0, 5000, 1000)
    strip_of_scenes(tmp_path, easts, size=20)
    for rare in easts:
        boxes = [ground_box(east, 0, east + 9, 9) for east in (*easts, rare)]
        labels = write_vectors(tmp_path / "l.gpkg", boxes, kind=["common"] * 5 + ["rare"])
        assert (
            str(rare)
            in satseg.open_dataset(tmp_path / "images", labels=labels, class_field="kind")
            .split()
            .train
        )


def test_none_and_bad_choices(town_data):
    assert town_data.split("none").validation == {}
    with pytest.raises(satseg.SatsegError, match="leave no ground"):
        town_data.split("a,b,c")
    with pytest.raises(satseg.SatsegError, match="unknown labelled scene 'd'"):
        town_data.split("d")


def test_chips_placed_without_a_crs_still_share_ground(tmp_path):
    for east in (0, 16):
        write_tif(
            tmp_path / f"{east}.tif",
            np.ones((64, 64), np.uint8),
            transform=utm(west=WEST + east),
            crs=None,
        )
    data = satseg.open_dataset(
        tmp_path, labels=write_vectors(tmp_path / "l.gpkg", [ground_box(0, 0, 70, 9)], crs=None)
    )
    with pytest.raises(satseg.SatsegError, match="leave no ground"):
        data.split("16")


@pytest.mark.parametrize("easts", [[0], [0, 150, 350], range(0, 7000, 1000)])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_folds_share_out_the_training_ground_and_keep_their_distance(easts, count, tmp_path):
    data = strip_of_scenes(tmp_path, easts)
    outer = data.split()
    folds = data.divider(outer.train).splits([1 / count] * count, "")
    held, whole = [ground(data, fold.validation) for fold in folds], ground(data, outer.train)
    assert shapely.union_all(held).symmetric_difference(whole).area < 1e-6
    for fold, own in zip(folds, held, strict=True):
        assert 0.4 < own.area * count / whole.area < 2
        assert ground(data, fold.train).distance(own) >= 5
        assert whole.covers(ground(data, fold.train))


def test_folds_of_the_real_dstl_tiles_keep_twins_and_neighbours_together(real_data):
    data = satseg.open_dataset(real_data / "dstl-coarse")
    folds = data.divider(dict.fromkeys(data.labelled_ids)).splits([0.2] * 5, "")
    fold_of = {i: number for number, fold in enumerate(folds) for i in fold.validation}
    assert sorted(fold_of) == data.labelled_ids
    assert fold_of["6110_3_1"] == fold_of["6140_3_1"]
    assert fold_of["6100_1_3"] == fold_of["6100_2_3"]
