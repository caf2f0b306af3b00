"""Finding the outline of a class in a strip of rows.

A crack is a side of a pixel of the class whose neighbour is not of it. Cracks run clockwise round
the class, and the 2 × 2 pixels at the head of each decide which comes next. A crack's id depends
only on its place in the whole image, so strips join exactly.
"""

from dataclasses import dataclass

import numpy as np

from satseg.core.arrays import Columns
from satseg.core.types import Array, Mask

NORTH, EAST, SOUTH, WEST = range(4)
OUTWARD = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])  # as (x, y), by side
FORWARD = np.roll(OUTWARD, -1, axis=0)

_MARGIN = 0.02  # of a crossing from either pixel centre, so that outlines never touch


@dataclass(frozen=True)
class Strip:
    """Rows `top..bottom` of an image, with one more row above and below where there is one.

    With a `level`, `values` are traced between pixel centres where they cross it. Without, the
    outline follows the edges of the pixels in `inside`, and `values` only give the score.
    """

    inside: Mask
    values: Array
    valid: Mask | None
    level: float | None
    top: int
    bottom: int


@dataclass(frozen=True)
class Cracks(Columns):
    """Parallel arrays, one entry a crack."""

    ids: Array  # (row * width + column) * 4 + side
    next_ids: Array
    diagonal_ids: Array  # where two pixels meet only at this crack's head: the other way on, or −1
    crossings: Array  # how far the outline is from the pixel's centre; NaN on a pixel edge
    mass: Array  # on western cracks, the sum of the values along the run of pixels to the east


def find_cracks(strip: Strip) -> Cracks:
    """The cracks of the strip's own rows, by rising id."""
    width = strip.inside.shape[1]
    inside, stride = _framed(strip.inside, strip).ravel(), width + 2
    places, sides = _locate(inside, stride)
    rows, columns = np.divmod(places, stride)
    pixels = (rows - 1 + strip.top) * width + columns - 1
    outward, forward = (OUTWARD @ [1, stride])[sides], (FORWARD @ [1, stride])[sides]
    ahead, diagonal = inside[places + forward], inside[places + forward + outward]

    out_px, on_px = (OUTWARD @ [1, width])[sides], (FORWARD @ [1, width])[sides]
    values, own = strip.values.ravel(), pixels - max(strip.top - 1, 0) * width
    saddles = np.flatnonzero(diagonal & ~ahead)
    joins = ahead & diagonal
    crossings = np.full(len(places), np.nan, np.float32)
    if strip.level is not None:
        valid = np.broadcast_to(True, strip.inside.shape) if strip.valid is None else strip.valid
        seen = _framed(valid, strip).ravel()
        soft = np.flatnonzero(seen[places + outward])
        crossings[soft] = _crossings(values[own[soft]], values[(own + out_px)[soft]], strip.level)
        # Two pixels that meet at a corner are one object if the corner itself is above the level.
        at, out, on = own[saddles], out_px[saddles], on_px[saddles]
        corner = values[np.stack([at, at + out, at + on, at + out + on])].mean(axis=0, dtype=float)
        all_seen = seen[(places + outward)[saddles]] & seen[(places + forward)[saddles]]
        joins[saddles] = all_seen & (corner > strip.level)
        saddles = saddles[~all_seen]

    ids = pixels * 4 + sides
    left_turns = (pixels + on_px + out_px) * 4 + (sides - 1) % 4
    next_ids = np.where(ahead, ids + on_px * 4, pixels * 4 + (sides + 1) % 4)
    next_ids[joins] = left_turns[joins]
    diagonal_ids = np.full(len(ids), -1)
    diagonal_ids[saddles] = left_turns[saddles]
    return Cracks(ids, next_ids, diagonal_ids, crossings, _run_sums(values, own, sides))


def _framed(mask: Mask, strip: Strip) -> Mask:
    """The strip's own rows with one pixel all round, false beyond the image."""
    framed = np.zeros((strip.bottom - strip.top + 2, mask.shape[1] + 2), bool)
    first = int(strip.top == 0)
    framed[first : first + len(mask), 1:-1] = mask
    return framed


def _locate(inside: Mask, stride: int) -> tuple[Array, Array]:
    """The flat positions and the sides of all cracks, leaving out the frame's rows."""
    across = np.flatnonzero(inside[1:] != inside[:-1])
    down = np.flatnonzero(inside[stride:] != inside[:-stride])
    keys = np.concatenate(
        [
            np.where(inside[across], across * 4 + EAST, (across + 1) * 4 + WEST),
            np.where(inside[down], down * 4 + SOUTH, (down + stride) * 4 + NORTH),
        ]
    )
    keys.sort()
    first, last = np.searchsorted(keys, [stride * 4, (len(inside) - stride) * 4])
    return keys[first:last] >> 2, keys[first:last] & 3


def _crossings(above: Array, below: Array, level: float) -> Array:
    high = above.astype(np.float32)
    return np.asarray(np.clip((high - level) / (high - below), _MARGIN, 1 - _MARGIN))


def _run_sums(values: Array, positions: Array, sides: Array) -> Array:
    mass = np.zeros(len(sides), np.float32)
    wests = np.flatnonzero(sides == WEST)
    starts, lengths = positions[wests], positions[sides == EAST] + 1 - positions[wests]
    if len(wests):
        bounds = np.column_stack([starts, starts + lengths]).ravel()
        mass[wests] = np.add.reduceat(values[: bounds[-1]], bounds[:-1], dtype=np.float32)[::2]
    return mass
