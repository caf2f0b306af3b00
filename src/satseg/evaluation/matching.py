"""Pairing predicted with true objects, one to one."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.csgraph import maximum_bipartite_matching, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from satseg.core.arrays import Columns, components, groups
from satseg.core.types import Array

_ROUNDING = 1e-9  # an object at exactly the radius matches
_PAIRS_AT_ONCE, _MOST_EXACT_PAIRS = 2_000, 20_000


@dataclass(frozen=True)
class Pairs(Columns):
    """Indices into the true and the predicted objects."""

    true: Array
    predicted: Array
    distances: Array


def pairs_within(true: Array, predicted: Array, radii: Array) -> Pairs:
    """Every pair of points that is no further apart than the true one's radius."""
    reach = radii * (1 + _ROUNDING) + _ROUNDING
    near = KDTree(true).sparse_distance_matrix(
        KDTree(predicted), reach.max(initial=0), output_type="ndarray"
    )
    pairs = Pairs(near["i"], near["j"], near["v"])
    return pairs[pairs.distances <= reach[pairs.true]]


def count_matches(pairs: Pairs) -> int:
    """As many as `match` finds, more quickly."""
    return int((maximum_bipartite_matching(_costs(pairs)[0]) >= 0).sum()) if len(pairs) else 0


def match(pairs: Pairs) -> Pairs:
    """As many pairs as can be had with no object used twice, and of those the closest."""
    if len(pairs) == 0:
        return pairs
    first = pairs.true.max() + 1
    clusters = components(first + pairs.predicted.max() + 1, pairs.true, first + pairs.predicted)
    # The solver's time grows faster than its input, so it gets a few clusters at a time.
    sizes = np.bincount(clusters[pairs.true])
    lots = (np.cumsum(sizes) // _PAIRS_AT_ONCE)[clusters[pairs.true]]
    return Pairs.joined([_solved(pairs[lot]) for lot in groups(lots)])


def _solved(pairs: Pairs) -> Pairs:
    costs, rows, columns = _costs(pairs)
    count, width = costs.shape
    if len(pairs) > _MOST_EXACT_PAIRS:
        # In one vast cluster, first settle which true objects are matched. Their number is exact.
        matched = np.flatnonzero(maximum_bipartite_matching(costs, "column") >= 0)
        chosen, partners = min_weight_full_bipartite_matching(costs[matched])
        chosen = matched[chosen]
    else:
        unmatched = eye_array(count) * costs.max() * (count + 1)
        chosen, partners = min_weight_full_bipartite_matching(hstack([costs, unmatched], "csr"))
    partner_of = np.full(count, width)
    partner_of[chosen] = partners
    return pairs[partner_of[rows] == columns]


def _costs(pairs: Pairs) -> tuple[csr_array, Array, Array]:
    """Whole numbers from 1, since the solver takes 0 for no pair and can stall on tiny gaps."""
    rows, columns = (
        np.unique(side, return_inverse=True)[1].astype(np.int32)
        for side in (pairs.true, pairs.predicted)
    )
    costs = 1 + np.rint(1000 * pairs.distances / max(pairs.distances.max(), _ROUNDING))
    return csr_array((costs, (rows, columns))), rows, columns
