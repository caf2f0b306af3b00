"""Writing files so that none is ever seen half written."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from satseg.core.errors import OutputError, SatsegError, would_replace
from satseg.core.types import PathLike

_LOCK_FILE = ".lock"
_PROBE_BYTES = 2**16


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a draft path. It and any side-car files move to `path` if the block succeeds."""
    final = Path(path)
    if final.is_dir():
        raise OutputError(f"cannot write {final}: it is a folder. Name a file.")
    with workspace(final.with_name(f".satseg-{final.name}"), final) as folder, writing(final):
        draft = folder / final.name
        yield draft
        # The main file moves last, because readers take it as the sign of a whole result.
        parts = sorted(_contents(folder), key=lambda part: part == draft)
        for part in parts:
            with part.open("rb+") as file:
                os.fsync(file.fileno())
        if len(parts) > 1:
            final.unlink(missing_ok=True)
        for part in parts:
            part.replace(final.with_name(part.name))


@contextmanager
def workspace(folder: Path, output: object) -> Iterator[Path]:
    """An empty folder that one writer of `output` holds. It clears what a killed one left."""
    lock = FileLock(folder / _LOCK_FILE, blocking=False)
    with writing(output):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                f"another process is writing {output}. Wait for it, or choose another --out."
            ) from None
    try:
        for stale in _contents(folder):
            shutil.rmtree(stale) if stale.is_dir() else stale.unlink()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        if os.name == "nt":  # there, the lock could not be deleted while it was held
            shutil.rmtree(folder, ignore_errors=True)


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name != _LOCK_FILE]


@contextmanager
def writing(path: object) -> Iterator[None]:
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


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    with writing(parent or tempfile.gettempdir()):
        folder = tempfile.TemporaryDirectory(dir=parent)
    with folder:
        yield Path(folder.name)


def require_room(folder: Path) -> None:
    """Raise unless its files could grow. GDAL keeps quiet if a disk fills as it closes one."""
    for path in _contents(folder):
        with path.open("ab") as file:
            size = file.tell()
            file.write(bytes(_PROBE_BYTES))
        os.truncate(path, size)


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8")


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if writing `output` would replace one of `inputs`."""
    target = Path(output)
    if target.exists() and any(Path(path).exists() and target.samefile(path) for path in inputs):
        raise would_replace(output, "an input")


def unused_path(stem: PathLike) -> Path:
    """The first of `stem-1`, `stem-2`, … that does not exist."""
    return next(path for n in itertools.count(1) if not (path := Path(f"{stem}-{n}")).exists())
