"""A DSTL folder: a built-in description, and labels from its CSV files."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from affine import Affine

from satseg.core.description import Description, ImageSpec
from satseg.core.errors import InputError, MissingError
from satseg.core.grid import Grid
from satseg.core.tables import Row, from_text_cell, read_table
from satseg.core.threads import map_all
from satseg.core.types import Geometries
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Twins
from satseg.datasets.wkt import dstl_transform, parse_wkt
from satseg.imagery.sensors import RGB, SWIR_BANDS, WORLDVIEW_BANDS
from satseg.vectors.labels import Labels, Truth, report_repairs

CLASSES = (
    *("buildings", "structures", "road", "track", "trees", "crops"),
    *("waterway", "standing_water", "large_vehicle", "small_vehicle"),
)
CLASS_TYPES = {str(number): name for number, name in enumerate(CLASSES, 1)}
WKT_COLUMNS = ("ImageId", "ClassType", "MultipolygonWKT")
SIZES_TABLE, LABELS_TABLE, SAMPLE_TABLE = "grid_sizes", "train_wkt_v4", "sample_submission"

DSTL_DESCRIPTION = Description(
    images=(
        ImageSpec(path="three_band/{id}.tif", sensor="worldview3", bands=RGB),
        ImageSpec(path="sixteen_band/{id}_P.tif", sensor="worldview3", bands=("pan",)),
        ImageSpec(path="sixteen_band/{id}_M.tif", sensor="worldview3", bands=WORLDVIEW_BANDS),
        ImageSpec(path="sixteen_band/{id}_A.tif", sensor="worldview3-swir", bands=SWIR_BANDS),
    ),
    register_bands=True,
)


def is_dstl_folder(path: Path) -> bool:
    has_images = (path / "three_band").is_dir() or (path / "sixteen_band").is_dir()
    return has_images or _find_table(path, SIZES_TABLE) is not None


def _find_table(root: Path, name: str) -> Path | None:
    """Kaggle ships the tables zipped, and some unzippers put each in a folder of its name."""
    forms = (
        f"{name}.csv",
        f"{name}.csv.zip",
        f"{name}.zip",
        f"{name}.csv.gz",
        f"{name}.csv/{name}.csv",
    )
    return next((root / form for form in forms if (root / form).is_file()), None)


def _require_table(root: Path, name: str, purpose: str) -> Path:
    if (path := _find_table(root, name)) is None:
        raise MissingError(f"{root} has no {name}.csv or {name}.csv.zip. Add it; it {purpose}.")
    return path


def read_wkt_rows(path: Path) -> Iterator[tuple[str, str, Row]]:
    """The scene and the class of each row of labels or of a submission."""
    seen = set()
    for row in read_table(path, WKT_COLUMNS):
        scene_id, class_type = from_text_cell(row.cells[0]), row.cells[1]
        name = CLASS_TYPES.get(class_type.removesuffix(".0").lstrip("0"))
        if name is None or not scene_id:
            raise InputError(
                f"{row.where} starts with {scene_id[:30]!r}, {class_type[:30]!r}. Give an ImageId "
                f"and a ClassType from 1 to {len(CLASSES)}."
            )
        if (scene_id, name) in seen:
            raise InputError(f"{row.where} repeats class {class_type} of {scene_id}. Keep one row.")
        seen.add((scene_id, name))
        yield scene_id, name, row


class WktTable:
    """Labels or a submission. The WKT of a scene is parsed when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, dict[str, Row]] = {}
        for scene_id, name, row in read_wkt_rows(path):
            self.rows.setdefault(scene_id, {})[name] = row

    def polygons(self, scene_id: str) -> dict[str, Geometries]:
        rows = self.rows[scene_id]
        parsed = map_all(lambda row: parse_wkt(row.cells[-1], row.where), rows.values())
        report_repairs(sum(repaired for _, repaired in parsed), f"{self.path}, scene {scene_id}")
        return {name: polygons for name, (polygons, _) in zip(rows, parsed, strict=True)}


