"""The CUDA path on random pixels: `python -m benchmarks.gpu`. It needs no geospatial library."""

import sys

import numpy as np
import torch

from benchmarks.harness import DSTL_SHAPE, HEADER, Row, race
from satseg.core.config import load_config
from satseg.core.window import Window
from satseg.nets.arrays import predict_tiled
from satseg.nets.d4 import D4
from satseg.nets.hardware import choose_hardware
from satseg.nets.patches import Draw, PixelStore
from satseg.nets.unet import UNet
from satseg.training.fit import fit
from satseg.training.trainer import Trainer


def run(device="cuda", shape=DSTL_SHAPE, batch_size=128, steps=100):
    random = np.random.default_rng(0)
    image = random.standard_normal((16, *shape), np.float32)
    labels = np.concatenate([image[:10] > 1, np.ones((1, *shape), bool)]) * np.uint8(255)
    network = UNet(16, 10)
    hardware = choose_hardware(network, device)
    store = PixelStore([shape], 16, 10, hardware.device)
    store.put(0, Window.covering(shape), image, labels)

    def batch_at(step):
        places = random.integers([shape[0] - 112, shape[1] - 112, 8], size=(batch_size, 3)).tolist()
        return store.cut([Draw(0, Window(y, x, y + 112, x + 112), D4[n]) for y, x, n in places])

    trainer = Trainer(
        network,
        load_config("dstl", {"batch_size": batch_size, "compile": device == "cuda"}),
        hardware,
        exclusive=False,
    )
    (seconds,), _ = race(lambda: fit(trainer, batch_at, steps=steps, deadline=np.inf))
    yield Row(
        f"train on {hardware}, batches of {batch_size}",
        f"{steps * batch_size / seconds:,.0f} patches/s",
    )
    (seconds,), _ = race(lambda: predict_tiled(network, image, device=device))
    yield Row("predict a DSTL-size array with D4", f"{seconds:.2f} s")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA device")
    print(torch.cuda.get_device_name(), HEADER, *run(), sep="\n")
