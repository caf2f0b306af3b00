"""Opening rasters with clear errors, and writing Cloud Optimized GeoTIFFs block by block."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from satseg.core.atomic import atomic_path, require_room
from satseg.core.errors import InputError, MissingError
from satseg.core.grid import Grid, earthly
from satseg.core.threads import WORKERS, map_ahead
from satseg.core.types import PathLike, Pixels
from satseg.core.window import Window

DRAFT_BLOCK_PX = 256  # windows that are multiples of this are compressed only once
_COG_BLOCK_PX = 512
_GDAL_ERRORS = (RasterioError, CPLE_BaseError)

# Images with no georeferencing are ordinary here. A filter round each call is unsafe in threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def is_remote(path: PathLike) -> bool:
    """Whether only GDAL can find it: a URL, or a name such as `NETCDF:scene.nc:red`."""
    return bool(re.match(r"/vsi|[A-Z][A-Z0-9_]+:|[\w+]+://", str(path)))


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn GDAL's failures into errors that name the file."""
    try:
        yield
    except _GDAL_ERRORS as error:
        if not is_remote(path) and not Path(path).exists():
            raise MissingError(f"{path} does not exist. Check the path.") from None
        raise InputError(
            f"cannot read {path}: {str(error.__cause__ or error).rstrip('.')}. It may be "
            "truncated or no raster at all; copy or download it again."
        ) from error


def grid_of(dataset: Any) -> Grid:
    return Grid(dataset.shape, dataset.transform, earthly(dataset.crs))


def gdal_window(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    return (window.top, window.bottom), (window.left, window.right)


def bounded_cache(megabytes: float = 0) -> AbstractContextManager[Any]:
    """Limit GDAL's block cache, which otherwise grows to 5% of the machine's memory."""
    cache: AbstractContextManager[Any] = rasterio.Env(GDAL_CACHEMAX=int(max(megabytes, 32) * 2**20))
    return cache


def write_cog(
    path: PathLike,
    blocks: Iterable[tuple[Window, Pixels]],
    grid: Grid,
    bands: Sequence[str],
    dtype: str,
    *,
    scale: float = 1,
    tags: Mapping[str, str] | None = None,
) -> None:
    """Stream blocks into a COG with named bands and a validity mask."""
    profile = _profile(grid, bands, dtype) | {
        "tiled": True,
        "blockxsize": DRAFT_BLOCK_PX,
        "blockysize": DRAFT_BLOCK_PX,
        "interleave": "band",
        "compress": "zstd",
        "zstd_level": 1,
        "bigtiff": "if_safer",
    }
    with atomic_path(path) as draft:
        # GDAL makes a COG only by copying, since the overviews come first in the file.
        plain = draft.with_name(f"plain-{draft.name}")
        try:
            with rasterio.open(plain, "w", **profile) as file:
                file.descriptions = tuple(bands)
                file.scales = [scale] * len(bands)
                file.update_tags(**(tags or {}))
                for _ in map_ahead(partial(_write_block, file), blocks, ahead=1):
                    pass
            require_room(draft.parent)
            _add_overviews(plain, "average" if scale != 1 or dtype != "uint8" else "nearest")
            require_room(draft.parent)
            _copy_as_cog(plain, draft)
        except _GDAL_ERRORS as error:
            raise OSError(str(error.__cause__ or error)) from error
        require_room(draft.parent)
        plain.unlink()
    Path(f"{path}.aux.xml").unlink(missing_ok=True)  # a GIS's statistics of the replaced file


@contextmanager
def in_memory(pixels: Pixels, grid: Grid, bands: Sequence[str]) -> Iterator[str]:
    """The name of a GeoTIFF that exists only for GDAL, and only within the block."""
    values = pixels.values if pixels.values.dtype.kind in "iu" else pixels.values.astype("float32")
    with rasterio.MemoryFile() as memory:
        with memory.open(**_profile(grid, bands, values.dtype.name)) as file:
            file.descriptions = tuple(bands)
            _write_block(file, (grid.window, Pixels(values, pixels.valid)))
        yield memory.name


def _profile(grid: Grid, bands: Sequence[str], dtype: str) -> dict[str, Any]:
    return {
        "driver": "GTiff",
        "height": grid.shape[0],
        "width": grid.shape[1],
        "count": len(bands),
        "dtype": dtype,
        "crs": grid.crs,
        "transform": grid.transform if grid.is_placed else None,
        "photometric": "minisblack",  # or three and four classes would be tagged as RGB and alpha
    }


def _write_block(file: Any, block: tuple[Window, Pixels]) -> None:
    window, (values, valid) = block
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        file.write(values, window=gdal_window(window))
        file.write_mask(valid, window=gdal_window(window))


def _add_overviews(path: Path, resampling: str) -> None:
    """The COG driver would make them too, but in thrice the time."""
    with (
        rasterio.Env(ZSTD_LEVEL_OVERVIEW=1, GDAL_NUM_THREADS=WORKERS),
        rasterio.open(path, "r+") as file,
    ):
        if (levels := math.ceil(math.log2(max(file.shape) / _COG_BLOCK_PX))) > 0:
            file.build_overviews([2 << level for level in range(levels)], Resampling[resampling])


def _copy_as_cog(source: Path, target: Path) -> None:
    with rasterio.open(source) as file:
        rasterio.shutil.copy(
            file,
            target,
            driver="COG",
            blocksize=_COG_BLOCK_PX,
            compress="deflate",
            level=1,
            predictor="yes",
            bigtiff="if_safer",
            num_threads=WORKERS,
        )
