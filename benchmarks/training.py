"""Training steps and patch sampling on the SpaceNet road chips."""

import copy
import itertools
from functools import partial

import numpy as np
import torch

import satseg
from benchmarks.harness import Row, race, real_data, require
from benchmarks.plain import PlainUNet, recipe_loss
from satseg.core.config import load_config
from satseg.nets.hardware import choose_hardware
from satseg.training.batches import Batches
from satseg.training.fit import Trainer, fit
from satseg.training.setup import set_up
from satseg.workflows.plan import resolve

BATCH_SIZE, STEPS = 16, 10
PATCHES = 1024


def prepared(batch_size):
    data = satseg.open_dataset(real_data("spacenet-roads"))
    config = resolve(load_config("dstl", {"batch_size": batch_size}), data, data.ids)
    setup = set_up(data, data.split("none").train, config)
    hardware = choose_hardware(setup.member.network, "cpu")
    return (
        data,
        config,
        setup,
        hardware,
        Batches(setup.grounds, setup.sampler, setup.member.spec, config, hardware),
    )


def train_step():
    data, config, setup, hardware, batches = prepared(BATCH_SIZE)
    network, spec, scene = setup.member.network, setup.member.spec, data[data.ids[0]]
    plain = PlainUNet(16, 1)
    plain.load_state_dict(network.state_dict())
    trainer, optimizer = (
        Trainer(
            network, config.model_copy(update={"optimizer": "adamw"}), hardware, exclusive=False
        ),
        torch.optim.AdamW(plain.parameters()),
    )
    stack = np.concatenate([spec.standardise(scene.read(spec.inputs)), data.labels.coverage(scene)])
    random = np.random.default_rng(0)

    def crop():
        top, left, turns, flip = random.integers([1188, 1188, 4, 2])
        patch = np.rot90(stack[:, top : top + 112, left : left + 112], turns, (1, 2))
        return patch[..., ::-1] if flip else patch

    def plain_loop():
        for _ in range(STEPS):
            batch = torch.from_numpy(np.stack([crop() for _ in range(BATCH_SIZE)])).contiguous()
            optimizer.zero_grad()
            recipe_loss(plain(batch[:, :16]), batch[:, 16:]).backward()
            optimizer.step()

    first = next(b for b in map(batches, itertools.count()) if b.weights.all())
    theirs = recipe_loss(copy.deepcopy(plain)(first.inputs.float()), first.targets).item()
    mine = trainer.step(first, 0).item()
    agreement = require(
        abs(mine - theirs) < 0.01 * theirs, f"first loss {mine:.3f} and {theirs:.3f}"
    )
    with_muon = Trainer(copy.deepcopy(network), config, hardware, exclusive=False)
    ours, muon = (
        partial(fit, t, batches, steps=STEPS, deadline=np.inf) for t in (trainer, with_muon)
    )
    seconds, _ = race(ours, plain_loop, muon, repeats=5)
    rates = [f"{STEPS * BATCH_SIZE / time:.1f} patches/s" for time in seconds]
    work = f"train the U-Net with AdamW, sampling included, batches of {BATCH_SIZE}"
    yield Row(
        work,
        rates[0],
        "a plain float32 loop",
        rates[1],
        f"{seconds[1] / seconds[0]:.1f}×",
        agreement,
    )
    yield Row("the same with Muon, the default", rates[2], ratio=f"{seconds[1] / seconds[2]:.1f}×")


def patches():
    from torchgeo.datasets import RasterDataset
    from torchgeo.samplers import RandomGeoSampler

    (loading,), ((data, _, _, _, batches),) = race(lambda: prepared(32), repeats=1)
    pan, bands = (RasterDataset(data.root / folder) for folder in ("PAN", "MUL"))
    both = pan & bands
    sampler = RandomGeoSampler(
        both, size=112, length=PATCHES, generator=torch.Generator().manual_seed(0)
    )
    steps = itertools.count()

    def ours():
        for _ in range(10 * PATCHES // 32):
            batches(next(steps))

    def torchgeo():
        for place in sampler:
            both[place]

    (mine, theirs), _ = race(ours, torchgeo)
    scene = data["AOI_2_Vegas_img1539"]
    part = scene.read("pan,nir", np.s_[400:512, 600:712])
    left, bottom, right, top = part.grid.footprint.bounds
    theirs_read = both[left:right, bottom:top]["image"].numpy()[[0, 7]]
    likeness = min(
        np.corrcoef(a.ravel(), b.ravel())[0, 1]
        for a, b in zip(part.array, theirs_read, strict=True)
    )
    yield Row(
        "cut aligned, labelled, augmented 112² patches",
        f"{10 * PATCHES / mine:,.0f} patches/s, after {loading:.1f} s of loading",
        "TorchGeo's random sampler, from the files, with no labels or augmentation",
        f"{PATCHES / theirs:,.0f} patches/s",
        f"{10 * theirs / mine:.1f}×",
        require(likeness > 0.95, f"bands correlate at {likeness:.3f}"),
    )
