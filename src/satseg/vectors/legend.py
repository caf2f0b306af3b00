"""Which values of the label files make which class."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from satseg.core.description import LabelSpec
from satseg.core.errors import InputError, listing
from satseg.vectors.class_maps import MOST_CLASSES
from satseg.vectors.labels import NO_CLASS, value_text
from satseg.vectors.raster_labels import BACKGROUND_VALUES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Legend:
    """`read_values` gives all that the files hold. It is called only if the spec leaves it open."""

    spec: LabelSpec
    is_raster: bool
    read_values: Callable[[], set[str]]

    @cached_property
    def values(self) -> set[str]:
        return self.read_values()

    @cached_property
    def by_class(self) -> dict[str, set[str]]:
        spec = self.spec
        if spec.classes:
            listed = {name: set(map(self._text, own)) for name, own in spec.classes.items()}
            if not self.is_raster and (unused := set().union(*listed.values()) - self.values):
                found = listing(sorted(self.values))
                log.warning(
                    "no label has the value %s; they have %s", listing(sorted(unused)), found
                )
            return listed
        values = self.values - self.left_out - self._blank
        if spec.class_name:
            return {spec.class_name: values if self.is_raster else {spec.class_name, *values}}
        _require_class_names(values, spec)
        return {value: {value} for value in sorted(values, key=_natural_order)}

    @property
    def left_out(self) -> set[str]:
        return {NO_CLASS, *map(self._text, self.spec.ignore)}

    @property
    def unlabelled(self) -> set[str]:
        """The values that mark no label, which with `sparse` makes their ground unknown."""
        return self.left_out | (self._blank - set().union(*self.by_class.values()))

    @property
    def _blank(self) -> set[str]:
        return set(BACKGROUND_VALUES if self.is_raster else ())

    def _text(self, value: object) -> str:
        return value_text(value).lower() if self.is_raster else value_text(value)


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _require_class_names(names: set[str], spec: LabelSpec) -> None:
    if not names:
        raise InputError(f"{spec.path} holds no labels of any class. Check the file.")
    if len(names) > MOST_CLASSES:
        raise InputError(
            f"{spec.path} has {len(names)} different values ({listing(sorted(names), 4)}), and at "
            f"most {MOST_CLASSES} can be classes. Check class_field, or group them under "
            "[labels.classes]."
        )
    folded = [name.casefold() for name in names]
    if twins := sorted(name for name in names if folded.count(name.casefold()) > 1):
        raise InputError(
            f"{spec.path} has classes that differ only in case: {listing(twins)}. Correct them, "
            "or say which are one class under [labels.classes]."
        )
