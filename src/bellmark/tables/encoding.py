"""Columns of labels become integer codes, and a frame of the distinct labels in natural order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import cast
from unicodedata import normalize

import numpy as np
import polars as pl

from bellmark.core.arrays import Flags, Ints
from bellmark.core.errors import InputError
from bellmark.core.factorize import factorize, factorize_within
from bellmark.core.indexing import gather
from bellmark.core.names import part_order
from bellmark.core.text import some
from bellmark.core.threads import interruptibly
from bellmark.tables.spelling import (
    drop_missing_tokens,
    is_spreadsheet_error,
    likeness,
    plain_numbers,
    respelled,
)
from bellmark.tables.table import Table, by_slices
from bellmark.tables.write import unguarded

_LONG = 100_000  # rows; fewer are not worth more compiled code
_TRUSTED_HASHES = 50_000  # so few labels share a 64-bit hash less than once in ten billion tables


def natural_order(labels: pl.DataFrame) -> Ints:
    """The order in which 2 comes before 10, and s2 before s10."""
    keys = []
    for column in labels.get_columns():
        if column.dtype == pl.String:
            value = column.cast(pl.Float64, strict=False)
            keys.append(value)
            if value.has_nulls():
                padded = column.str.replace_all(r"([0-9]+)", "0" * 20 + "${1}")
                keys.append(padded.str.replace_all(r"0*([0-9]{20,})", "${1}"))
        keys.append(column)
    frame = pl.DataFrame([key.alias(str(place)) for place, key in enumerate(keys)])
    return frame.select(pl.arg_sort_by(frame.columns, nulls_last=True)).to_series().to_numpy()


def label_columns(table: Table, names: str | Sequence[str]) -> pl.DataFrame:
    """The named columns, with each struct or list split into its parts."""
    parts: list[pl.Series] = []
    for name in dict.fromkeys(table.columns(names)):
        column = table.frame[name]
        if column.dtype in (pl.List, pl.Array):
            column = column.cast(pl.List(column.dtype.inner))  # type: ignore[attr-defined]
            lengths = column.list.len()
            table.refuse(lengths != lengths.max(), column, "this label has fewer parts than others")
            width = int(lengths.fill_null(0).to_numpy().max(initial=1))
            column = column.list.to_struct(fields=[str(place) for place in range(width)])
        if column.dtype == pl.Struct:
            parts += [part.alias(f"{name}_{part.name}") for part in column.struct.unnest()]
        else:
            parts.append(column)
    if not parts:
        raise InputError("name at least one column")
    for part in parts:
        if part.dtype.is_nested() or part.dtype == pl.Object:
            table.fail(0, part.name, f"a {part.dtype} cannot be a label; use numbers or text")
    return pl.DataFrame([part.fill_nan(None) if part.dtype.is_float() else part for part in parts])


def cleaned(labels: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Categories become text. Cells from a file lose their padding, and empty ones are null."""
    columns = []
    for column in labels.get_columns():
        if column.dtype == pl.Categorical or column.dtype == pl.Enum:
            column = column.cast(pl.String)
        if table.is_text and column.dtype == pl.String:
            if table.lookalikes != "keep":
                column = column.str.strip_chars()
                if (is_empty := column == "").any():
                    column = column.set(is_empty.fill_null(False), None)
            column = unguarded(column)
        if table.has_missing_tokens and column.dtype == pl.String and table.lookalikes != "keep":
            column = drop_missing_tokens(column)
        columns.append(column)
    return pl.DataFrame(columns)


