"""From what a user points at to a `Dataset` or a `Scene`."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from satseg.core.description import Description, ImageSpec, LabelSpec, Layout
from satseg.core.errors import InputError, MissingError, listing, require_known
from satseg.core.geotiff import is_remote
from satseg.core.schema import read_toml, split_names
from satseg.core.types import PathLike
from satseg.datasets.dataset import Dataset
from satseg.datasets.dstl import DSTL_DESCRIPTION, DstlDataset, is_dstl_folder
from satseg.imagery.files import ImageFile
from satseg.imagery.finding import ID, file_id, matching, rasters_in
from satseg.imagery.scene import Scene
from satseg.vectors.file_labels import label_files

log = logging.getLogger(__name__)

DESCRIPTION_FILE = "dataset.toml"
_IMAGE_OPTIONS = tuple(key for key in ImageSpec.model_fields if key != "path")
_LABEL_OPTIONS = ("labels", *(key for key in LabelSpec.model_fields if key != "path"))

Data = PathLike | Dataset


def open_dataset(data: Data, *, layout: Layout | None = None, **options: Any) -> Dataset:
    """Open a DSTL folder, a `dataset.toml` or its folder, a raster, a folder or an `{id}` pattern.

    For the last three, `options` say what the TOML would: the keys of `[[images]]` and of
    `[labels]`, with `labels=` for that table's path, and `register_bands`. Files that match a
    model's `layout` are read as its training files were.
    """
    given = {key: _plain(value) for key, value in options.items() if value is not None}
    require_known("option", given, (*_IMAGE_OPTIONS, *_LABEL_OPTIONS, "register_bands"))
    if isinstance(data, Dataset):
        _refuse_options(given, "this Dataset")
        return data
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"DATA is a path or a Dataset, not a {type(data).__name__}.")
    source = os.fspath(data)
    path = Path(source).expanduser().absolute()
    if path.suffix == ".toml" or (path / DESCRIPTION_FILE).exists():
        file = path if path.suffix == ".toml" else path / DESCRIPTION_FILE
        description = _with_registration(Description.parse(read_toml(file), file), given, file)
        return _found(Dataset, _resolved(description, file.parent), file.parent)
    if is_dstl_folder(path):
        description = _with_registration(DSTL_DESCRIPTION, given, "a DSTL folder")
        return _found(DstlDataset, _resolved(description, path), path)
    return _open_bare(source if is_remote(source) else str(path), given, layout or Layout())


def open_scene(
    paths: PathLike | Sequence[PathLike],
    scene_id: str | None = None,
    *,
    sensor: str | Sequence[str] | None = None,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    nodata: float | None = None,
    register_bands: bool | None = None,
) -> Scene:
    """One scene: from a file, from several, or by `scene_id` from a folder or `dataset.toml`.

    `sensor` is one name or one a file. `bands` names the bands of all the files in turn. Files
    with no georeferencing are registered to each other; others if `register_bands` is true.
    """
    files = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    scaling: dict[str, Any] = {"scale": scale, "offset": offset, "nodata": nodata}
    if len(files) == 1 and (Path(files[0]).is_dir() or files[0].endswith(".toml")):
        data = open_dataset(
            files[0], sensor=sensor, bands=bands, register_bands=register_bands, **scaling
        )
        if scene_id is None and len(data) != 1:
            raise InputError(f"{files[0]} has several scenes. Name one of {listing(data, 5)}.")
        return data[scene_id or data.ids[0]]
    sensors = [sensor] * len(files) if sensor is None or isinstance(sensor, str) else sensor
    if not files or len(sensors) != len(files):
        raise InputError("give at least one file, and one sensor for all or one for each.")
    specs = (
        ImageSpec.parse({"path": file, "sensor": own, "bands": names, **scaling}, "open_scene")
        for file, own, names in zip(files, sensors, _share_out(bands, files), strict=True)
    )
    return Scene(scene_id or file_id(files[0]), tuple(map(ImageFile.open, specs)), register_bands)


def _share_out(bands: str | Sequence[str] | None, files: Sequence[str]) -> list[Any]:
    if bands is None or len(files) == 1:
        return [bands] * len(files)
    names = list(split_names(bands))
    counts = [len(ImageFile.open(ImageSpec(path=file)).bands) for file in files]
    if sum(counts) != len(names):
        raise InputError(f"the files have {sum(counts)} bands, but {len(names)} names were given.")
    return [part.tolist() for part in np.split(np.array(names), np.cumsum(counts)[:-1])]


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _refuse_options(given: Mapping[str, Any], origin: object) -> None:
    if given:
        raise InputError(
            f"{origin} describes its own files, so {listing(given)} cannot be given with it. Put "
            "the setting in a dataset.toml, or point at the images themselves."
        )


def _with_registration(
    description: Description, given: dict[str, Any], origin: object
) -> Description:
    wanted = given.pop("register_bands", description.register_bands)
    _refuse_options(given, origin)
    return description.model_copy(update={"register_bands": wanted})


def _resolved(description: Description, root: Path) -> Description:
    """Paths are relative to `root`, or absolute, or URLs."""

    def located(spec: Any, *keys: str) -> Any:
        local = {key: path for key in keys if (path := getattr(spec, key)) and not is_remote(path)}
        paths = {k: str(root / Path(p.replace("\\", "/")).expanduser()) for k, p in local.items()}
        return spec.model_copy(update=paths)

    images = tuple(located(spec, "path") for spec in description.images)
    labels = description.labels and located(description.labels, "path", "aoi")
    return description.model_copy(update={"images": images, "labels": labels})


def _found(kind: type[Dataset], description: Description, root: Path) -> Dataset:
    paths = _image_paths(description)
    if not any(paths) and kind is Dataset:
        raise MissingError(
            f"no image fits {listing(spec.path for spec in description.images)}. Check the path."
        )
    return kind(description, root, paths)


def _image_paths(description: Description) -> list[dict[str, str]]:
    """For each entry, the files that exist, by id. Label files are never taken for scenes."""
    patterns = [spec.path for spec in description.images]
    taken = _label_paths(description.labels.path) if description.labels else set()
    found: dict[str, dict[str, str]] = {}
    # `{id}.tif` also fits `a_ms.tif`, so a file goes to the most detailed pattern that it fits.
    for pattern in sorted(dict.fromkeys(patterns), key=len, reverse=True):
        files = _files_of(pattern, description.ids)
        found[pattern] = {i: file for i, file in files.items() if Path(file) not in taken}
        taken |= set(map(Path, files.values()))
    ids = set().union(*(found[p] for p in patterns if ID in p))
    ids = ids or set(description.ids or [file_id(patterns[0])])
    # A path with no {id}, such as one height model, serves every scene.
    return [
        found[p] if ID in p or not found[p] else dict.fromkeys(sorted(ids), p) for p in patterns
    ]


def _files_of(pattern: str, ids: Sequence[str] | None) -> dict[str, str]:
    if ID not in pattern:
        if Path(pattern).is_dir() and rasters_in(Path(pattern)):
            raise InputError(f"{pattern} is a folder. Name its files, as in {pattern}/{ID}.tif.")
        return {"": pattern} if is_remote(pattern) or Path(pattern).exists() else {}
    if ids is not None:
        if unsafe := [i for i in ids if "/" in i or "\\" in i or i.startswith(".")]:
            raise InputError(
                f"the id {unsafe[0]!r} cannot be a file's name. Put folders in `path`."
            )
        named = {i: pattern.replace(ID, i) for i in ids}
        return {i: path for i, path in named.items() if is_remote(path) or Path(path).exists()}
    if is_remote(pattern):
        raise InputError(f"{pattern} cannot be searched. List the scenes as `ids` in dataset.toml.")
    return {i: str(path) for i, path in matching(pattern).items()}


def _label_paths(path: str) -> set[Path]:
    files = label_files(path)
    return {Path(path)} if files is None else set(files.values())


def _open_bare(source: str, given: Mapping[str, Any], layout: Layout) -> Dataset:
    """Images that nothing describes but the options, and perhaps a model."""
    image = {key: given[key] for key in _IMAGE_OPTIONS if key in given}
    labels = {"path" if k == "labels" else k: given[k] for k in _LABEL_OPTIONS if k in given}
    if labels and "path" not in labels:
        raise InputError(f"{listing(labels)} describes labels, so give --labels too.")

    def described(paths: Sequence[str]) -> Description:
        values = {
            "images": [{"path": path, **image} for path in paths],
            "labels": labels or None,
            "register_bands": given.get("register_bands", layout.register_bands),
        }
        return _resolved(Description.parse(values, "options"), Path.cwd())

    folder = Path(source) if Path(source).is_dir() else None
    patterns = [training.spec.path for training in layout.images]
    if folder and _is_telling(patterns) and not (len(patterns) > 1 and "bands" in image):
        description = described([str(folder / pattern) for pattern in patterns])
        if any(paths := _image_paths(description)):
            log.info("reading %s as the model's training data: %s", folder, listing(patterns))
            return Dataset(description, folder, paths, layout.images)

    description = described([source])
    files = _folder_paths(folder, description, layout) if folder else _image_paths(description)[0]
    if not files:
        raise MissingError(
            f"there is no image at {source}. DATA is a DSTL folder, a dataset.toml, a raster, a "
            f"folder of rasters or a pattern with {ID}."
        )
    root = folder or Path(source.partition(ID)[0] + "x").parent
    return Dataset(description, root, [files], layout.images if len(patterns) == 1 else ())


def _is_telling(patterns: Sequence[str]) -> bool:
    """Whether a layout says more than that each raster of a folder is a scene."""
    return len(patterns) > 1 or any(
        ID in p and str(Path(p).with_suffix("")) != ID for p in patterns
    )


def _folder_paths(folder: Path, description: Description, layout: Layout) -> dict[str, str]:
    taken = _label_paths(description.labels.path) if description.labels else set()
    if layout.labels_path and layout.labels_path != "." and Path(layout.labels_path).stem != ID:
        taken |= _label_paths(str(folder / layout.labels_path))
    return {i: str(path) for i, path in rasters_in(folder, taken).items()}
