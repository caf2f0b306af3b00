import numpy as np
import pytest
import torch

from satseg.core.config import Config
from satseg.core.window import Window
from satseg.nets.arrays import predict_tiled
from satseg.nets.d4 import D4
from satseg.nets.hardware import choose_hardware
from satseg.nets.patches import Draw, PixelStore
from satseg.nets.unet import UNet
from satseg.training.fit import fit
from satseg.training.trainer import Trainer

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
# The CPU takes part so that these tests are known to work before a GPU is at hand.
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
IMAGE = np.random.default_rng(0).standard_normal((3, 150, 170), np.float32)
DRAWS = [Draw(0, Window(9 * n - 4, 7 * n, 9 * n + 28, 7 * n + 32), D4[n]) for n in range(8)]


def store_on(device):
    store = PixelStore([IMAGE.shape[1:]], 3, 1, torch.device(device))
    labels = np.stack([IMAGE[0] > 0, IMAGE[0] < 9]) * np.uint8(255)
    store.put(0, Window.covering(IMAGE.shape[1:]), IMAGE, labels)
    return store


@needs_cuda
@pytest.mark.parametrize("angle", [0, 0.3])
def test_patches_cut_on_the_device_equal_those_of_the_cpu(angle):
    draws = [draw._replace(angle=angle) for draw in DRAWS]
    ours, expected = (store_on(device).cut(draws) for device in ("cuda", "cpu"))
    assert ours.inputs.is_cuda
    torch.testing.assert_close(ours, expected, check_device=False, atol=0.02 * angle, rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_prediction_agrees_with_float32_on_the_cpu(device, precision):
    torch.manual_seed(0)
    network = UNet(3, 2, 4)
    expected = predict_tiled(network, IMAGE, tile_px=96, device="cpu", precision="float32")
    result = predict_tiled(network, IMAGE, tile_px=96, device=device, precision=precision)
    assert np.abs(result - expected).max() < 0.01


@pytest.mark.parametrize(
    ("device", "settings"),
    [
        ("cpu", {}),
        *(
            pytest.param("cuda", s, marks=needs_cuda)
            for s in [{}, {"precision": "float16"}, {"compile": True, "jaccard_memory": 0.5}]
        ),
    ],
)
def test_training_learns(device, settings):
    torch.manual_seed(0)
    network, config = UNet(3, 1, 4), Config(patch_px=32, learning_rate=0.02, **settings)
    trainer = Trainer(
        network, config, choose_hardware(network, device, config.precision), exclusive=False
    )
    batch = store_on("cpu").cut(DRAWS)
    losses = fit(trainer, lambda step: batch, steps=60, deadline=np.inf).losses
    assert losses[-1][1] < 0.5 * losses[0][1]
