"""Writing files so that none is ever seen half written."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from satseg.core.errors import InputError, OutputError, SatsegError
from satseg.core.types import PathLike


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a draft path. It and any side-car files move to `path` if the block succeeds."""
    final = Path(path)
    if final.is_dir():
        raise OutputError(f"cannot write {final}: it is a folder. Name a file.")
    with writing(final):
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".satseg-", dir=final.parent) as folder:
            draft = Path(folder, final.name)
            yield draft
            # The main file moves last, because readers take it as the sign of a whole result.
            for part in sorted(Path(folder).iterdir(), key=lambda part: part == draft):
                with part.open("rb+") as file:
                    os.fsync(file.fileno())
                part.replace(final.with_name(part.name))


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn the system's refusal to write into an error that names the output."""
    try:
        yield
    except SatsegError:
        raise
    except OSError as error:
        raise OutputError(
            f"cannot write {path}: {error.strerror or error}. "
            "Check the path, its permissions and the free space."
        ) from error


def require_writable(folder: Path) -> None:
    """Raise now if files could not be written there later. Nothing is left behind."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with writing(folder), tempfile.TemporaryFile(dir=nearest):
        pass


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8")


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if writing `output` would replace one of `inputs`."""
    target = Path(output)
    if target.exists() and any(Path(path).exists() and target.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input and would be overwritten. Choose another --out.")


def unused_path(stem: PathLike) -> Path:
    """The first of `stem-1`, `stem-2`, … that does not exist."""
    return next(path for n in itertools.count(1) if not (path := Path(f"{stem}-{n}")).exists())
