"""Named bands on a grid, in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike

from satseg.core.errors import InputError, require_known
from satseg.core.geotiff import write_cog
from satseg.core.grid import Grid, earthly
from satseg.core.rules import Decoding, Provenance
from satseg.core.schema import split_names
from satseg.core.types import Array, Mask, PathLike, Pixels
from satseg.core.window import Window

DECODING_TAG = "SATSEG_DECODING"
PROVENANCE_TAG = "SATSEG_PROVENANCE"
# An unfinished scene has the folder PRED/.satseg-blocks/{id}.blocks.
WORK_FOLDER, BLOCKS_SUFFIX = ".satseg-blocks", ".blocks"


@dataclass(frozen=True, eq=False, repr=False)
class Raster:
    """`array` is (band, row, column) and holds 0 where `valid` is false.

    A prediction has one band a class, and a `decoding` that says how it becomes a map.
    """

    array: Array
    grid: Grid
    bands: tuple[str, ...]
    valid: Mask
    scene: str = ""
    decoding: Decoding | None = None
    provenance: Provenance = field(default_factory=Provenance)

    def __post_init__(self) -> None:
        expected = (len(self.bands), *self.grid.shape)
        if self.array.shape != expected or self.valid.shape != self.grid.shape:
            raise InputError(
                f"these bands and grid need an array of shape {expected} and a validity mask of "
                f"{self.grid.shape}, not {self.array.shape} and {self.valid.shape}."
            )

    def __getitem__(self, band: str) -> Array:
        require_known("band", [band], self.bands)
        return np.asarray(self.array[self.bands.index(band)])

    def __repr__(self) -> str:
        rows, columns = self.grid.shape
        return f"<Raster {self.scene} {rows} × {columns}: {', '.join(self.bands)}>"

    def _repr_html_(self) -> str:
        from satseg.views.summaries import raster_html

        return raster_html(self)

    @classmethod
    def from_array(
        cls,
        array: ArrayLike,
        bands: Sequence[str] | str | None = None,
        *,
        transform: Affine | None = None,
        crs: Any = None,
        nodata: float | None = None,
        scene: str = "",
    ) -> "Raster":
        """From (band, row, column) or (row, column). NaN, masks and `nodata` are invalid."""
        values: Any = np.ma.array(array, ndmin=3)
        if values.ndim != 3 or values.size == 0:
            raise InputError(f"the array has shape {values.shape}; give (band, row, column).")
        if not isinstance(transform, Affine | None):
            raise InputError("the transform must be an Affine. For GDAL's, use Affine.from_gdal.")
        if crs is not None and transform is None:
            raise InputError("a CRS alone does not say where the pixels lie. Give a transform too.")
        missing = np.ma.getmaskarray(values) | ~np.isfinite(values.data)
        valid = ~(missing.any(axis=0) | (values.data == nodata).all(axis=0))
        names = split_names(bands) if bands else [f"b{n + 1}" for n in range(len(values))]
        grid = Grid(valid.shape, transform or Affine.identity(), earthly(crs))
        return cls(
            np.where(valid, values.data, values.dtype.type(0)), grid, tuple(names), valid, scene
        )

    def plot(self, bands: Sequence[str] | str | None = None, *, ax: Any = None) -> Any:
        """Show one or three of its bands, or a prediction's classes. Gives the axes."""
        from satseg.views.plots import plot_raster

        return plot_raster(self, bands, ax)

    def masks(self) -> "Raster":
        """Probabilities as booleans, by the thresholds and exclusivity that they carry."""
        decoding = self.decoding or Decoding()
        masks = decoding.masks(self.array, self.bands) & self.valid
        return replace(self, array=masks, decoding=decoding)

    def save(self, path: PathLike) -> None:
        """Write a COG: imagery as float32, a prediction as `satseg predict` writes it."""
        if Path(path).suffix.lower() not in (".tif", ".tiff"):
            raise InputError(f"cannot write {path}: a GeoTIFF's name must end in .tif.")
        pixels = Pixels(self.array, self.valid)
        if self.decoding is None:
            write_cog(path, [(self.grid.window, pixels)], self.grid, self.bands, "float32")
        else:
            masks = self.array.dtype == bool
            stored = stored_form(pixels, self.bands, self.decoding, masks=masks)
            write_prediction(
                path,
                [(self.grid.window, stored)],
                self.grid,
                self.bands,
                self.decoding,
                self.provenance,
                masks=masks,
            )


def stored_form(
    pixels: Pixels, classes: Sequence[str], decoding: Decoding, *, masks: bool
) -> Pixels:
    """Probabilities as 0..255, or with `masks` as 0 and 1."""
    stored = decoding.masks(pixels.values, classes) if masks else np.rint(pixels.values * 255)
    return Pixels(stored.astype(np.uint8), pixels.valid)


def write_prediction(
    path: PathLike,
    blocks: Iterable[tuple[Window, Pixels]],
    grid: Grid,
    classes: Sequence[str],
    decoding: Decoding,
    provenance: Provenance,
    *,
    masks: bool,
) -> None:
    """The blocks are in their `stored_form`."""
    tags = {
        DECODING_TAG: decoding.model_dump_json(exclude_none=True),
        PROVENANCE_TAG: provenance.model_dump_json(),
    }
    write_cog(path, blocks, grid, classes, "uint8", scale=1 if masks else 1 / 255, tags=tags)
