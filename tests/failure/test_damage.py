"""Files damaged at random give satseg's own errors, or are still good."""

import contextlib
import json
import shutil

import numpy as np
import pytest

import satseg
from satseg.core.config import CONFIG_FOLDER, load_config
from tests.helpers import write_tif

ODDITIES = [
    b"",
    b"\0",
    b"\xff",
    b'"',
    b",",
    b"\n",
    b"(",
    b"]",
    b"-",
    b"nan",
    b"1e999",
    b"9" * 30,
    b"null",
    b"[" * 2000,
]
WKT = "MULTIPOLYGON (((0 0, 0.9 0, 0.9 -0.9, 0 0), (0.6 -0.2, 0.8 -0.2, 0.8 -0.4, 0.6 -0.2)))"
COCO = {
    "images": [{"id": 1, "file_name": "a.tif", "width": 40, "height": 40}],
    "categories": [{"id": 1, "name": "car"}],
    "annotations": [
        {
            "image_id": 1,
            "category_id": 1,
            "bbox": [5, 6, 7, 8],
            "segmentation": [[5, 6, 9, 6, 9, 9]],
        }
    ],
}
DESCRIPTION = """validation = ["a"]
[[images]]
path = "{id}.tif"
bands = ["red", "green", "blue"]
scale = 0.5
[labels]
path = "l.csv"
match_radius_px = { B = 3 }
"""


def damaged(content, random, within=None):
    place = int(random.integers(within or len(content)))
    kind, skipped = random.integers(4), int(random.integers(4))
    if kind == 0:
        return content[:place]
    inserted = random.bytes(1) if kind == 1 else ODDITIES[random.integers(len(ODDITIES))]
    return content[:place] + inserted + content[place + skipped :]


def count_refusals(path, use, rounds=150, within=None):
    use()
    content, random, passed = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(rounds):
        path.write_bytes(damaged(content, random, within))
        with contextlib.suppress(satseg.SatsegError):
            use()
            passed += 1
    return rounds - passed


@pytest.mark.parametrize("name", ["l.csv", "l.json", "dataset.toml"])
def test_labels_and_descriptions(tmp_path, name):
    write_tif(tmp_path / "a.tif", np.full((3, 40, 40), 9, np.uint8), crs=None)
    (tmp_path / "l.csv").write_text("id,image,class,detections\na_B,a.tif,B,10:12|30:31\n")
    (tmp_path / "l.json").write_text(json.dumps(COCO))
    (tmp_path / "dataset.toml").write_text(DESCRIPTION)

    def use():
        is_described = name == "dataset.toml"
        labels = {} if is_described else {"labels": tmp_path / name}
        data = satseg.open_dataset(tmp_path if is_described else tmp_path / "a.tif", **labels)
        data.labels.coverage(data["a"])
        data.labels.objects(data["a"])
        data.labels.match_radii(data)
        data["a"].read()

    assert count_refusals(tmp_path / name, use, 300) > 100


def test_wkt(tmp_path):
    (path := tmp_path / "wkt").write_text(WKT)
    assert (
        count_refusals(
            path, lambda: satseg.dstl.wkt_to_mask(path.read_text("latin-1"), (20, 20), 1, -1), 300
        )
        > 100
    )


@pytest.mark.parametrize(
    "name", ["grid_sizes.csv", "train_wkt_v4.csv", "sample_submission.csv.zip"]
)
def test_competition_tables(dstl_copy, name):
    def use():
        data = satseg.open_dataset(dstl_copy)
        return data.test_ids, data.labels.coverage(data["9000_0_0"])

    assert count_refusals(dstl_copy / name, use, 40, within=200) > 10


def test_configs(tmp_path):
    path = shutil.copy(CONFIG_FOLDER / "dstl-full.toml", tmp_path / "own.toml")
    assert count_refusals(path, lambda: load_config(path).member_configs(), 300) > 50


@pytest.mark.parametrize("within", [3000, None])
def test_a_model_is_refused_or_is_the_same_model(town_run, town_model, tmp_path, within):
    path = shutil.copy(town_run / "model.safetensors", tmp_path / "model.safetensors")

    def use():
        model = satseg.load_model(path)
        assert (model.id, model.spec) == (town_model.id, town_model.spec)

    assert count_refusals(path, use, 80, within) > 60
