"""Short digests, to tell whether an earlier result was made from the same things."""

import hashlib
from functools import lru_cache
from pathlib import Path

from satseg.core.errors import MissingError
from satseg.core.types import PathLike


def digest(*parts: object) -> str:
    """Of bytes, and of anything whose `repr` says all about it."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(part if isinstance(part, bytes) else repr(part).encode())
    return whole.hexdigest()[:16]


def file_digest(path: PathLike) -> str:
    """By content, so that a copy is the same file."""
    try:
        status = Path(path).stat()
        return _content_digest(Path(path), status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError as error:
        raise MissingError(f"cannot read {path}: {error.strerror}. Check the file.") from None


@lru_cache(maxsize=16)
def _content_digest(path: Path, *state: int) -> str:
    """One file, such as a height model, may serve every scene."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
