"""Finding bands and labels that lie beside where they belong."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np
import shapely

from satseg.core.errors import listing
from satseg.core.threads import map_all
from satseg.core.types import Pixels
from satseg.core.window import Window
from satseg.datasets.dataset import Dataset
from satseg.imagery.files import ImageFile
from satseg.imagery.registration import (
    Match,
    Sample,
    Shift,
    band_passed,
    best_match,
    register,
    spread_windows,
)
from satseg.imagery.scene import Scene
from satseg.inspection.findings import Finding
from satseg.vectors.rasterize import cover

# In a file's own pixels. Sensors leave a few tenths, and registration is trusted with two.
_HARMFUL_SHIFT_PX, _LARGE_SHIFT_PX = 0.75, 2.0
# Of labels in all scenes, in one, and of points in one: tall things lean by about two pixels.
_HARMFUL_OFFSET_PX, _SCENE_OFFSET_PX, _SCENE_POINTS_OFFSET_PX = 1.5, 1.8, 2.5
_BAND_AGREEMENT, _BAND_GAIN = 0.5, 0.1
# Labels explain little of a real picture, so one scene alone must be much clearer than all.
_POOLED_AGREEMENT, _SCENE_AGREEMENT, _LABEL_GAIN = 0.08, 0.4, 1.2
_NEARLY_AS_CLEAR, _POINT_COARSENESS = 0.7, 2
_SIDE_PX, _WINDOWS_A_SCENE, _MOST_BANDS = 160, 4, 4

Item = TypeVar("Item")
Noting = Callable[[], AbstractContextManager[None]]
"""Makes a finding of a scene's error."""


def shifted_bands(scenes: Sequence[Scene], noting: Noting) -> Iterator[Finding]:
    """Files against their scene's finest, and each band against the others in its file."""
    found: dict[tuple[str, str], list[tuple[str, Shift]]] = defaultdict(list)
    for scene, shifts in _of_readable(_shifts_in, scenes, noting).items():
        for bands, remedy, shift in shifts:
            found[bands, remedy].append((scene.id, shift))
    for (bands, remedy), own in found.items():
        worst, shift = max(own, key=lambda entry: entry[1].px)
        problem = (
            f"Shifted bands: {bands} in {listing((scene_id for scene_id, _ in own), 4)}. In "
            f"{worst} the shift is {_in_words(shift)}, in that file's pixels."
        )
        yield Finding("band-shift", problem, remedy)


def offset_labels(
    data: Dataset, scenes: Sequence[Scene], noting: Noting
) -> tuple[str, list[Finding]]:
    """Where the labels' outlines best explain the edges in the imagery: in short, and as faults."""
    boxes = (data.labels.objects(scene).median_sides() for scene in scenes)
    are_points = data.labels.task == "detection" and not any(boxes)
    samples = _of_readable(partial(_label_samples, data, are_points=are_points), scenes, noting)
    remedy = (
        "Look at them with --out, then move them back in a GIS, or check the CRS of both. A "
        "network would learn the offset, or blur its outlines."
    )
    each = dict(zip(samples, map_all(_label_match, samples.values()), strict=True))
    least_px = _SCENE_POINTS_OFFSET_PX if are_points else _SCENE_OFFSET_PX
    off = {s.id: own for s, own in each.items() if _is_offset(own, _SCENE_AGREEMENT, least_px)}
    pooled = _label_match([pair for own in samples.values() for pair in own[:2]])
    if _is_offset(pooled, _POOLED_AGREEMENT, _HARMFUL_OFFSET_PX):
        problem = f"The labels are offset from the imagery: they lie {_in_words(pooled.shift)}."
    elif off:
        each_one = (f"{i}, {_in_words(own.shift)}" for i, own in list(off.items())[:4])
        problem = f"Labels are offset from the imagery: {'; '.join(each_one)}."
    elif pooled.agreement < _POOLED_AGREEMENT:
        return "unknown, as they follow no clear edge; look at them with --out", []
    else:
        return "none is clear", []
    return "see below", [Finding("label-offset", problem, remedy)]


def _of_readable(
    work: Callable[[Scene], list[Item]], scenes: Sequence[Scene], noting: Noting
) -> dict[Scene, list[Item]]:
    def attempt(scene: Scene) -> list[Item]:
        with noting():
            return work(scene)
        return []

    return dict(zip(scenes, map_all(attempt, scenes), strict=True))