def aligned(first: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """The other frame, with its parts in the order of the first one's names."""
    if (order := part_order(first.columns, other.columns)) is None:
        raise InputError(
            f"the columns {some(other.columns)} do not match {some(first.columns)} by name"
        )
    return other[:, order]


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Frames of the same labels, stacked, under the first one's names and common types."""
    first = frames[0]
    frames = [aligned(first, frame) for frame in frames]
    columns = []
    for place, name in enumerate(first.columns):
        parts = [frame[:, place] for frame in frames]
        dtype = parts[0].dtype
        if not all(_fits(part, dtype) for part in parts):
            parts = [part.cast(pl.String) for part in parts]  # so that 0.1 in 32 bits stays 0.1
            are_numbers = all(frame.dtypes[place].is_numeric() for frame in frames)
            dtype = pl.Float64() if are_numbers else pl.String()
        columns.append(pl.concat([part.cast(dtype) for part in parts]).alias(name))
    return pl.DataFrame(columns)


def _fits(column: pl.Series, dtype: pl.DataType) -> bool:
    if column.dtype == dtype or column.null_count() == len(column):
        return True
    kinds = (column.dtype, dtype)
    if not all(kind.is_numeric() or kind == pl.Boolean for kind in kinds):
        return False
    return bool(column.cast(dtype, strict=False).cast(column.dtype).eq_missing(column).all())


def _is_own_key(labels: pl.DataFrame) -> bool:
    return labels.dtypes == [pl.Int64] and not labels[:, 0].has_nulls()


def _keys(labels: pl.DataFrame, seed: int) -> Callable[[int, int], pl.Series]:
    if labels.width > 1:
        return lambda begin, length: labels.slice(begin, length).hash_rows(seed)
    column = labels[:, 0]
    return (
        column.slice
        if _is_own_key(labels)
        else lambda begin, length: column.slice(begin, length).hash(seed)
    )


def row_hashes(labels: pl.DataFrame) -> Ints:
    return np.asarray(by_slices(labels.height, np.uint64, _keys(labels, 0)))


def _by_value(labels: pl.DataFrame) -> tuple[Ints, Ints] | None:
    """Long columns of numbers or categories are their own keys."""
    if labels.width > 1 or labels.height < _LONG or labels[:, 0].has_nulls():
        return None
    column = labels[:, 0].to_physical()

    def keys_at(begin: int, length: int) -> Ints:
        return column.slice(begin, length).to_numpy()

    if column.dtype.is_integer():
        low, high = (int(cast(int, edge)) for edge in (column.min(), column.max()))
        if high - low < labels.height and max(high, -low) < 2**62 and column.dtype != pl.Int128:
            return factorize_within(labels.height, keys_at, low, high)
    return factorize(labels.height, keys_at) if column.dtype == pl.Float64 else None


def distinct(labels: pl.DataFrame) -> tuple[Ints, pl.DataFrame]:
    """A code for each row, and the distinct rows in order of appearance."""
    if (coded := _by_value(labels)) is not None:
        return coded[0], labels[coded[1]]
    for seed in count():
        keys = _keys(labels, seed)
        codes, first_seen = factorize(
            labels.height, lambda *part, keys=keys: keys(*part).to_numpy()
        )
        found = labels[first_seen]
        if found.height <= _TRUSTED_HASHES or _is_own_key(labels) or found[codes].equals(labels):
            return codes, found
    raise AssertionError


def _one_spelling(codes: Ints, found: pl.DataFrame, lookalikes: str) -> tuple[Ints, pl.DataFrame]:
    key = likeness if lookalikes == "merge" else plain_numbers
    keys = [key(c) if lookalikes == "merge" or c.dtype == pl.String else c for c in found]
    if lookalikes in ("keep", "apart") or all(map(pl.Series.equals, keys, found, strict=False)):
        return codes, found
    again, found = distinct(pl.DataFrame(list(map(respelled, found, keys, strict=False))))
    return again[codes], found


def merged(
    frames: Sequence[pl.DataFrame], lookalikes: str = "keep"
) -> tuple[list[Ints], pl.DataFrame]:
    """Each frame's codes in one sorted set of labels. A label with a missing part has code -1."""
    codes, found = _one_spelling(*distinct(stacked(frames)), lookalikes)
    order = interruptibly(natural_order, 20 * found.height, found)
    order = order[
        ~found.select(pl.any_horizontal(pl.all().is_null())).to_series().to_numpy()[order]
    ]
    rank = np.full(found.height, -1, np.int32)
    rank[order] = np.arange(len(order))
    return np.split(
        rank[codes], np.cumsum([frame.height for frame in frames[:-1]], dtype=int)
    ), found[order]


def likeness_codes(labels: pl.DataFrame) -> Ints:
    """A code that labels share if they differ only in spelling or by rounding."""
    keys = [likeness(column) for column in labels]
    if all(map(pl.Series.equals, keys, labels, strict=False)):
        return np.arange(labels.height)
    return distinct(pl.DataFrame(keys))[0]


def first_twins(alike: Ints) -> Ints:
    """The first two positions that share a code, or none."""
    counts = np.bincount(alike, minlength=1)
    return np.flatnonzero(alike == counts.argmax())[: 2 * (counts.max() > 1)]


def twins_cause(twins: pl.DataFrame) -> str:
    first, second = (repr(row if len(row) > 1 else row[0]) for row in twins.iter_rows())
    if normalize("NFC", first) == normalize("NFC", second):
        first, second = (
            text.encode("ascii", "backslashreplace").decode() for text in (first, second)
        )
    return (
        f"{first} and {second} differ only in case, spaces, Unicode form or last digits; spell "
        "them alike, or choose with lookalikes='merge' or 'keep' (--lookalikes)"
    )


def _order_by_categories(labels: pl.DataFrame, groups: Sequence[pl.DataFrame]) -> Ints:
    """The natural order, except that ordered categories keep theirs, ahead of other labels."""
    keys = []
    for index, column in enumerate(labels):
        dtypes = [aligned(labels, group).dtypes[index] for group in groups]
        orders = [dtype.categories.to_list() for dtype in dtypes if isinstance(dtype, pl.Enum)]
        if orders:
            orders.sort(key=len, reverse=True)
            categories = list(dict.fromkeys(chain.from_iterable(orders)))
            keys.append(column.cast(pl.Enum(categories), strict=False).to_physical())
        keys.append(column)
    return natural_order(pl.DataFrame({str(index): key for index, key in enumerate(keys)}))


def encode(table: Table, *groups: pl.DataFrame) -> tuple[list[Ints], pl.DataFrame]:
    """Codes for groups of columns that share their labels, such as state and next state."""
    coded = [distinct(group) for group in groups]
    for group, (_, found) in zip(groups, coded, strict=True):
        for column in found.select(pl.col(pl.String)) if table.lookalikes != "keep" else ():
            if is_spreadsheet_error(column).any():
                cells = group[column.name]
                table.refuse(
                    is_spreadsheet_error(cells), cells, "{} is a spreadsheet's error value"
                )
    tidy = [cleaned(found, table) for _, found in coded]
    ranks, labels = merged(tidy, table.lookalikes)
    if any(dtype == pl.Enum for group in groups for dtype in group.dtypes):
        order = _order_by_categories(labels, groups)
        new_rank = np.append(order.argsort(), -1).astype(np.int32)
        ranks, labels = [new_rank[rank] for rank in ranks], labels[order]
    if table.lookalikes == "refuse":
        for (codes, found), clean in zip(coded, tidy, strict=True):
            if table.is_text and not found.equals(clean):  # padding may differ only by column
                alike = distinct(clean)[0].astype(np.int64)
                is_blank = (
                    clean.select(pl.any_horizontal(pl.all().is_null())).to_series().to_numpy()
                )
                alike[is_blank] = len(alike) + np.arange(np.count_nonzero(is_blank))
                if len(twins := first_twins(alike)):
                    row = int((codes == twins[1]).argmax())
                    table.fail(row, found.columns[0], twins_cause(found[twins]))
        if len(twins := first_twins(likeness_codes(labels))):
            places = [
                next(
                    (place, int(rows.argmax()))
                    for place, (codes, _) in enumerate(coded)
                    if (rows := ranks[place][codes] == twin).any()
                )
                for twin in twins
            ]
            place, row = max(places)
            table.fail(row, groups[place].columns[0], twins_cause(labels[twins]))
    return [
        gather(rank, codes, codes) for rank, (codes, _) in zip(ranks, coded, strict=True)
    ], labels


def encode_steps(
    table: Table, here: pl.DataFrame, there: pl.DataFrame, ended: Flags | None, is_saved: bool
) -> tuple[list[Ints], pl.DataFrame, Table]:
    """States and next states, and the table as the rest of its labels should be read.

    `save` spells each label one way, so what it wrote is taken as written: unless a step goes on
    to a state that has no rows while a lookalike has, which shows that someone else wrote it.
    """
    if is_saved and ended is not None and table.lookalikes == "refuse":
        exact = replace(table, lookalikes="keep")
        (state, target), labels = encode(exact, here, there)
        alike = likeness_codes(labels)
        has_rows, is_entered = np.zeros((2, labels.height + 1), bool)
        has_rows[state] = is_entered[target[~ended]] = True
        is_stray = (is_entered & ~has_rows)[:-1]
        if not np.isin(alike[is_stray], alike[has_rows[:-1]]).any():
            return [state, target], labels, exact
    return *encode(table, here, there), table


def require_labels(table: Table, columns: pl.DataFrame, missing: Ints, what: str) -> None:
    if missing.any():
        index = int(missing.argmax())
        row = cleaned(columns, table).slice(index, 1)
        table.fail(index, next(c.name for c in row if c.has_nulls()), f"the {what} is missing")


def encode_groups(
    table: Table, names: str | Sequence[str], allows_null: bool = False
) -> tuple[Ints, pl.DataFrame]:
    """A code for each row, and the distinct values of the columns. A null label comes last."""
    columns = label_columns(table, names)
    (codes,), labels = encode(table, columns)
    if not allows_null:
        require_labels(table, columns, codes < 0, "label")
    elif (codes < 0).any():
        return np.where(codes < 0, labels.height, codes), labels.vstack(labels.clear(1))
    return codes, labels
