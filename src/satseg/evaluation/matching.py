"""Pairing predicted with true objects, one to one."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.csgraph import maximum_flow, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from satseg.core.arrays import Columns, components, groups
from satseg.core.types import Array

_ROUNDING = 1e-9  # an object at exactly the radius matches
_PAIRS_AT_ONCE, _MOST_EXACT_PAIRS = 2_000, 20_000
_GREEDY_ROUNDS = 8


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
    return len(_completed(pairs, np.zeros(len(pairs), bool))) if len(pairs) else 0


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
    if len(pairs) > _MOST_EXACT_PAIRS:  # one vast cluster
        return _completed(pairs, closest_first(pairs))
    costs, rows, columns = _costs(pairs)
    count = costs.shape[0]
    unmatched = eye_array(count) * costs.max() * (count + 1)
    partners = min_weight_full_bipartite_matching(hstack([costs, unmatched], "csr"))[1]
    return pairs[partners[rows] == columns]


def closest_first(pairs: Pairs) -> Array:
    """A mask of pairs that share no object: round by round, those who are each other's nearest."""
    chosen, left = np.zeros(len(pairs), bool), np.argsort(pairs.distances, kind="stable")
    for _ in range(_GREEDY_ROUNDS):
        sides = pairs.true[left], pairs.predicted[left]
        nearest = [np.unique(side, return_index=True)[1] for side in sides]
        mutual = np.intersect1d(nearest[0], nearest[1])
        chosen[left[mutual]] = True
        left = left[~np.any([np.isin(side, side[mutual]) for side in sides], axis=0)]
    return chosen


def _completed(pairs: Pairs, chosen: Array) -> Pairs:
    """As many pairs as can be had, by the shortest chains of swaps among the `chosen` ones.

    It is found as a flow, since SciPy's own matcher can take hours over an orchard.
    """
    true, found = pairs.true, pairs.predicted + pairs.true.max() + 1
    source, sink = found.max() + 1, found.max() + 2
    free_true, free_found = (np.setdiff1d(side, side[chosen]) for side in (true, found))
    tails, heads = np.where(chosen, [found, true], [true, found])
    starts = np.concatenate([tails, np.full(len(free_true), source), free_found])
    ends = np.concatenate([heads, free_true, np.full(len(free_found), sink)])
    ones, *links = np.array([np.ones_like(starts), starts, ends], np.int32)
    network = csr_array((ones, links), (sink + 1, sink + 1))
    flow = csr_array(maximum_flow(network, source, sink).flow)
    return pairs[chosen ^ (flow[tails, heads] > 0)]


def _costs(pairs: Pairs) -> tuple[csr_array, Array, Array]:
    """Whole numbers from 1, since the solver takes 0 for no pair and can stall on tiny gaps."""
    rows, columns = (
        np.unique(side, return_inverse=True)[1].astype(np.int32)
        for side in (pairs.true, pairs.predicted)
    )
    costs = 1 + np.rint(1000 * pairs.distances / max(pairs.distances.max(), _ROUNDING))
    return csr_array((costs, (rows, columns))), rows, columns
