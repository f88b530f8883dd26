"""Other libraries' tables as Polars frames."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bellmark.core.errors import InputError
from bellmark.core.threads import in_order
from bellmark.tables.header import column_names
from bellmark.tables.table import matching_columns

Needed = Callable[[list[str]], list[str]]


def as_frame(
    source: Any, needed: Needed, ordering: Sequence[str]
) -> tuple[pl.DataFrame, Callable[[], pl.DataFrame] | None]:
    """The frame, and a function that converts the columns which it leaves out.

    `needed` picks from a header the columns to convert now; `ordering` names the order's.
    """
    if isinstance(source, pl.DataFrame):
        return source.clone(), None
    try:
        if isinstance(source, pl.LazyFrame):
            return source.collect(), None
        if hasattr(source, "compute"):
            raise TypeError(f"a {type(source).__module__} frame is lazy; call .compute() first")
        if hasattr(source, "reset_index"):
            return _from_pandas(source, needed, ordering)
        if isinstance(source, list) and any(hasattr(part, "columns") for part in source[:1]):
            raise TypeError("it is a list of data frames; concatenate them first")
        if isinstance(source, Mapping | list) or hasattr(source, "__arrow_c_stream__"):
            return pl.DataFrame(source, strict=False, infer_schema_length=None), None
    except (TypeError, ValueError, OverflowError, ImportError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read the table: {error}") from error
    raise InputError(f"expected a path or a data frame, not {type(source).__name__}")


def _from_pandas(
    source: Any, needed: Needed, ordering: Sequence[str]
) -> tuple[pl.DataFrame, Callable[[], pl.DataFrame] | None]:
    """Column by column, since Polars' own conversion needs pyarrow and one type to a column."""
    source = source.to_frame() if source.ndim == 1 else source
    header = column_names([str(name) for name in source.columns], "the table")
    columns = {name: source.iloc[:, place] for place, name in enumerate(header)}
    for level, name in enumerate(source.index.names):
        if name is not None and str(name) not in columns:
            columns[str(name)] = source.index.get_level_values(level).to_series()
    ranked = [found for name in ordering for found in matching_columns(list(columns), name)]
    names = needed(list(columns))
    # pandas copies on write, so the deferred columns do not change when the caller's frame does.
    deferred = {name: column for name, column in columns.items() if name not in names}
    frame = _convert_columns({name: columns[name] for name in names}, ranked)
    return frame, partial(_convert_columns, deferred, ranked) if deferred else None


def _convert_columns(columns: Mapping[str, Any], ranked: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(
        list(in_order(lambda name: _column(columns[name], name in ranked).alias(name), columns))
    )


def _column(column: Any, is_order: bool) -> pl.Series:
    kind = column.dtype
    if isinstance(kind, np.dtype) and kind.kind in "biufmM":
        values = column.to_numpy()
        if kind.kind in "mM":  # Polars has no unit of seconds
            values = values.astype(np.promote_types(kind, f"{kind.kind}8[ms]"))
        return pl.Series(values, nan_to_null=True)
    if str(getattr(kind, "storage", "")) == "pyarrow":
        return pl.Series(column)
    is_ranked = getattr(kind, "ordered", False) or str(kind).startswith(("period", "interval"))
    try:
        codes, distinct = column.factorize(sort=is_ranked)
    except TypeError:  # lists and arrays, which cannot be hashed
        is_list = list | np.ndarray
        codes, distinct = column.map(
            lambda x: tuple(x) if isinstance(x, is_list) else x
        ).factorize()
    if getattr(kind, "ordered", False) and not is_order:  # so that all columns share one order
        codes, distinct = column.cat.codes.to_numpy(), kind.categories
    labels = _cells(list(distinct))
    if is_ranked and (is_order or labels.dtype == pl.String):
        labels = labels.cast(pl.String)
        labels = labels.cast(pl.Enum(labels))
    return labels.append(pl.Series([None], dtype=labels.dtype)).gather(codes)


def _cells(values: list[Any]) -> pl.Series:
    """Tuples of one length become structs. Values of several kinds, or of an odd one, are text."""
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    kinds = set(map(type, values))
    if values and all(issubclass(kind, tuple) for kind in kinds):
        fields = getattr(values[0], "_fields", None) or range(len(values[0]))
        if set(map(len, values)) == {len(fields)}:
            parts = zip(fields, zip(*values, strict=True), strict=True)
            return pl.DataFrame({str(name): _cells(list(part)) for name, part in parts}).to_struct()
    if len(kinds - {type(None)}) == 1 or kinds <= {bool, int, float}:
        typed = pl.Series(values, strict=False)
        if typed.dtype != pl.Object and not typed.dtype.is_nested():
            return typed
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
