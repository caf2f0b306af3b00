"""Small files and models that many tests need."""

import warnings

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine
from click.testing import CliRunner

import satseg
from satseg.cli.main import main
from satseg.core.rules import Decoding
from satseg.nets.hardware import choose_hardware
from satseg.training.batches import Batches
from satseg.training.setup import set_up
from satseg.workflows.plan import make_plan

BANDS = ("red", "green", "blue", "nir")
UTM = "EPSG:32633"
WEST, NORTH = 500_000, 5_000_000
TINY = {"width": 4, "patch_px": 32, "batch_size": 4, "steps": 2, "precision": "float32"}


def utm(size=1.0, west=WEST, north=NORTH):
    return Affine(size, 0, west, 0, -size, north)


def ground_box(left, top, right, bottom):
    """A box in the columns and rows of the 1 m grid of `utm()`, as UTM coordinates."""
    return shapely.box(WEST + left, NORTH - bottom, WEST + right, NORTH - top)


def write_tif(
    path,
    array,
    *,
    transform=None,
    crs=UTM,
    names=None,
    mask=None,
    scales=None,
    offsets=None,
    **profile,
):
    array = np.asarray(array)
    array = array[None] if array.ndim == 2 else array
    count, height, width = array.shape
    transform = transform or (utm() if crs else None)
    profile |= {"count": count, "height": height, "width": width, "dtype": array.dtype}
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, "w", transform=transform, crs=crs, **profile) as file:
            file.write(array)
            for key, value in (("descriptions", names), ("scales", scales), ("offsets", offsets)):
                if value:
                    setattr(file, key, value)
            if mask is not None:
                file.write_mask(mask)
    return path


def write_vectors(path, geometries, crs=UTM, to_crs=None, **columns):
    table = geopandas.GeoDataFrame(columns, geometry=list(geometries), crs=crs)
    table = table.to_crs(to_crs) if to_crs else table
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        table.to_parquet(path) if path.suffix == ".parquet" else table.to_file(path)
    return path


def prediction(bands, *, transform=None, crs=None, valid=None, scene="s", **decoding):
    """A `Raster` from {class: array}."""
    array = np.stack(list(bands.values()))
    crs = crs and rasterio.CRS.from_user_input(crs)
    grid = satseg.Grid(array.shape[1:], transform or (utm() if crs else Affine.identity()), crs)
    valid = np.ones(grid.shape, bool) if valid is None else valid
    return satseg.Raster(array, grid, tuple(bands), valid, scene, Decoding(**decoding))


def smooth_noise(random, shape, sigma=2.0):
    """Values from 0 to 1 with blobs a few pixels wide."""
    from scipy import ndimage

    field = ndimage.gaussian_filter(random.random(shape), sigma, axes=(-2, -1))
    return ((field - field.min()) / (np.ptp(field) + 1e-9)).astype(np.float32)


def roofs(seed, size=96):
    """A four-band 11-bit picture of bright roofs on noise, and the roofs as pixel boxes."""
    random = np.random.default_rng(seed)
    image = random.normal(400, 20, (4, size, size))
    corners = [
        random.integers(0, 12, 2) + np.array([x, y])
        for x in range(2, size - 28, 32)
        for y in range(2, size - 28, 32)
    ]
    boxes = [(x, y, x + 14, y + 12) for x, y in corners]
    for left, top, right, bottom in boxes:
        image[:, top:bottom, left:right] += np.array([500, 300, 100, -100])[:, None, None]
    return image.astype(np.uint16), boxes


def run(*arguments, ok=True):
    """Run a command. A failure must be a message, never a traceback."""
    result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result


def prepare(data, pseudo=None, **settings):
    """A `Setup` on all labelled ground, and its batches."""
    config = make_plan(satseg.Config(**TINY | settings), data, data.split("none")).config
    setup = set_up(data, data.split("none").train, config, pseudo)
    hardware = choose_hardware(setup.member.network, "cpu")
    return setup, Batches(setup, config, hardware)
