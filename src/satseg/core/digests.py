"""Short digests, to tell whether an earlier result was made from the same things."""

import hashlib
from pathlib import Path

from satseg.core.types import PathLike

_HASHED_UP_TO_BYTES = 256 * 2**20


def digest(*parts: object) -> str:
    """Of bytes, and of anything whose `repr` says all about it."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(part if isinstance(part, bytes) else repr(part).encode())
    return whole.hexdigest()[:16]


def file_digest(path: PathLike) -> str:
    """By content, so that a copy is the same file. A large one goes by its size and date."""
    status = Path(path).stat()
    if status.st_size > _HASHED_UP_TO_BYTES:
        return digest(status.st_size, status.st_mtime_ns)
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
