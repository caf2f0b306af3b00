"""Saves the loss and the gradients of a first step with frozen BatchNorm: DATA OUT."""

import sys

import torch

import satseg
from satseg.nets.hardware import choose_hardware
from satseg.nets.team import join_team
from satseg.training.batches import Batches
from satseg.training.setup import set_up
from satseg.training.trainer import Trainer


def first_step(data, task, team):
    settings = {"width": 4, "patch_px": 32, "batch_size": 6, "steps": 1, "join_share": 1}
    config = satseg.plan(data, validation="none", task=task, **settings).config
    torch.manual_seed(0)
    setup = set_up(data, data.split("none").train, config)
    network = setup.member.network
    hardware = choose_hardware(network, "cpu", "float32")
    trainer = Trainer(network, config, hardware, exclusive=False, team=team)
    network.eval()
    loss = trainer.step(Batches(setup, config, hardware, team)(0), 0)
    return loss, torch.cat([weight.grad.flatten() for weight in network.parameters()])


if __name__ == "__main__":
    with join_team() as team:
        data = satseg.open_dataset(sys.argv[1])
        steps = [first_step(data, task, team) for task in ("segmentation", "detection")]
        team.decide(lambda: torch.save(steps, sys.argv[2]))
