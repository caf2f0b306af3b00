"""Changing the light of patches, and joining halves of two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from satseg.core.config import Config
from satseg.core.types import Array
from satseg.imagery.scene import Scene
from satseg.imagery.sensors import SPECTRAL_BANDS
from satseg.model.spec import MemberSpec
from satseg.nets.patches import Batch

# At a `radiometry` of 1, a patch is up to one standard deviation brighter or darker.
_TINT, _CONTRAST = 0.3, 0.4
_LIGHT_DICE, _JOIN_DICE = 1, 2


def channels_to_read(scene: Scene, config: Config) -> tuple[str, ...]:
    """The inputs, and then any other band that their indices must be made from again."""
    assert config.inputs
    recipes = filter(None, map(scene.ingredients, config.inputs)) if config.radiometry else ()
    return tuple(dict.fromkeys([*config.inputs, *(b for bands, _ in recipes for b in bands)]))


class Augmenter:
    """From batches of `channels`, less `offsets` and over `scales`, to the member's inputs."""

    def __init__(
        self,
        scene: Scene,
        spec: MemberSpec,
        config: Config,
        channels: Sequence[str],
        statistics: tuple[Array, Array],
    ) -> None:
        self._config, self._inputs = config, len(spec.inputs)
        self._means, spreads = statistics
        self._contrasts = spreads / np.maximum(np.hypot(self._means, spreads), 1e-30)
        self.offsets = np.append(spec.means, self._means[self._inputs :])
        self.scales = np.append(spec.spreads, np.maximum(spreads[self._inputs :], 1e-30))
        # A sharpened colour and its multispectral band are the same light.
        colours = [name.removeprefix("ms_") for name in channels]
        self._colours = [colours.index(colour) for colour in colours]
        # Light does not change a height. Where no band has a known name, any may be optical.
        optical = np.isin(colours, list(SPECTRAL_BANDS))
        self._amounts = config.radiometry * (optical if optical.any() else ~optical)
        recipes = enumerate(map(scene.ingredients, spec.inputs)) if config.radiometry else ()
        self._indices = [
            (slot, [channels.index(band) for band in recipe[0]], recipe[1])
            for slot, recipe in recipes
            if recipe
        ]

    def __call__(self, batch: Batch, samples: Sequence[int]) -> Batch:
        if self._config.radiometry:
            batch = batch._replace(inputs=self._relit(batch.inputs, samples))
        if self._config.join_share:
            self._join_halves(batch, samples)
        return batch

    def _relit(self, inputs: Tensor, samples: Sequence[int]) -> Tensor:
        light = np.array([self._light(sample) for sample in samples], np.float32)
        slopes, shifts = torch.from_numpy(light).to(inputs.device)[..., None, None].unbind(1)
        inputs = inputs.float().mul_(slopes).add_(shifts)
        needed = {slot for _, slots, _ in self._indices for slot in slots}
        bands: Any = {n: (inputs[:, n] * self.scales[n]).add_(self.offsets[n]) for n in needed}
        for slot, slots, formula in self._indices:
            index: Any = formula(*(bands[n] for n in slots))
            inputs[:, slot] = index.sub_(self.offsets[slot]).div_(self.scales[slot])
        return inputs[:, : self._inputs]

    def _light(self, sample: int) -> tuple[Array, Array]:
        """A gain on each band and a contrast about its mean, as a line in stored values."""
        dice = self._dice(sample, _LIGHT_DICE).uniform(-1, 1, len(self._colours) + 2)
        tints, brightness, contrast = np.split(dice, [-2, -1])
        gains = np.exp(
            self._amounts * self._contrasts * (brightness + _TINT * tints[self._colours])
        )
        slopes = gains * np.exp(self._amounts * _CONTRAST * contrast)
        shifts = (gains - slopes) * self._means + (slopes - 1) * self.offsets
        return slopes, shifts / self.scales

    def _join_halves(self, batch: Batch, samples: Sequence[int]) -> None:
        """Neighbours swap their right halves, so that no pixel is cut in vain."""
        firsts = [
            place
            for place in range(0, len(samples) - 1, 2)
            if self._dice(samples[place], _JOIN_DICE).random() < self._config.join_share
        ]
        seconds = [place + 1 for place in firsts]
        for part in batch:
            right = part[..., part.shape[-1] // 2 :]
            right[firsts + seconds] = right[seconds + firsts]

    def _dice(self, sample: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._config.seed, sample, purpose])
