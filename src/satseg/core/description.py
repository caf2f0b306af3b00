"""The schema of `dataset.toml`."""

from typing import Self

from pydantic import Field, model_validator

from satseg.core.schema import Names, Positive, Schema

LabelValue = int | float | str


class ImageSpec(Schema):
    """One file of every scene."""

    path: str
    sensor: str | None = None
    bands: Names | None = None
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = Field(default=None, allow_inf_nan=True)


class LabelSpec(Schema):
    """Where the labels are and how to read them."""

    path: str
    layer: str | None = None
    class_field: str | None = None
    class_name: str | None = None
    classes: dict[str, tuple[LabelValue, ...]] | None = None
    ignore: tuple[LabelValue, ...] = ()
    line_width_m: Positive | None = None
    line_width_px: Positive | None = None
    sparse: bool = False
    exclusive: bool | None = None
    aoi: str | None = None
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


class Layout(Schema):
    """What a model remembers of its training files, to read new ones in the same way."""

    images: tuple[ImageSpec, ...] = ()
    labels_path: str | None = None
    register_bands: bool | None = None
