"""Targets for detection: a bell on each object's centre, painted after the patch is turned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from satseg.core.arrays import Columns
from satseg.core.types import Array
from satseg.nets.maps import BOX_CHANNELS
from satseg.nets.patches import Draw
from satseg.tasks.boxes import are_upright, encode

_REACH_SIGMAS = 3.2
_NEARLY_UPRIGHT = math.radians(10)


@dataclass(frozen=True)
class Marks(Columns):
    """Objects on a working grid, as in `Objects`. `slots` number their classes."""

    centres: Array
    boxes: Array
    slots: Array


class Painter:
    """Gives a heat map a class; with boxes, also their three codes and the weight of those."""

    def __init__(self, images: Sequence[Marks], classes: int, peak_px: float) -> None:
        self._images, self._classes, self._sigma = images, classes, peak_px
        self._trees = [KDTree(marks.centres) for marks in images]
        boxes = np.concatenate([marks.boxes for marks in images])
        boxes = boxes[np.isfinite(boxes[:, 0])]
        self.boxes = None if not len(boxes) else "upright" if are_upright(boxes) else "oriented"
        self._reach = math.ceil(_REACH_SIGMAS * peak_px)

    def __call__(self, draws: Sequence[Draw]) -> Tensor:
        side, parts = draws[0].window.shape[0], [self._in_patch(draw) for draw in draws]
        marks = Marks.joined(parts)
        patches = np.repeat(np.arange(len(draws)), [len(part) for part in parts])
        owners, pixels, heat = self._bells(marks.centres, patches, side)
        channels = self._classes + (BOX_CHANNELS + 1) * bool(self.boxes)
        targets = np.zeros((len(draws), channels, side * side), np.float32)
        targets[patches[owners], marks.slots[owners], pixels] = heat
        if self.boxes:
            codes = encode(marks.boxes)
            weights = heat**2 * np.isfinite(codes[owners, 0])
            values = np.column_stack([np.nan_to_num(codes)[owners], weights])
            targets[patches[owners], self._classes :, pixels] = values
        return torch.from_numpy(targets.reshape(-1, channels, side, side))

    def _in_patch(self, draw: Draw) -> Marks:
        half = draw.window.shape[0] / 2
        middle = draw.window.left + half, draw.window.top + half
        reach = draw.reach.shape[0] / 2 + 2 * self._reach * draw.zoom
        near = self._trees[draw.image].query_ball_point(middle, reach, p=np.inf, return_sorted=True)
        marks = self._images[draw.image][np.array(near, int)]
        to_patch = np.linalg.inv(draw.turn)[::-1, ::-1]  # for x and y
        x, y = to_patch @ [np.cos(marks.boxes[:, 2]), np.sin(marks.boxes[:, 2])]
        boxes = np.column_stack([marks.boxes[:, :2] / draw.zoom, np.arctan2(y, x)])
        if self.boxes == "upright" and abs(draw.angle) > _NEARLY_UPRIGHT:
            boxes[:] = np.nan  # the upright box of a turned object is not known
        return Marks((marks.centres - middle) @ to_patch.T + half, boxes, marks.slots)

    def _bells(self, centres: Array, patches: Array, side: int) -> tuple[Array, Array, Array]:
        """The object, pixel and heat of all that is painted. A pixel goes to its nearest object."""
        steps = np.arange(-self._reach, self._reach + 1)
        places = np.floor(centres).astype(int)[..., None] + steps
        bells = np.exp(-0.5 * ((places + 0.5 - centres[..., None]) / self._sigma) ** 2)
        bells *= (places >= 0) & (places < side)
        heat = bells[:, 1, :, None] * bells[:, 0, None, :]
        owners, rows, columns = np.nonzero(heat)
        heat = heat[owners, rows, columns]
        pixels = places[owners, 1, rows] * side + places[owners, 0, columns]
        in_batch = patches[owners] * side**2 + pixels
        hottest = np.zeros(in_batch.max(initial=0) + 1)
        np.maximum.at(hottest, in_batch, heat)
        wins = heat == hottest[in_batch]
        return owners[wins], pixels[wins], heat[wins]
