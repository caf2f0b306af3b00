"""What Jupyter shows for satseg's objects: a few facts beside a thumbnail."""

import io
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from satseg.core.errors import SatsegError, listing
from satseg.core.features import Features
from satseg.core.grid import Grid
from satseg.core.raster import Raster
from satseg.datasets.dataset import Dataset
from satseg.evaluation.summary import Score
from satseg.imagery.scene import Scene
from satseg.views.pages import render
from satseg.views.pictures import embedded, glimpse
from satseg.views.plots import panels, plot_input_weights, plot_score


def scene_html(scene: Scene) -> str:
    facts = {"bands": listing(scene.bands), **_grid_facts(scene.grid), "files": len(scene.files)}
    return _card(
        f"Scene {scene.id}", facts, lambda ax: scene.plot(window=glimpse(scene.grid), ax=ax)
    )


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

    def draw(ax: Any) -> None:
        if labelled := data.labelled_ids:
            facts["labelled"] = f"{len(labelled)}, for {data.labels.task}"
            facts["classes"] = listing(data.classes)
        first = data[(labelled or data.ids)[0]]
        facts.update({"bands": listing(first.bands), **_grid_facts(first.grid)})
        data.plot(window=glimpse(first.grid), ax=ax)

    return _card(f"Dataset {data.root.name}", facts, draw if data else None)


def model_html(model: Any) -> str:
    first, score = model.spec.members[0], model.score
    weights = sum(w.numel() for member in model.members for w in member.network.parameters())
    size_m = first.pixel_size_m and f"{first.pixel_size_m * first.downscale:.3g} m"
    facts = {
        "task": model.task,
        "classes": listing(model.classes),
        "inputs": listing(model.inputs),
        "networks": f"{len(model.members)} × {first.architecture}, {weights:,} weights",
        "pixels": size_m or f"{first.downscale:g} × the imagery's",
    }
    if score is None:
        return _card(
            "Model", facts, partial(plot_input_weights, first.inputs, model.members[0].network)
        )
    return _card("Model", facts, partial(plot_score, score), score.tables())


def score_html(score: Score) -> str:
    others = score_html(score.trained_on) if score.trained_on else ""
    return _card(score.ground, {}, None, score.tables()) + others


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
    figure, (ax,) = panels(1, side=3)
    draw(ax)
    if ax.images or ax.collections:
        ax.set(title="", xticks=[], yticks=[])
    figure.savefig(content := io.BytesIO(), format="png", dpi=80, bbox_inches="tight")
    return embedded(content.getvalue(), "png")
