"""Labels of every kind take one form: polygons by class, and the ground that is labelled."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import shapely
from affine import Affine

from satseg.core.errors import InputError, listing
from satseg.core.grid import Grid, apply_affine
from satseg.core.objects import Objects
from satseg.core.rules import Task
from satseg.core.types import Array, Geometries
from satseg.imagery.scene import Scene
from satseg.vectors.class_maps import ClassMap
from satseg.vectors.geometry import as_array, dissolve, intersect, polygon_parts, repair
from satseg.vectors.rasterize import Coverage

log = logging.getLogger(__name__)

LARGEST_COORDINATE = 1e15  # beyond this, products of coordinates lose all meaning
NO_CLASS = ""
_MARKER_PX = 2  # from a point to the sides of the square that stands for it in splits and sampling
POINT_RADIUS_PX = 10.0


class Radii(NamedTuple):
    """How far from a true object of each class a prediction may lie."""

    of: Mapping[str, float]
    unit: Literal["m", "px"]

    def px(self, name: str, grid: Grid) -> float:
        return self.of[name] / (grid.pixel_size if self.unit == "m" else 1)


@dataclass(frozen=True)
class Truth:
    """One scene's labels. Within a class, and within `known`, polygons do not overlap."""

    shapes: Mapping[str, Geometries]
    known: Geometries | None = None  # None: all of the scene

    def of(self, name: str) -> Geometries:
        return self.shapes.get(name, as_array())

    def within(self, region: Geometries | None) -> "Truth":
        """The same labels, known only inside `region`."""
        if region is None:
            return self
        return Truth(self.shapes, region if self.known is None else intersect(self.known, region))


class Labels(ABC):
    """A data set's labels. Each file is parsed once."""

    exclusive = False
    scores_nodata = False  # a competition counts all ground, whatever the imagery shows there
    _radii: Radii | None = None

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def ids(self) -> tuple[str, ...]:
        """The scenes that are labelled."""

    @abstractmethod
    def truth(self, scene_id: str) -> Truth:
        """A labelled scene's truth, in the coordinates of `placement`."""

    @property
    def task(self) -> Task:
        """What these labels are for, unless a config says otherwise."""
        return "segmentation"

    def require_areas(self) -> None:  # noqa: B027
        """Raise unless the labels say what ground their classes cover."""

    def objects(self, scene: Scene) -> Objects:
        """What there is to detect in a labelled scene. Each polygon is one object."""
        shapes = [self.truth(scene.id).of(name) for name in self.classes]
        in_px = apply_affine(np.concatenate(shapes), ~self.label_grid(scene).transform)
        return Objects.labelled(in_px, np.repeat(self.classes, list(map(len, shapes))))

    def outside_scenes(self) -> list[str]:
        """Where in their files the labels stand that lie on no scene."""
        return []

    def known_px(self, scene: Scene, region: Geometries | None = None) -> Geometries | None:
        """The labelled part of `region`, in the scene's columns and rows."""
        known = self.truth(scene.id).within(region).known
        return None if known is None else apply_affine(known, ~self.label_grid(scene).transform)

    def match_radii(self, scenes: Mapping[str, Scene]) -> Radii:
        self._radii = self._radii or self._find_radii(scenes)
        return self._radii

    def _find_radii(self, scenes: Mapping[str, Scene]) -> Radii:
        """By default half the side of a class's typical box, or 10 px for points."""
        found = Objects.joined([self.objects(scenes[i]) for i in self.ids if i in scenes])
        by_boxes = {name: round(side / 2, 1) for name, side in found.median_sides().items()}
        return Radii(dict.fromkeys(self.classes, POINT_RADIUS_PX) | by_boxes, "px")

    @property
    def codes(self) -> dict[str, str]:
        """The class that a number stands for in the class rasters of other tools."""
        return {}

    def match_classes(self, predicted: Sequence[str], origin: object) -> dict[str, str]:
        """Our name for each predicted class: by name, by code, or for unnamed bands by position."""
        classes, codes = self.classes, self.codes
        if list(predicted) == [f"b{n}" for n in range(1, len(classes) + 1)]:
            return dict(zip(predicted, classes, strict=True))
        names = {name: name if name in classes else codes.get(name) for name in predicted}
        matched = {name: ours for name, ours in names.items() if ours}
        if predicted and not matched:
            raise InputError(
                f"{origin} has the classes {listing(predicted)}, and the data have "
                f"{listing(classes)}. Give them the same names; a raster's are its band "
                "descriptions."
            )
        if others := [name for name in predicted if name not in matched]:
            log.warning("left out of %s, as no class of the data: %s", origin, listing(others))
        return matched

    def adopt(self, maps: Sequence[ClassMap]) -> list[ClassMap]:
        """Predictions under our class names. Another tool's values are read as our labels' are."""
        first = maps[0]
        by_class: dict[str, list[int]] = {}
        for code, name in self.codes.items():
            if code.removeprefix("-").isdecimal():
                by_class.setdefault(name, []).append(int(code))
        # An unnamed band with one value is a class raster too, unless that is a mask's 1 or 255.
        is_lone_code = first.classes == ("b1",) and first.codes not in ((1,), (255,))
        is_coded = len(first.codes) > 1 or (is_lone_code and len(self.classes) > 1)
        if first.read_codes and is_coded and by_class:
            return [found.grouped(by_class) for found in maps]
        names = self.match_classes(first.object_classes, first.origin)
        if len(set(names.values())) < len(names):
            raise InputError(
                f"{first.origin} has several bands for one class of the data ({listing(names)} "
                f"are {listing(names.values())}). Merge them into one band a class."
            )
        return [found.renamed(names) for found in maps]

    def placement(self, scene_id: str, grid: Grid) -> Affine:
        """From the pixels of a grid over the scene to the coordinates of its labels."""
        return grid.transform

    def from_scene(self, scene: Scene) -> Affine:
        """From the scene's coordinates to those of its labels, which are mostly the same."""
        placement = self.placement(scene.id, scene.grid)
        same = placement == scene.grid.transform
        return Affine.identity() if same else placement @ ~scene.grid.transform

    def label_grid(self, scene: Scene) -> Grid:
        return Grid(scene.grid.shape, self.placement(scene.id, scene.grid), scene.grid.crs)

    def coverage(self, scene: Scene) -> np.ndarray:
        """The fraction of each pixel that each class covers, as (class, row, column)."""
        truth, grid = self.truth(scene.id), self.label_grid(scene)
        return np.stack([Coverage.of(truth.of(c), grid).read(grid.window) for c in self.classes])


