import json
import os
import signal
import time

import numpy as np
import pytest

from tests.failure.processes import finish, start, visible_files, wait_for
from tests.helpers import run

pytestmark = pytest.mark.slow

SETTINGS = ["width=4", "patch_px=32", "batch_size=4", "snapshots=2", "average_share=0.5"]


def training(dstl, out):
    settings = [word for setting in SETTINGS for word in ("--set", setting)]
    return "train", dstl, "--out", out, "--steps", "80", "--validation", "9030_0_0", *settings


def comparable(folder):
    """Without the times, and the points of the curve that follow from them."""
    files = visible_files(folder)
    if "report.html" in files:
        files["report.html"] = files["report.html"].rstrip().endswith(b"</html>")
    if "metrics.json" in files:
        files["metrics.json"] = json.loads(files["metrics.json"])["validation"]
    return files


@pytest.mark.parametrize(("stage", "kills"), [("train", 8), ("predict", 7), ("to-wkt", 5)])
def test_a_killed_command_ends_as_if_it_never_was(
    dstl, dstl_run, dstl_pred, tmp_path, stage, kills
):
    def command(out):
        return {
            "train": training(dstl, out),
            "predict": ("predict", dstl, "--model", dstl_run, "--out", out),
            "to-wkt": ("to-wkt", dstl_pred, "--data", dstl, "--out", out / "submission.csv"),
        }[stage]

    finish("--version")
    seconds, expected = finish(*command(tmp_path / "whole")), comparable(tmp_path / "whole")
    random, killed = np.random.default_rng(kills), 0
    for attempt in range(10 * kills):
        process = start(*command(out := tmp_path / str(attempt)))
        time.sleep(random.uniform(0.1, 1) * seconds)
        process.kill()
        process.join()
        assert comparable(out).items() <= expected.items()
        finish(*command(out))
        assert comparable(out) == expected
        if (killed := killed + (process.exitcode == -signal.SIGKILL)) == kills:
            break
    assert killed == kills


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_a_second_process_is_kept_out(dstl, tmp_path, number):
    process = start(*training(dstl, tmp_path / "run"))
    wait_for((tmp_path / "run/.satseg-resume/checkpoint").exists)
    os.kill(process.pid, signal.SIGSTOP)
    refusal = run(*training(dstl, tmp_path / "run"), ok=False).stderr
    os.kill(process.pid, number)
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert "another process is writing" in refusal
    assert process.exitcode != 0
    assert visible_files(tmp_path / "run") == {}
    assert "resuming from step" in run(*training(dstl, tmp_path / "run")).stderr
