"""The `.plot()` methods. Axes are in map coordinates, so that plots can share them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Affine2D

from satseg.core.atomic import atomic_path
from satseg.core.errors import InputError
from satseg.core.features import Features
from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.core.types import Array, PathLike, Pixels
from satseg.core.window import Window
from satseg.datasets.dataset import Dataset
from satseg.evaluation.summary import Score
from satseg.imagery.indices import INDICES
from satseg.imagery.resample import resample
from satseg.imagery.scene import Scene
from satseg.vectors.rasterize import cover
from satseg.views.colours import class_colours
from satseg.views.pictures import painted, screen_grid, shown_bands, stretched

Bands = Sequence[str] | str | None
_SIDE_PX = 1000
_HALO = [withStroke(linewidth=2.5, foreground="white")]


def plot_scene(scene: Scene, bands: Bands, ax: Axes | None, window: Any = None) -> Axes:
    grid = screen_grid(scene.grid.cropped(scene.window(window)), _SIDE_PX)
    return plot_raster(scene.read(shown_bands(scene.present_bands, bands), grid=grid), None, ax)


def plot_raster(raster: Raster, bands: Bands, ax: Axes | None) -> Axes:
    ax = ax or new_axes()
    if raster.decoding is not None and bands is None:
        masks = raster if raster.array.dtype == bool else raster.masks()
        shares = _for_screen(masks, raster.bands)
        return _plot_classes(dict(zip(raster.bands, shares.array, strict=True)), shares.grid, ax)
    shown = _for_screen(raster, shown_bands(raster.bands, bands))
    if len(shown.bands) == 3:
        _show(stretched(shown), shown.grid, ax)
    elif len(shown.bands) == 1:
        _plot_band(shown, ax, is_probability=raster.decoding is not None)
    else:
        raise InputError("plot one band or three, or `true` or `false` for those colours.")
    ax.set_title(_literal(f"{raster.scene}  {', '.join(shown.bands)}".strip()), fontsize="medium")
    return ax


def plot_features(features: Features, ax: Axes | None) -> Axes:
    ax = ax or new_axes()
    is_fresh = not ax.has_data()
    colours = class_colours(features.contents.classes or dict.fromkeys(features.classes))
    for name, colour in colours.items():
        shapes = features.geometry[features.classes == name]
        is_point = shapely.get_dimensions(shapes) == 0
        rings = list(map(shapely.get_coordinates, shapely.get_rings(shapes[~is_point])))
        lines = LineCollection(rings, colors=colour, linewidths=1.2, path_effects=_HALO)
        ax.add_collection(lines)
        x, y = shapely.get_coordinates(shapes[is_point]).T
        ax.scatter(x, y, 22, colour, edgecolors="white")
    if is_fresh:
        ax.autoscale_view()
        ax.set_aspect("equal")
        ax.yaxis.set_inverted(features.crs is None)
    return _with_legend(ax, colours)


def plot_labelled(data: Dataset, scene_id: str, ax: Axes | None, window: Any = None) -> Axes:
    """A scene under its labels, if it has any."""
    scene = data[scene_id]
    ax = plot_scene(scene, None, ax, window)
    if scene_id not in data.labelled_ids:
        return ax
    if data.labels.task == "detection":
        found = Features.of_objects(
            data.labels.objects(scene), scene_id, scene.grid, scene.grid.crs
        )
        contents = found.contents.model_copy(update={"classes": data.classes})
        return plot_features(replace(found, contents=contents), ax)
    grid, labelled = (
        screen_grid(own.cropped(scene.window(window)), _SIDE_PX)
        for own in (scene.grid, data.labels.label_grid(scene))
    )
    truth = data.labels.truth(scene_id)
    shares = {n: cover(truth.of(n), labelled) for n in data.classes}
    return _plot_classes(shares, grid, ax)


def new_axes() -> Axes:
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(7, 6), layout="constrained")[1]


def panels(count: int, side: float = 4.5) -> tuple[Figure, list[Axes]]:
    """Axes side by side, on a figure that needs no display."""
    figure = Figure(figsize=(side * count + 1.5, side + 0.3), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def save(figure: Figure, path: PathLike) -> None:
    """With no ticks, and only the last legend."""
    for ax in figure.axes:
        ax.set_axis_off()
        if ax is not figure.axes[-1] and (legend := ax.get_legend()):
            legend.remove()
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=90)


def _plot_band(raster: Raster, ax: Axes, *, is_probability: bool) -> None:
    values, colours = np.ma.masked_array(raster.array[0], ~raster.valid), "gray"
    low, high = np.percentile(values.compressed(), (1, 99)) if raster.valid.any() else (0, 1)
    if is_probability:
        low, high, colours = 0, 1, "viridis"
    elif raster.bands[0] in INDICES:
        high, colours = max(abs(low), abs(high)), "BrBG"
        low = -high
    image = _show(values, raster.grid, ax, cmap=colours, vmin=low, vmax=high)
    ax.figure.colorbar(image, ax=ax, shrink=0.7)


def _plot_classes(shares: Mapping[str, Array], grid: Grid, ax: Axes) -> Axes:
    colours = class_colours(shares)
    _show(painted(list(shares.values()), list(colours.values())), grid, ax)
    return _with_legend(ax, colours)


def _for_screen(raster: Raster, bands: Sequence[str]) -> Raster:
    grid, planes = screen_grid(raster.grid, _SIDE_PX), [raster[band] for band in bands]

    def read(window: Window) -> Pixels:
        values = np.array([plane[window.slices] for plane in planes], np.float32)
        return Pixels(values, raster.valid[window.slices])

    values, valid = resample(read, raster.grid, grid, grid.window)
    return Raster(values, grid, tuple(bands), valid)


def _show(picture: Array, grid: Grid, ax: Axes, **style: Any) -> Any:
    placed = Affine2D(np.reshape(grid.transform[:9], (3, 3))) + ax.transData
    extent = 0, grid.shape[1], grid.shape[0], 0
    is_first, limits = not ax.images, (ax.get_xlim(), ax.get_ylim())
    image = ax.imshow(picture, extent=extent, transform=placed, **style)
    if is_first:
        left, low, right, high = grid.footprint.bounds
        limits = (left, right), (high, low) if grid.transform.e > 0 else (low, high)
        ax.ticklabel_format(useOffset=False, style="plain")
        ax.locator_params(nbins=4)
    ax.set_aspect(np.divide(*np.linalg.norm(grid.ground_per_unit, axis=0)[::-1]))
    ax.set(xlim=limits[0], ylim=limits[1])
    return image


def _with_legend(ax: Axes, colours: Mapping[str, str]) -> Axes:
    handles = [Patch(color=colour) for colour in colours.values()]
    place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    ax.legend(handles, [f" {_literal(name)}" for name in colours], **place)
    return ax


def _literal(text: str) -> str:
    """matplotlib takes what stands between dollar signs for a formula."""
    return text.replace("$", r"\$")


def plot_score(score: Score, ax: Axes) -> None:
    jaccards = [own.jaccard or 0 for own in score.classes.values()]
    colours = list(class_colours(score.names).values())
    ax.barh(list(map(_literal, score.names)), jaccards, color=colours)
    ax.set(xlim=(0, 1), xlabel="Jaccard on held-out ground")
    ax.invert_yaxis()


def plot_input_weights(inputs: Sequence[str], network: Any, ax: Axes) -> None:
    filters = next(w for w in network.parameters() if w.ndim == 4 and w.shape[1] == len(inputs))
    ax.barh(list(map(_literal, inputs)), filters.detach().square().mean((0, 2, 3)).sqrt().tolist())
    ax.set(xlabel="size of the first filters")
    ax.invert_yaxis()
