"""Tracing scenes that form one map, and cleaning up their objects."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from pydantic import Field

from satseg.core.errors import InputError, require_known
from satseg.core.grid import apply_affine
from satseg.core.rules import Decoding
from satseg.core.schema import Names, NonNegative, Schema
from satseg.core.threads import map_all
from satseg.core.types import Array, Geometries
from satseg.core.window import Window
from satseg.vectors.adjoining import into_frame, neighbour_outlines, outer_border
from satseg.vectors.class_maps import ClassMap, strips
from satseg.vectors.cleanup import Cleanup, apply_rules, simplify_each, simplify_together
from satseg.vectors.cracks import Strip
from satseg.vectors.geometry import subtract
from satseg.vectors.shapes import Shapes
from satseg.vectors.tracer import Tracer

SIMPLIFY_PX = 0.25  # the default for probabilities; masks stay exact

ByClass = dict[str, Shapes]


class PolygonOptions(Schema):
    """Choices made after prediction. Measures are in metres, or with no CRS in map units."""

    classes: Names | None = None
    thresholds: dict[str, float] = Field(default_factory=dict)
    min_area: NonNegative | None = None
    fill_holes: NonNegative | None = None
    simplify: NonNegative | None = None
    join: bool = True
    strip_rows: int | None = Field(default=None, gt=0)


def pixel_polygons(found: ClassMap, options: PolygonOptions) -> dict[str, Geometries]:
    """One scene's polygons by class, in (column, row)."""
    classes = options.classes or found.object_classes
    batches = _collect(list(SceneMosaic([found], options).shapes()), classes)
    return {name: shapes.polygons for name, shapes in batches.items()}


class SceneMosaic:
    """Scenes that form one map. All work is done in the pixel coordinates of the first."""

    def __init__(self, maps: Sequence[ClassMap], options: PolygonOptions) -> None:
        first = maps[0]
        self.frame, self._maps, self._options = first.grid, maps, options
        self._wanted = tuple(dict.fromkeys(options.classes or first.object_classes))
        require_known("class", self._wanted, first.object_classes)
        require_known("class", options.thresholds, first.classes)
        if options.thresholds and first.kind != "probabilities":
            raise InputError(
                f"scene {first.scene} holds masks, so a threshold cannot change it. Predict "
                "without --masks."
            )
        rules = {name: first.decoding.rule(name) for name in first.object_classes}
        self._exclusive = first.decoding.exclusive
        # A class that was not asked for may still change one that was.
        others_matter = any(
            Cleanup.of(*rule, self.frame).needs_neighbours for rule in rules.items()
        )
        on_border = any(rule.touches_border is not None for rule in rules.values())
        border = outer_border([found.grid for found in maps]) if on_border else None
        self._cleanups = {
            name: Cleanup.of(name, rule, self.frame, border).overridden(
                min_area=options.min_area, fill_holes=options.fill_holes
            )
            for name, rule in rules.items()
            if name in self._wanted or others_matter
        }
        smooth = first.kind == "probabilities" and not self._exclusive
        self._tolerance_px = SIMPLIFY_PX if smooth else 0
        if options.simplify is not None:
            self._tolerance_px = options.simplify / self.frame.pixel_size

    def shapes(self) -> Iterator[ByClass]:
        """Finished objects. They stream, unless a rule needs to see them all."""
        batches = self._joined_objects() if len(self._maps) > 1 else self._trace(self._maps[0])
        shared_borders = self._exclusive and self._tolerance_px > 0
        if shared_borders or any(c.needs_neighbours for c in self._cleanups.values()):
            batches = iter([_collect(list(batches), list(self._cleanups))])
        cleaned = map(self._cleaned_together if shared_borders else self._cleaned, batches)
        return ({name: batch[name] for name in self._wanted} for batch in cleaned)

    def _cleaned(self, batch: ByClass) -> ByClass:
        """Simplifying comes first, so that the rules hold for what is written."""
        parts = map_all(lambda shapes: simplify_each(shapes, self._tolerance_px), batch.values())
        simplified = dict(zip(batch, parts, strict=True))
        return apply_rules(simplified, self._cleanups, exclusive=self._exclusive)

    def _cleaned_together(self, batch: ByClass) -> ByClass:
        """Shared borders are found on whole pixels, so here simplifying follows the rules."""
        cleaned = apply_rules(batch, self._cleanups, exclusive=True)
        parts = simplify_together(list(cleaned.values()), self._tolerance_px)
        return {n: self._cleanups[n].sized(part) for n, part in zip(cleaned, parts, strict=True)}

    def _joined_objects(self) -> Iterator[ByClass]:
        """Objects that reach another scene wait, and are joined at the end."""
        names, waiting = list(self._cleanups), []
        neighbours = neighbour_outlines([found.grid for found in self._maps])
        for found, outlines in zip(self._maps, neighbours, strict=True):
            tree, own = shapely.STRtree(outlines), []
            for batch in self._trace(found):
                meets = {name: _meets(batch[name], tree) for name in names}
                own.append({name: batch[name][meets[name]] for name in names})
                yield {name: batch[name][~meets[name]] for name in names}
            waiting.append(_collect(own, names))
        joined = _first_come(waiting) if self._exclusive else _collect(waiting, names)
        yield {name: shapes.merged() for name, shapes in joined.items()}

    def _trace(self, found: ClassMap) -> Iterator[ByClass]:
        decoding = found.decoding.with_thresholds(self._options.thresholds)
        # Thinned rings may cross until `simplify_each` mends them: too late for joining scenes.
        early = len(self._maps) == 1 and not self._exclusive
        thin_holes_px = self._tolerance_px * early
        traced = [name for name in self._cleanups if name in found.classes]
        tracers = {name: Tracer(found.grid.shape, thin_holes_px) for name in traced}
        to_frame = into_frame(found.grid, self.frame)
        for window in strips(found.grid, self._options.strip_rows):
            strip_of = _StripReader(found, decoding, window)

            def trace(name: str, strip_of: _StripReader = strip_of) -> Shapes:
                polygons, means = tracers[name].add(strip_of(name))
                scores = means / found.certain if found.kind == "probabilities" else means * 0 + 1
                scenes = np.full(len(polygons), found.scene, object)
                return Shapes(apply_affine(polygons, to_frame), scores, scenes)

            batch = dict(zip(tracers, map_all(trace, tracers), strict=True))
            yield {name: batch.get(name, batch[traced[0]][:0]) for name in self._cleanups}


