"""What the scenes hold, and whether they are alike."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from satseg.core.errors import listing
from satseg.core.grid import Grid
from satseg.core.threads import map_all
from satseg.core.types import Array
from satseg.core.window import Window
from satseg.datasets.dataset import Dataset
from satseg.imagery.scene import Scene
from satseg.inspection.findings import Finding
from satseg.vectors.rasterize import Coverage

_LATTICE, _SAMPLE_SIDE_PX = 7, 96
_LEAST_VALID, _MOST_LABELS_ON_NODATA = 0.5, 0.25
_SAME_PIXEL_SIZE = 2


def imagery_facts(scenes: Sequence[Scene]) -> dict[str, str]:
    grids, first = [scene.grid for scene in scenes], scenes[0]
    files = (
        f"{len(f.bands)} × {f.dtype} at "
        + (
            f"{f.grid.pixel_size:.3g} m"
            if f.grid.crs
            else f"{f.grid.pixel_size / first.grid.pixel_size:.3g} px"
        )
        for f in first.files
    )
    sizes = [grid.pixel_size_m for grid in grids if grid.pixel_size_m]
    shapes = (_span([grid.shape[axis] for grid in grids], "d") for axis in (0, 1))
    return {
        "bands": listing(first.bands, 32),
        "files": "; ".join(
            kind if n == 1 else f"{n} of {kind}" for kind, n in Counter(files).items()
        ),
        "size": "{} rows, {} columns".format(*shapes)
        + f"; {sum(g.window.size for g in grids) / 1e6:,.1f} Mpx in all",
        "pixel size": f"{_span(sizes, '.3g')} m" if sizes else "unknown",
        "CRS": listing(dict.fromkeys(f"{grid.crs or 'none'!s:.40}" for grid in grids), 4),
    }


def unlike_scenes(scenes: Sequence[Scene]) -> Iterator[Finding]:
    lacking = [file.path for scene in scenes for file in scene.files if not file.exists]
    if lacking := [*lacking, *(path for scene in scenes[:1] for path in scene.absent)]:
        problem = f"Files are missing: {listing(lacking, 4)}."
        yield Finding(
            "missing-files", problem, "Add them, or train on other bands with --set inputs=."
        )
    kinds = {s.id: (s.bands, tuple(f.dtype for f in s.files)) for s in scenes}
    usual = Counter(kinds.values()).most_common(1)[0][0]
    if odd := [scene_id for scene_id, kind in kinds.items() if kind != usual]:
        problem = f"These scenes have other bands or number types than most: {listing(odd, 6)}."
        yield Finding("unlike-scenes", problem, "Convert them, or leave them out with --scenes.")
    sizes = [size for scene in scenes if (size := scene.grid.pixel_size_m)]
    if sizes and max(sizes) > _SAME_PIXEL_SIZE * min(sizes):
        problem = f"Pixel sizes range over {_span(sizes, '.3g')} m."
        yield Finding("unlike-scenes", problem, "All are resampled to the median. Check each CRS.")


def validity(
    data: Dataset, scenes: Sequence[Scene], labelled: Sequence[str]
) -> tuple[str, list[Finding]]:
    """The valid share of these scenes, from windows of each, and what follows from it."""
    classes = data.classes if labelled else ()
    sums = np.array(map_all(lambda scene: _valid_sums(data, scene, classes), scenes))
    findings = []
    shares = sums[:, 0, 0] / sums[:, 1, 0]
    if empty := [
        f"{s.id} ({v:.0%})" for s, v in zip(scenes, shares, strict=True) if v < _LEAST_VALID
    ]:
        problem = f"Little of these scenes is valid: {listing(empty, 6)}."
        findings.append(
            Finding("nodata", problem, "Nodata is left out. If it is real ground, check --nodata.")
        )
    valid, whole = sums.sum(axis=0)[:, 1:]
    pairs = zip(classes, 1 - valid / np.maximum(whole, 1e-9), whole, strict=True)
    if lost := [
        f"{n} ({share:.0%})" for n, share, px in pairs if px and share > _MOST_LABELS_ON_NODATA
    ]:
        problem = f"Much of these classes is labelled where some band has no data: {listing(lost)}."
        findings.append(
            Finding(
                "labels-outside",
                problem,
                "It is left out. Leave such a band out of `inputs`, or label elsewhere.",
            )
        )
    return f"{np.average(shares, weights=[s.grid.window.size for s in scenes]):.1%}", findings


def _valid_sums(data: Dataset, scene: Scene, classes: Sequence[str]) -> Array:
    """The valid pixels and all pixels: of the windows, and then of each class in them."""
    sums = np.zeros((2, 1 + len(classes)))
    grid = data.labels.label_grid(scene) if classes else scene.grid
    covers = [Coverage.of(data.labels.truth(scene.id).of(name), grid) for name in classes]
    for window in _lattice(scene.grid):
        valid = scene.validity(scene.present_bands, window)
        for slot, shares in enumerate([np.ones(window.shape), *(c.read(window) for c in covers)]):
            sums[:, slot] += shares[valid].sum(), shares.sum()
    return sums


def _lattice(grid: Grid) -> list[Window]:
    """All of a small scene, or else windows that each stand for an equal part of it."""
    if grid.window.size <= (2 * _LATTICE * _SAMPLE_SIDE_PX) ** 2:
        return [grid.window]
    tops, lefts = (
        [(side - _SAMPLE_SIDE_PX) * (2 * n + 1) // (2 * _LATTICE) for n in range(_LATTICE)]
        for side in grid.shape
    )
    windows = (Window(y, x, y + _SAMPLE_SIDE_PX, x + _SAMPLE_SIDE_PX) for y in tops for x in lefts)
    return [window.overlap(grid.window) for window in windows]


def _span(values: Sequence[float], style: str) -> str:
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))
