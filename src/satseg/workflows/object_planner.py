"""The rules of a plan for detection."""

import math

import numpy as np

from satseg.datasets.census import count_objects
from satseg.workflows.planner import LEAST_SCENE_PX, MOST_DOWNSCALE, Planner

# In working pixels.
_OBJECT_SIDE_PX, _RADIUS_PX, _LEAST_RADIUS_PX, _LEAST_SPACING_PX = 16, 7.5, 3, 6
_PEAK_RANGE_PX = 1.2, 3
_DEPTH = 4
_LEAST_SNAPSHOT_PX = 2e8


class ObjectPlanner(Planner):
    """Sizes, spacing and match radii take the place of the classes' widths."""

    def choose_pixel_size(self) -> None:
        found = count_objects(self._data, self._regions, self.config.classes or ())
        if found is None:
            return
        # Points tell no size, but a radius is chosen to suit the objects.
        by_size = found.side_px / _OBJECT_SIDE_PX if found.side_px else found.radius_px / _RADIUS_PX
        most = min(
            by_size,
            found.spacing_px / _LEAST_SPACING_PX,
            found.least_radius_px / _LEAST_RADIUS_PX,
            self._census.longest_side_px / LEAST_SCENE_PX,
            MOST_DOWNSCALE,
        )
        size = f"{found.side_px:.0f} px across or more" if found.side_px else "points"
        apart = f", mostly over {found.spacing_px:.0f} px apart," * math.isfinite(found.spacing_px)
        self._set(
            f"objects are {size}{apart} and count as found within {found.radius_px:.0f} px",
            downscale=max(math.floor(2 * most) / 2, 1.0),
        )
        peak_px = min(found.radius_px / 3, found.spacing_px / 2, (found.side_px or math.inf) / 9)
        self._set(
            "as wide as keeps neighbours apart and centres within their radius",
            peak_px=round(float(np.clip(peak_px / self.config.downscale, *_PEAK_RANGE_PX)), 1),
        )

    def choose_network(self) -> None:
        super().choose_network()
        self._set("a deeper network would learn objects by their surroundings", depth=_DEPTH)

    def choose_sampling(self) -> None:
        if any(self._data[scene_id].grid.crs is None for scene_id in self._regions):
            reason = "plain photographs vary widely in scale and light"
            self._set(reason, warp_share=0.75, zoom=1.5, radiometry=1.0, rare_share=0.6)
        self._set("objects differ in heading, size and light", warp_share=0.5, radiometry=0.5)
        self._set("many batches lack some class", jaccard_memory=0.9)

    def choose_schedule(self) -> None:
        if self._has_encoder and self.config.pretrained and not self.config.start_from:
            rates = {"learning_rate": 0.006} if self.config.optimizer == "muon" else {}
            self._set("ImageNet never asks where a centre is", encoder_rate=0.6, **rates)
        super().choose_schedule()

    def choose_snapshots(self) -> None:
        """An encoder keeps gaining with time, and a network from scratch stops in the end."""
        if not self._has_encoder and not self.config.start_from:
            self._choose_fresh_snapshots(_LEAST_SNAPSHOT_PX)

    def _choose_start(self) -> None:
        if self.config.downscale > 1:
            return self._choose_pretrained(_DEPTH)
        reason = "from scratch: the objects are small, and a pretrained encoder halves them at once"
        return self._set(reason, architecture="unet")

    @property
    def _is_tiny(self) -> bool:
        return False