class DstlLabels(Labels):
    """Ten overlapping classes, in coordinates that `grid_sizes.csv` ties to each tile."""

    scores_nodata = True

    def __init__(self, root: Path) -> None:
        self._root = root
        self._truths: dict[str, Truth] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        return CLASSES

    @property
    def codes(self) -> dict[str, str]:
        return CLASS_TYPES

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(self._table.rows)

    def truth(self, scene_id: str) -> Truth:
        if scene_id not in self._table.rows:
            raise InputError(f"scene {scene_id} has no rows in {self._table.path}.")
        if scene_id not in self._truths:
            self._truths[scene_id] = Truth(self._table.polygons(scene_id))
        return self._truths[scene_id]

    def placement(self, scene_id: str, grid: Grid) -> Affine:
        if scene_id not in self.extents:
            raise InputError(
                f"{SIZES_TABLE}.csv in {self._root} has no row for {scene_id}. Add it."
            )
        return dstl_transform(grid.shape, *self.extents[scene_id])

    @cached_property
    def extents(self) -> dict[str, tuple[float, float]]:
        """Each tile's Xmax and Ymin."""
        path = _require_table(self._root, SIZES_TABLE, "ties the polygons to the pixels")
        extents: dict[str, tuple[float, float]] = {}
        for row in read_table(path, ("ImageId", "Xmax", "Ymin")):
            extent = _extent(row)
            if extents.setdefault(row.cells[0], extent) != extent:
                raise InputError(f"{row.where} gives {row.cells[0]} a second size. Keep one row.")
        return extents

    @cached_property
    def _table(self) -> WktTable:
        return WktTable(_require_table(self._root, LABELS_TABLE, "holds the labels"))


def _extent(row: Row) -> tuple[float, float]:
    try:
        # Both are far below 1000, so a comma can only be a decimal one.
        xmax, ymin = (float(cell.replace(",", ".").replace("−", "-")) for cell in row.cells[1:])
        dstl_transform((1, 1), xmax, ymin)
    except ValueError:
        raise InputError(
            f"{row.where}: Xmax must be a positive number and Ymin a negative one, not "
            f"{row.cells[1]!r} and {row.cells[2]!r}."
        ) from None
    return xmax, ymin


class DstlDataset(Dataset):
    """The competition's folder. Only the files that a job needs must be there."""

    default_config = "dstl"
    files_are_optional = True
    twins = (("6110_1_2", "6140_1_2"), ("6110_3_1", "6140_3_1"))

    @cached_property
    def labels(self) -> DstlLabels:
        return DstlLabels(self.root)

    @property
    def has_labels(self) -> bool:
        return _find_table(self.root, LABELS_TABLE) is not None

    @cached_property
    def sample_rows(self) -> list[tuple[str, str]]:
        """The scene and class of each row that a submission must have, in order."""
        path = _require_table(
            self.root, SAMPLE_TABLE, "decides the rows, unless --scenes lists them"
        )
        return [(scene_id, name) for scene_id, name, _ in read_wkt_rows(path)]

    @property
    def test_ids(self) -> list[str]:
        return list(dict.fromkeys(scene_id for scene_id, _ in self.sample_rows))

    @property
    def input_files(self) -> list[str]:
        tables = (
            _find_table(self.root, name) for name in (SIZES_TABLE, LABELS_TABLE, SAMPLE_TABLE)
        )
        return [*super().input_files, *(str(path) for path in tables if path)]

    @property
    def _neighbours(self) -> Twins:
        """An id is `{scene}_{row}_{column}`."""
        places = (re.fullmatch(r"(.+)_([0-9]+)_([0-9]+)", i) for i in self.labelled_ids)
        return [
            (place[0], f"{place[1]}_{int(place[2]) + down}_{int(place[3]) + across}")
            for place in filter(None, places)
            for down, across in ((0, 1), (1, -1), (1, 0), (1, 1))
        ]

    @property
    def _selectable(self) -> Sequence[str]:
        has_sizes = _find_table(self.root, SIZES_TABLE)
        return [*self, *(self.labels.extents if has_sizes else ())]
