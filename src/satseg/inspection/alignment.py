"""Finding bands and labels that lie beside where they belong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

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
_HARMFUL_OFFSET_PX = 1.5
_BAND_AGREEMENT, _BAND_GAIN = 0.5, 0.1
# Labels explain little of a real picture, so one scene alone must be much clearer than all.
_POOLED_AGREEMENT, _SCENE_AGREEMENT, _LABEL_GAIN = 0.08, 0.4, 1.3
_SIDE_PX, _WINDOWS_A_SCENE, _MOST_BANDS = 160, 4, 4


def shifted_bands(scenes: Sequence[Scene]) -> Iterator[Finding]:
    """Files against their scene's finest, and each band against the others in its file."""
    found: dict[tuple[str, str], list[tuple[str, Shift]]] = defaultdict(list)
    for scene, shifts in zip(scenes, map_all(_shifts_in, scenes), strict=True):
        for bands, remedy, shift in shifts:
            found[bands, remedy].append((scene.id, shift))
    for (bands, remedy), own in found.items():
        worst, shift = max(own, key=lambda entry: entry[1].px)
        problem = (
            f"Shifted bands: {bands} in {listing((scene_id for scene_id, _ in own), 4)}. In "
            f"{worst} the shift is {_in_words(shift)}, in that file's pixels."
        )
        yield Finding("band-shift", problem, remedy)


def offset_labels(data: Dataset, scenes: Sequence[Scene]) -> Iterator[Finding]:
    """Where the labels' outlines best explain the edges in the imagery."""
    samples = dict(zip(scenes, map_all(lambda s: _label_samples(data, s), scenes), strict=True))
    remedy = (
        "Look at them with --out, then move them back in a GIS, or check the CRS of both. A "
        "network would learn the offset, or blur its outlines."
    )
    each = dict(zip(samples, map_all(_label_match, samples.values()), strict=True))
    off = {scene.id: own for scene, own in each.items() if _is_offset(own, _SCENE_AGREEMENT)}
    pooled = _label_match([pair for own in samples.values() for pair in own[:2]])
    if _is_offset(pooled, _POOLED_AGREEMENT):
        problem = f"The labels are offset from the imagery: they lie {_in_words(pooled.shift)}."
        yield Finding("label-offset", problem, remedy)
    elif off:
        each_one = (
            f"{scene_id}, {_in_words(own.shift)}" for scene_id, own in list(off.items())[:4]
        )
        yield Finding(
            "label-offset", f"Labels are offset from the imagery: {'; '.join(each_one)}.", remedy
        )


def _shifts_in(scene: Scene) -> list[tuple[str, str, Shift]]:
    found, numbers = [], count(1)
    for file in scene.files:
        names = [name or f"b{number}" for name, number in zip(file.bands, numbers, strict=False)]
        if not file.exists:
            continue
        if scene.is_registered:
            shift, least = scene.shifts[file.path], _LARGE_SHIFT_PX
            remedy = "satseg undoes this as it reads, so check only that the files belong together."
        else:
            is_other = file is not scene.finest_file
            shift, least = (
                register(file, scene.finest_file, quiet=True) if is_other else Shift(),
                _HARMFUL_SHIFT_PX,
            )
            remedy = "Add --register, or `register_bands = true` in dataset.toml."
        if shift.px >= least:
            found.append((listing(names, 3), remedy, shift))
        remedy = "Save that band as a file of its own under [[images]], and add --register."
        found += [(names[band], remedy, own) for band, own in _shifts_within(file)]
    return found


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


def _label_samples(data: Dataset, scene: Scene) -> list[Sample]:
    """The classes, and a few bands of the finest file."""
    truth, file, samples = data.labels.truth(scene.id), scene.finest_file, []
    bands = np.linspace(0, len(file.bands) - 1, _MOST_BANDS).round().astype(int).tolist()
    for window in label_windows(data, scene, _SIDE_PX):
        grid, picture = data.labels.label_grid(scene).cropped(window), file.read(bands, window)
        shares = np.stack([cover(truth.of(name), grid) for name in data.classes])
        samples.append(Sample(band_passed(Pixels(shares, picture.valid)), band_passed(picture)))
    return samples


def _label_match(samples: Sequence[Sample]) -> Match:
    """By the band that the labels explain best."""
    by_band = (
        [
            Sample(labels, Pixels(picture.values[[band]], picture.valid))
            for labels, picture in samples
        ]
        for band in range(_MOST_BANDS)
    )
    return max(map(best_match, by_band), key=lambda match: match.agreement)


def _is_offset(match: Match, least_agreement: float) -> bool:
    is_clear = match.agreement >= max(least_agreement, _LABEL_GAIN * match.unshifted)
    return is_clear and match.shift.px >= _HARMFUL_OFFSET_PX


def _in_words(shift: Shift) -> str:
    axes = (shift.columns, "left", "right"), (shift.rows, "up", "down")
    parts = (f"{abs(px):.1f} px {ways[px > 0]}" for px, *ways in axes if abs(px) >= 0.25)
    return " and ".join(parts)
