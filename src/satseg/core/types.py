"""Names for the types that pass between layers."""

import os
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
Geometries: TypeAlias = NDArray[Any]  # a one-dimensional array of shapely geometries
Geometry: TypeAlias = Any  # shapely ships no annotations
Shape: TypeAlias = tuple[int, int]  # rows, columns
PathLike: TypeAlias = str | os.PathLike[str]


class Pixels(NamedTuple):
    """Values as (band, row, column), and where they are valid as (row, column)."""

    values: Array
    valid: Mask
