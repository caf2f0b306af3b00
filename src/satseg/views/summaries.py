"""What Jupyter shows for satseg's objects: a few facts beside a thumbnail."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

from satseg.core.errors import SatsegError, listing
from satseg.core.features import Features
from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.datasets.dataset import Dataset
from satseg.evaluation.summary import Score
from satseg.imagery.scene import Scene
from satseg.views.pages import render

_MOST_PX_FOR_A_THUMBNAIL = 40e6  # of a scene, all of which it would read


def scene_html(scene: Scene) -> str:
    facts = {"bands": listing(scene.bands), **_grid_facts(scene.grid), "files": len(scene.files)}
    return _card(f"Scene {scene.id}", facts, lambda ax: scene.plot(window=_glimpse(scene), ax=ax))


def raster_html(raster: Raster) -> str:
    facts = {"bands": listing(raster.bands), **_grid_facts(raster.grid), "type": raster.array.dtype}
    facts["valid"] = f"{raster.valid.mean():.1%}"
    return _card(f"Raster {raster.scene}", facts, lambda ax: raster.plot(ax=ax))


def features_html(features: Features) -> str:
    facts = {"CRS": features.crs or "none", "scenes": listing(features.contents.scenes, 4)}
    counts = [[name, f"{count:,}"] for name, count in features.counts.items()]
    table = [["class", "objects"], *counts]
    return _card(f"{len(features):,} features", facts, lambda ax: features.plot(ax=ax), [table])


def dataset_html(data: Dataset) -> str:
    facts: dict[str, object] = {"scenes": f"{len(data)}: {listing(data, 3)}"}
    if labelled := data.labelled_ids:
        facts |= {"labelled": f"{len(labelled)}, for {data.labels.task}"}
        facts |= {"classes": listing(data.classes)}
    if not data:
        return _card(f"Dataset {data.root.name}", facts)
    first = data[(labelled or data.ids)[0]]
    facts |= {"bands": listing(first.bands), **_grid_facts(first.grid)}
    return _card(
        f"Dataset {data.root.name}", facts, lambda ax: data.plot(window=_glimpse(first), ax=ax)
    )


def model_html(facts: Mapping[str, object], score: Score | None) -> str:
    def bars(ax: Any) -> None:
        from satseg.views.plots import plot_score

        assert score
        plot_score(score, ax)

    return _card("Model", facts, bars if score else None, score.tables() if score else [])


def score_html(score: Score) -> str:
    others = score_html(score.trained_on) if score.trained_on else ""
    return _card(score.ground, {}, None, score.tables()) + others


def _glimpse(scene: Scene) -> Any:
    """Of a vast scene, only the middle."""
    if scene.grid.window.size <= _MOST_PX_FOR_A_THUMBNAIL:
        return None
    return tuple(slice(max(side // 2 - 1000, 0), side // 2 + 1000) for side in scene.grid.shape)


def _grid_facts(grid: Grid) -> dict[str, object]:
    size = f", {grid.pixel_size_m:.3g} m" if grid.pixel_size_m else ""
    return {"pixels": "{} × {}".format(*grid.shape) + size, "CRS": grid.crs or "none"}


def _card(
    title: str,
    facts: Mapping[str, object],
    draw: Callable[[Any], object] | None = None,
    tables: Any = (),
) -> str:
    try:
        thumbnail = draw and _thumbnail(draw)
    except SatsegError as error:  # the facts are worth showing all the same
        thumbnail, facts = None, {**facts, "no picture": error}
    return render("card.html", title=title, facts=facts, thumbnail=thumbnail, tables=tables)


def _thumbnail(draw: Callable[[Any], object]) -> str:
    from satseg.views.plots import panels

    figure, (ax,) = panels(1, side=3)
    draw(ax)
    if ax.images or ax.collections:
        ax.set(title="", xticks=[], yticks=[])
    figure.savefig(content := io.BytesIO(), format="png", dpi=80, bbox_inches="tight")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
