"""One image file: its header, and windows of its scaled values with their validity."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.vrt import WarpedVRT

from satseg.core.description import Header, ImageSpec, Remembered
from satseg.core.digests import digest, file_digest
from satseg.core.errors import InputError
from satseg.core.geotiff import gdal_window, grid_of, reading
from satseg.core.grid import Grid
from satseg.core.types import Array, Mask, Pixels
from satseg.core.window import Window
from satseg.imagery.finding import without_query
from satseg.imagery.naming import band_scaling, header_of, inherit, name_bands

FILL_SIDE_PX = 9  # an all-zero square of this side is fill; anything smaller may be a shadow


@dataclass(frozen=True, eq=False)
class ImageFile:
    """A description of a file. It pickles, and opens the file in whichever process reads it."""

    spec: ImageSpec
    grid: Grid
    bands: tuple[str, ...]
    header: Header
    inherited: dict[str, Any]  # the settings that came from a model's training file
    dtype: str
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    nodata: float | None
    has_alpha: bool
    has_mask: bool
    striped_bytes: int  # decoded, if its blocks span the whole width; 0 for a tiled file
    is_turned: bool = False  # by an EXIF tag, which viewers follow and GDAL does not
    exists: bool = True

    @classmethod
    def open(cls, given: ImageSpec, training: Remembered | None = None) -> "ImageFile":
        """Read the header. What `given` leaves open may come from a model's `training` file."""
        with reading(given.path), _open_placed(given.path) as dataset:
            _require_measurements(dataset, given.path)
            _require_on_earth(grid := grid_of(dataset), given.path)
            header = header_of(dataset)
            spec = inherit(given, header, training) if training else given
            assumable = training.spec.bands if training and not given.sensor else None
            bands, assumed = name_bands(dataset, spec, assumable)
            inherited = {key: value for key, value in spec if value != getattr(given, key)}
            inherited |= {"bands": bands} if assumed else {}
            scales, offsets = band_scaling(dataset, spec, len(bands))
            dtype = np.result_type(*dataset.dtypes)
            row_bytes = dataset.width * dataset.count * dtype.itemsize
            is_striped = dataset.block_shapes[0][1] >= dataset.width
            return cls(
                spec,
                grid,
                bands,
                header,
                inherited,
                dtype=dtype.name,
                scales=tuple(scales),
                offsets=tuple(offsets),
                nodata=dataset.nodata if spec.nodata is None else spec.nodata,
                has_alpha=len(bands) < dataset.count,
                has_mask=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
                striped_bytes=dataset.height * row_bytes * is_striped,
                is_turned=dataset.tags().get("EXIF_Orientation", "1") not in ("0", "1"),
            )

    @property
    def path(self) -> str:
        return self.spec.path

    @property
    def digest(self) -> str:
        """Of its pixels and how they are read. A URL's pixels are taken never to change."""
        with self._dataset() as dataset:  # a VRT lists its sources, and a GIS adds statistics
            parts = [name for name in dataset.files if not name.endswith((".aux.xml", ".ovr"))]
        contents = (
            file_digest(name) if Path(name).is_file() else without_query(name)
            for name in parts or [self.path]
        )
        grid = self.grid.shape, self.grid.transform[:6], self.grid.crs and self.grid.crs.to_string()
        return digest(grid, self.bands, self.scales, self.offsets, self.nodata, *contents)

    def read(
        self,
        bands: Sequence[int],
        window: Window,
        confirm_fill: Callable[[Window], Mask] | None = None,
    ) -> Pixels:
        """Scaled float32 values of the bands at these positions, 0 where invalid.

        `confirm_fill` says where other files agree that zeros are fill.
        """
        raw = self._raw(bands, window)
        valid = self._declared_valid(raw, window)
        if self.nodata != 0 and not raw[0].all() and (fill := self._fill(window)).any():
            valid &= ~(fill & confirm_fill(window) if confirm_fill else fill)
        all_valid = valid.all()
        values = (raw if all_valid else np.where(valid, raw, 0)).astype(np.float32)
        for band, plane in zip(bands, values, strict=True):
            if self.scales[band] != 1:
                plane *= self.scales[band]
            if self.offsets[band]:
                plane += self.offsets[band] if all_valid else self.offsets[band] * valid
        return Pixels(values, valid)

    def _raw(self, bands: Sequence[int], window: Window) -> Array:
        indexes, where = [band + 1 for band in bands], gdal_window(window)
        with self._dataset() as dataset:
            if len(set(dataset.dtypes)) > 1:  # a VRT stack; rasterio reads one type at a time
                return np.stack([dataset.read(index, window=where) for index in indexes])
            return np.asarray(dataset.read(indexes, window=where))

    def _declared_valid(self, raw: Array, window: Window) -> Mask:
        """Validity by everything that the file states: NaN, nodata, alpha and mask."""
        valid = np.ones(window.shape, bool)
        if raw.dtype.kind == "f":
            valid &= (np.abs(raw) < 1e30).all(axis=0)  # also the untagged −3.4e38 of some tools
        if self.nodata is not None and (hit := (raw == self.nodata).any(axis=0)).any():
            # A real pixel can have one band at 0, or at any 8-bit value, so there all must agree.
            could_be_real = self.nodata == 0 or self.dtype == "uint8"
            valid &= ~(self._all_bands_equal(self.nodata, window) if could_be_real else hit)
        if self.has_alpha:
            valid &= self._raw([len(self.bands)], window)[0] > 0
        if self.has_mask:
            with self._dataset() as dataset:
                valid &= dataset.read_masks(1, window=gdal_window(window)) > 0
        return valid

    def _all_bands_equal(self, value: float, window: Window) -> Mask:
        return np.asarray((self._raw(range(len(self.bands)), window) == value).all(axis=0))

    def _fill(self, window: Window) -> Mask:
        """Untagged zero fill. Beyond the image counts as zero, so a thin frame is found too."""
        reach = window.grown(FILL_SIDE_PX - 1)
        inside = reach.overlap(self.grid.window)
        _, rows, columns = inside.within(reach).slices
        zero = np.zeros(reach.shape, np.uint8)
        zero[rows, :] = zero[:, columns] = 1  # but not past a corner, where one pixel would do
        zero[rows, columns] = self._all_bands_equal(0, inside)
        square = np.ones((FILL_SIDE_PX, FILL_SIDE_PX), np.uint8)
        return np.asarray(
            cv2.morphologyEx(zero, cv2.MORPH_OPEN, square)[window.within(reach).slices] > 0
        )

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        with reading(self.path):
            dataset, lock = _shared_handle(self, os.getpid())
            with lock:
                yield dataset


