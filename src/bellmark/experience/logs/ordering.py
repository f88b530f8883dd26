"""Puts a log's rows in episodes, and each episode's rows in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bellmark.core.arrays import Flags, Ints, sorted_distinct
from bellmark.core.errors import InputError
from bellmark.core.indexing import sort_in_groups
from bellmark.experience.logs.columns import LogColumns, listed
from bellmark.tables.encoding import cleaned, encode, label_columns, require_labels, row_hashes
from bellmark.tables.parsing import flags
from bellmark.tables.spelling import folded
from bellmark.tables.table import Table, by_slices
from bellmark.tables.times import instants, is_time_of_day, order_keys

RESTARTED_KEYS = (
    "as if each file numbered its own episodes; give each episode its own key, or name order= if "
    "episodes really do run across the files"
)
_GLANCE = 100_000
_MAX_GAP_IN_ORDER = 18  # hours between clock times, where the file's order agrees with them


class Ordering(NamedTuple):
    rows: Ints | None  # None if they are in order already
    last: Flags  # in that order


def _changes(key: pl.Series) -> Flags:
    if key.dtype.is_integer() and key.n_chunks() == 1 and not key.has_nulls():
        values = key.to_numpy()
        return np.asarray(values[1:] != values[:-1])

    def compare(begin: int, length: int) -> pl.Series:
        piece = key.slice(begin, length + 1).rechunk()
        return piece.slice(1).ne_missing(piece.slice(0, length))

    return np.asarray(by_slices(len(key) - 1, bool, compare))


def ending_marks(table: Table, columns: LogColumns) -> list[Flags | None]:
    """The rows marked terminated and those marked truncated, where a column marks them."""
    names = columns.terminated, columns.truncated
    return [flags(table, name) if isinstance(name, str) else None for name in names]


def run_ends(table: Table, columns: LogColumns) -> Flags:
    """The last row of each run of rows that belong to one episode."""
    last = np.ones(len(table), bool)
    if columns.episode is None:
        is_bandit = columns.terminated is True and columns.terminal is None and not columns.elapsed
        last[:-1] = is_bandit or columns.is_loose
        for marks in ending_marks(table, columns):
            last[:-1] |= False if marks is None else marks[:-1]
    else:
        last[:-1] = False
        for key in label_columns(table, columns.episode):
            last[:-1] |= _changes(key)
    return last


def run_keys(table: Table, columns: LogColumns, last: Flags) -> pl.DataFrame:
    assert columns.episode is not None
    keys = label_columns(table, columns.episode)
    heads = cleaned(keys.filter(pl.Series(last)), table)
    if any(column.has_nulls() for column in heads):
        missing = cleaned(keys, table).select(pl.any_horizontal(pl.all().is_null()))
        require_labels(table, keys, missing.to_series().to_numpy(), "episode")
    return heads


def key_hashes(keys: pl.DataFrame) -> Ints:
    """Keys that might be one episode's, however each is spelled, share a hash."""
    return row_hashes(pl.DataFrame([folded(c) if c.dtype == pl.String else c for c in keys]))


def has_repeats(hashes: Ints) -> bool:
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _is_grouped(table: Table, columns: LogColumns, last: Flags) -> bool:
    """Whether no episode has two runs. A look at the first rows settles most mixed logs."""
    assert columns.episode is not None
    key, *others = label_columns(table, columns.episode)
    if not others and key.dtype.is_integer() and not key.has_nulls() and key.is_sorted():
        return True
    for rows in sorted({min(len(table), _GLANCE), len(table)}):
        keys = run_keys(table.slice(0, rows), columns, np.append(last[: rows - 1], True))
        if has_repeats(key_hashes(keys)):
            return False
    return True


def _comparisons(keys: list[Ints], last: Flags) -> tuple[Flags, Flags]:
    """Within episodes, where the next row comes earlier, and where it ties."""
    falls = np.zeros(len(last) - 1, bool)
    ties = ~last[:-1]
    for key in keys:
        falls |= ties & (key[1:] < key[:-1])
        ties &= key[1:] == key[:-1]
    return falls, ties


