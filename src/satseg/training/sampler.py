"""Choosing patches. Sample `i` is a function of the seed and `i` alone."""

import math
from collections.abc import Sequence

import numpy as np

from satseg.core.config import Config
from satseg.core.errors import InputError, listing
from satseg.core.threads import map_all
from satseg.core.window import Window
from satseg.nets.d4 import D4
from satseg.nets.patches import Draw
from satseg.training.ground import Ground

_SMALLEST_CELL_PX = 8
_MOST_CELLS = 1_000_000


class Sampler:
    """Patches fall on valid, labelled ground; a `rare_share` of them on a class drawn first."""

    def __init__(
        self, grounds: Sequence[Ground], config: Config, pseudo: Sequence[Ground] = ()
    ) -> None:
        """A `pseudo_share` of patches falls on `pseudo`, whose images count on from `grounds`."""
        self._pseudo = Sampler(pseudo, config) if pseudo else None
        self._config, self._shapes = config, [ground.grid.shape for ground in grounds]
        total_px = sum(ground.grid.window.size for ground in grounds)
        self._cell_px = max(math.ceil(math.sqrt(total_px / _MOST_CELLS)), _SMALLEST_CELL_PX)
        surveys = map_all(lambda ground: ground.survey(self._cell_px), grounds)
        self._corners = np.concatenate([survey.corners for survey in surveys])
        if len(self._corners) == 0:
            raise InputError(
                f"no pixel of {listing((g.scene.id for g in grounds), 5)} is both labelled and "
                f"valid. {grounds[0].remedy}."
            )
        self._owners = np.repeat(np.arange(len(surveys)), [len(s.corners) for s in surveys])
        pixels = np.concatenate([survey.pixels for survey in surveys]).T
        self._running = np.cumsum(np.ascontiguousarray(pixels), axis=1, dtype=np.float64)
        self.class_shares = self._running[:-1, -1] / self._running[-1, -1]
        # Each halving of a class's area makes it a fifth more likely to be drawn.
        rarity = np.where(self.class_shares > 0, np.maximum(self.class_shares, 1e-12) ** -0.25, 0)
        self._running_rarity = np.cumsum(rarity)

    def draw(self, index: int, *, uniform: bool = False) -> Draw:
        dice = np.random.default_rng([self._config.seed, index]).random(12).tolist()
        if self._pseudo and not uniform and dice[11] < self._config.pseudo_share:
            draw = self._pseudo.draw(index)
            return draw._replace(image=draw.image + len(self._shapes))
        favour = not uniform and dice[0] < self._config.rare_share and self._running_rarity[-1] > 0
        wanted = _pick(self._running_rarity, dice[1]) if favour else -1
        cell = _pick(self._running[wanted], dice[2])
        image = int(self._owners[cell])
        top, left = (
            self._start(
                int(self._corners[cell, axis]), self._shapes[image][axis], *dice[3 + axis :: 2][:2]
            )
            for axis in (0, 1)
        )
        side = self._config.patch_px
        draw = Draw(image, Window(top, left, top + side, left + side), D4[int(dice[7] * len(D4))])
        if dice[8] >= self._config.warp_share:
            return draw
        angle = math.radians(self._config.rotation_degrees) * (2 * dice[9] - 1)
        return draw._replace(angle=angle, zoom=self._config.zoom ** (2 * dice[10] - 1))

    def _start(self, corner: int, size: int, in_cell: float, in_patch: float) -> int:
        """Along one axis, a start that puts a point of the cell where the loss sees it."""
        side, margin = self._config.patch_px, self._config.loss_margin_px
        start = corner + int(in_cell * self._cell_px) - margin - int(in_patch * (side - 2 * margin))
        # A detector must learn what lies beyond a border, since that is no mirror image.
        overhang = max(margin, side // 8 * (self._config.task == "detection"))
        return max(min(start, size - side + overhang), -overhang)


def _pick(running_weights: np.ndarray, chance: float) -> int:
    return int(running_weights.searchsorted(chance * running_weights[-1], side="right"))
