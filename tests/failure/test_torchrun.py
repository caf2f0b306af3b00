import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import satseg
from satseg.nets.team import ALONE
from tests.failure.first_step import first_step
from tests.failure.processes import visible_files, wait_for

pytestmark = pytest.mark.slow


def two_ranks(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"
    return subprocess.Popen(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            *place,
            *map(str, arguments),
        ],
        env=os.environ
        | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    return output


def test_the_first_step_of_two_ranks_is_that_of_one(dstl, tmp_path):
    output_of(two_ranks(Path(__file__).with_name("first_step.py"), dstl, tmp_path / "step"))
    for task, (loss, gradients) in zip(
        ("segmentation", "detection"), torch.load(tmp_path / "step"), strict=True
    ):
        own_loss, own_gradients = first_step(satseg.open_dataset(dstl), task, ALONE)
        assert loss.item() == pytest.approx(own_loss.item(), rel=1e-4)
        assert (gradients - own_gradients).abs().max() < 1e-4 * own_gradients.abs().max()


def test_two_ranks_train_to_the_end_and_resume(dstl, tmp_path):
    def train(out):
        settings = "--set=width=4", "--set=patch_px=32", "--set=batch_size=4", "--steps=100"
        held_out = "--validation=9020_0_0,9030_0_0"
        return two_ranks(
            "-m", "satseg", "train", dstl, "--out", tmp_path / out, held_out, *settings
        )

    assert output_of(train("whole")).count("95% interval") == 1
    process = train("cut")
    wait_for((tmp_path / "cut/.satseg-resume/checkpoint").exists)
    process.terminate()
    process.communicate(timeout=60)
    assert "resuming from step" in output_of(train("cut"))
    whole, cut = (visible_files(tmp_path / name) for name in ("whole", "cut"))
    assert cut["model.safetensors"] == whole["model.safetensors"]
    pred = satseg.predict(tmp_path / "cut", dstl, tmp_path / "pred", scenes="validation")
    summed = json.loads(cut["metrics.json"])["validation"]
    assert summed["scenes"] == ["9020_0_0", "9030_0_0"]
    assert summed["mean_jaccard"] == pytest.approx(satseg.score(pred, dstl).mean_jaccard, abs=1e-3)