class _StripReader:
    """One window of a prediction, read once and handed out class by class."""

    def __init__(self, found: ClassMap, decoding: Decoding, window: Window) -> None:
        self._found, self._decoding, self._rows = found, decoding, (window.top, window.bottom)
        self._values, valid = found.read(window.grown(1).overlap(found.grid.window))
        self._valid = None if valid.all() else valid
        self._winners = None
        if decoding.exclusive and found.kind == "probabilities":
            self._winners = decoding.masks(self._values, found.classes, found.certain)

    def __call__(self, name: str) -> Strip:
        band = self._found.classes.index(name)
        values, level = self._values[band], None
        if self._winners is not None:
            inside = self._winners[band]
        elif self._found.kind == "probabilities":
            level = self._decoding.threshold(name) * self._found.certain
            inside = values > (level if values.dtype.kind == "f" else int(level))
        else:
            inside = values != 0
        inside = inside if self._valid is None else inside & self._valid
        return Strip(inside, values, self._valid, level, *self._rows)


def _first_come(scenes: Sequence[ByClass]) -> ByClass:
    """Where scenes overlap and disagree, ground goes to the class that the first one gave it."""
    entries = [
        (rank, name, own) for rank, scene in enumerate(scenes) for name, own in scene.items()
    ]
    ranks, names = (
        np.repeat([e[at] for e in entries], [len(e[2]) for e in entries]) for at in (0, 1)
    )
    whole = Shapes.joined([own for _, _, own in entries])

    def gives_way(cut: Array, cutter: Array) -> Array:
        return np.asarray((ranks[cutter] < ranks[cut]) & (names[cutter] != names[cut]))

    left, origins = subtract(whole.polygons, whole.polygons, gives_way)
    return {name: whole.redrawn(left, origins)[names[origins] == name] for name in scenes[0]}


def _meets(shapes: Shapes, outlines: Any) -> Array:
    return np.isin(np.arange(len(shapes)), outlines.query(shapes.polygons, "intersects")[0])


def _collect(batches: Sequence[ByClass], classes: Sequence[str]) -> ByClass:
    return {name: Shapes.joined([batch[name] for batch in batches]) for name in classes}