def _sorted(table: Table, name: str, episode: Ints, keys: list[Ints]) -> Ordering:
    rows, first, keys = sort_in_groups(episode, int(episode.max()) + 1, keys)
    last = np.zeros(len(rows), bool)
    last[first[1:] - 1] = True
    if keys:
        ties = _comparisons(keys, last)[1]
        # Where rows had to be moved, the file's own order cannot be trusted to break a tie.
        if ties.any() and ((rows[1:] < rows[:-1]) & ~last[:-1]).any():
            cause = (
                "two steps of one episode tie, and the rows are not in order; "
                "add a column to order="
            )
            table.fail(rows[ties.argmax() + 1], name, cause)
    return Ordering(rows, last)


def _refuse_midnight(table: Table, name: str, pattern: str | None, ordered: Ordering) -> None:
    """Clock times far apart in one episode may instead be close together, across midnight."""
    rows = np.arange(len(table)) if ordered.rows is None else ordered.rows
    hours = np.diff(instants(table, name, pattern, "hours")[rows]) * ~ordered.last[:-1]
    if (is_unclear := hours > (_MAX_GAP_IN_ORDER if ordered.rows is None else 12)).any():
        earlier, later = (table.column(name)[int(row)] for row in rows[is_unclear.argmax() :][:2])
        cause = (
            f"{later} could be later than {earlier} on one day, or earlier with midnight between "
            "them; add the date to order="
        )
        table.fail(rows[is_unclear.argmax() + 1], name, cause)


def ordering(table: Table, columns: LogColumns, terminates: Flags | None = None) -> Ordering:
    """`terminates` marks more rows that end an episode, for a table with no episode column."""
    last = run_ends(table, columns)
    last |= False if terminates is None else terminates
    names = listed(columns.order or ())
    readings = [order_keys(table, name, columns.order_format) for name in names[:1]]
    readings += [order_keys(table, name, None) for name in names[1:]]
    is_grouped = columns.episode is None or _is_grouped(table, columns, last)
    orderings = []
    for side in (0, -1)[: max(map(len, readings), default=1)]:
        keys = [key for reading in readings for key in reading[side]]
        if is_grouped and not (keys and (falls := _comparisons(keys, last)[0]).any()):
            orderings.append(Ordering(None, last))
        elif columns.episode is None:
            table.fail(
                int(falls.argmax()) + 1,
                names[0],
                "the order goes back, and there is no episode column",
            )
        else:
            (episode,), _ = encode(table, label_columns(table, columns.episode))
            orderings.append(_sorted(table, names[-1] if names else "", episode, keys))
    if len(orderings) > 1:
        first, second = (np.arange(len(table)) if o.rows is None else o.rows for o in orderings)
        if not np.array_equal(first, second):
            name = next(
                name for name, reading in zip(names, readings, strict=True) if len(reading) > 1
            )
            index = int(first[(first != second).argmax()])
            cause = (
                "could be day-first or month-first, and the order depends on it; "
                "choose with order_format= (--order-format), such as '%d/%m/%Y' or '%m/%d/%Y'"
            )
            table.fail(index, name, f"{table.column(name)[index]!r} {cause}")
    if names and is_time_of_day(table.column(names[0]), columns.order_format):
        _refuse_midnight(table, names[0], columns.order_format, orderings[0])
    return orderings[0]


def refuse_restarted_keys(columns: LogColumns, first_hashes: Sequence[Ints]) -> None:
    """`first_hashes` has, for each file, the `key_hashes` of its first episodes."""
    firsts = [int(hashes[0]) for hashes in first_hashes if len(sorted_distinct(hashes[:1000])) > 1]
    if columns.order is None and len(set(firsts)) < len(firsts):
        raise InputError(f"several files begin with the same episode, {RESTARTED_KEYS}")
