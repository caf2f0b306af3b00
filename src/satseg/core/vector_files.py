"""Reading vector files, and writing them batch by batch."""

import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import shapely
from pydantic import Field
from rasterio.crs import CRS
from rasterio.errors import CRSError

from satseg.core.atomic import atomic_path, require_room
from satseg.core.errors import InputError, MissingError, listing, unknown, would_replace
from satseg.core.geotiff import is_remote
from satseg.core.grid import Grid, reproject
from satseg.core.rules import Role, Task
from satseg.core.schema import Schema, read_text
from satseg.core.types import Array, Geometries, PathLike

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".shp": "ESRI Shapefile", ".parquet": None}
_PARQUET = (".parquet", ".geoparquet")
VECTOR_SUFFIXES = (*_DRIVERS, ".geoparquet", ".json", ".zip", ".fgb", ".kml", ".gml")
_SHAPEFILE_INDEXES = (".qix", ".sbn", ".sbx")
_SIDE_CAR = ".satseg.json"  # a Shapefile has no place for metadata
_CONTENTS_MARK = "satseg "

Rows = tuple[Geometries, Mapping[str, Array]]


class Contents(Schema):
    """The scenes and classes that were predicted, since an empty one leaves no row."""

    scenes: dict[str, Role] = Field(default_factory=dict)
    classes: tuple[str, ...] = ()
    shapes: dict[str, tuple[int, int]] = Field(default_factory=dict)  # of plain images
    task: Task = "segmentation"
    geometry_type: Literal["Polygon", "Point"] = "Polygon"
    joined: tuple[tuple[str, ...], ...] = ()  # groups of scenes that list a shared detection once


def wgs84() -> CRS:
    return CRS.from_epsg(4326)


def output_crs(grids: Mapping[str, Grid], wanted: Any, path: PathLike = "") -> CRS | None:
    """That of the scenes' shapes: `wanted`, or else their own, or WGS 84 if they have several."""
    unplaced = [scene for scene, grid in grids.items() if grid.crs is None]
    if unplaced and (wanted is not None or len(unplaced) < len(grids)):
        raise InputError(
            f"{listing(unplaced, 5)}: no CRS, so these shapes cannot go on a map that has one. "
            "Write them to a file of their own, without --crs."
        )
    if wanted is None:
        first, *others = (grid.crs for grid in grids.values())
        return first if all(crs == first for crs in others) else wgs84()
    try:
        crs = CRS.from_user_input(wanted)
    except CRSError:
        raise InputError(f"unknown CRS {wanted!r}. Give a code such as EPSG:4326.") from None
    if str(path).endswith(".geojson") and crs != wgs84():
        raise InputError("GeoJSON is always in WGS 84. Drop --crs, or write a .gpkg.")
    return crs


def read_vectors(path: PathLike, layer: str | None = None) -> Any:
    """A vector file as a GeoDataFrame."""
    import geopandas
    from pyogrio.errors import DataLayerError, DataSourceError, FeatureError, FieldError

    if not is_remote(path) and not Path(path).exists():
        raise MissingError(f"{path} does not exist. Check the path.")
    if not is_remote(path) and Path(path).is_file() and Path(path).stat().st_size == 0:
        raise InputError(f"{path} has 0 bytes. For background, save a layer with no features.")
    try:
        if Path(path).suffix.lower() in _PARQUET:
            return geopandas.read_parquet(path)
        source = _inside_archive(str(path))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's notes on curves, open rings and repeated ids
            layer = _choose_layer(source, layer)
            # Or a scene called 2020-06-01 would come back from GeoJSON as a time.
            return geopandas.read_file(source, layer=layer, on_invalid="fix", DATE_AS_STRING="YES")
    except InputError:
        raise
    except (DataSourceError, DataLayerError, FeatureError, FieldError, ValueError) as error:
        cause = str(error).split("; It might help")[0].rstrip(".")
        raise InputError(
            f"cannot read {path} as vectors: {cause}. Export it again as a GeoPackage, or as "
            "UTF-8 GeoJSON."
        ) from error


def _inside_archive(path: str) -> str:
    """GDAL looks only at the top of a zip file, and people zip whole folders."""
    import zipfile

    if not (path.lower().endswith(".zip") and zipfile.is_zipfile(path)):
        return path
    with zipfile.ZipFile(path) as archive:
        members = [Path(name) for name in archive.namelist() if not Path(name).name.startswith(".")]
    folders = {member.parent for member in members if member.suffix.lower() == ".shp"}
    if len(folders) != 1 or folders == {Path()}:
        return path
    return f"/vsizip/{Path(path).resolve()}/{folders.pop().as_posix()}"


