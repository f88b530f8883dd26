"""A table that knows where each of its rows came from, so that errors can name the place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NoReturn

import numpy as np
import polars as pl

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.core.names import plain_name, squeezed
from bellmark.core.text import printable, some

_ROWS_A_FILE = 2**40
_SLICE = 2**17


def tuple_name(column: str) -> str | None:
    """The squeezed name of the tuple that a column is part of: state for state_row."""
    return next(
        (
            squeezed(name)
            for name in ("state_", "next_state_", "reward_")
            if plain_name(column).startswith(name)
        ),
        None,
    )


def matching_columns(header: Sequence[str], name: str) -> list[str]:
    """The column of that name, or else the parts of a tuple."""
    if name in header:
        return [name]
    same = [column for column in header if squeezed(column) == squeezed(name)]
    if len(same) > 1:
        raise InputError(f"the columns {some(same)} all match {name!r}; rename all but one")
    parts = [column for column in header if tuple_name(column) == squeezed(name)]
    ends = {column: plain_name(column).rpartition("_")[2] for column in parts}
    if sorted(ends.values()) == sorted(map(str, range(len(parts)))):
        parts.sort(key=lambda column: int(ends[column]))
    return same or parts


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    name: str
    first_row: int = 0  # the number that the user sees beside the first row of data
    kept: Ints | None = None  # the position of each row, once some are dropped or moved
    is_text: bool = False
    separator: str = ""
    files: tuple[str, ...] = ()  # of a joined table
    is_borrowed: bool = False  # whether the caller may yet change its memory
    lookalikes: str = "refuse"  # one of LOOKALIKES, or "apart": like "keep", but without padding
    has_missing_tokens: bool = False  # whether NA among numeric labels is a missing value
    # Gives the source's columns that `frame` lacks, for all its rows, without reading it again.
    load_deferred: Callable[[], pl.DataFrame] | None = None

    def __len__(self) -> int:
        return self.frame.height

    def with_all_columns(self) -> Table:
        if self.load_deferred is None:
            return self
        with translate_errors(self.name):
            deferred = self.load_deferred()
        deferred = deferred if self.kept is None else deferred[self.kept]
        return replace(self, frame=pl.DataFrame([*self.frame, *deferred]), load_deferred=None)

    def find(self, name: str) -> list[str]:
        return matching_columns(self.frame.columns, name)

    def columns(self, names: str | Sequence[str]) -> list[str]:
        found = []
        for name in [names] if isinstance(names, str) else names:
            if not (matches := self.find(name)):
                close = get_close_matches(str(name), self.frame.columns, 1)
                raise InputError(
                    f"{self.name} has no column {name!r}"
                    + (f" (did you mean {close[0]!r}?)" if close else "")
                    + f"; its columns are {some(self.frame.columns, 30)}"
                )
            found += matches
        return found

    def column(self, name: str) -> pl.Series:
        if len(found := self.columns(name)) > 1:
            raise InputError(f"{self.name} has the columns {some(found)}, and needs one {name!r}")
        return self.frame[found[0]]

    def reward_columns(self, names: str | Sequence[str]) -> dict[str, str]:
        """Each reward's column, by its name: reward_cost holds the reward `cost`."""
        found = self.columns(names)
        is_part = {column: tuple_name(column) == "reward" for column in found}
        return {column.strip()[7 * is_part[column] :]: column for column in found}

    def is_laid_out_as(self, names: Sequence[str], optional: Sequence[str] | None) -> bool:
        """Whether it has these columns, with flags as `save` spells them.

        It may have the `optional` ones too or, if that is None, any others after them.
        """
        if not all(map(self.find, names)):
            return False
        own = [column for name in (*names, *(optional or ())) for column in self.find(name)]
        if optional is None:
            indices = [self.frame.get_column_index(column) for column in own]
            if indices != sorted(indices) or indices[0] > 0:
                return False
        elif set(own) != set(self.frame.columns):
            return False
        ended = self.column("terminated")
        if ended.dtype == pl.String:
            return bool(ended.is_in(["true", "false"]).all(ignore_nulls=False))
        return ended.dtype == pl.Boolean

    def _row_ids(self) -> Ints:
        return self.first_row + (np.arange(len(self)) if self.kept is None else self.kept)

    def get_file_indices(self) -> Ints:
        """By row, the index of its file in `files`."""
        return self._row_ids() // _ROWS_A_FILE

    def fail(self, index: int, column: str, cause: str) -> NoReturn:
        file, row = divmod(int(self._row_ids()[index]), _ROWS_A_FILE)
        name = self.files[file] if self.files else self.name
        raise InputError(f"{name}, row {row}, column {printable(column)}: {cause}")

    def refuse(self, bad: pl.Series, column: pl.Series, cause: str) -> None:
        """Fail at the first bad row. `{}` in the cause stands for the cell."""
        if bad.any():
            index = int(bad.arg_true()[0])
            self.fail(index, column.name, cause.format(repr(column[index])))

    def take(self, rows: Ints) -> Table:
        kept = rows if self.kept is None else self.kept[rows]
        return replace(self, frame=self.frame[rows], kept=kept)

    def slice(self, begin: int, stop: int) -> Table:
        if self.kept is None:
            return replace(self, frame=self.frame[begin:stop], first_row=self.first_row + begin)
        return replace(self, frame=self.frame[begin:stop], kept=self.kept[begin:stop])

    def without_blank_rows(self) -> Table:
        columns = self.frame.get_columns()
        if any(column.dtype != pl.String and not column.has_nulls() for column in columns):
            return self
        blank = pl.Series([True])
        for column in columns:
            is_text = column.dtype == pl.String
            empty = column.str.strip_chars().fill_null("") == "" if is_text else column.is_null()
            if not (blank := empty & blank).any():
                return self
        return self.take(np.flatnonzero(~blank.to_numpy()))


