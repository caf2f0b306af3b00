"""Index arithmetic for parallel arrays, ragged arrays and graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from satseg.core.types import Array


@dataclass(frozen=True)
class Columns:
    """A dataclass of parallel arrays, which can be indexed and joined as one."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    @property
    def arrays(self) -> list[Array]:
        return list(vars(self).values())

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def ranges(starts: Array, counts: Array) -> Array:
    """The runs `start, start + 1, …` of the given lengths, one after another."""
    ends = np.cumsum(counts)
    return np.asarray(np.arange(counts.sum()) + np.repeat(starts - (ends - counts), counts))


def offsets(counts: Array) -> Array:
    """Where each of consecutive runs starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def components(count: int, first: Array, second: Array) -> Array:
    """Number the connected groups of `count` nodes, in the order of each one's first node."""
    links = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def groups(labels: Array) -> list[Array]:
    """The indices at which each distinct label stands, by rising label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []
