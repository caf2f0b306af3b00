import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import ndimage, special
from torch import nn

import satseg
from satseg.core.window import Window
from satseg.nets.tiler import TileReader, Tiling, predict_tiles
from satseg.nets.unet import UNet


def filter_network(kernel):
    network = nn.Conv2d(1, 1, 3, padding=1, bias=False)
    network.weight.data[0, 0] = torch.tensor(kernel)
    return network


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


MEAN = np.full((3, 3), 1 / 9)


def test_pitfall_01_tiles_equal_the_mirror_padded_whole():
    image = noise(1, 700, 900)
    expected = special.expit(ndimage.uniform_filter(image[0], 3, mode="mirror"))
    assert (
        np.abs(satseg.predict_tiled(filter_network(MEAN), image, tile_px=256)[0] - expected).max()
        < 1e-6
    )


@pytest.mark.parametrize("shape", [(600, 600), (300, 1500), (1037, 2049), (56, 67), (1, 1)])
@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_pitfall_02_and_04_every_pixel_is_predicted_once(shape, batch_size):
    image = noise(1, *shape)
    result = satseg.predict_tiled(
        nn.Identity(), image, tta="none", tile_px=256, batch_size=batch_size
    )
    assert result.shape == image.shape
    assert np.abs(result - special.expit(image)).max() < 1e-6
    assert sum(core.size for core in Tiling(256, 16, 32).cores(shape)) == image.size


@pytest.mark.parametrize("mean", ["arithmetic", "geometric"])
def test_d4_is_the_mean_over_the_eight_turned_kernels(mean):
    image, kernel = noise(1, 70, 45), noise(3, 3)
    kernels = [np.rot90(k, turns) for k in (kernel, kernel.T) for turns in range(4)]
    views = special.expit([ndimage.correlate(image[0], k, mode="mirror") for k in kernels])
    expected = (
        views.mean(axis=0) if mean == "arithmetic" else views.prod(axis=0, dtype=float) ** (1 / 8)
    )
    result = satseg.predict_tiled(filter_network(kernel), image, mean=mean, tile_px=32)
    assert np.abs(result[0] - expected).max() < 1e-5


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
def test_the_tuned_path_gives_the_plain_result_and_spares_the_module(precision, tolerance, caplog):
    torch.manual_seed(0)
    network, image = UNet(3, 2, 4), noise(3, 64, 96)
    for _ in range(20):
        network(torch.randn(2, 3, 32, 32))  # so that BatchNorm has something to fold
    before = copy.deepcopy(network.state_dict())
    result = satseg.predict_tiled(network, image, tta="none", precision=precision)
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert "as it is" not in caplog.text
    padded = torch.from_numpy(np.pad(image, ((0, 0), (16, 16), (16, 16)), "reflect"))
    expected = network.eval()(padded[None])[0, :, 16:-16, 16:-16].sigmoid().detach().numpy()
    assert np.abs(result - expected).max() < tolerance


def test_running_out_of_memory_halves_the_batch(caplog):
    class Hungry(nn.Module):
        def forward(self, tiles):
            if len(tiles) > 2:
                raise torch.OutOfMemoryError
            return tiles

    image = noise(1, 128, 128)
    result = satseg.predict_tiled(Hungry(), image, tile_px=32, batch_size=8)
    assert np.abs(result - special.expit(image)).max() < 1e-6
    assert "2 tiles a batch" in caplog.text


@pytest.mark.parametrize("seed", range(10))
def test_a_mosaic_serves_overlapping_windows_from_one_pass(seed):
    tile, block, overlap = np.random.default_rng(seed).integers([5, 5, 0], [40, 40, 4]).tolist()
    image, whole = noise(1, 90, 110), Window(0, 0, 90, 110)
    tiles = predict_tiles(
        lambda x: x, lambda w: image[w.slices], whole.shape, Tiling(tile, 2, 1), 2
    )
    mosaic = TileReader(tiles, 1, 2 * overlap)
    for window in (w.grown(overlap).overlap(whole) for w in whole.blocks(block, block)):
        assert np.array_equal(mosaic.read(window), image[window.slices])


@pytest.mark.parametrize(
    ("module", "image", "options", "message"),
    [
        (nn.Identity(), noise(8, 8), {}, r"give \(channel, row, column\)"),
        (nn.Identity(), noise(1, 8, 8) * np.nan, {}, "NaN"),
        (nn.MaxPool2d(2), noise(1, 8, 8), {}, "as large as its input"),
        (nn.Identity(), noise(1, 8, 8), {"tta": "d8"}, "unknown tta 'd8'"),
        (nn.Identity(), noise(1, 8, 8), {"device": "abacus"}, "cannot use device"),
    ],
)
def test_bad_input(module, image, options, message):
    with pytest.raises(satseg.SatsegError, match=message):
        satseg.predict_tiled(module, image, **options)


def test_the_tensor_code_needs_no_geospatial_library():
    blocked = (
        "sys.modules.update(dict.fromkeys(['rasterio', 'shapely', 'segmentation_models_pytorch']))"
    )
    subprocess.run(
        [
            sys.executable,
            "-c",
            f"import sys; {blocked}; import satseg.nets.arrays, satseg.training.fit",
        ],
        check=True,
    )


class Odd(nn.Module):
    """Modules as people write them, with habits that tuning would break."""

    def __init__(self, habit):
        super().__init__()
        self.habit = habit
        self.layers = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU())
        self.layers[1].running_mean += 1

    def forward(self, x):
        if self.habit == "raw counts":
            return self.layers((x - 10_000) / 5)
        if self.habit == "flat view":
            return self.layers(x - 10_000).view(len(x), -1).view(x.shape)
        first = self.layers[0](x - 10_000)
        return first + self.layers[1:](first)


@pytest.mark.parametrize(
    ("habit", "precision"),
    [("raw counts", "bfloat16"), ("flat view", "float32"), ("sliced", "float32")],
)
def test_a_module_that_tuning_would_change_runs_as_it_is(habit, precision, caplog):
    torch.manual_seed(0)
    module, image = Odd(habit), 10_000 + 5 * noise(2, 40, 50)
    result = satseg.predict_tiled(module, image, tta="none", precision=precision)
    assert module.training
    expected = module.eval()(torch.from_numpy(image)[None])[0].sigmoid().detach().numpy()
    assert np.abs(result - expected).max() < 1e-5
    assert "as it is" in caplog.text
