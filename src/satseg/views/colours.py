"""Colours that stay apart for colour-blind readers."""

import zlib
from collections.abc import Iterable

# Paul Tol's "muted" scheme, and black.
_PALETTE = (
    *("#CC6677", "#AA4499", "#882255", "#DDCC77", "#117733"),
    *("#999933", "#332288", "#88CCEE", "#000000", "#44AA99"),
)
_USUAL = {
    **{"buildings": 0, "structures": 1, "road": 2, "track": 3, "trees": 4, "crops": 5},
    **{"waterway": 6, "standing_water": 7, "large_vehicle": 8, "small_vehicle": 9},
    **{"foreground": 0, "building": 0, "roof": 0, "tree": 9, "water": 7},
}
MISSED, FALSE, CONFUSED = "#0077BB", "#EE7733", "#EE3377"  # from his "vibrant" scheme
UNSCORED = "#BBBBBB"


def class_colours(names: Iterable[str]) -> dict[str, str]:
    """A class's colour follows from its name, unless another class of the same picture has it."""
    given = list(names)
    slots: dict[str, int] = {}
    for name in sorted(given, key=lambda name: (name not in _USUAL, name)):
        first = _USUAL.get(name, zlib.crc32(name.encode()))
        choices = [(first + step) % len(_PALETTE) for step in range(len(_PALETTE))]
        slots[name] = min(choices, key=list(slots.values()).count)
    return {name: _PALETTE[slots[name]] for name in given}


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))
