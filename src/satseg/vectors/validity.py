"""The outline of the ground that has data."""

from collections.abc import Callable

import numpy as np

from satseg.core.grid import Grid, apply_affine
from satseg.core.types import Geometries, Mask
from satseg.core.window import Window
from satseg.imagery.scene import Scene
from satseg.vectors.class_maps import strips
from satseg.vectors.cracks import Strip
from satseg.vectors.geometry import repair
from satseg.vectors.tracer import Tracer


def with_imagery(scene: Scene) -> Geometries:
    outline = mask_outline(scene.grid, lambda window: scene.validity(scene.present_bands, window))
    return repair(apply_affine(outline, scene.grid.transform))[0]


def mask_outline(grid: Grid, mask_of: Callable[[Window], Mask]) -> Geometries:
    tracer, parts = Tracer(grid.shape), []
    for window in strips(grid):
        mask = mask_of(window.grown(1).overlap(grid.window))
        parts.append(tracer.add(Strip(mask, mask, None, None, window.top, window.bottom)).polygons)
    return np.concatenate(parts)
