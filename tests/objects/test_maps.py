"""Targets, views and peaks, each against plain geometry."""

import numpy as np
import pytest
import shapely
import torch

import satseg
from satseg.core.objects import Objects, rectangles
from satseg.core.window import Window
from satseg.nets.d4 import D4
from satseg.nets.maps import AXIS, SHARES, averaged_over_d4
from satseg.nets.patches import Draw, PixelStore
from satseg.tasks import boxes
from satseg.tasks.heat import Marks, Painter
from satseg.tasks.peaks import find_peaks, reach_px
from satseg.vectors.rasterize import Coverage


def bells(centres, shape, sigma=2.0):
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5
    each = [np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / (2 * sigma**2)) for cx, cy in centres]
    return np.max(each, axis=0).astype(np.float32)


def peaks_of(heat, sigma=2.0):
    return find_peaks(heat, heat[:0], Window.covering(heat.shape[1:]), sigma)


def moments(picture):
    """The centre of a bright bar, and the cosine and sine of twice its angle."""
    y, x = np.mgrid[: picture.shape[0], : picture.shape[1]] + 0.5
    centre = np.array([np.average(axis, weights=picture) for axis in (x, y)])
    doubled = np.sum(picture * (x - centre[0] + 1j * (y - centre[1])) ** 2)
    return centre, np.array([doubled.real, doubled.imag]) / abs(doubled)


def test_a_box_survives_its_code():
    random = np.random.default_rng(0)
    centres, sizes = (
        random.uniform(0, 99, (50, 2)),
        random.uniform([5, 5, -4], [60, 60, 4], (50, 3)),
    )
    drawn = rectangles(centres, sizes)
    found = Objects.labelled(drawn, ["a"] * 50)
    again = rectangles(found.centres, boxes.decode(boxes.encode(found.boxes), upright=False))
    assert shapely.area(shapely.symmetric_difference(drawn, again, grid_size=1e-6)).max() < 1e-3


@pytest.mark.parametrize("symmetry", D4)
@pytest.mark.parametrize(("angle", "zoom"), [(0, 1), (0.6, 1.2)])
def test_targets_turn_with_the_picture(symmetry, angle, zoom):
    centre, box, grid = np.array([[44.3, 37.8]]), np.array([[20, 6, 0.4]]), satseg.Grid((80, 80))
    picture = Coverage.of(rectangles(centre, box), grid).read(grid.window)
    store = PixelStore([grid.shape], 1, 0, torch.device("cpu"))
    store.put(0, grid.window, picture[None], np.full((1, 80, 80), 255))
    draw = Draw(0, Window(16, 16, 64, 64), symmetry, angle, zoom)
    seen_centre, seen_axis = moments(store.cut([draw]).inputs[0, 0].float().numpy())
    targets = Painter([Marks(centre, box, np.array([1]))], 2, 2.0)([draw])[0].numpy()
    found = find_peaks(targets[:2], targets[2:5], Window(0, 0, 48, 48), 2.0)
    assert found.slots.tolist() == [1]
    assert found.centres[0] == pytest.approx(seen_centre, abs=0.05)
    length, width, heading = boxes.decode(found.codes, upright=False)[0]
    assert (length, width) == pytest.approx((20 / zoom, 6 / zoom), rel=1e-4)
    assert [np.cos(2 * heading), np.sin(2 * heading)] == pytest.approx(seen_axis, abs=0.02)


def test_eight_views_of_an_axis_agree():
    grid = satseg.Grid((40, 40))
    bar = Coverage.of(rectangles(np.array([[18, 22]]), np.array([[24, 4, 0.3]])), grid)
    tile = torch.from_numpy(bar.read(grid.window))[None, None]

    def network(tiles):
        axis = torch.tensor(moments(tiles[0, 0].numpy())[1])
        return {SHARES: tiles, AXIS: axis[None, :, None, None].expand(1, 2, 40, 40)}

    axis = averaged_over_d4(network, geometric=False)(tile)[AXIS][0, :, 0, 0]
    assert axis.tolist() == pytest.approx([np.cos(0.6), np.sin(0.6)], abs=0.01)


def test_close_neighbours_stay_apart_and_are_placed_within_a_pixel():
    centres = [(10.3, 12.7), (16.4, 12.7), (10.3, 19.0), (30.0, 30.0)]
    found = peaks_of(bells(centres, (40, 40))[None])
    assert len(found.centres) == 4
    assert np.abs(found.centres - centres).max() < 0.25
    assert found.scores[-1] == pytest.approx(1, abs=0.06)


def test_an_object_torn_between_classes_is_one_object():
    bell = bells([(20, 20)], (40, 40))
    found = peaks_of(np.stack([0.4 * bell, 0.45 * bell]))
    assert (found.slots.tolist(), found.scores.tolist()) == ([1], [pytest.approx(0.85, abs=0.06)])


@pytest.mark.parametrize("side", [7, 16, 33])
def test_blocks_find_what_the_whole_does(side):
    random = np.random.default_rng(side)
    on_borders = [(side, side), (2 * side, 50.5), (0, 0), (70, 60)]
    heat = bells([*random.uniform(0, 60, (40, 2)), *on_borders], (60, 70))[None]
    whole, found = Window(0, 0, 60, 70), []
    for block in whole.blocks(side, side):
        seen = block.grown(reach_px(2.0)).overlap(whole)
        peaks = find_peaks(heat[seen.slices], heat[:0][seen.slices], block.within(seen), 2.0)
        found += (peaks.centres + seen[1::-1]).round(5).tolist()
    assert len(found) > 25
    assert sorted(found) == sorted(peaks_of(heat).centres.round(5).tolist())
