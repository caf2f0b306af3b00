"""Files that version 0.1.0 wrote. They are never regenerated: every release must open them."""

from pathlib import Path

import numpy as np
import rasterio

import satseg
from satseg.core.config import load_config

STORED = Path(__file__).with_name("0.1.0")


def test_the_model_predicts_what_it_did(tmp_path):
    pred = satseg.predict(STORED / "run", STORED / "scene.tif", tmp_path, precision="float32")
    with rasterio.open(pred / "scene.tif") as now, rasterio.open(STORED / "pred/scene.tif") as then:
        assert then.read().std() > 50
        assert np.abs(now.read().astype(int) - then.read()).max() <= 1
        assert now.descriptions == then.descriptions


def test_the_prediction_keeps_its_rules():
    assert len(satseg.polygonize(STORED / "pred")) == 4
    assert len(satseg.polygonize(STORED / "pred", min_area=0)) > 4


def test_the_config_keeps_its_meaning():
    config = load_config(STORED / "run/config.toml")
    assert (config.optimizer, config.downscale, config.steps) == ("muon", 1.5, 200)
    assert config.rules["roof"].min_area_m2 == 60
