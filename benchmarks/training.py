"""Training steps and patch sampling on the SpaceNet road chips."""

import copy
import itertools
from functools import partial

import numpy as np
import torch

import satseg
from benchmarks.harness import Row, race, real_data, require, untouched_process
from benchmarks.plain import PlainUNet, recipe_loss, training_loop
from satseg.nets.hardware import choose_hardware
from satseg.training.batches import Batches
from satseg.training.fit import fit
from satseg.training.setup import set_up
from satseg.training.trainer import Trainer

BATCH_SIZE, STEPS = 16, 10
PATCHES = 1024
ONLY_D4 = {"warp_share": 0, "radiometry": 0}  # all that the peers do, or more


def prepared(batch_size, **settings):
    data = satseg.open_dataset(real_data("spacenet-roads"))
    config = satseg.plan(
        data,
        config="dstl",
        validation="none",
        batch_size=batch_size,
        downscale=1,
        square_pixels=False,
        **settings,
    ).config
    setup = set_up(data, data.split("none").train, config)
    hardware = choose_hardware(setup.member.network, "cpu")
    return (
        data,
        config,
        setup,
        hardware,
        Batches(setup, config, hardware),
    )


def train_step():
    data, config, setup, hardware, batches = prepared(BATCH_SIZE, **ONLY_D4)
    network, spec, scene = setup.member.network, setup.member.spec, data[data.ids[0]]
    plain = PlainUNet(16, 1)
    plain.load_state_dict(network.state_dict())
    adamw, muon = (
        Trainer(
            copy.deepcopy(network),
            config.model_copy(update={"optimizer": name}),
            hardware,
            exclusive=False,
        )
        for name in ("adamw", "muon")
    )
    first = next(batch for batch in map(batches, itertools.count()) if batch.weights.all())
    mine, theirs = (
        adamw.step(first, 0).item(),
        recipe_loss(plain(first.inputs.float()), first.targets).item(),
    )
    agreement = require(
        abs(mine - theirs) < 0.01 * theirs, f"first loss {mine:.3f} and {theirs:.3f}"
    )

    stack = np.concatenate([spec.standardise(scene.read(spec.inputs)), data.labels.coverage(scene)])
    plain_loop = partial(training_loop, stack[:, :400, :400].copy(), STEPS, BATCH_SIZE)
    with untouched_process() as untouched:
        seconds, _ = race(
            *(
                partial(fit, trainer, batches, steps=STEPS, deadline=np.inf)
                for trainer in (adamw, muon)
            ),
            lambda: untouched.submit(plain_loop).result(),
            plain_loop,
            repeats=5,
        )
    rates = [f"{STEPS * BATCH_SIZE / time:.1f} patches/s" for time in seconds]
    work = f"train the U-Net with AdamW, sampling included, batches of {BATCH_SIZE}"
    yield Row(
        work,
        rates[0],
        "a plain float32 loop",
        rates[2],
        f"{seconds[2] / seconds[0]:.2f}×",
        agreement,
    )
    yield Row(
        "",
        "",
        "the same with satseg's allocator setting",
        rates[3],
        f"{seconds[3] / seconds[0]:.2f}×",
    )
    yield Row(
        "the same with Muon, the default",
        rates[1],
        "the plain loop",
        rates[2],
        f"{seconds[2] / seconds[1]:.2f}×",
    )


def patches():
    from torchgeo.datasets import RasterDataset
    from torchgeo.samplers import RandomGeoSampler

    (loading,), ((data, _, _, _, batches),) = race(lambda: prepared(32, **ONLY_D4), repeats=1)
    pan, bands = (RasterDataset(data.root / folder) for folder in ("PAN", "MUL"))
    both = pan & bands
    sampler = RandomGeoSampler(
        both, size=112, length=PATCHES, generator=torch.Generator().manual_seed(0)
    )
    steps = itertools.count()

    def ours(batches):
        for _ in range(10 * PATCHES // 32):
            batches(next(steps))

    def torchgeo():
        for place in sampler:
            both[place]

    relit = prepared(32)[-1]
    (mine, warped, theirs), _ = race(partial(ours, batches), partial(ours, relit), torchgeo)
    scene = data["AOI_2_Vegas_img1539"]
    part = scene.read("pan,nir", np.s_[400:512, 600:712])
    left, bottom, right, top = part.grid.footprint.bounds
    theirs_read = both[left:right, bottom:top]["image"].numpy()[[0, 7]]
    likeness = min(
        np.corrcoef(a.ravel(), b.ravel())[0, 1]
        for a, b in zip(part.array, theirs_read, strict=True)
    )
    yield Row(
        "cut aligned, labelled, turned and flipped 112² patches",
        f"{10 * PATCHES / mine:,.0f} patches/s, after {loading:.1f} s of loading",
        "TorchGeo's random sampler, from the files, with no labels or augmentation",
        f"{PATCHES / theirs:,.0f} patches/s",
        f"{10 * theirs / mine:.1f}×",
        require(likeness > 0.95, f"bands correlate at {likeness:.3f}"),
    )
    yield Row(
        "the same, also warped and relit",
        f"{10 * PATCHES / warped:,.0f} patches/s",
        ratio=f"{10 * theirs / warped:.1f}×",
    )
