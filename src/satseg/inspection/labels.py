"""What the labels hold, and whether they suffice for the split."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from satseg.core.errors import listing
from satseg.core.threads import map_all
from satseg.core.types import Array
from satseg.core.window import Window
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Regions, Split
from satseg.inspection.findings import ClassFigures, Finding
from satseg.vectors.adjoining import overlapping_pairs
from satseg.vectors.geometry import as_array, clip

_LEAST_OBJECTS, _LEAST_PX = 5, 100  # of a class, for a score that means anything


def class_figures(data: Dataset, ids: Sequence[str]) -> dict[str, ClassFigures]:
    by_scene = map_all(lambda scene_id: _sizes_px(data, scene_id, None), ids)
    grids, figures = [data[scene_id].grid for scene_id in ids], {}
    for name, areas in zip(data.classes, zip(*by_scene, strict=True), strict=True):
        every = np.concatenate(areas)
        figures[name] = own = ClassFigures(sum(len(a) > 0 for a in areas), len(every))
        if every.any():
            own.share = float(every.sum() / sum(grid.window.size for grid in grids))
            own.sizes_px = np.percentile(np.sqrt(every), (10, 50, 90)).tolist()
            if all(grid.crs for grid in grids):
                own.area_m2 = float(
                    np.dot([a.sum() for a in areas], [g.pixel_size**2 for g in grids])
                )
    return figures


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
        problem = f"These labels lie outside the imagery: {listing(places, 4)}."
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
    if copies := [f"{a} and {b}" for a, b in _copies(data, held, others)]:
        problem = f"The same picture is on both sides of the split: {listing(copies, 4)}."
        yield Finding("split-overlap", problem, "Remove one of each, or the score will flatter.")


def _sharing_ground(data: Dataset, held: list[str], others: list[str]) -> list[tuple[str, str]]:
    ids = held + others
    pairs = [(ids[a], ids[b]) for a, b in overlapping_pairs([data[i].grid for i in ids])]
    pairs += [pair for twins in data.twins for pair in (twins, twins[::-1])]
    ours, theirs = set(held), set(others)
    return [(a, b) for a, b in pairs if a in ours and b in theirs]


def _copies(data: Dataset, held: list[str], others: list[str]) -> list[tuple[str, str]]:
    """Of plain images. Only those that begin alike are read in full."""

    def first_pixels(scene_id: str) -> bytes:
        file = data[scene_id].finest_file
        return file.read([0], Window(0, 0, 8, 64).overlap(file.grid.window)).values.tobytes()

    ours, theirs = (
        [i for i in ids if held and not data[i].grid.is_placed] for ids in (held, others)
    )
    starts = {scene_id: first_pixels(scene_id) for scene_id in ours + theirs}
    alike = ((a, b) for a in ours for b in theirs if starts[a] == starts[b])
    return [(a, b) for a, b in alike if data[a].digest == data[b].digest]


def _sizes_px(data: Dataset, scene_id: str, region: Array | None) -> list[Array]:
    """By class, the area of each object. That of a point is 0."""
    scene, labels = data[scene_id], data.labels
    if labels.task == "detection":
        found = labels.objects(scene).inside(labels.known_px(scene, region))
        return [shapely.area(found.geometry[found.classes == name]) for name in data.classes]
    grid, truth = labels.label_grid(scene), labels.truth(scene_id).within(region)
    ground = clip(as_array(grid.footprint), truth.known)
    return [_areas_on(truth.of(name), ground) / grid.pixel_area for name in data.classes]


def _areas_on(polygons: Array, ground: Array) -> Array:
    whole = shapely.union_all(ground)
    shapely.prepare(whole)
    areas, crosses = shapely.area(polygons), ~shapely.contains(whole, shapely.envelope(polygons))
    areas[crosses] = shapely.area(shapely.intersection(polygons[crosses], whole))
    return np.asarray(areas[areas > 0])
