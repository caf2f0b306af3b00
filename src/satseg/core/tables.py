"""CSV tables, plain or compressed."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from satseg.core.atomic import atomic_path
from satseg.core.errors import InputError, MissingError, listing

TABLE_SUFFIXES = (".csv", ".gz", ".zip")
_LONGEST_FIELD = 2**31 - 1  # one class of one tile is megabytes of WKT
_DELIMITERS = ",;\t"
_FORMULA_STARTS = tuple("=+-@\t\r")


class Row(NamedTuple):
    """The wanted cells of a row, and its place for error messages."""

    cells: list[str]
    where: str


def read_table(path: Path, columns: Sequence[str], remedy: str = "Add that line.") -> Iterator[Row]:
    """The named columns of every row. The first may have another name, or none."""
    csv.field_size_limit(_LONGEST_FIELD)
    try:
        with _open_text(path) as text:
            if (header := _find_header(text, columns)) is None:
                raise InputError(
                    f"{path} has no header with the columns {listing(columns)}. {remedy}"
                )
            line, delimiter, width, positions = header
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                where = f"{path}, line {line + reader.line_num}"
                if not any(cell.strip() for cell in cells):
                    continue
                if len(cells) <= max(positions) or any(map(str.strip, cells[width:])):
                    raise _BadRow(
                        f"{where} has {len(cells)} cells, and the header {width}. Put "
                        "quotes round text that holds commas, and check that the file is whole."
                    )
                yield Row([cells[position].strip() for position in positions], where)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except FileNotFoundError:
        raise MissingError(f"{path} does not exist. Check the path.") from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}. Copy or download it again.") from error


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    try:
        next(read_table(path, columns), None)
    except InputError as error:
        return isinstance(error, _BadRow)
    return True


class _BadRow(InputError):
    """A fault below a header that was found."""


class _Header(NamedTuple):
    line: int
    delimiter: str
    width: int
    positions: list[int]  # of the wanted columns


def _find_header(text: IO[str], columns: Sequence[str]) -> _Header | None:
    """Spreadsheets put titles above the header, and semicolons between the cells."""
    wanted = [name.lower() for name in columns]
    for number in range(1, 11):
        line = text.readline(10_000)
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if wanted[0] not in names and (spare := [n for n in names if n not in wanted]):
                names[names.index(spare[0])] = wanted[0]
            if set(wanted) <= set(names):
                return _Header(number, delimiter, len(names), list(map(names.index, wanted)))
    return None


@contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    with ExitStack() as stack:
        suffix = path.suffix.lower()
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            tables = tables_in(archive)
            if len(tables) != 1:
                raise InputError(f"{path} holds {len(tables)} CSV files. It must hold one.")
            stream = archive.open(tables[0])
        else:
            stream = gzip.open(path) if suffix == ".gz" else path.open("rb")  # type: ignore[assignment]  # noqa: SIM115
        yield stack.enter_context(io.TextIOWrapper(stream, "utf-8-sig", newline=""))


def tables_in(archive: zipfile.ZipFile) -> list[str]:
    names = (name for name in archive.namelist() if not Path(name).name.startswith("."))
    return [name for name in names if name.lower().endswith(".csv")]


@contextmanager
def write_table(path: Path) -> Iterator[IO[str]]:
    """A text stream into a `.csv`, `.csv.gz` or `.zip`, which appears only when it is whole."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(f"cannot write {path}: its name must end in .csv, .csv.gz or .zip.")
    with atomic_path(path) as draft, ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(draft.open("wb"))
        if suffix == ".zip":
            archive = zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=4)
            member = path.stem.removesuffix(".csv") + ".csv"
            stream = stack.enter_context(archive).open(member, "w", force_zip64=True)
        elif suffix == ".gz":
            stream = gzip.GzipFile(path.stem, "wb", 4, stream, mtime=0)  # type: ignore[assignment]
        yield stack.enter_context(io.TextIOWrapper(stream, "utf-8", newline=""))


def as_text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def from_text_cell(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell
