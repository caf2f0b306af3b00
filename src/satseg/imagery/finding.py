"""Finding scenes' files in folders and by `{id}` patterns."""

import glob
import re
from collections.abc import Container
from pathlib import Path

from satseg.core.errors import InputError

ID = "{id}"
INSPECTION_SUFFIX = ".inspect.png"  # of the pictures of satseg inspect, which are no scenes
RASTER_SUFFIXES = (
    ".tif",
    ".tiff",
    ".jp2",
    ".jpg",
    ".jpeg",
    ".png",
    ".vrt",
    ".img",
    ".webp",
    ".bmp",
)


def file_id(path: str) -> str:
    """The id of a scene that is one file: its name without the ending."""
    return re.sub(r'[:"]+', "_", Path(without_query(path)).stem)


def without_query(path: str) -> str:
    """A URL without its query, which may hold a token."""
    return path.partition("?")[0] if "://" in path else path


def rasters_in(folder: Path, but: Container[Path] = ()) -> dict[str, Path]:
    return files_in(folder, RASTER_SUFFIXES, but)


def files_in(folder: Path, suffixes: tuple[str, ...], but: Container[Path] = ()) -> dict[str, Path]:
    """The folder's files of these kinds, by their names without the ending."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_aside = path.name.startswith(".") or path.name.endswith(INSPECTION_SUFFIX)
        if path.suffix.lower() in suffixes and not is_aside and path not in but:
            if path.stem in found:
                raise InputError(
                    f"{found[path.stem]} and {path} would both be scene {path.stem}. Choose one "
                    f"kind with a pattern, such as '{folder / ID}{path.suffix}'."
                )
            found[path.stem] = path
    return found


def matching(pattern: str) -> dict[str, Path]:
    """The files that fit a pattern, by id. Only `{id}` is special, and `.tif` fits `.TIF`."""
    suffix = "" if ID in Path(pattern).suffix else Path(pattern).suffix
    literals = Path(pattern).as_posix().removesuffix(suffix).split(ID)
    first, *rest = map(re.escape, literals)
    expression = re.compile(f"{first}(?P<id>[^/]+){'(?P=id)'.join(rest)}(?i:{re.escape(suffix)})")
    paths = map(Path, sorted(glob.glob("*".join(map(glob.escape, literals)) + "*")))  # noqa: PTH207
    matches = ((expression.fullmatch(path.as_posix()), path) for path in paths)
    return {match["id"]: path for match, path in matches if match}
