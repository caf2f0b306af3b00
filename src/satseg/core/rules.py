"""How probabilities become a map. These settings travel in models and predictions."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from satseg.core.schema import Names, NonNegative, Schema
from satseg.core.types import Array, Mask

DEFAULT_THRESHOLD = 0.5
DEFAULT_OBJECT_THRESHOLD = 0.4  # doubt about the place of a centre lowers its peak
Task = Literal["segmentation", "detection"]

Role = Literal["train", "validation", "new"]


class Rule(Schema):
    """What happens to one class. Metres need a CRS; pixels are the scene's own."""

    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    close_gaps_m: NonNegative | None = None
    close_gaps_px: NonNegative | None = None
    fill_holes_m2: NonNegative | None = None
    fill_holes_px: NonNegative | None = None
    min_area_m2: NonNegative | None = None
    min_area_px: NonNegative | None = None
    max_area_m2: NonNegative | None = None
    max_area_px: NonNegative | None = None
    touches_border: bool | None = None
    near: Names = ()
    near_m: NonNegative | None = None
    near_px: NonNegative | None = None
    otherwise: str | None = None  # the class that takes the objects which fail these tests
    clears: Names = ()

    @model_validator(mode="after")
    def _near_needs_a_class(self) -> Self:
        if not self.near and (self.near_m, self.near_px) != (None, None):
            raise ValueError("say what it must be near, as in near = ['road']")
        return self


class BandRule(Schema):
    """Classes that come from two bands, where (a − b) / (a + b) is above a level."""

    classes: Names
    bands: tuple[str, str]
    above: float


class Decoding(Schema):
    """Thresholds, exclusivity and geometry rules for the bands of one prediction."""

    exclusive: bool = False
    rules: dict[str, Rule] = Field(default_factory=dict)

    def rule(self, name: str) -> Rule:
        return self.rules.get(name) or Rule()

    def object_classes(self, bands: Sequence[str]) -> tuple[str, ...]:
        """The bands, and the classes that rules split off from them."""
        split_off = (self.rule(name).otherwise for name in bands)
        return tuple(dict.fromkeys([*bands, *filter(None, split_off)]))

    def threshold(self, name: str) -> float:
        """An exclusive class has only to win, unless a threshold was set for it."""
        return self.rule(name).threshold or (0.0 if self.exclusive else DEFAULT_THRESHOLD)

    def with_thresholds(self, thresholds: Mapping[str, float]) -> "Decoding":
        rules = {
            name: Rule.parse(self.rule(name).model_dump() | {"threshold": level}, f"class {name}")
            for name, level in thresholds.items()
        }
        return Decoding(exclusive=self.exclusive, rules=self.rules | rules)

    def object_threshold(self, name: str) -> float:
        return self.rule(name).threshold or DEFAULT_OBJECT_THRESHOLD

    def masks(self, values: Array, classes: Sequence[str], certain: float = 1) -> Mask:
        """Where each class is present. `certain` is the value that stands for probability 1."""
        present = np.stack(
            [
                band > self.threshold(name) * certain
                for band, name in zip(values, classes, strict=True)
            ]
        )
        if self.exclusive:
            best = values.max(axis=0)
            unclaimed = best >= certain - values.sum(axis=0, dtype=np.float32)  # the background
            for band, mask in zip(values, present, strict=True):
                wins = unclaimed & (band == best)
                unclaimed &= ~wins
                mask &= wins
        return present


class Provenance(Schema):
    """Which model made a prediction, and what the scene was to that model."""

    model: str = ""
    role: Role = "new"
    key: str = ""  # a digest of the imagery, the model and the options
