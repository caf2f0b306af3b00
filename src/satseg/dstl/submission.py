"""Writing predictions as a submission."""

import logging
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from satseg.core.atomic import refuse_overwriting
from satseg.core.errors import InputError, listing, require_known
from satseg.core.grid import Grid, apply_affine
from satseg.core.progress import progress_bar
from satseg.core.tables import as_text_cell, write_table
from satseg.core.threads import map_ahead
from satseg.core.types import Geometries, PathLike, Shape
from satseg.core.vector_files import read_contents, read_vectors
from satseg.datasets.dataset import Selection
from satseg.datasets.dstl import CLASSES, WKT_COLUMNS, DstlDataset
from satseg.datasets.opening import Data, open_dataset
from satseg.datasets.wkt import EMPTY_WKT, to_wkt
from satseg.vectors.class_maps import ClassMap, Predictions, open_predictions, roles_of
from satseg.vectors.geometry import as_array, clip, dissolve
from satseg.vectors.mosaic import PolygonOptions, pixel_polygons
from satseg.vectors.safe_passage import is_table

log = logging.getLogger(__name__)


def write_submission(
    predictions: Predictions,
    data: Data,
    out: PathLike,
    *,
    scenes: Selection = None,
    allow_missing: bool = False,
    objects: PathLike | None = None,
    **options: Any,
) -> Path:
    """Write the sample submission's rows, or those of `scenes`, as `.csv`, `.csv.gz` or `.zip`.

    `options` are those of `satseg.polygonize`, in pixels. Classes that were not predicted are
    written empty; so are scenes, if `allow_missing`. The boxes of `objects`, a vector file from
    `satseg.detect`, replace the classes that it was made for.
    """
    dataset = open_dataset(data)
    if not isinstance(dataset, DstlDataset):
        raise InputError(f"{dataset.root} is not a DSTL folder: it has no grid_sizes.csv.")
    refuse_overwriting(out, dataset.input_files)
    settings = PolygonOptions.parse(options, "to-wkt")
    maps = {found.scene: found for found in dataset.labels.adopt(open_predictions(predictions))}
    if scenes is None:
        rows = dataset.sample_rows
    else:
        rows = [
            (i, name) for i in dataset.select(scenes, roles_of(maps.values())) for name in CLASSES
        ]
    _check_scenes(maps, list(dict.fromkeys(scene_id for scene_id, _ in rows)), allow_missing)
    boxes = _Boxes(objects, {i for i, _ in rows if i in maps}) if objects else None
    predicted = settings.classes or next(iter(maps.values())).object_classes
    predicted += boxes.classes if boxes else ()
    if empty := [name for name in CLASSES if name not in predicted]:
        log.warning("classes written empty, as they were not predicted: %s", listing(empty))

    def lines(block: tuple[str, list[str]]) -> str:
        scene_id, classes = block
        texts = _scene_wkt(maps[scene_id], dataset, settings, boxes) if scene_id in maps else {}
        return "".join(_line(scene_id, name, texts.get(name, EMPTY_WKT)) for name in classes)

    blocks = [(i, [name for _, name in run]) for i, run in groupby(rows, key=lambda row: row[0])]
    with write_table(Path(out)) as file:
        file.write(",".join(WKT_COLUMNS) + "\n")
        file.writelines(
            progress_bar(iterable=map_ahead(lines, blocks), total=len(blocks), unit="tile")
        )
    return Path(out)


def _check_scenes(maps: Mapping[str, ClassMap], wanted: list[str], allow_missing: bool) -> None:
    missing = [scene_id for scene_id in wanted if scene_id not in maps]
    if missing and not allow_missing:
        raise InputError(
            f"{len(missing)} of {len(wanted)} scenes have no prediction: {listing(missing, 8)}. "
            "Predict them, choose others with --scenes, or write them empty with --allow-missing."
        )
    if missing:
        log.warning("scenes written empty, as they were not predicted: %s", listing(missing, 8))
    if left_out := [scene_id for scene_id in maps if scene_id not in wanted]:
        log.warning("predictions left out, as no row asks for them: %s", listing(left_out))


class _Boxes:
    """The detections that stand in for some classes."""

    def __init__(self, path: PathLike, scenes: set[str]) -> None:
        if is_table(path):
            raise InputError(f"{path} holds only centres. For boxes, detect into a .gpkg.")
        self._table, contents = read_vectors(path), read_contents(path)
        if contents is None or (contents.task, contents.geometry_type) != ("detection", "Polygon"):
            raise InputError(
                f"{path} holds no boxes from satseg detect. Train the detector on polygons or "
                "boxes, so that its objects have a size."
            )
        require_known("class", contents.classes, CLASSES)
        if missing := sorted(scenes - contents.shapes.keys()):
            raise InputError(f"{path} lacks the scenes {listing(missing, 8)}. Detect on those too.")
        self.classes, self._shapes = contents.classes, contents.shapes

    def on(self, scene_id: str, shape: Shape) -> dict[str, Geometries]:
        """In the pixels of a raster of this shape over the scene."""
        if len(self._table) == 0:  # such a GeoJSON has no columns either
            return dict.fromkeys(self.classes, as_array())
        rows, grid = self._table[self._table["scene"] == scene_id], Grid(shape)
        boxes = apply_affine(
            rows.geometry.to_numpy(), grid.stretched(self._shapes[scene_id]).transform
        )
        return {
            name: dissolve(
                clip(boxes[(rows["class"] == name).to_numpy()], as_array(grid.footprint))
            )
            for name in self.classes
        }


def _scene_wkt(
    found: ClassMap, dataset: DstlDataset, options: PolygonOptions, boxes: _Boxes | None
) -> dict[str, str]:
    transform = dataset.labels.placement(found.scene, found.grid)
    polygons = pixel_polygons(found, options)
    polygons |= boxes.on(found.scene, found.grid.shape) if boxes else {}
    return {name: to_wkt(shapes, transform) for name, shapes in polygons.items()}


def _line(scene_id: str, name: str, wkt: str) -> str:
    # The csv module would scan megabytes of digits to learn that they need quotes.
    cell = wkt if wkt == EMPTY_WKT else f'"{wkt}"'
    scene_id = as_text_cell(scene_id)
    if set(scene_id) & set(',"\n'):
        scene_id = '"{}"'.format(scene_id.replace('"', '""'))
    return f"{scene_id},{CLASSES.index(name) + 1},{cell}\n"
