"""Predictions as the polygonizer sees them: satseg's own, or the rasters of other tools."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import rasterio
from rasterio.enums import MaskFlags

from satseg.core.errors import InputError, MissingError, listing
from satseg.core.geotiff import gdal_window, grid_of, reading
from satseg.core.grid import Grid
from satseg.core.raster import BLOCKS_SUFFIX, DECODING_TAG, PROVENANCE_TAG, WORK_FOLDER, Raster
from satseg.core.rules import Decoding, Provenance, Role
from satseg.core.types import Array, PathLike, Pixels
from satseg.core.vector_files import VECTOR_SUFFIXES
from satseg.core.window import Window
from satseg.imagery.finding import file_id, rasters_in

log = logging.getLogger(__name__)

MOST_CLASSES = 100
STRIP_PX = 4_000_000
_STRIP_ROWS_MULTIPLE = 128
_PROBABILITY_SLACK = 0.01


@dataclass(frozen=True, eq=False)
class ClassMap:
    """One scene's prediction: `read` gives a band a class, in which `certain` stands for 1."""

    scene: str
    grid: Grid
    classes: tuple[str, ...]
    read: Callable[[Window], Pixels]
    kind: Literal["probabilities", "masks"]
    certain: float = 1
    decoding: Decoding = field(default_factory=Decoding)
    provenance: Provenance | None = None  # None for the rasters of other tools
    origin: str = "the predictions"
    codes: tuple[int, ...] = ()  # the values of another tool's single band of integers
    read_codes: Callable[[Window], Pixels] | None = None

    @property
    def object_classes(self) -> tuple[str, ...]:
        return self.decoding.object_classes(self.classes)

    def grouped(self, codes_by_class: Mapping[str, Sequence[int]]) -> "ClassMap":
        """A band of integers as exclusive classes, each of one value or several."""
        read_codes = self.read_codes
        assert read_codes is not None

        def read(window: Window) -> Pixels:
            (band,), valid = read_codes(window)
            return Pixels(np.stack([np.isin(band, c) for c in codes_by_class.values()]), valid)

        decoding = Decoding(exclusive=True)
        return replace(self, classes=tuple(codes_by_class), read=read, decoding=decoding)

    def renamed(self, names: Mapping[str, str]) -> "ClassMap":
        return replace(self, classes=tuple(names.get(name, name) for name in self.classes))


Predictions = PathLike | Raster | Sequence[Raster]


def roles_of(maps: Iterable[ClassMap]) -> dict[str, Role]:
    """What each scene was to the model that predicted it."""
    return {found.scene: (found.provenance or Provenance()).role for found in maps}


