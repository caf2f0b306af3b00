import os
import shutil
import signal
from pathlib import Path

import pytest

import satseg
from satseg.datasets.synthetic import generate_dstl
from tests.helpers import BANDS, TINY, WEST, ground_box, roofs, utm, write_tif, write_vectors

os.environ["MPLBACKEND"] = "agg"  # no windows
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("SATSEG_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are not here; point SATSEG_TEST_DATA at them")
    return folder


@pytest.fixture(scope="session")
def dstl(tmp_path_factory):
    """Synthetic tiles: 9000 to 9030 are labelled, and the sample lists 9040 and 9030."""
    return generate_dstl(tmp_path_factory.mktemp("dstl"), labelled=4, unlabelled=1, size_px=192)


@pytest.fixture
def dstl_copy(dstl, tmp_path):
    return shutil.copytree(dstl, tmp_path / "dstl")


@pytest.fixture(scope="session")
def dstl_run(dstl, tmp_path_factory):
    run = tmp_path_factory.mktemp("dstl-run")
    settings = TINY | {"steps": 60, "width": 8, "learning_rate": 0.01}
    satseg.train(dstl, run, validation="9030_0_0", **settings)
    return run


@pytest.fixture(scope="session")
def dstl_pred(dstl, dstl_run, tmp_path_factory):
    return satseg.predict(dstl_run, dstl, tmp_path_factory.mktemp("dstl-pred"), tta="none")


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """`images/{a,b,c}.tif`, a kilometre apart, and `labels.gpkg` with their roofs."""
    folder, shapes = tmp_path_factory.mktemp("town"), []
    for number, name in enumerate("abc"):
        image, boxes = roofs(number)
        east = 1000 * number
        write_tif(
            folder / f"images/{name}.tif", image, transform=utm(west=WEST + east), names=BANDS
        )
        shapes += [ground_box(x0 + east, y0, x1 + east, y1) for x0, y0, x1, y1 in boxes]
    write_vectors(folder / "labels.gpkg", shapes, kind=["roof"] * len(shapes))
    return folder


@pytest.fixture(scope="session")
def town_data(town):
    return satseg.open_dataset(town / "images", labels=town / "labels.gpkg", class_field="kind")


@pytest.fixture(scope="session")
def town_run(town_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("town-run")
    satseg.train(town_data, run, validation="c", **TINY | {"steps": 120, "learning_rate": 0.02})
    return run


@pytest.fixture(scope="session")
def town_model(town_run):
    return satseg.load_model(town_run)


@pytest.fixture(scope="session")
def roof_detector(town_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("roof-detector")
    settings = TINY | {"steps": 250, "width": 8, "depth": 3, "learning_rate": 0.01, "tile_px": 48}
    satseg.train(town_data, run, validation="c", task="detection", warp_share=0, **settings)
    return run
