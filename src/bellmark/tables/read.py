"""The one way in for models, policies and logs: a path or a data frame becomes a Table."""

import codecs
import glob
import io
import os
import sys
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from bellmark.core.errors import InputError
from bellmark.core.forks import require_usable_polars
from bellmark.core.text import printable
from bellmark.tables.delimited import DelimitedFile
from bellmark.tables.encoding import natural_order
from bellmark.tables.frames import as_frame
from bellmark.tables.table import Table, matching_columns
lazy from bellmark.tables.workbook import read_workbook

_PARQUET = (".parquet", ".pq")
_ARROW = (".arrow", ".arrows", ".feather", ".ipc")
_JSON_LINES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
_WORKBOOK = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Request:
    """What the caller expects of a table."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    numeric: Sequence[str] = ()
    encoding: str = "utf-8"
    only: bool = False  # whether the other columns of a typed source are converted only on demand
    ordering: Sequence[str] = ()
    lookalikes: str = "refuse"
    has_missing_tokens: bool = False  # whether NA among numeric labels is a missing value

    @property
    def columns(self) -> list[str]:
        return [*self.required, *self.optional]


class Piped(NamedTuple):
    """All that a stream held, since it can be read only once."""

    name: str
    content: bytes | str


def drained(source: Any) -> Any:
    """A pipe, an open file or "-" for standard input, read to its end. Anything else as it is."""
    if isinstance(source, str) and source == "-":
        return Piped("standard input", sys.stdin.buffer.read())
    if isinstance(source, io.IOBase):
        return Piped(printable(str(getattr(source, "name", "the stream"))), source.read())
    if is_path(source) and os.path.exists(source) and Path(source).is_fifo():
        return Piped(printable(str(source)), Path(source).read_bytes())
    return source


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def files_in(source: Any) -> list[Path]:
    """The files named by a path, a glob or a list of them; none for a data frame."""
    if type(source) in (list, tuple) and source and all(map(is_path, source)):
        return [path for part in source for path in files_in(part)]
    if not is_path(source):
        return []
    require_usable_polars()
    path = Path(source).expanduser()
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        raise InputError(f"{printable(str(path))} is a folder; name its files, as in 'logs/*.csv'")
    matches = [name for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)]
    if not matches:
        raise InputError(f"there is no file {printable(str(path))}")
    return [Path(matches[index]) for index in natural_order(pl.DataFrame({"name": matches}))]


def estimated_rows(path: Path) -> int:
    suffix = path.suffix.lower()
    if suffix in _PARQUET:
        try:
            return int(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
        except (OSError, pl.exceptions.PolarsError) as error:
            raise _unreadable(path, error) from error
    return path.stat().st_size // (8 if suffix == ".gz" else 32)


def read_table(source: Any, request: Request) -> Table:
    require_usable_polars()
    source = drained(source)
    paths: Sequence[Path | Piped] = [source] if isinstance(source, Piped) else files_in(source)
    if not paths:
        frame, deferred = as_frame(source, partial(_needed, request=request), request.ordering)
        table = Table(frame, "the table", is_borrowed=True, load_deferred=deferred)
        table = _apply_request(table, request)
    elif len(paths) > 1:
        raise InputError(f"{printable(str(source))} names {len(paths)} files, and one is needed")
    else:
        (table,) = read_batches(paths[0], request, None)
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    return table


def _apply_request(table: Table, request: Request) -> Table:
    has_tokens = request.has_missing_tokens
    table = replace(table, lookalikes=request.lookalikes, has_missing_tokens=has_tokens)
    return table.without_blank_rows()


def first_rows(source: Any, request: Request) -> Table | None:
    """A look at the first file of a source."""
    first = source if isinstance(source, Piped) else files_in(source)[0]
    with closing(read_batches(first, request, 100)) as batches:
        return next(batches, None)


def has_columns(source: Any, request: Request) -> list[bool]:
    table = first_rows(source, request)
    return [bool(table is not None and table.find(name)) for name in request.columns]


def read_batches(
    source: Path | Piped, request: Request, batch_rows: int | None
) -> Generator[Table]:
    name = source.name if isinstance(source, Piped) else printable(str(source))
    try:
        for table in _batches(source, name, request, batch_rows):
            yield _apply_request(table, request)
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {request.encoding} text; name its encoding with "
            "encoding= (--encoding), such as cp1252 or utf-16"
        ) from error
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        raise _unreadable(name, error) from error


def _unreadable(path: Path | str, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0]
    return InputError(printable(f"cannot read {path}: {cause}"))


def _batches(
    source: Path | Piped, name: str, request: Request, batch_rows: int | None
) -> Iterator[Table]:
    ending = "" if isinstance(source, Piped) else source.name.lower()
    if isinstance(source, Path) and ending.endswith(_WORKBOOK):
        yield read_workbook(source, request.columns)
    elif isinstance(source, Path) and ending.endswith(_PARQUET + _ARROW + _JSON_LINES):
        scan = _typed_scan(source, ending)
        header = scan.collect_schema().names()
        needed = _needed(header, request)
        load_deferred = None
        if batch_rows is None and (deferred := [name for name in header if name not in needed]):
            scan = _typed_scan(snapshot := source.read_bytes(), ending)
            load_deferred = partial(_load_columns, snapshot, ending, deferred)
        scan = scan.select(pl.selectors.by_name(needed))
        rows = max(scan.select(pl.len()).collect().item(), 1) if batch_rows else 1
        for begin in range(0, rows, batch_rows or rows):
            yield Table(
                scan.slice(begin, batch_rows).collect(),
                name,
                begin + 1,
                load_deferred=load_deferred,
            )
    else:
        try:
            encoding = codecs.lookup(request.encoding).name
        except LookupError as error:
            raise InputError(f"there is no encoding {request.encoding!r}") from error
        content = source.content if isinstance(source, Piped) else source
        if isinstance(content, str):
            content = content.encode()
            encoding = "utf-8"
        file = DelimitedFile(content, name, request.columns, encoding)
        yield from file.tables(request.numeric, batch_rows)


def _typed_scan(source: Path | bytes, ending: str) -> pl.LazyFrame:
    if ending.endswith(_PARQUET):
        return pl.scan_parquet(source, glob=False)
    if ending.endswith(_ARROW) and not ending.endswith(".arrows"):
        return pl.scan_ipc(source, glob=False)
    content = source.read_bytes() if isinstance(source, Path) else source
    if ending.endswith(".arrows"):
        return pl.read_ipc_stream(content).lazy()
    return pl.read_ndjson(content, infer_schema_length=None).lazy()


def _load_columns(content: bytes, ending: str, names: list[str]) -> pl.DataFrame:
    return _typed_scan(content, ending).select(pl.selectors.by_name(names)).collect()


def _needed(header: list[str], request: Request) -> list[str]:
    """All columns if a required one is missing, so that the error can list them."""
    if not (request.only and all(matching_columns(header, name) for name in request.required)):
        return header
    found = [matching_columns(header, name) for name in request.columns]
    return list(dict.fromkeys(column for columns in found for column in columns))
