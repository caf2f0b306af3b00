"""satseg's detector beside Faster R-CNN: `python -m benchmarks.detection DATA MINUTES`.

DATA is the name of a real set, or a path. Both learn from the same scenes for the same time.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

import satseg
from benchmarks.faster_rcnn import FasterRcnn
from benchmarks.harness import CACHE, Row, race, real_data, require
from satseg.evaluation.matching import match, pairs_within
from satseg.evaluation.objects import ObjectComparison

PEER_THRESHOLDS = np.arange(5, 100) / 100


def compare(data, minutes, run):
    split = data.split()
    model = satseg.train(data, run, minutes=minutes)  # a finished run is not trained again
    peer = FasterRcnn(data, model.spec.members[0])
    steps = peer.fit(split.train, minutes)
    scenes = [data[scene_id] for scene_id in split.validation]

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "found.gpkg")
        (seconds, peer_seconds), (_, found) = race(
            lambda: satseg.detect(model, data, out, scenes="validation", overwrite=True),
            lambda: list(map(peer.detect, scenes)),
        )
        ours = satseg.score(out, data).pooled
    compared = (
        ObjectComparison(own, data, scene.id, model.classes, split.validation[scene.id])
        for own, scene in zip(found, scenes, strict=True)
    )
    # The peer gets the threshold that is best on the very scenes that score it.
    counts = sum(own.counts_by_threshold(PEER_THRESHOLDS) for own in compared).sum(axis=0)
    best = max(map(ours._make, counts), key=lambda own: own.jaccard)
    mpx = sum(scene.grid.window.size for scene in scenes) / 1e6
    print(
        "| detector | Jaccard | F1 | precision | recall | seconds | Mpx/s |\n" + "| --- " * 7 + "|"
    )
    for name, own, took in (
        ("satseg", ours, seconds),
        (f"Faster R-CNN, {steps} steps", best, peer_seconds),
    ):
        figures = (f"{value:.3f}" for value in (own.jaccard, own.f1, own.precision, own.recall))
        print("|", " | ".join([name, *figures, f"{took:.2f}", f"{mpx / took:.2f}"]), "|")


def matching():
    """Scattered objects, and a forest so dense that nearly all of it is one cluster."""
    random = np.random.default_rng(0)
    for name, side_m in (("scattered", 10_000), ("in one dense stand", 1_800)):
        true = random.uniform(0, side_m, (100_000, 2))
        found = true + random.normal(0, 2, true.shape)
        found[::5] = random.uniform(0, side_m, (20_000, 2))
        radii = np.full(len(true), 6.0)
        (seconds,), (pairs,) = race(lambda t=true, f=found, r=radii: match(pairs_within(t, f, r)))
        least = np.sum(np.linalg.norm(true - found, axis=1) <= 6)
        finding = require(len(pairs) >= least, f"{len(pairs):,} matches, {least:,} planted")
        yield Row(f"match 100,000 objects, {name}", f"{seconds:.2f} s", agreement=finding)


if __name__ == "__main__":
    logging.getLogger("satseg").setLevel(logging.WARNING)
    source, budget = sys.argv[1:]
    folder = Path(source) if Path(source).exists() else real_data(source)
    compare(satseg.open_dataset(folder), float(budget), CACHE / f"{folder.stem}-{budget}min")
