"""Pictures of imagery with labels and predictions."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from satseg.core.atomic import atomic_path
from satseg.core.raster import Raster
from satseg.core.types import Array, PathLike

# Paul Tol's "muted" scheme and black, which stay apart for colour-blind readers.
_COLOURS = (
    *("#CC6677", "#AA4499", "#882255", "#DDCC77", "#117733"),
    *("#999933", "#332288", "#88CCEE", "#000000", "#44AA99"),
)


def save_comparison(
    path: PathLike, colour: Raster, layers: Mapping[str, Array], classes: Sequence[str], title: str
) -> None:
    """The three bands of `colour`, and beside them each of `layers` (class, row, column) on top."""
    figure = Figure(figsize=(4 * (1 + len(layers)), 4.9), layout="constrained")
    picture = stretched(colour)
    for axes, name in zip(figure.subplots(1, 1 + len(layers)), ["imagery", *layers], strict=True):
        axes.set_title(name)
        axes.set_axis_off()
        if name in layers:
            axes.imshow(0.4 + 0.6 * picture.mean(axis=2), cmap="gray", vmin=0, vmax=1)
            _overlay(axes, layers[name])
        else:
            axes.imshow(picture)
    handles = [Patch(color=_colour(index), label=name) for index, name in enumerate(classes)]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(title)
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=90)


def stretched(raster: Raster) -> Array:
    """(row, column, band) from 0 to 1, between each band's 1st and 99th percentile."""
    low, high = np.percentile(raster.array[:, raster.valid], (1, 99), axis=1)
    return np.asarray(np.clip((raster.array.transpose(1, 2, 0) - low) / (high - low + 1e-12), 0, 1))


def _overlay(axes: Axes, shares: Array) -> None:
    """Large classes go first, so that small ones stay visible on top of them."""
    for index in np.argsort(-shares.sum(axis=(1, 2), dtype=float)):
        layer = np.tile(np.float32(to_rgba(_colour(index))), (*shares.shape[1:], 1))  # type: ignore[arg-type]
        layer[..., 3] = 0.9 * shares[index]
        axes.imshow(layer)


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]
