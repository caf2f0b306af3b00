"""What the labels hold, and whether they suffice for the split."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from satseg.core.errors import listing
from satseg.core.grid import reproject_outline
from satseg.core.threads import map_all
from satseg.core.types import Array
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions, Split
from satseg.evaluation.summary import Table
from satseg.inspection.findings import Finding
from satseg.vectors.geometry import as_array

_LEAST_OBJECTS, _LEAST_PX = 5, 100  # of a class, for a score that means anything
_NOTABLE_OVERLAP = 0.001


def class_table(data: Dataset, ids: Sequence[str]) -> Table:
    """An object's size is the root of its area."""
    by_scene = map_all(lambda scene_id: _sizes_px(data, scene_id, None), ids)
    sides_m = [data[scene_id].grid.pixel_size_m for scene_id in ids]
    total_px = sum(data[scene_id].grid.window.size for scene_id in ids)
    table = [["class", "scenes", "objects", "share", "area, m²", "size, px: 10%", "median", "90%"]]
    for slot, name in enumerate(data.classes):
        areas = [own[slot] for own in by_scene]
        every = np.concatenate(areas)
        cells = ["-"] * 5
        if every.any():
            cells[0] = f"{100 * every.sum() / total_px:.3g}%"
            if all(sides_m):
                cells[1] = (
                    f"{sum(a.sum() * m**2 for a, m in zip(areas, sides_m, strict=True) if m):,.0f}"
                )
            cells[2:] = [f"{side:.1f}" for side in np.percentile(np.sqrt(every), (10, 50, 90))]
        table.append([name, str(sum(len(own) > 0 for own in areas)), f"{len(every):,}", *cells])
    return table


def rare_classes(data: Dataset, split: Split) -> Iterator[Finding]:
    counts_objects = data.labels.task == "detection"
    least, unit = (_LEAST_OBJECTS, "objects") if counts_objects else (_LEAST_PX, "px")

    def scarce(regions: Regions) -> list[str]:
        by_scene = map_all(lambda place: _sizes_px(data, *place), regions.items())
        amounts = np.sum(
            [[len(a) if counts_objects else a.sum() for a in own] for own in by_scene], 0
        )
        pairs = zip(data.classes, amounts, strict=True)
        return [f"{name} ({amount:.0f} {unit})" for name, amount in pairs if amount < least]

    if names := scarce(split.train):
        remedy = "Label more of them, or group them under [labels.classes]."
        yield Finding(
            "rare-class", f"Too rare in the training ground to learn: {listing(names)}.", remedy
        )
    if split.validation and (names := scarce(split.validation)):
        remedy = (
            "Label more, choose other --validation scenes, or score out of fold with --set folds=5."
        )
        yield Finding(
            "rare-class", f"Too rare in the held-out ground to validate: {listing(names)}.", remedy
        )


def labels_outside(data: Dataset) -> Iterator[Finding]:
    if places := data.labels.outside_scenes():
        problem = f"{len(places):,} labels lie outside the imagery: {listing(places, 4)}."
        yield Finding(
            "labels-outside", problem, "They are left out. Check their CRS, or add the imagery."
        )


def overlaps_across(data: Dataset, ids: Sequence[str], split: Split) -> Iterator[Finding]:
    held = [scene_id for scene_id, region in split.validation.items() if region is None]
    others = [scene_id for scene_id in ids if scene_id not in split.validation]
    pairs = [f"{a} and {b}" for a, b in _sharing_ground(data, held, others)]
    if pairs:
        problem = f"Scenes overlap across the split: {listing(pairs, 4)}."
        remedy = "That ground is not trained on. To use it, put both on one side with --validation."
        yield Finding("split-overlap", problem, remedy)
    plain = [scene_id for scene_id in (*held, *others) if not data[scene_id].grid.is_placed]
    digests = dict(zip(plain, map_all(lambda scene_id: data[scene_id].digest, plain), strict=True))
    originals = {digests[scene_id]: scene_id for scene_id in held if scene_id in digests}
    if copies := [
        f"{originals[digests[i]]} and {i}" for i in others if digests.get(i) in originals
    ]:
        problem = f"The same picture is on both sides of the split: {listing(copies, 4)}."
        yield Finding("split-overlap", problem, "Remove one of each, or the score will flatter.")


def _sharing_ground(data: Dataset, held: list[str], others: list[str]) -> Iterator[tuple[str, str]]:
    yield from (
        (a, b) for pair in data.twins for a, b in (pair, pair[::-1]) if a in held and b in others
    )
    first, second = ([i for i in ids if data[i].grid.crs] for ids in (held, others))
    if first and second:
        crs = data[first[0]].grid.crs
        ours, theirs = (
            as_array(
                *(reproject_outline(data[i].grid.footprint, data[i].grid.crs, crs) for i in ids)
            )
            for ids in (first, second)
        )
        for a, b in shapely.STRtree(theirs).query(ours, "intersects").T:
            if (ours[a] & theirs[b]).area > _NOTABLE_OVERLAP * ours[a].area:
                yield first[a], second[b]


def _sizes_px(data: Dataset, scene_id: str, region: Array | None) -> list[Array]:
    """By class, the area of each object. That of a point is 0."""
    scene, labels = data[scene_id], data.labels
    if labels.task == "detection":
        found = labels.objects(scene).inside(labels.known_px(scene, region))
        return [shapely.area(found.geometry[found.classes == name]) for name in data.classes]
    grid, truth = labels.label_grid(scene), labels.truth(scene_id)
    ground = as_array(grid.footprint) if region is None else region
    return [
        _areas_on(truth.of(name), ground) / abs(grid.transform.determinant) for name in data.classes
    ]


def _areas_on(polygons: Array, ground: Array) -> Array:
    whole = shapely.union_all(ground)
    shapely.prepare(whole)
    areas, crosses = shapely.area(polygons), ~shapely.contains(whole, shapely.envelope(polygons))
    areas[crosses] = shapely.area(shapely.intersection(polygons[crosses], whole))
    return np.asarray(areas[areas > 0])
