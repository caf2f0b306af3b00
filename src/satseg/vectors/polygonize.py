"""From predictions to whole, valid polygons."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from pydantic import Field
from rasterio.crs import CRS
from rasterio.errors import CRSError

from satseg.core.atomic import refuse_overwriting
from satseg.core.errors import InputError, listing, require_known
from satseg.core.features import Features
from satseg.core.grid import Grid, apply_affine, reproject
from satseg.core.rules import Decoding, Rule
from satseg.core.schema import Names, NonNegative, Schema
from satseg.core.threads import map_all
from satseg.core.types import Geometries, PathLike
from satseg.core.vector_files import Contents, check_vector_suffix, wgs84, write_features
from satseg.core.window import Window
from satseg.vectors.adjoining import into_frame, mosaics, neighbour_outlines
from satseg.vectors.class_maps import ClassMap, Predictions, open_predictions, roles_of, strips
from satseg.vectors.cleanup import Cleanup, apply_rules, simplify_each, simplify_together
from satseg.vectors.cracks import Strip
from satseg.vectors.geometry import repair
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
    strip_rows: int | None = Field(default=None, gt=0)


def polygonize(predictions: Predictions, *, crs: Any = None, **options: Any) -> Features:
    """The polygons of a `Raster`, several, a raster file or a PRED folder, in memory.

    Options are `classes`, `thresholds` (by class), `min_area`, `fill_holes` and `simplify`, in
    metres where there is a CRS. `crs` is that of the result; scenes in several go to WGS 84.
    """
    job = _Job.of(predictions, crs, options)
    return Features.joined(list(job.batches()), job.crs, job.contents)


def write_polygons(
    predictions: Predictions, out: PathLike, *, crs: Any = None, **options: Any
) -> dict[str, int]:
    """Stream what `polygonize` gives into a vector file, and count the objects of each class."""
    suffix = check_vector_suffix(out)
    job = _Job.of(predictions, crs, options)
    refuse_overwriting(out, [found.path for found in job.maps if found.path])
    if suffix == ".geojson" and crs is not None and job.crs != wgs84():
        raise InputError("GeoJSON is always in WGS 84. Drop --crs, or write a .gpkg.")
    counts = dict.fromkeys(job.contents.classes, 0)

    def counted() -> Iterator[Any]:
        for batch in job.batches():
            counts[batch.classes[0]] += len(batch)
            yield batch.geometry, batch.columns

    write_features(out, counted(), job.crs, job.contents)
    return counts


def pixel_polygons(found: ClassMap, options: PolygonOptions) -> dict[str, Geometries]:
    """One scene's polygons by class, in (column, row)."""
    batches = _collect(list(_Mosaic([found], options).shapes()), options.classes or found.classes)
    return {name: shapes.polygons for name, shapes in batches.items()}


@dataclass(frozen=True)
class _Job:
    maps: list[ClassMap]
    options: PolygonOptions
    crs: CRS | None

    @classmethod
    def of(cls, predictions: Predictions, crs: Any, options: Mapping[str, Any]) -> "_Job":
        parsed = PolygonOptions.parse(options, "polygons")
        maps = open_predictions(predictions)
        return cls(maps, parsed, _output_crs(maps, crs))

    @property
    def contents(self) -> Contents:
        classes = self.options.classes or self.maps[0].classes
        return Contents(scenes=roles_of(self.maps), classes=classes)

    def batches(self) -> Iterator[Features]:
        """Non-empty batches, each of one class."""
        for group in mosaics([found.grid for found in self.maps]):
            mosaic = _Mosaic([self.maps[index] for index in group], self.options)
            for by_class in mosaic.shapes():
                for name, shapes in by_class.items():
                    if len(shapes):
                        yield self._placed(name, shapes, mosaic.frame)

    def _placed(self, name: str, shapes: Shapes, frame: Grid) -> Features:
        placed = reproject(apply_affine(shapes.polygons, frame.transform), frame.crs, self.crs)
        # Rounding can push a vertex that lay on an edge across it.
        shapes = shapes.redrawn(*repair(placed)[:2])
        classes = np.full(len(shapes), name, object)
        return Features(shapes.polygons, shapes.scenes, classes, shapes.scores, self.crs)