class MergedLabels(Labels):
    """Other labels' areas, with each key of `merged_into` counted as the class that it names."""

    def __init__(self, labels: Labels, merged_into: Mapping[str, str]) -> None:
        self._labels, self._merged_into = labels, merged_into
        self.exclusive, self.scores_nodata = labels.exclusive, labels.scores_nodata

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for name in self._labels.classes if name not in self._merged_into)

    @property
    def ids(self) -> tuple[str, ...]:
        return self._labels.ids

    def truth(self, scene_id: str) -> Truth:
        truth = self._labels.truth(scene_id)
        shapes = {name: truth.of(name) for name in self.classes}
        for name, host in self._merged_into.items():
            shapes[host] = dissolve(np.concatenate([shapes[host], truth.of(name)]))
        return Truth(shapes, truth.known)

    def placement(self, scene_id: str, grid: Grid) -> Affine:
        return self._labels.placement(scene_id, grid)


def ground_by_value(shapes: Geometries, values: Array, grid: Grid) -> dict[str, Geometries]:
    """Disjoint polygons for each value. A point covers a small square."""
    shapes, points = shapes.copy(), shapely.get_dimensions(shapes) == 0
    half = _MARKER_PX * grid.pixel_area**0.5
    centres = shapely.get_coordinates(shapes[points])
    shapes[points] = shapely.box(*(centres - half).T, *(centres + half).T)
    return {value: dissolve(shapes[values == value]) for value in dict.fromkeys(values)}


def points_cover_nothing(finding: str) -> InputError:
    return InputError(
        f"{finding}, and a point covers no ground. Buffer the points to polygons, or detect "
        "objects with --set task=detection."
    )


def clean_polygons(geometries: Geometries) -> tuple[Geometries, int]:
    """The ground that some shapes cover, as valid disjoint polygons, and the count of repairs."""
    polygons, _, repaired = repair(polygon_parts(geometries)[0])
    return dissolve(polygons), repaired


def value_text(value: object) -> str:
    """A class value as text, so that 3, 3.0 and " 3" are one class."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def report_repairs(count: int, origin: object) -> None:
    if count:
        log.warning("%s: repaired %d invalid shape%s", origin, count, "s" * (count > 1))


def require_finite(geometries: Geometries, origin: object) -> None:
    if not (np.abs(shapely.get_coordinates(geometries)) < LARGEST_COORDINATE).all():
        raise InputError(f"{origin} has a coordinate that is NaN or far too large. Correct it.")


def no_overlap(origin: object, bounds: object, scene: Scene) -> InputError:
    extent = ", ".join(f"{value:.8g}" for value in np.asarray(bounds))
    own = ", ".join(f"{value:.8g}" for value in scene.grid.footprint.bounds)
    return InputError(
        f"{origin} lies at ({extent}) and scene {scene.id} at ({own}), with no overlap. Check that "
        "they belong together and that each states the right CRS."
    )
