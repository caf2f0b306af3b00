"""The full U-Net with D4 over a DSTL-size scene of real WorldView-3 pixels."""

import copy
import subprocess
import sys

import numpy as np
import torch
import ttach
from monai.inferers import sliding_window_inference
from torch.nn import functional

import satseg
from benchmarks.harness import CACHE, DSTL_SHAPE, Row, race, real_data, require, untouched_process
from benchmarks.imagery import full_size_tile
from benchmarks.plain import PlainUNet, flops_per_px, recipe_tiling
from satseg.nets.hardware import cpu_has_bfloat16
from satseg.nets.unet import UNet

CHIP = "AOI_2_Vegas_img794"
RECIPE_CROP_PX, MONAI_CROP_PX = 640, 1184  # whole numbers of each one's tiles
DTYPE = torch.bfloat16 if cpu_has_bfloat16() else torch.float32


def road_weights(data):
    """A briefly trained road model, its one output repeated for DSTL's ten classes."""
    run = CACHE / "roads"
    if not (run / "model.safetensors").exists():
        satseg.train(
            data, run, config="dstl", steps=400, tta="none", plan=False, square_pixels=False
        )
    member = satseg.load_model(run).members[0]
    weights = member.network.state_dict()
    weights |= {
        key: weights[key].repeat_interleave(10, dim=0) for key in ("head.weight", "head.bias")
    }
    return member.spec, weights


def monai_ttach(network, image):
    """MONAI's windows round ttach's views, with folded BatchNorm, channels-last and bf16."""

    class Probabilities(torch.nn.Module):
        def forward(self, tiles):
            return network(tiles.to(DTYPE, memory_format=torch.channels_last)).float().sigmoid()

    views = ttach.SegmentationTTAWrapper(Probabilities(), ttach.aliases.d4_transform())
    with torch.inference_mode():
        batch = torch.from_numpy(image)[None]
        return sliding_window_inference(batch, 416, 1, views, overlap=32 / 416, mode="gaussian")[
            0
        ].numpy()


def convolution_ceiling():
    """The best FLOP/s of a few large convolutions."""
    rates = []
    for channels, side in ((128, 256), (256, 128), (512, 96)):
        shapes = (2, channels, side, side), (channels, channels, 3, 3)
        image, weights = (
            torch.randn(s).to(DTYPE, memory_format=torch.channels_last) for s in shapes
        )
        (seconds,), _ = race(
            lambda x=image, w=weights: functional.conv2d(x, w, padding=1), repeats=15, summary=min
        )
        rates.append(2 * 2 * 9 * channels**2 * side**2 / seconds)
    return max(rates)


def predict():
    data = satseg.open_dataset(real_data("spacenet-roads"))
    spec, weights = road_weights(data)
    ours, plain = UNet(16, 10).eval(), PlainUNet(16, 10).eval()
    for network in (ours, plain):
        network.load_state_dict(weights)
    tuned = copy.deepcopy(plain).folded().to(DTYPE, memory_format=torch.channels_last)
    chip, roads = (
        spec.standardise(data[CHIP].read(spec.inputs)),
        data.labels.coverage(data[CHIP])[0] > 0.5,
    )
    scene = np.pad(chip, [(0, 0), *((0, n - 1300) for n in DSTL_SHAPE)], "reflect")
    small, large = (np.ascontiguousarray(scene[:, :n, :n]) for n in (RECIPE_CROP_PX, MONAI_CROP_PX))
    with untouched_process() as untouched:
        untouched.submit(recipe_tiling, plain, small[:, :80, :80]).result()
        seconds, maps = race(
            lambda: satseg.predict_tiled(ours, scene, device="cpu"),
            lambda: untouched.submit(recipe_tiling, plain, small).result(),
            lambda: recipe_tiling(plain, small),
            lambda: monai_ttach(tuned, large),
        )
    rates = [8 * result[0].size / time / 1e6 for result, time in zip(maps, seconds, strict=True)]

    def jaccard(result, side):
        found, true = result[0, :side, :side] > 0.5, roads[:side, :side]
        return (found & true).sum() / (found | true).sum()

    work, own = "predict a DSTL-size array with D4", f"{seconds[0]:.1f} s, {rates[0]:.2f} Mpx/s"
    peers = [
        ("the recipe's tiling", RECIPE_CROP_PX),
        ("the same with satseg's allocator setting", RECIPE_CROP_PX),
        ("MONAI + ttach", MONAI_CROP_PX),
    ]
    for (peer, side), rate, result in zip(peers, rates[1:], maps[1:], strict=True):
        mine, theirs = jaccard(maps[0], side), jaccard(result, side)
        same = np.mean((maps[0][:, :side, :side] > 0.5) == (result > 0.5))
        finding = f"{same:.1%} of pixels; road Jaccard {mine:.3f} and {theirs:.3f}"
        agreement = require(same > 0.95 and theirs > 0.1 and mine > theirs - 0.005, finding)
        yield Row(
            work,
            own,
            f"{peer}, on {side}² px",
            f"{rate:.3f} Mpx/s",
            f"{rates[0] / rate:.1f}×",
            agreement,
        )
        work = own = ""
    flops = convolution_ceiling()
    ceiling = flops / flops_per_px(plain) / 1e6
    yield Row(
        "",
        "",
        f"the convolution ceiling, {flops / 1e9:.0f} GFLOP/s",
        f"{ceiling:.2f} Mpx/s",
        f"{rates[0] / ceiling:.1%}",
    )


def predict_files():
    """The whole command, from four files to a COG, on the synthetic full-size tile."""
    folder, run = full_size_tile(), CACHE / "tile-run"
    if not (run / "model.safetensors").exists():
        satseg.train(folder, run, validation="none", steps=20)
    command = [
        sys.executable,
        "-m",
        "satseg",
        "predict",
        folder,
        "--model",
        run,
        "--out",
        CACHE / "pred",
    ]
    (seconds,), _ = race(
        lambda: subprocess.run(command, check=True, capture_output=True), repeats=1
    )
    yield Row("`satseg predict` on such a tile, from start to COG (one run)", f"{seconds:.1f} s")
