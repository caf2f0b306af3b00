"""Turn multispectral satellite imagery and labels into polygon maps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from satseg import dstl as dstl
    from satseg.core.config import Config as Config
    from satseg.core.errors import SatsegError as SatsegError
    from satseg.core.features import Features as Features
    from satseg.core.grid import Grid as Grid
    from satseg.core.raster import Raster as Raster
    from satseg.datasets.dataset import Dataset as Dataset
    from satseg.datasets.opening import open_dataset as open_dataset
    from satseg.datasets.opening import open_scene as open_scene
    from satseg.evaluation.summary import Score as Score
    from satseg.imagery.scene import Scene as Scene
    from satseg.inspection.inspect import inspect as inspect
    from satseg.model.export import export as export
    from satseg.model.model import Model as Model
    from satseg.model.model import load_model as load_model
    from satseg.nets.arrays import predict_tiled as predict_tiled
    from satseg.vectors.polygonize import polygonize as polygonize
    from satseg.vectors.polygonize import write_polygons as write_polygons
    from satseg.workflows.demo import demo as demo
    from satseg.workflows.detect import detect as detect
    from satseg.workflows.patches import patches as patches
    from satseg.workflows.plan import plan as plan
    from satseg.workflows.predict import predict as predict
    from satseg.workflows.score import score as score
    from satseg.workflows.train import train as train

# Names load on first use, so that `import satseg` costs neither torch nor GDAL.
_HOMES = {
    "Config": "core.config",
    "Dataset": "datasets.dataset",
    "Features": "core.features",
    "Grid": "core.grid",
    "Model": "model.model",
    "Raster": "core.raster",
    "SatsegError": "core.errors",
    "Scene": "imagery.scene",
    "Score": "evaluation.summary",
    "demo": "workflows.demo",
    "detect": "workflows.detect",
    "export": "model.export",
    "inspect": "inspection.inspect",
    "load_model": "model.model",
    "open_dataset": "datasets.opening",
    "open_scene": "datasets.opening",
    "patches": "workflows.patches",
    "plan": "workflows.plan",
    "polygonize": "vectors.polygonize",
    "predict": "workflows.predict",
    "predict_tiled": "nets.arrays",
    "score": "workflows.score",
    "train": "workflows.train",
    "write_polygons": "vectors.polygonize",
}

__all__ = ["dstl"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name == "dstl":
        return import_module("satseg.dstl")
    if name in _HOMES:
        return getattr(import_module(f"satseg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'satseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