def _shifts_in(scene: Scene) -> list[tuple[str, str, Shift]]:
    least, remedy = _HARMFUL_SHIFT_PX, "Add --register, or `register_bands = true` in dataset.toml."
    if scene.is_registered:
        least = _LARGE_SHIFT_PX
        remedy = "satseg undoes this as it reads, so check only that the files belong together."
    for_band = "Save that band as a file of its own under [[images]], and add --register."
    found, numbers, shifts = [], count(1), _file_shifts(scene)
    for file in scene.files:
        names = [name or f"b{number}" for name, number in zip(file.bands, numbers, strict=False)]
        if file.exists:
            if shifts[file].px >= least:
                found.append((listing(names, 3), remedy, shifts[file]))
            found += [(names[band], for_band, own) for band, own in _shifts_within(file)]
    return found


def _file_shifts(scene: Scene) -> dict[ImageFile, Shift]:
    """Against the finest file, or against most files if three or more share one grid."""
    files, finest = [file for file in scene.files if file.exists], scene.finest_file
    if scene.is_registered:
        return {file: scene.shifts[file.path] for file in files}
    shifts = {f: Shift() if f is finest else register(f, finest, quiet=True) for f in files}
    if len(files) < 3 or any(file.grid != finest.grid for file in files):
        return shifts
    usual = np.median(list(shifts.values()), axis=0)
    return {file: Shift(*(own - usual).tolist()) for file, own in shifts.items()}


def _shifts_within(file: ImageFile) -> Iterator[tuple[int, Shift]]:
    bands = range(len(file.bands) if len(file.bands) > 1 else 0)
    windows = spread_windows(file.grid, _SIDE_PX // 2)[:_WINDOWS_A_SCENE] if bands else []
    seen = [band_passed(file.read(bands, window)) for window in windows]
    for band in bands:
        samples = [
            Sample(Pixels(np.delete(values, band, 0), valid), Pixels(values[[band]], valid))
            for values, valid in seen
        ]
        shift, agreement, unshifted = best_match(samples)
        is_clear = agreement >= max(_BAND_AGREEMENT, unshifted + _BAND_GAIN)
        if is_clear and shift.px >= _HARMFUL_SHIFT_PX:
            yield band, Shift(-shift.rows, -shift.columns)


def label_windows(data: Dataset, scene: Scene, side_px: int) -> list[Window]:
    """A few windows on the labels' outlines."""
    truth, grid = data.labels.truth(scene.id), data.labels.label_grid(scene)
    corners = shapely.get_coordinates(np.concatenate([truth.of(name) for name in data.classes]))
    places = np.column_stack((~grid.transform @ tuple(corners.T))[::-1])
    places = places[((places > 0) & (places < grid.shape)).all(axis=1)]
    chosen = np.random.default_rng(0).choice(places, min(len(places), _WINDOWS_A_SCENE)).astype(int)
    starts = np.clip(chosen - side_px // 2, 0, np.maximum(np.array(grid.shape) - side_px, 0))
    windows = (Window(top, left, top + side_px, left + side_px) for top, left in starts.tolist())
    return list(dict.fromkeys(window.overlap(grid.window) for window in windows))


def _label_samples(data: Dataset, scene: Scene, *, are_points: bool) -> list[Sample]:
    """The classes, and a few bands of the finest file."""
    truth, file, samples = data.labels.truth(scene.id), scene.finest_file, []
    bands = np.linspace(0, len(file.bands) - 1, _MOST_BANDS).round().astype(int).tolist()
    # A point marks the middle of a blob, such as a crown, and not an edge.
    coarseness = _POINT_COARSENESS if are_points else 1
    for window in label_windows(data, scene, _SIDE_PX):
        grid, picture = data.labels.label_grid(scene).cropped(window), file.read(bands, window)
        if are_points and scene.has("ndvi"):
            picture.values[1] = scene.read(["ndvi"], window).array[0]
        shares = np.stack([cover(truth.of(name), grid) for name in data.classes])
        pair = Pixels(shares, picture.valid), picture
        samples.append(Sample(*(band_passed(pixels, coarseness) for pixels in pair)))
    return samples


def _label_match(samples: Sequence[Sample]) -> Match:
    """The median of the bands that the labels explain well, since one may itself be shifted."""
    matches = [
        best_match(
            [Sample(labels, Pixels(values[[band]], valid)) for labels, (values, valid) in samples]
        )
        for band in range(_MOST_BANDS)
    ]
    least = _NEARLY_AS_CLEAR * max(match.agreement for match in matches)
    clear = sorted((m for m in matches if m.agreement >= least), key=lambda m: m.shift.px)
    return clear[(len(clear) - 1) // 2]


def _is_offset(match: Match, least_agreement: float, least_px: float) -> bool:
    is_clear = match.agreement >= max(least_agreement, _LABEL_GAIN * match.unshifted)
    return is_clear and match.shift.px >= least_px


def _in_words(shift: Shift) -> str:
    axes = (shift.columns, "left", "right"), (shift.rows, "up", "down")
    parts = (f"{abs(px):.1f} px {ways[px > 0]}" for px, *ways in axes if abs(px) >= 0.25)
    return " and ".join(parts)