def _choose_layer(path: str, layer: str | None) -> str:
    import pyogrio

    layers = [str(name) for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    if layer is not None and layer not in layers:
        raise InputError(f"{path}: {unknown('layer', layer, layers)}")
    if layer is None and len(layers) != 1:
        raise InputError(
            f"{path} has {len(layers)} layers with geometry ({listing(layers)}). Choose one with "
            "--layer (for an area of interest, --aoi-layer), or that key under [labels]."
        )
    return layer or layers[0]


def read_contents(path: PathLike) -> Contents | None:
    """What a vector file that satseg wrote says about itself."""
    file = Path(path)
    if file.suffix.lower() in _PARQUET:
        import pyarrow.parquet

        note = (pyarrow.parquet.read_schema(file).metadata or {}).get(b"description", b"").decode()
    elif file.suffix.lower() == ".shp":
        side_car = file.with_suffix(_SIDE_CAR)
        note = _CONTENTS_MARK + read_text(side_car) if side_car.exists() else ""
    else:
        import pyogrio

        source = _inside_archive(str(file))
        info = pyogrio.read_info(source, layer=_choose_layer(source, None))
        note = (info["layer_metadata"] or {}).get("DESCRIPTION", "")
    if not note.startswith(_CONTENTS_MARK + "{"):
        return None
    return Contents.parse_json(note.removeprefix(_CONTENTS_MARK), path)


def check_output(path: PathLike, *, overwrite: bool, also: str = "") -> str:
    """The output's format. A file that satseg did not write, such as labels, is not replaced."""
    suffix = Path(path).suffix
    if suffix not in _DRIVERS:
        raise InputError(
            f"cannot write {path}: its name must end in {listing([*_DRIVERS, *also.split()])}."
        )
    if not overwrite and Path(path).is_file() and Path(path).stat().st_size and not _is_ours(path):
        raise would_replace(path, "no map of satseg's", overwrite_helps=True)
    return suffix


def _is_ours(path: PathLike) -> bool:
    try:
        return read_contents(path) is not None
    except (RuntimeError, ValueError, OSError):  # unreadable, or with layers added since
        return False


def write_features(
    path: PathLike,
    batches: Iterable[Rows],
    crs: CRS | None,
    contents: Contents,
    *,
    overwrite: bool,
) -> None:
    """Write shapes and their columns as they arrive. GeoJSON goes to WGS 84, as it must."""
    import pyarrow

    suffix = check_output(path, overwrite=overwrite)
    stored_crs = wgs84() if suffix == ".geojson" and crs is not None else crs
    fields = [("scene", "string"), ("class", "string"), ("score", "float64")]
    fields += [("area_m2", "float64")] if crs is not None else []
    schema = pyarrow.schema([*fields, ("geometry", "binary")])

    def records() -> Iterator[Any]:
        for geometry, columns in batches:
            placed = shapely.orient_polygons(reproject(geometry, crs, stored_crs))
            yield pyarrow.record_batch({**columns, "geometry": shapely.to_wkb(placed)}, schema)

    with atomic_path(path) as draft:
        if suffix == ".parquet":
            _write_parquet(draft, records(), schema, stored_crs, contents)
        else:
            _write_with_gdal(draft, records(), schema, stored_crs, contents)
        if suffix == ".shp":
            draft.with_suffix(_SIDE_CAR).write_text(contents.model_dump_json(), encoding="utf-8")
    if suffix == ".shp":
        for stale in (*_SHAPEFILE_INDEXES, *([".prj"] if crs is None else [])):
            Path(path).with_suffix(stale).unlink(missing_ok=True)


def _note(contents: Contents) -> str:
    return _CONTENTS_MARK + contents.model_dump_json()


def _write_parquet(
    path: Path, records: Iterator[Any], schema: Any, crs: CRS | None, contents: Contents
) -> None:
    import pyarrow.parquet

    projjson = crs and crs.to_dict(projjson=True)
    column = {"encoding": "WKB", "geometry_types": [contents.geometry_type], "crs": projjson}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    metadata = {"geo": json.dumps(geo), "description": _note(contents)}
    with pyarrow.parquet.ParquetWriter(path, schema.with_metadata(metadata)) as writer:
        for record in records:
            writer.write_batch(record)


def _write_with_gdal(
    path: Path, records: Iterator[Any], schema: Any, crs: CRS | None, contents: Contents
) -> None:
    import pyarrow
    import pyogrio

    failures: list[BaseException] = []
    counts: list[int] = []

    def guarded() -> Iterator[Any]:
        # GDAL pulls the batches, and would reduce our errors to "stream failed".
        try:
            for record in records:
                counts.append(len(record))
                yield record
        except (Exception, KeyboardInterrupt) as error:
            failures.append(error)

    driver = _DRIVERS[path.suffix.lower()]
    options = {"DESCRIPTION": _note(contents)} if driver != "ESRI Shapefile" else {}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                pyarrow.RecordBatchReader.from_batches(schema, guarded()),
                path,
                driver=driver,
                geometry_name="geometry",
                geometry_type=contents.geometry_type,
                crs=crs and crs.to_wkt(),
                encoding="UTF-8",
                layer_options=options,
            )
        if driver == "GPKG":  # SQLite takes back what it could not finish, which frees room again
            info = pyogrio.read_info(path)
            if info["features"] != sum(counts) or not info["capabilities"]["fast_spatial_filter"]:
                raise OSError("it is incomplete")
    except RuntimeError as error:
        raise OSError(str(error)) from error
    if failures:
        raise failures[0]
    require_room(path.parent)
