"""The schema of `dataset.toml`."""

import math
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from satseg.core.schema import Names, Positive, Schema

LabelValues = Annotated[
    tuple[int | float | str, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]


def _possible_path(path: str) -> str:
    names = [] if "://" in path else re.split(r"[/\\]", path)
    if "\0" in path or any(len(name.encode(errors="replace")) > 255 for name in names):
        raise ValueError("no file can have this name")
    return path


FilePath = Annotated[str, AfterValidator(_possible_path)]


class ImageSpec(Schema):
    """One file of every scene."""

    path: FilePath
    sensor: str | None = None
    bands: Names | None = None
    scale: Positive | None = None
    offset: float | None = None
    nodata: float | None = None

    @field_validator("nodata", mode="before")
    @classmethod
    def _nan_is_always_nodata(cls, value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value


class LabelSpec(Schema):
    """Where the labels are and how to read them."""

    path: FilePath
    layer: str | None = None
    class_field: str | None = None
    class_name: str | None = None
    classes: dict[str, LabelValues] | None = None
    ignore: LabelValues = ()
    line_width_m: Positive | None = None
    line_width_px: Positive | None = None
    sparse: bool = False
    exclusive: bool | None = None
    aoi: FilePath | None = None
    aoi_layer: str | None = None
    match_radius_m: Positive | dict[str, Positive] | None = None
    match_radius_px: Positive | dict[str, Positive] | None = None

    @model_validator(mode="after")
    def _one_source_of_names(self) -> Self:
        if self.class_name and (self.class_field or self.classes):
            raise ValueError("class_name names the only class; drop it, or class_field and classes")
        return self


class Description(Schema):
    """A whole data set."""

    images: tuple[ImageSpec, ...] = Field(min_length=1)
    labels: LabelSpec | None = None
    ids: Names | None = None
    validation: Names | None = None
    register_bands: bool | None = None


class Header(Schema):
    """What an image file says about itself."""

    count: int
    descriptions: tuple[str, ...]
    scaling: str  # the kind of number, and each band's scale and offset
    nodata: str


class Remembered(Schema):
    """A training file: how it was described, with its band names filled in, and its header."""

    spec: ImageSpec
    header: Header


class Layout(Schema):
    """What a model remembers of its training files, to read new ones in the same way."""

    images: tuple[Remembered, ...] = ()
    labels_path: str | None = None
    register_bands: bool | None = None
