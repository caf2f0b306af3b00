"""A detection model made ready to run: from a scene to its objects, block by block."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import shapely

from satseg.core.objects import Objects, rectangles
from satseg.core.types import Array, Geometries
from satseg.core.window import Window
from satseg.imagery.scene import Scene
from satseg.model.blend import blend
from satseg.model.member import ReadyMember
from satseg.tasks.boxes import decode
from satseg.tasks.peaks import Peaks, find_peaks, reach_px

if TYPE_CHECKING:
    from satseg.model.model import Model


class Detector:
    """Members combine on the working grid of the first, where the peaks are found."""

    def __init__(self, model: "Model", members: Sequence[ReadyMember]) -> None:
        self.model, self._members = model, members

    def candidates(self, scene: Scene, region: Geometries | None = None) -> Objects:
        """All that any threshold could let pass."""
        peaks = Peaks.joined([own for _, own in self.blocks(scene, region=region)])
        return objects_of(peaks, self.model, scene)

    def blocks(
        self, scene: Scene, within: Window | None = None, region: Geometries | None = None
    ) -> Iterator[tuple[Window, Peaks]]:
        self.model.require_inputs(scene)
        grid, peak_px = self.model.grid(scene), self.model.spec.members[0].peak_px
        within, reach = within or grid.window, reach_px(peak_px)
        readers = [m.reader(scene, region, grid, within, reach) for m in self._members]
        for block in within.blocks(self.model.block_px, self.model.block_px):
            seen = block.grown(reach).overlap(grid.window)
            maps = self._combined([read(seen) for read in readers], scene)
            peaks = find_peaks(*maps, block.within(seen), peak_px)
            centres = peaks.centres + np.array([seen.left, seen.top])
            yield block, self._on_valid_pixels(replace(peaks, centres=centres), scene)

    def _combined(self, outputs: Sequence[Array], scene: Scene) -> tuple[Array, Array]:
        """The heat of each class, and the codes of the boxes as the surest members see them."""
        specs = self.model.spec.members
        heats = [maps[: len(spec.classes)] for spec, maps in zip(specs, outputs, strict=True)]
        heat = blend(list(zip(specs, heats, strict=True)), self.model.classes)
        if not self.model.has_boxes:
            return heat, heat[:0]
        weights = [np.maximum(own.sum(axis=0), 1e-6) for own in heats]
        codes = [maps[len(own) :].copy() for maps, own in zip(outputs, heats, strict=True)]
        for code, member in zip(codes, self.model.members, strict=True):
            code[0] += math.log(member.grid(scene).pixel_size / self.model.grid(scene).pixel_size)
        return heat, np.asarray(sum(map(np.multiply, codes, weights)) / sum(weights))

    def _on_valid_pixels(self, peaks: Peaks, scene: Scene) -> Peaks:
        if len(peaks) == 0:
            return peaks
        grid = self.model.grid(scene)
        columns, rows = np.minimum(peaks.centres.astype(int), np.array(grid.shape[::-1]) - 1).T
        window = Window.spanning(rows, columns)
        valid = scene.validity(self.model.inputs, window, grid)
        return peaks[valid[rows - window.top, columns - window.left]]


def above(candidates: Objects, thresholds: Mapping[str, float]) -> Objects:
    """Classes that have no threshold are left out."""
    levels = np.array([thresholds.get(name, np.inf) for name in candidates.classes])
    return candidates[candidates.scores > levels]


def objects_of(peaks: Peaks, model: "Model", scene: Scene) -> Objects:
    """Points or boxes in the scene's own pixels."""
    centres, slots, scores, codes = peaks.arrays
    to_scene = ~scene.grid.transform @ model.grid(scene).transform
    # The last working pixel may overhang the scene.
    centres = np.minimum(centres, np.array(~to_scene @ scene.grid.shape[::-1]) - 0.01)
    kinds = {spec.boxes for spec in model.spec.members}
    if model.has_boxes:
        geometry = rectangles(centres, decode(codes, upright="oriented" not in kinds))
    else:
        geometry = shapely.points(centres)
    classes = np.array(model.classes, object)[slots]
    return Objects(geometry, classes, scores.astype(float)).moved(to_scene)