@lru_cache(maxsize=64)
def _shared_handle(file: ImageFile, process: int) -> tuple[Any, threading.Lock]:
    """One open handle a file and process: after a fork, two would share one file position."""
    return _open_placed(file.path), threading.Lock()


def _open_placed(path: str) -> Any:
    """Open a raster. One that has only control points is seen through its warp."""
    dataset = rasterio.open(path)
    points, crs = dataset.gcps
    if not (points and crs) or dataset.crs:
        return dataset
    needs_alpha = dataset.nodata is None and ColorInterp.alpha not in dataset.colorinterp
    return WarpedVRT(dataset, src_crs=crs, add_alpha=needs_alpha, tolerance=1e-6)


def _require_on_earth(grid: Grid, path: str) -> None:
    if grid.crs and grid.crs.is_geographic and abs(latitude := grid.footprint.centroid.y) > 90:
        raise InputError(
            f"{without_query(path)} is in {grid.crs}, and lies at latitude {latitude:.0f}. "
            "Give it its true CRS, as `gdal_edit -a_srs` does."
        )


def _require_measurements(dataset: Any, path: str) -> None:
    if dataset.count == 0:
        raise InputError(
            f"{path} is a container with no bands of its own. Name one of its parts: "
            f"{', '.join(dataset.subdatasets[:4])}"
        )
    if dataset.dtypes[0].startswith("complex"):
        raise InputError(f"{path} holds complex numbers. Convert them to amplitude first.")
    if dataset.colorinterp[0] == ColorInterp.palette:
        raise InputError(
            f"{path} holds palette indices, not measurements. If it is imagery, expand it with "
            "`gdal_translate -expand rgb`; if it is labels, name it with --labels."
        )