def strips(grid: Grid, rows: int | None = None) -> Iterator[Window]:
    """Full-width windows of a few million pixels, from top to bottom."""
    multiples = max(STRIP_PX // grid.shape[1] // _STRIP_ROWS_MULTIPLE, 1)
    return grid.window.blocks(rows or multiples * _STRIP_ROWS_MULTIPLE, grid.shape[1])


def open_predictions(source: Predictions) -> list[ClassMap]:
    """The scenes of a PRED folder, of one raster file, or of `Raster`s."""
    if isinstance(source, str | os.PathLike):
        return _open_files(source)
    items = [source] if isinstance(source, Raster) else list(source)
    if not items or not all(isinstance(item, Raster) for item in items):
        raise InputError("give a PRED folder, a raster file, or the Rasters of Model.predict.")
    return [_from_raster(item) for item in items]


def _from_raster(raster: Raster) -> ClassMap:
    def read(window: Window) -> Pixels:
        values, valid = raster.array[window.slices], raster.valid[window.slices]
        return _checked(values, valid, 1, f"raster {raster.scene}".strip())

    kind: Any = "probabilities" if raster.array.dtype.kind == "f" else "masks"
    if raster.array.dtype.kind in "iu" and np.count_nonzero(distinct(raster.array)) > 1:
        raise InputError("the raster holds several integers. Give one boolean band for each class.")
    decoding = raster.decoding or Decoding()
    return ClassMap(
        raster.scene, raster.grid, raster.bands, read, kind, 1, decoding, raster.provenance
    )


def _open_files(source: PathLike) -> list[ClassMap]:
    if Path(source).suffix.lower() in VECTOR_SUFFIXES and Path(source).is_file():
        raise InputError(f"{source} holds shapes. Give the --out folder of satseg predict.")
    if unfinished := sorted(
        own.stem for own in Path(source, WORK_FOLDER).glob(f"*{BLOCKS_SUFFIX}")
    ):
        log.warning(
            "predict has not finished these scenes, so they are absent or from an earlier run: %s. "
            "Run it again; or, to give them up, delete %s",
            listing(unfinished, 8),
            Path(source, WORK_FOLDER),
        )
    paths = rasters_in(Path(source)) if Path(source).is_dir() else {file_id(str(source)): source}
    if not paths:
        raise MissingError(f"{source} holds no rasters. Give the --out folder of satseg predict.")
    maps = [_open_file(scene, str(path)) for scene, path in paths.items()]
    maps = _interpret_integers(maps)
    if odd := next((m for m in maps if set(m.classes) != set(maps[0].classes)), None):
        raise InputError(
            f"{maps[0].origin} has the classes {listing(maps[0].classes)}, but {odd.origin} has "
            f"{listing(odd.classes)}. Keep each model's predictions in a folder of their own."
        )
    if len({m.provenance and m.provenance.model for m in maps}) > 1:
        log.warning("the predictions in %s come from more than one model", source)
    return maps


def _open_file(scene: str, path: str) -> ClassMap:
    with reading(path), rasterio.open(path) as file:
        tags, grid, scale = file.tags(), grid_of(file), file.scales[0]
        names = tuple(text or f"b{n}" for n, text in enumerate(file.descriptions, 1))
        if MaskFlags.alpha in file.mask_flag_enums[0] and file.driver != "GTiff":
            raise InputError(f"{path} is a picture with transparency. Save it as one band.")
        is_integer = np.dtype(file.dtypes[0]).kind != "f" and scale == 1
        if len(set(file.scales)) > 1 or any(file.offsets) or len(set(names)) < len(names):
            raise InputError(
                f"{path} is no prediction: its bands need distinct names, one scale and no offset."
            )
    certain = round(1 / scale, 6)
    kind: Any = "masks" if is_integer else "probabilities"
    found = ClassMap(
        scene, grid, names, partial(_read_file, path, certain), kind, certain, origin=path
    )
    if DECODING_TAG not in tags:
        return found
    decoding = Decoding.parse_json(tags[DECODING_TAG], path)
    provenance = Provenance.parse_json(tags.get(PROVENANCE_TAG, "{}"), path)
    return replace(found, decoding=decoding, provenance=provenance)


def read_with_validity(file: Any, window: Window, *, alpha_masks: bool = False) -> Pixels:
    """Raw values. A nodata value of 0 is ignored: in classes and masks it is the background."""
    values = file.read(window=gdal_window(window))
    valid = np.ones(window.shape, bool)
    flags = file.mask_flag_enums[0]
    if MaskFlags.per_dataset in flags and (alpha_masks or MaskFlags.alpha not in flags):
        valid = file.read_masks(1, window=gdal_window(window)) > 0
    elif file.nodata:
        valid = (values != file.nodata).any(axis=0)
    return Pixels(values, valid)


def _read_file(path: str, certain: float, window: Window) -> Pixels:
    # Opened for each strip, which frees GDAL's cached blocks and lets the file be replaced.
    with reading(path), rasterio.open(path) as file:
        values, valid = read_with_validity(file, window)
        if file.nodata:  # in some bands only, it says that those classes are absent
            values[values == file.nodata] = 0
    is_probability = values.dtype.kind == "f" or certain not in (1, 255)
    return _checked(values, valid, certain, path) if is_probability else Pixels(values, valid)


def _checked(values: Array, valid: Array, certain: float, origin: str) -> Pixels:
    """Probabilities must lie in 0..1. NaN in all bands is nodata."""
    if values.dtype == bool:
        return Pixels(values, valid)
    if not valid.all():
        values = np.where(valid, values, 0)
    low, high = values.min(), values.max()
    if np.isnan(low):
        gaps = np.isnan(values)
        return _checked(np.where(gaps, 0, values), valid & ~gaps.all(axis=0), certain, origin)
    if low < -_PROBABILITY_SLACK * certain or high > (1 + _PROBABILITY_SLACK) * certain:
        raise InputError(
            f"{origin} holds values from {low / certain:.4g} to {high / certain:.4g}, so they are "
            "not probabilities. Scale them to 0..1, or store masks and classes as integers."
        )
    return Pixels(values, valid)


def _interpret_integers(maps: list[ClassMap]) -> list[ClassMap]:
    """Tell other tools' masks from class rasters, by the values in all their scenes together."""
    foreign = [m for m in maps if m.provenance is None and m.kind == "masks"]
    by_band: dict[str, set[int]] = {}
    for found in foreign:
        for window in strips(found.grid):
            values, valid = found.read(window)
            for name, band in zip(found.classes, values, strict=True):
                seen = by_band.setdefault(name, set())
                seen.update(distinct(band[valid & (band != 0)]).tolist())
                if len(seen) > (MOST_CLASSES if len(values) == 1 else 1):
                    raise InputError(
                        f"{found.origin}: band {name} holds {len(seen)} different integers, so "
                        "it is neither a mask nor a one-band class raster. If these are "
                        "probabilities, store them as floats or give the file a scale of 1/255."
                    )
    if len(by_band) != 1 or len(foreign) < len(maps):
        return maps
    codes = tuple(sorted(set().union(*by_band.values())))
    maps = [replace(found, codes=codes, read_codes=found.read) for found in maps]
    if len(codes) < 2:
        return maps
    log.info("reading a class raster of the values %s", listing(codes))
    return [found.grouped({str(code): [code] for code in codes}) for found in maps]


def distinct(values: Array) -> Array:
    """`numpy.unique`, quick on the long runs that class rasters have."""
    flat = values.ravel()
    return np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]]))
