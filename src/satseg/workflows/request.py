"""What a run was asked for, in a form that shows how another request differs."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from satseg.core.config import Config
from satseg.core.digests import digest, file_digest
from satseg.core.grid import apply_affine
from satseg.core.threads import map_all
from satseg.core.types import Array, Geometries
from satseg.datasets.dataset import Dataset
from satseg.datasets.splits import Split
from satseg.model.storage import model_path
from satseg.training.pseudo import pseudo_maps

MACHINE_KEYS = {"device", "compile", "cache_gb"}  # these may change when a run goes on
_MOST_NAMED, _STEPS_A_PX = 4, 64

Request = dict[str, dict[str, Any]]


def describe_request(config: Config, data: Dataset, split: Split) -> Request:
    # To a plan, a key that is not stated is another thing than its default.
    settings = config.model_dump(mode="json", exclude=MACHINE_KEYS, exclude_unset=config.plan)
    ids = list(split.train | split.validation)
    seen = ids + [i for member in config.member_configs() for i in pseudo_maps(data, member)]
    imagery = dict(zip(seen, map_all(lambda i: data[i].digest, seen), strict=True))
    return {
        "settings": settings | {"seed": config.seed},
        "role": dict.fromkeys(split.train, "train") | dict.fromkeys(split.validation, "validation"),
        "imagery": imagery,
        "labels": {scene_id: _labels_digest(config, data, scene_id) for scene_id in ids},
        "files": _other_files(config),
    }


def differences(saved: Request, asked: Request) -> str:
    """In words, or nothing if there are none."""
    found = [
        _in_words(part, key, saved.get(part, {}).get(key), now.get(key))
        for part, now in asked.items()
        for key in dict.fromkeys([*now, *saved.get(part, {})])
        if saved.get(part, {}).get(key) != now.get(key)
        if part not in ("imagery", "labels") or (key in now and key in saved.get(part, {}))
    ]
    rest = f"; and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
    return "; ".join(found[:_MOST_NAMED]) + rest


def _in_words(part: str, key: str, then: object, now: object) -> str:
    if part == "settings":
        was, current = ("not set" if value is None else value for value in (then, now))
        return f"{key} was {was} and is {current}"
    if part == "role":
        was, current = (f"in {role}" if role else "unused" for role in (then, now))
        return f"scene {key} was {was} and is {current}"
    return f"{key} is new, gone or changed" if part == "files" else f"other {part} for scene {key}"


def _labels_digest(config: Config, data: Dataset, scene_id: str) -> str:
    labels, truth = data.labels, data.labels.truth(scene_id)
    placement = labels.placement(scene_id, data[scene_id].grid)
    shapes = [apply_affine(truth.of(name), ~placement) for name in labels.classes]
    shapes.append(labels.known_px(data[scene_id]))
    radii: Any = None
    if (config.task or labels.task) == "detection":
        shapes.append(labels.objects(data[scene_id]).geometry)
        radii = labels.match_radii(data)
    return digest(labels.classes, labels.exclusive, radii, *map(_outline, shapes))


def _outline(in_px: Geometries | None) -> bytes:
    """Rounded, since another machine's projections may differ in the last digit."""
    corners: Array = np.rint(shapely.get_coordinates(in_px) * _STEPS_A_PX).astype(np.int64)
    return repr(None if in_px is None else len(in_px)).encode() + corners.tobytes()


def _other_files(config: Config) -> dict[str, str]:
    members = config.member_configs()
    paths = [model_path(member.start_from) for member in members if member.start_from]
    for folder in filter(None, (member.pseudo_labels for member in members)):
        paths += sorted(Path(folder).glob("*.tif"))
    return {str(path): file_digest(path) for path in paths if path.is_file()}
