"""From the members' probabilities to the model's."""

from collections.abc import Sequence

import numpy as np

from satseg.core.types import Array
from satseg.model.spec import MemberSpec

_FLOOR = 1e-3  # keeps the log finite, and one member from overruling all others

Opinion = tuple[MemberSpec, Array]


def blend(opinions: Sequence[Opinion], classes: Sequence[str]) -> Array:
    """A weighted geometric mean within each ensemble, and a plain mean over ensembles."""
    ensembles: dict[object, list[Opinion]] = {}
    for number, opinion in enumerate(opinions):
        ensembles.setdefault(opinion[0].ensemble or number, []).append(opinion)
    maps = np.zeros((len(classes), *opinions[0][1].shape[1:]), np.float32)
    votes = np.zeros((len(classes), 1, 1), np.float32)
    for members in ensembles.values():
        for name, band in _of_ensemble(members).items():
            maps[classes.index(name)] += band
            votes[classes.index(name)] += 1
    return np.asarray(np.clip(maps / votes, 0, 1, out=maps))


def geometric_mean(bands: Sequence[Array], weights: Sequence[float]) -> Array:
    if len(bands) == 1:
        return bands[0]
    terms = (w * np.log(np.maximum(band, _FLOOR)) for band, w in zip(bands, weights, strict=True))
    return np.asarray(np.exp(sum(terms) / sum(weights)))


def _of_ensemble(members: Sequence[Opinion]) -> dict[str, Array]:
    bands: dict[str, list[Array]] = {}
    weights: dict[str, list[float]] = {}
    for spec, maps in members:
        for name, band in zip(spec.classes, maps, strict=True):
            bands.setdefault(name, []).append(band)
            weights.setdefault(name, []).append(spec.weights.get(name, 1))
    means = {name: geometric_mean(bands[name], weights[name]) for name in bands}
    if len(members) == 1 or not members[0][0].exclusive:
        return means
    # Geometric means of shares sum to less than one, and the rest would pass for background.
    total = sum(means.values()) + _background(members, len(means))
    return {name: mean / np.maximum(total, _FLOOR) for name, mean in means.items()}


def _background(members: Sequence[Opinion], classes: int) -> Array:
    """To a specialist the other classes are background too, so its own is only an upper limit."""
    left = [(1 - maps.sum(axis=0), len(maps) == classes) for _, maps in members]
    if complete := [rest for rest, knows_all in left if knows_all]:
        return geometric_mean(complete, [1] * len(complete))
    return np.asarray(np.min([rest for rest, _ in left], axis=0))
