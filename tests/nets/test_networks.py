import math
import os
import socket
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

import satseg
import satseg.nets.build
from satseg.core.errors import MissingError
from satseg.nets.build import build_network, output_layer
from satseg.nets.hardware import choose_hardware
from satseg.nets.inference import _optimised_copy
from satseg.nets.layers import FastElu, Merge
from satseg.nets.losses import jaccard_loss
from satseg.nets.unet import UNet


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_same_with_gradients(ours, theirs, leaves):
    torch.testing.assert_close(ours, theirs)
    upstream = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (ours, theirs)))


def test_the_unet_has_the_published_size():
    assert sum(weight.numel() for weight in UNet(16, 1).parameters()) == pytest.approx(
        7.86e6, rel=2e-3
    )


def test_fast_elu_is_elu():
    x = torch.linspace(-100, 100, 2001, dtype=torch.float64, requires_grad=True)
    assert_same_with_gradients(FastElu()(x), functional.elu(x), [x])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fast_elu_is_within_a_rounding_step_for_every_half_precision_number(dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    exact, step = functional.elu(x.double()), torch.finfo(dtype).eps
    torch.testing.assert_close(FastElu()(x).double(), exact, rtol=0, atol=step, equal_nan=True)


def test_merge_is_upsampling_concatenation_and_convolution():
    merge = Merge(4, 2, 3).double()
    below, skip = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(2, 4, 3, 5), (2, 2, 6, 10)]
    )
    joined = torch.cat([functional.interpolate(below, scale_factor=2), skip], dim=1)
    plain = functional.conv2d(joined, merge.weight, padding=1)
    assert_same_with_gradients(merge((below, skip)), plain, [below, skip, merge.weight])


@pytest.mark.parametrize(
    "architecture", ["unet", "FPN", "deeplabv3plus", "linknet", "pspnet", "segformer"]
)
def test_smp_architectures_by_name(architecture):
    network = build_network(architecture, "resnet18", 0, "abcde", 3, pretrained=False).eval()
    assert network(torch.zeros(1, 5, 64, 96)).shape == (1, 3, 64, 96)
    assert output_layer(network).bias.shape == (3,)


@pytest.mark.parametrize(
    ("architecture", "encoder", "message"),
    [
        ("unit", None, "Did you mean 'unet'"),
        ("fpn", "resnet19", "Did you mean 'resnet18'"),
        ("fpn", "tu-nothing", "cannot build"),
        ("fpn", "tu-hf-hub:a/b", "is a location"),
    ],
)
def test_a_wrong_name_is_refused(architecture, encoder, message):
    with pytest.raises(satseg.SatsegError, match=message):
        build_network(architecture, encoder, 8, "a", 1, pretrained=False)


@pytest.fixture
def imagenet(monkeypatch):
    weights = build_network("unet", "resnet18", 0, "rgb", 1, pretrained=False).encoder.state_dict()
    monkeypatch.setattr(satseg.nets.build, "imagenet_weights", lambda *_: weights)
    return weights


@pytest.mark.parametrize(
    "inputs", [["nir", "blue", "pan", "red", *"abcdefghijk", "green"], ["blue", "green", "red"]]
)
def test_pitfall_28_rgb_filters_meet_the_bands_of_their_names(inputs, imagenet):
    encoder = build_network("unet", "resnet18", 0, inputs, 1, pretrained=True).encoder
    image = torch.randn(1, len(inputs), 16, 16)
    rgb = image[:, [inputs.index(name) for name in ("red", "green", "blue")]]
    torch.testing.assert_close(
        encoder.conv1(image), functional.conv2d(rgb, imagenet["conv1.weight"], stride=2, padding=3)
    )


def test_pitfall_26_weights_that_do_not_match_are_an_error_with_counts(imagenet):
    imagenet["module.bn1.bias"] = imagenet.pop("bn1.bias")
    with pytest.raises(
        satseg.SatsegError, match=r"of 120 tensors, 1 are missing.*1 are unexpected"
    ):
        build_network("unet", "resnet18", 0, ["red"], 1, pretrained=True)


def test_the_loss_on_paper():
    # p = 1/2 on four pixels. With one positive J = 0.5 / 2.5, and with four 2 / 4.
    targets = torch.tensor([[1.0, 0, 0, 0], [1, 1, 1, 1]]).view(1, 2, 2, 2)
    arguments = torch.zeros(1, 2, 2, 2), targets, torch.ones(1, 1, 2, 2)
    per_class = math.log(2) - (math.log(0.2) + math.log(0.5)) / 2
    assert jaccard_loss(*arguments, smoothing_px=0) == pytest.approx(per_class)
    assert jaccard_loss(*arguments, smoothing_px=0, per_class_log=False) == pytest.approx(
        math.log(2) - math.log(0.35)
    )


@pytest.mark.parametrize("exclusive", [False, True])
def test_pitfall_14_ignored_pixels_do_not_count(exclusive):
    logits, targets = torch.randn(2, 3, 8, 8, requires_grad=True), torch.rand(2, 3, 8, 8).softmax(1)
    weights = (torch.rand(2, 1, 8, 8) > 0.5).float()
    wild = torch.where(weights > 0, logits, torch.nan)
    assert jaccard_loss(wild, targets, weights, exclusive=exclusive) == jaccard_loss(
        logits, targets, weights, exclusive=exclusive
    )
    nothing = jaccard_loss(logits, targets, weights * 0, exclusive=exclusive)
    assert nothing == 0
    assert torch.autograd.grad(nothing, logits)[0].isfinite().all()


def test_pitfall_15_half_precision_and_an_absent_class():
    ones = torch.ones(1, 1, 512, 512, dtype=torch.float16)
    loss = jaccard_loss(torch.cat([30 * ones, -30 * ones], 1), torch.cat([ones, 0 * ones], 1), ones)
    assert loss == pytest.approx(0, abs=1e-5)


def test_the_lean_unet_starts_from_timms_published_weights():
    import timm

    try:
        network = build_network(
            "lean-unet", None, 8, ["blue", "nir", "red", "green"], 2, pretrained=True
        )
    except MissingError as error:
        pytest.skip(str(error))
    published = timm.create_model("resnet18", pretrained=True, features_only=True).eval()
    image = torch.randn(1, 4, 48, 80)
    torch.testing.assert_close(network.eval().encoder(image)[-1], published(image[:, [2, 3, 0]])[3])
    assert network(image).shape == (1, 2, 48, 80)


def test_with_no_hub_and_no_cache_the_default_weights_fail_without_retries(tmp_path):
    with socket.socket() as silent:  # bound and not listening, so it refuses
        silent.bind(("127.0.0.1", 0))
        offline = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        code = "from satseg.nets.pretrained import *; imagenet_weights(DEFAULT_ENCODER, 4)"
        result = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | offline, capture_output=True, text=True
        )
    assert "MissingError: cannot fetch ImageNet weights" in result.stderr
    assert "Retry" not in result.stderr


def test_folding_an_encoders_batch_norms_changes_nothing():
    network = build_network("lean-unet", None, 4, ["red"], 2, pretrained=False, depth=4)
    tiles = torch.randn(2, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    for _ in range(5):
        network(3 * tiles + 1)  # moves the statistics from where they start
    folded = _optimised_copy(network, choose_hardware(network, "cpu", "float32"))
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules())
    assert torch.allclose(folded(tiles), network.eval()(tiles), atol=1e-4)
