"""How fast this machine trains."""

import timeit

import torch

from satseg.core.config import Config
from satseg.nets.build import build_network
from satseg.nets.hardware import choose_hardware
from satseg.nets.patches import Batch
from satseg.nets.unet import DEPTH
from satseg.training.trainer import Trainer

_STEPS = 4


def training_speed(config: Config, batch_size: int, patch_px: int) -> float:
    """Pixels a second, for this config's network."""
    inputs, classes = config.inputs or (), len(config.classes or ())
    with torch.random.fork_rng(devices=[]):
        network = build_network(
            config.architecture,
            config.encoder,
            config.width,
            inputs,
            classes,
            pretrained=False,
            depth=config.depth or DEPTH,
        )
        channels = len(inputs), classes, 1
        batch = Batch(*(torch.rand(batch_size, n, patch_px, patch_px) for n in channels))
    hardware = choose_hardware(network, config.device, config.precision)
    batch = Batch(*map(hardware.upload, batch))
    batch = batch._replace(inputs=batch.inputs.contiguous(memory_format=torch.channels_last))
    trainer = Trainer(network, Config(patch_px=patch_px, compile=False), hardware, exclusive=False)
    times = timeit.repeat(lambda: trainer.step(batch, 0).item(), repeat=_STEPS, number=1)
    return batch_size * patch_px**2 / min(times)
