"""satseg's own errors, and the wording that their messages share."""

import difflib
from collections.abc import Iterable


class SatsegError(Exception):
    """A problem that the user can fix. The message names its cause and the remedy."""


class InputError(SatsegError, ValueError):
    """A file, option or array that cannot be used as it is."""


class MissingError(SatsegError, FileNotFoundError):
    """A file or folder that is needed and not there."""


class OutputError(SatsegError, OSError):
    """A result that could not be written."""


def listing(names: Iterable[object], limit: int = 24) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return (", ".join(words[:limit]) or "none") + rest


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among its choices."""
    options = list(choices)
    close = difflib.get_close_matches(name, options, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return InputError(f"unknown {kind} {name!r}. {hint}Choose from: {listing(options)}.")


def require_known(kind: str, names: Iterable[str], choices: Iterable[str]) -> None:
    """Raise for the first of `names` that is not among `choices`."""
    options = dict.fromkeys(choices)
    for name in names:
        if name not in options:
            raise unknown(kind, name, options)


def missing_extra(purpose: str, extra: str) -> SatsegError:
    return SatsegError(
        f'{purpose} needs the extra `{extra}`. In satseg\'s folder, run: pip install ".[{extra}]"'
    )


def first_line(error: BaseException) -> str:
    """Of another library's message."""
    return str(error).strip().partition("\n")[0]


def would_replace(path: object, what: str, *, overwrite_helps: bool = False) -> InputError:
    remedy = ", or add --overwrite" if overwrite_helps else ""
    return InputError(f"{path} is {what}, and would be replaced. Choose another name{remedy}.")
