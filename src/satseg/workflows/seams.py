"""Objects on the ground where two scenes meet, which both of them find."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from satseg.core.grid import Grid
from satseg.core.types import Array
from satseg.evaluation.matching import closest_first, pairs_within
from satseg.imagery.scene import Scene
from satseg.model.model import Model
from satseg.tasks.boxes import decode
from satseg.tasks.peaks import Peaks
from satseg.vectors.adjoining import neighbour_pairs

_SAME_WITHIN = 4  # widths of a bell; each scene puts a cut object well inside itself
_OF_THE_SPACING = 0.75  # or a seam through an orchard would take a row of it


def repeats(
    model: Model, scenes: Sequence[Scene], peaks_of: Callable[[Scene], Peaks]
) -> dict[str, list[int]]:
    """By scene, the indices of the peaks that a neighbouring scene is surer of."""
    found: dict[str, list[int]] = defaultdict(list)
    for a, b in neighbour_pairs([scene.grid for scene in scenes]):
        pair = scenes[a], scenes[b]
        weaker = _weaker_twins(model, list(map(peaks_of, pair)), list(map(model.grid, pair)))
        for scene, indices in zip(pair, weaker, strict=True):
            found[scene.id] += indices.tolist()
    return found


def _weaker_twins(model: Model, peaks: Sequence[Peaks], grids: Sequence[Grid]) -> list[Array]:
    (first, second), to_first = peaks, ~grids[0].transform @ grids[1].transform
    radii = np.full(len(first), _SAME_WITHIN * model.spec.members[0].peak_px)
    if model.has_boxes:
        radii = np.maximum(radii, decode(first.codes, upright=False)[:, :2].min(axis=1) / 2)
    places = first.centres, np.column_stack(to_first @ tuple(second.centres.T))
    ours, theirs = (
        _near(own, other, radii.max(initial=0)) for own, other in (places, places[::-1])
    )
    near = places[0][ours], places[1][theirs]
    pairs = pairs_within(*near, radii[ours])
    spacing = np.minimum(_spacing(near[0])[pairs.true], _spacing(near[1])[pairs.predicted])
    pairs = pairs[pairs.distances <= _OF_THE_SPACING * spacing]
    twins = pairs[closest_first(pairs)]
    ours, theirs = ours[twins.true], theirs[twins.predicted]
    is_weaker = first.scores[ours] < second.scores[theirs]
    return [ours[is_weaker], theirs[~is_weaker]]


def _near(points: Array, others: Array, reach: float) -> Array:
    """The indices of the points that lie within `reach` of the box round the others."""
    low, high = others.min(axis=0, initial=np.inf), others.max(axis=0, initial=-np.inf)
    return np.flatnonzero(((points >= low - reach) & (points <= high + reach)).all(axis=1))


def _spacing(points: Array) -> Array:
    """From each to the nearest of the others."""
    return np.asarray(KDTree(points).query(points, [2])[0][:, 0])
