"""Two Dask workers of one thread beside one."""

import os
import tempfile
from functools import partial
from pathlib import Path

import distributed

import satseg
from benchmarks.harness import CACHE, Row, Skipped, race, require
from benchmarks.imagery import full_size_tile
from satseg.datasets.synthetic import generate_dstl
from satseg.workflows.cluster import local_cluster


def workers():
    """The clusters are up before the clock starts, and each worker is held to one core."""
    if not hasattr(os, "sched_setaffinity"):
        raise Skipped("it holds workers to cores, which needs Linux")
    large, several = full_size_tile(), CACHE / "six-tiles"
    if not (several / "grid_sizes.csv").exists():
        generate_dstl(several, labelled=6, unlabelled=0, size_px=1200)
    settings = {"validation": "none", "steps": 20, "width": 16, "downscale": 1}
    model = satseg.train(large, CACHE / "cluster-run", **settings)
    with local_cluster(1) as one, local_cluster(2) as two:
        for cluster in (one, two):
            with distributed.Client(cluster) as client:
                for core, address in zip(os.sched_getaffinity(0), client.nthreads(), strict=False):
                    client.run(_hold_to, core, workers=[address])
        for work, data in (("six 1200² scenes", several), ("one DSTL-size scene", large)):
            seconds, maps = race(*(partial(_predict, model, data, own) for own in (two, one)))
            yield Row(
                f"predict {work} on two one-core Dask workers",
                f"{seconds[0]:.1f} s",
                "one such worker",
                f"{seconds[1]:.1f} s",
                f"{seconds[1] / seconds[0]:.2f}×",
                require(maps[0] == maps[1], "the same files"),
            )


def _predict(model, data, cluster):
    with tempfile.TemporaryDirectory() as folder:
        satseg.predict(model, data, folder, scheduler=cluster.scheduler_address)
        return [path.read_bytes() for path in sorted(Path(folder).glob("*.tif"))]


def _hold_to(core):
    """Or a lone worker would read and write on the core that stands idle."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})
    import satseg.workflows.cluster  # noqa: F401
