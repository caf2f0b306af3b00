"""What the scenes hold, and whether they are alike."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from satseg.core.errors import listing
from satseg.core.threads import map_all
from satseg.core.types import Array
from satseg.datasets.dataset import Dataset
from satseg.imagery.registration import spread_windows
from satseg.imagery.scene import Scene
from satseg.inspection.findings import Finding
from satseg.vectors.rasterize import cover

_SAMPLE_SIDE_PX = 384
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
        "files": "; ".join(files),
        "size": "{} rows, {} columns".format(*shapes)
        + f"; {sum(g.window.size for g in grids) / 1e6:,.1f} Mpx in all",
        "pixel size": f"{_span(sizes, '.3g')} m" if sizes else "unknown",
        "CRS": listing(dict.fromkeys(f"{grid.crs or 'none'!s:.40}" for grid in grids), 4),
    }


def unlike_scenes(scenes: Sequence[Scene]) -> Iterator[Finding]:
    kinds = {s.id: (s.present_bands, tuple(f.dtype for f in s.files)) for s in scenes}
    usual = Counter(kinds.values()).most_common(1)[0][0]
    if odd := [scene_id for scene_id, kind in kinds.items() if kind != usual]:
        problem = f"These scenes have other bands or number types than most: {listing(odd, 6)}."
        yield Finding(
            "unlike-scenes", problem, "Complete or convert them, or leave them out with --scenes."
        )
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
    for window in spread_windows(scene.grid, _SAMPLE_SIDE_PX):
        valid = scene.validity(scene.present_bands, window)
        sums[:, 0] += valid.sum(), valid.size
        for slot, name in enumerate(classes, 1):
            grid, shapes = (
                data.labels.label_grid(scene).cropped(window),
                data.labels.truth(scene.id).of(name),
            )
            shares = cover(shapes, grid)
            sums[:, slot] += shares[valid].sum(), shares.sum()
    return sums


def _span(values: Sequence[float], style: str) -> str:
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))
