import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import shapely
import torch

import satseg
from satseg.workflows.cluster import local_cluster
from tests.failure.processes import visible_files, wait_for
from tests.helpers import BANDS, WEST, roofs, run, utm, write_tif

pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As each worker has. The last bit of a float32 convolution depends on the number."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def images(town, tmp_path_factory):
    folder = shutil.copytree(town / "images", tmp_path_factory.mktemp("cluster") / "images")
    write_tif(folder / "big.tif", roofs(4, 2400)[0], names=BANDS, transform=utm(west=WEST + 9000))
    return folder


@pytest.fixture(scope="module")
def alone(images, town_run, tmp_path_factory):
    return satseg.predict(town_run, images, tmp_path_factory.mktemp("alone"))


def assert_same(pred, alone):
    assert sorted(path.name for path in pred.iterdir()) == sorted(visible_files(alone))
    for path in alone.iterdir():
        with rasterio.open(path) as expected, rasterio.open(pred / path.name) as found:
            assert np.array_equal(found.read(), expected.read())
    ours, theirs = satseg.polygonize(pred), satseg.polygonize(alone)
    assert len(theirs) > 5000
    assert shapely.equals_exact(ours.geometry, theirs.geometry, 0).all()


def test_local_workers_give_the_result_of_one_process(images, town_run, alone, tmp_path):
    run("predict", images, "--model", town_run, "--out", tmp_path, "--dask-workers", 2)
    assert_same(tmp_path, alone)


def test_a_running_cluster_survives_the_loss_of_a_worker(
    images, town_run, roof_detector, alone, tmp_path
):
    with local_cluster(2) as cluster, ThreadPoolExecutor() as pool:
        address, pred = cluster.scheduler_address, tmp_path / "pred"
        job = pool.submit(satseg.predict, town_run, images, pred, scheduler=address)
        wait_for(lambda: job.done() or len(list(pred.glob(".satseg-blocks/big.blocks/[!.]*"))) > 2)
        assert not job.done()
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert_same(job.result(), alone)

        scenes = shutil.copytree(images, tmp_path / "scenes")
        write_tif(scenes / "big.tif", roofs(4, 500)[0], names=BANDS)
        write_tif(scenes / "bright.tif", roofs(0)[0] * 60, names=BANDS)
        for name, scheduler in (("here", None), ("there", address)):
            with pytest.raises(satseg.SatsegError, match="bright: scene bright does not match"):
                satseg.detect(roof_detector, scenes, tmp_path / f"{name}.csv", scheduler=scheduler)
        assert len({(tmp_path / f"{n}.partial.csv").read_text() for n in ("here", "there")}) == 1
