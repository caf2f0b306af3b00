"""Two Dask workers of one thread beside one, on a single large raster."""

import tempfile
from functools import partial
from pathlib import Path

import distributed
import numpy as np
import rasterio

import satseg
from benchmarks.harness import CACHE, Row, race, require
from benchmarks.imagery import full_size_tile
from satseg.workflows.cluster import LOCAL_CLUSTER


def workers():
    """The clusters are up and have imported torch before the clock starts."""
    data, run = satseg.open_dataset(full_size_tile()), CACHE / "cluster-run"
    model = satseg.train(data, run, validation="none", steps=20, width=16, downscale=1)

    def predict(cluster):
        with tempfile.TemporaryDirectory() as folder:
            satseg.predict(model, data, folder, scheduler=cluster.scheduler_address)
            with rasterio.open(next(Path(folder).glob("*.tif"))) as file:
                return file.read()

    with (
        distributed.LocalCluster(n_workers=1, **LOCAL_CLUSTER) as one,
        distributed.LocalCluster(n_workers=2, **LOCAL_CLUSTER) as two,
    ):
        for cluster in (one, two):
            with distributed.Client(cluster) as client:
                client.run(_warm_up)
        seconds, maps = race(partial(predict, two), partial(predict, one))
    yield Row(
        "predict one DSTL-size tile on two one-thread Dask workers",
        f"{seconds[0]:.1f} s",
        "one such worker",
        f"{seconds[1]:.1f} s",
        f"{seconds[1] / seconds[0]:.2f}×",
        require(np.array_equal(*maps), "the same bytes"),
    )


def _warm_up():
    import torch

    assert torch.get_num_threads() == 1