def _output_crs(maps: Sequence[ClassMap], wanted: Any) -> CRS | None:
    unplaced = [found.scene for found in maps if found.grid.crs is None]
    if unplaced and (wanted is not None or len(unplaced) < len(maps)):
        raise InputError(
            f"{listing(unplaced, 5)}: no CRS, so these polygons cannot go on a map that has one. "
            "Write them to a file of their own, without --crs."
        )
    if wanted is None:
        return maps[0].grid.crs if all(m.grid.crs == maps[0].grid.crs for m in maps) else wgs84()
    try:
        return CRS.from_user_input(wanted)
    except CRSError:
        raise InputError(f"unknown CRS {wanted!r}. Give a code such as EPSG:4326.") from None


class _Mosaic:
    """Scenes that form one map. All work is done in the pixel coordinates of the first."""

    def __init__(self, maps: Sequence[ClassMap], options: PolygonOptions) -> None:
        first = maps[0]
        self.frame, self._maps, self._options = first.grid, maps, options
        self._wanted = options.classes or first.classes
        require_known("class", [*self._wanted, *options.thresholds], first.classes)
        if options.thresholds and first.kind != "probabilities":
            raise InputError(
                f"scene {first.scene} holds masks, so a threshold cannot change it. Predict "
                "without --masks."
            )
        rules = {name: first.decoding.rule(name) for name in first.classes}
        self._exclusive = first.decoding.exclusive
        # A class that was not asked for may still change one that was.
        others_matter = any(
            Cleanup.of(*rule, self.frame).needs_neighbours for rule in rules.items()
        )
        self._cleanups = {
            name: Cleanup.of(name, rule, self.frame).overridden(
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
        batches = self._whole_objects()
        shared_borders = self._exclusive and self._tolerance_px > 0
        if shared_borders or any(c.needs_neighbours for c in self._cleanups.values()):
            batches = iter([_collect(list(batches), list(self._cleanups))])
        for batch in batches:
            cleaned = apply_rules(batch, self._cleanups, exclusive=self._exclusive)
            parts = [cleaned[name] for name in self._wanted]
            if shared_borders:
                parts = simplify_together(parts, self._tolerance_px)
            else:
                parts = map_all(lambda part: simplify_each(part, self._tolerance_px), parts)
            yield dict(zip(self._wanted, parts, strict=True))

    def _whole_objects(self) -> Iterator[ByClass]:
        """Objects that reach another scene wait, and are joined at the end."""
        waiting: list[ByClass] = []
        neighbours = neighbour_outlines([found.grid for found in self._maps])
        for found, outlines in zip(self._maps, neighbours, strict=True):
            for batch in self._trace(found):
                if len(outlines):
                    tree = shapely.STRtree(outlines)
                    meets = {name: _meets(shapes, tree) for name, shapes in batch.items()}
                    waiting.append({name: batch[name][meets[name]] for name in batch})
                    batch = {name: batch[name][~meets[name]] for name in batch}
                yield batch
        if waiting:
            joined = _collect(waiting, list(self._cleanups))
            yield {name: shapes.merged() for name, shapes in joined.items()}

    def _trace(self, found: ClassMap) -> Iterator[ByClass]:
        decoding = _with_thresholds(found.decoding, self._options.thresholds)
        tracers = {name: Tracer(found.grid.shape) for name in self._cleanups}
        to_frame = into_frame(found.grid, self.frame)
        for window in strips(found.grid, self._options.strip_rows):
            strip_of = _StripReader(found, decoding, window)

            def trace(name: str, strip_of: _StripReader = strip_of) -> Shapes:
                polygons, means = tracers[name].add(strip_of(name))
                scores = means / found.certain if found.kind == "probabilities" else means * 0 + 1
                scenes = np.full(len(polygons), found.scene, object)
                return Shapes(apply_affine(polygons, to_frame), scores, scenes)

            yield dict(zip(tracers, map_all(trace, tracers), strict=True))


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


def _with_thresholds(decoding: Decoding, thresholds: Mapping[str, float]) -> Decoding:
    rules = {
        name: Rule.parse(decoding.rule(name).model_dump() | {"threshold": value}, f"class {name}")
        for name, value in thresholds.items()
    }
    return Decoding(exclusive=decoding.exclusive, rules=decoding.rules | rules)


def _meets(shapes: Shapes, outlines: Any) -> np.ndarray:
    return np.isin(np.arange(len(shapes)), outlines.query(shapes.polygons, "intersects")[0])


def _collect(batches: Sequence[ByClass], classes: Sequence[str]) -> ByClass:
    return {name: Shapes.joined([batch[name] for batch in batches]) for name in classes}
