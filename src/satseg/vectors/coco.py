"""COCO JSON: boxes to detect, and outlines to segment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import shapely
import shapely.affinity
from pydantic import ConfigDict, Field

from satseg.core.errors import InputError
from satseg.core.schema import Schema, read_text
from satseg.core.types import Array, Geometries
from satseg.imagery.scene import Scene
from satseg.vectors.geometry import repair_with_points
from satseg.vectors.labels import NO_CLASS
from satseg.vectors.pixel_labels import Entries, PixelFile

_Coordinate = Annotated[float, Field(gt=-1e9, lt=1e9)]
_Side = Annotated[float, Field(ge=0, lt=1e9)]


class _Record(Schema):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)


class _Image(_Record):
    id: str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(_Record):
    id: str
    name: Annotated[str, Field(pattern=r"\S")]


class _Annotation(_Record):
    image_id: str
    category_id: str
    bbox: tuple[_Coordinate, _Coordinate, _Side, _Side]
    segmentation: list[list[_Coordinate]] | dict[str, Any] | None = None
    iscrowd: bool | None = None
    attributes: Any = None

    @property
    def box(self) -> Any:
        left, top, width, height = self.bbox
        if width and height:
            box = shapely.box(left, top, left + width, top + height)
            match self.attributes:  # CVAT's are degrees clockwise, about the box's centre
                case {"rotation": int(degrees) | float(degrees)} if 0 < abs(degrees) < 720:
                    return shapely.affinity.rotate(box, degrees)
            return box
        return shapely.Point(left + width / 2, top + height / 2)

    @property
    def outlines(self) -> list[Any]:
        rings = self.segmentation if isinstance(self.segmentation, list) else []
        pairs = (list(zip(ring[::2], ring[1::2], strict=False)) for ring in rings)
        return [shapely.Polygon(ring) for ring in pairs if len(ring) > 2] or [self.box]


class _Document(_Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def is_coco(path: str) -> bool:
    """GeoJSON is saved as `.json` too."""
    if not (path.lower().endswith(".json") and Path(path).is_file()):
        return False
    text = Path(path).read_bytes()
    return b'"FeatureCollection"' not in text and b'"images"' in text


class CocoFile(PixelFile):
    """A crowd has no class, so its ground is left out."""

    def __init__(self, path: str, scenes: Mapping[str, Scene]) -> None:
        super().__init__(path, scenes)
        document = _Document.parse_json(read_text(Path(path)), path)
        ids = self._read_images(document.images)
        names = {category.id: category.name.strip() for category in document.categories}
        self._rows: dict[str, list[tuple[_Annotation, str, str]]] = {i: [] for i in ids.values()}
        for number, entry in enumerate(document.annotations):
            place = f"{path}, annotations.{number}"
            for key, known in (("image_id", ids), ("category_id", names)):
                if (value := getattr(entry, key)) not in known:
                    raise InputError(f"{place} has the unknown {key} {value[:30]}. Correct it.")
            value = NO_CLASS if entry.iscrowd else names[entry.category_id]
            self._rows[ids[entry.image_id]].append((entry, value, place))
        for scene_id, rows in self._rows.items():
            self._entries[scene_id] = Entries.of([(entry.box, *rest) for entry, *rest in rows])  # type: ignore[misc]
            self.values |= {value for _, value, _ in rows} - {NO_CLASS}

    def require_areas(self) -> None:
        for entry, value, place in (row for rows in self._rows.values() for row in rows):
            if value and isinstance(entry.segmentation, dict):
                raise InputError(f"{place} is a run-length mask. Export outlines as polygons.")

    def _read_images(self, images: list[_Image]) -> dict[str, str]:
        ids = {image.id: self._scene_named(image.file_name) for image in images}
        if len(set(ids.values())) < len(images):
            raise InputError(f"{self.path} has two images with one id or one name. Rename one.")
        self._stated_shapes = {
            ids[i.id]: (i.height, i.width) for i in images if i.height and i.width
        }
        return ids

    def _outlines(self, scene_id: str) -> tuple[Geometries, Array]:
        parts = Entries.of(
            [(shape, *rest) for entry, *rest in self._rows[scene_id] for shape in entry.outlines]  # type: ignore[misc]
        )
        return repair_with_points(parts.shapes, parts.values)
