"""All that a model file says beside its weights. Saved models depend on these schemas."""

import hashlib
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator
from torch import nn

from satseg.core.config import Count, Mean, Tta
from satseg.core.description import Layout
from satseg.core.errors import InputError
from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.core.rules import BandRule, Decoding, Role, Task
from satseg.core.schema import NonNegative, Positive, Schema
from satseg.core.types import Array
from satseg.imagery.scene import Scene
from satseg.nets.build import build_network
from satseg.nets.maps import BOX_CHANNELS

FORMAT_VERSION = 1
_SAME_PIXEL_SIZE = 1.25  # a sensor's pixels vary this much with view angle and latitude
_SQUARE_WITHIN = 0.05
_MOST_RESAMPLING = 8
_LARGEST_INPUT = 6e4  # float16 ends at 65,504


class Level(Schema):
    """How bright a band was in training, and how its file stored it."""

    typical: NonNegative  # the root mean square, after scaling
    typical_count: NonNegative  # the same in the file's own numbers
    is_8_bit: bool


class MemberSpec(Schema):
    """One network: what it takes, how it is built, and what it gives."""

    inputs: tuple[str, ...] = Field(min_length=1)
    means: tuple[float, ...]
    spreads: tuple[Positive, ...]
    levels: dict[str, Level]
    pixel_size_m: Positive | None
    downscale: Positive
    square_pixels: bool = False
    architecture: str
    encoder: str | None
    width: int = Field(gt=0, le=256)
    depth: int = Field(ge=1, le=5)
    classes: tuple[str, ...] = Field(min_length=1)
    exclusive: bool
    has_background: bool  # a last output of the softmax, for ground of no class
    tile_px: Count
    margin_px: int = Field(ge=0)
    tta: Tta
    tta_mean: Mean
    ensemble: str | None = None  # members of one ensemble combine by a geometric mean
    weights: dict[str, NonNegative] = Field(default_factory=dict)  # in that mean; by default 1

    task: Task = "segmentation"
    peak_px: Annotated[float, Field(ge=0.5, le=16)] = 2
    boxes: Literal["upright", "oriented"] | None = None

    @model_validator(mode="after")
    def _statistics_for_each_input(self) -> Self:
        if not len(self.inputs) == len(self.means) == len(self.spreads):
            raise ValueError("each input needs one mean and one spread")
        return self

    @property
    def outputs(self) -> int:
        return len(self.classes) + self.has_background + BOX_CHANNELS * bool(self.boxes)

    @property
    def is_mirrored(self) -> bool:
        """A mirror makes anything symmetric, which a detector takes for an object on the border."""
        return self.task == "segmentation"

    def standardise(self, raster: Raster) -> Array:
        """The network's input, from a raster of its `inputs`."""
        own = replace(raster, array=raster.array.astype(np.float32))
        return standardised(own, self.means, self.spreads)

    def build(self, *, pretrained: bool) -> nn.Module:
        kind = self.architecture, self.encoder, self.width
        return build_network(
            *kind, self.inputs, self.outputs, pretrained=pretrained, depth=self.depth
        )


class ModelSpec(Schema):
    """The members, and how their maps become a result."""

    format_version: int = FORMAT_VERSION
    members: tuple[MemberSpec, ...] = Field(min_length=1)
    decoding: Decoding
    band_rules: tuple[BandRule, ...] = ()
    layout: Layout = Field(default_factory=Layout)
    roles: dict[str, Role] = Field(default_factory=dict)  # by `fingerprint`


def standardised(raster: Raster, means: ArrayLike, spreads: ArrayLike) -> Array:
    """The raster's values, scaled in place. Nodata becomes the mean, which says the least."""
    values = raster.array
    values -= np.array(means, np.float32)[:, None, None]
    values /= np.array(spreads, np.float32)[:, None, None]
    if not raster.valid.all():
        values *= raster.valid
    return np.clip(values, -_LARGEST_INPUT, _LARGEST_INPUT, out=values)


def working_grid(
    scene: Scene, pixel_size_m: float | None, downscale: float, *, square: bool = False
) -> Grid:
    """The grid that a network sees: `downscale` times the pixel size that it was trained on.

    With `square`, pixels that are oblong on the ground, as degrees make them, become square.
    """
    own = scene.grid.pixel_size_m
    ratio = pixel_size_m / own if pixel_size_m and own else 1
    if not ratio * downscale >= 1 / _MOST_RESAMPLING or ratio > _MOST_RESAMPLING**2:
        raise InputError(
            f"scene {scene.id} has pixels of {own:.3g} m, too far from the model's "
            f"{pixel_size_m:.3g} m to resample. Check its CRS, or train on imagery like it."
        )
    if square and pixel_size_m and own:
        width, height = scene.grid.pixel_sides
        if abs(width / height - 1) > _SQUARE_WITHIN:
            return scene.grid.scaled(*(pixel_size_m * downscale / side for side in (width, height)))
    factor = downscale * (1 if 1 / _SAME_PIXEL_SIZE <= ratio <= _SAME_PIXEL_SIZE else ratio)
    return scene.grid if factor == 1 else scene.grid.scaled(factor)


def fingerprint(scene: Scene) -> str:
    """A scene's id and a digest of its grid: `1` and `image` are the ids of many scenes."""
    place = [*scene.grid.shape, *(f"{number:.9g}" for number in scene.grid.transform[:6])]
    return f"{scene.id}@{hashlib.sha256(repr(place).encode()).hexdigest()[:8]}"
