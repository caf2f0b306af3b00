import json
import subprocess
import sys
from pathlib import Path

import geopandas
import pandas as pd
import pytest

import satseg
from tests.helpers import run


def test_three_commands_from_images_to_a_map(town, tmp_path):
    labels = "--labels", town / "labels.gpkg", "--class-field", "kind"
    quick = [f"--set={pair}" for pair in ("width=4", "patch_px=32", "learning_rate=0.02")]
    trained = run(
        "train", town / "images", *labels, "--out", tmp_path / "run", "--steps", 80, *quick
    )
    assert "80 steps will take about" in trained.stderr
    assert trained.stdout.splitlines()[2].startswith("roof")
    run("predict", town / "images/c.tif", "--model", tmp_path / "run", "--out", tmp_path / "pred")
    assert (
        run("polygons", tmp_path / "pred", "--out", tmp_path / "map.gpkg", "--min-area", 20).stdout
        == "roof: 9\n"
    )
    assert geopandas.read_file(tmp_path / "map.gpkg").area_m2.tolist() == pytest.approx(
        [168] * 9, rel=0.15
    )
    assert (
        json.loads(run("score", tmp_path / "map.gpkg", town / "images", *labels, "--json").stdout)[
            "mean_jaccard"
        ]
        > 0.85
    )


def test_the_demo(tmp_path):
    scored = satseg.demo(tmp_path, minutes=0.1)
    assert len(pd.read_csv(tmp_path / "submission.csv")) == 30
    assert (tmp_path / "demo.png").stat().st_size > 50_000
    assert all(areas.true > 0 for areas in scored.classes.values())


def test_the_demo_spares_a_folder_that_is_not_its_own(tmp_path):
    (tmp_path / "submission.csv").write_text("mine")
    assert "would replace" in run("demo", "--out", tmp_path, ok=False).stderr


@pytest.mark.parametrize("script", ["satseg", "satseg-train", "satseg-to-wkt"])
def test_the_installed_scripts_answer_a_mistake_with_one_line(script, tmp_path):
    arguments = {
        "satseg": ["score", "a", "b"],
        "satseg-train": ["a"],
        "satseg-to-wkt": ["a", "--data", "b", "--out", "c.csv"],
    }
    command = [Path(sys.executable).with_name(script), *arguments[script]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith("Error: there is no image at")


def test_help_loads_nothing_heavy_and_data_work_needs_no_torch():
    code = (
        "import sys, satseg, satseg.cli.main; assert 'numpy' not in sys.modules;"
        "satseg.dstl, satseg.score, satseg.polygonize; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_loads():
    assert all(getattr(satseg, name) for name in satseg.__all__)
