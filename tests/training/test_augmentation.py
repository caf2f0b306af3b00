import math

import numpy as np
import pytest
import torch
from scipy import ndimage

import satseg
from satseg.core.window import Window
from satseg.nets.d4 import D4
from satseg.nets.patches import Draw, PixelStore
from tests.helpers import prepare, smooth_noise


def store_of(image):
    store = PixelStore([(3, 3), image.shape], 1, 1, torch.device("cpu"))
    labels = np.stack([image * 255, np.full_like(image, 255)]).round().astype(np.uint8)
    store.put(1, Window.covering(image.shape), image[None], labels)
    return store


@pytest.mark.parametrize("seed", range(8))
def test_a_warp_is_scipys_and_moves_labels_with_the_pixels(seed):
    random = np.random.default_rng(seed)
    image, side = smooth_noise(random, (50, 70)), 32
    top, left = random.integers(-8, 30, 2)
    angle, zoom = random.uniform(-0.8, 0.8), random.uniform(0.6, 1.6)
    window = Window(top, left, top + side, left + side)
    batch = store_of(image).cut([Draw(1, window, D4[seed], angle, zoom)])

    turn = zoom * np.array(
        [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    )
    offset = np.array([top, left]) + 15.5 - turn @ [15.5, 15.5]
    places = np.tensordot(turn, np.indices((side, side)), 1) + offset[:, None, None]
    expected = ndimage.map_coordinates(image, places, order=1, mode="mirror")
    inside = ((places >= -0.5) & (places <= np.array([49.5, 69.5])[:, None, None])).all(axis=0)
    inputs, targets, weights = (D4[seed].undo(part[0, 0]).float().numpy() for part in batch)
    assert np.abs(inputs - expected).max() < 0.002
    assert np.abs(targets - expected).max() < 0.005
    assert np.abs(weights - inside).max() < 0.002


def test_a_warped_neighbour_leaves_the_other_patches_exact():
    store = store_of(smooth_noise(np.random.default_rng(0), (40, 40)))
    plain = [Draw(1, Window(-3, 20, 29, 52), symmetry) for symmetry in D4]
    mixed = store.cut([*plain, plain[0]._replace(angle=0.3)])
    for part, expected in zip(mixed, store.cut(plain), strict=True):
        assert torch.equal(part[:-1], expected)


def raw_values(data, **settings):
    setup, batches = prepare(data, batch_size=16, **settings)
    spec = setup.member.spec
    values = batches(0).inputs.float().numpy().transpose(1, 0, 2, 3)
    rows = zip(spec.inputs, values, spec.means, spec.spreads, strict=True)
    return {name: band * spread + mean for name, band, mean, spread in rows}


def test_new_light_keeps_indices_true_to_their_bands(dstl):
    data, inputs = satseg.open_dataset(dstl), "red,ms_red,nir,ms_blue,ndvi,evi"
    before, after = (raw_values(data, inputs=inputs, radiometry=amount) for amount in (0, 1))
    nir, red, blue = after["nir"], after["ms_red"], after["ms_blue"]
    assert np.abs(after["ndvi"] - before["ndvi"]).mean() > 0.01
    assert after["ndvi"] == pytest.approx((nir - red) / (nir + red), abs=1e-4)
    evi = 2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)
    assert after["evi"] == pytest.approx(evi.clip(-2.5, 2.5), abs=1e-3)

    def gains(band):
        return after[band].std(axis=(1, 2)) / before[band].std(axis=(1, 2))

    assert gains("red") == pytest.approx(gains("ms_red"), rel=0.05)
    assert gains("red").std() > 0.1


def test_an_index_changes_with_bands_that_are_not_inputs(town_data):
    alone = raw_values(town_data, inputs="ndvi", radiometry=1)
    beside = raw_values(town_data, inputs="ndvi,nir,red", radiometry=1)
    assert list(alone) == ["ndvi"]
    assert alone["ndvi"] == pytest.approx(beside["ndvi"], abs=1e-3)


def test_joined_halves_swap_whole(town_data):
    apart, joined = (prepare(town_data, batch_size=3, join_share=share)[1](0) for share in (0, 1))
    for before, after in zip(apart, joined, strict=True):
        assert torch.equal(after[..., :16], before[..., :16])
        assert torch.equal(after[..., 16:], before[[1, 0, 2], ..., 16:])


def test_light_leaves_a_height_alone(town):
    bands = ["red", "green", "blue", "height"]
    data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg", bands=bands)
    before, after = (raw_values(data, radiometry=amount) for amount in (0, 1))
    assert [np.allclose(before[name], after[name]) for name in bands] == [False, False, False, True]