def joined(tables: Sequence[Table], names: Sequence[str]) -> Table:
    """Several tables, one below another. All must have the same columns among `names`.

    Any other column is kept, and is null for the tables that lack it.
    """
    tables = [table.with_all_columns() for table in tables]
    first = tables[0]
    files = tuple(dict.fromkeys(table.name for table in tables))
    wanted = list(dict.fromkeys(column for name in names for column in first.find(name)))
    for table in tables:
        theirs = (column for name in names for column in table.find(name))
        if extra := [column for column in theirs if not first.find(column)]:
            raise InputError(f"{table.name} has a column {extra[0]!r}, and {first.name} has not")
    frames = []
    for table in tables:
        spelling = {table.column(name).name: name for name in wanted}
        others = {name: first.find(name) for name in table.frame.columns if name not in spelling}
        spelling |= {name: found[0] for name, found in others.items() if len(found) == 1}
        frames.append(table.frame.rename(spelling))
    rows = [table._row_ids() + files.index(table.name) * _ROWS_A_FILE for table in tables]
    try:
        frame = pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"the columns of {some(files)} differ in type: {error}") from error
    is_text = any(table.is_text for table in tables)
    kept = np.concatenate(rows)
    return replace(first, frame=frame, first_row=0, kept=kept, is_text=is_text, files=files)


def by_slices(rows: int, dtype: Any, compute: Callable[[int, int], pl.Series]) -> Any:
    """An array filled by compute(begin, length). Small pieces spare fresh memory, which is dear."""
    out = np.empty(rows, dtype)
    for begin in range(0, rows, _SLICE):
        out[begin : begin + _SLICE] = compute(begin, min(_SLICE, rows - begin)).to_numpy()
    return out


def as_array(column: pl.Series, dtype: Any) -> Any:
    return (
        column.to_numpy() if column.n_chunks() == 1 else by_slices(len(column), dtype, column.slice)
    )


@contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Within this block, an exception from Polars becomes an `InputError` about the table."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(printable(f"cannot read {name}: {cause}")) from error
