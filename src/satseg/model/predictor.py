"""A segmentation model made ready to run: from a scene to its probabilities, block by block."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from satseg.core.grid import Grid
from satseg.core.raster import Raster, stored_form, write_prediction
from satseg.core.rules import Provenance
from satseg.core.types import Array, Geometries, PathLike, Pixels
from satseg.core.window import Window
from satseg.imagery.indices import normalised_difference
from satseg.imagery.scene import Scene
from satseg.model.blend import blend

if TYPE_CHECKING:
    from satseg.model.model import Model

Source = Callable[[Scene, Geometries | None, Grid, Window], Callable[[Window], Array]]
"""What gives a member's probabilities, as `ReadyMember.reader` does."""


class Predictor:
    """A model made ready to run. Memory and files are two sinks of one stream of blocks."""

    def __init__(self, model: "Model", sources: Sequence[Source]) -> None:
        self.model, self._sources = model, sources

    def in_memory(self, scene: Scene) -> Raster:
        model, shape = self.model, scene.grid.shape
        array, valid = np.empty((len(model.classes), *shape), np.float32), np.empty(shape, bool)
        for window, pixels in self.blocks(scene):
            array[window.slices], valid[window.slices] = pixels
        return Raster(
            array,
            scene.grid,
            model.classes,
            valid,
            scene.id,
            model.spec.decoding,
            self._provenance(scene),
        )

    def to_file(self, scene: Scene, path: PathLike, region: Geometries | None = None) -> None:
        with self.model.read_cache(scene):
            self.write(scene, path, self.stored_blocks(scene, region=region))

    def write(
        self,
        scene: Scene,
        path: PathLike,
        stored: Iterable[tuple[Window, Pixels]],
        masks: bool = False,
        key: str = "",
    ) -> None:
        model, provenance = self.model, self._provenance(scene).model_copy(update={"key": key})
        write_prediction(
            path, stored, scene.grid, model.classes, model.spec.decoding, provenance, masks=masks
        )

    def stored_blocks(
        self,
        scene: Scene,
        within: Window | None = None,
        region: Geometries | None = None,
        *,
        masks: bool = False,
    ) -> Iterator[tuple[Window, Pixels]]:
        classes, decoding = self.model.classes, self.model.spec.decoding
        for window, pixels in self.blocks(scene, within, region):
            yield window, stored_form(pixels, classes, decoding, masks=masks)

    def _provenance(self, scene: Scene) -> Provenance:
        return Provenance(model=self.model.id, role=self.model.role(scene))

    def blocks(
        self, scene: Scene, within: Window | None = None, region: Geometries | None = None
    ) -> Iterator[tuple[Window, Pixels]]:
        classes, inputs, within = self.model.classes, self.model.inputs, within or scene.grid.window
        self.model.require_inputs(scene)
        readers = [source(scene, region, scene.grid, within) for source in self._sources]
        for window in within.blocks(self.model.block_px, self.model.block_px):
            opinions = zip(self.model.spec.members, (r(window) for r in readers), strict=True)
            maps = blend(list(opinions), classes)
            self._apply_band_rules(maps, scene, window)
            valid = scene.validity(inputs, window)
            yield window, Pixels(maps if valid.all() else maps * valid, valid)

    def _apply_band_rules(self, maps: Array, scene: Scene, window: Window) -> None:
        for rule in self.model.spec.band_rules:
            present = normalised_difference(*scene.read(rule.bands, window).array) > rule.above
            if self.model.spec.decoding.exclusive:
                maps *= ~present
            maps[[self.model.classes.index(name) for name in rule.classes]] = present
