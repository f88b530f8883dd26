"""Finds a row of totals that was left among a table's data."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bellmark.core.arrays import Floats
from bellmark.tables.table import Table

_TOTAL_LABEL = r"(?i)^\s*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|totale?|overall):?\s*$"
_MIN_TERM_COUNT = 10  # with fewer rows, one may equal the sum of the others by coincidence


def refuse_total_row(
    table: Table,
    labels: Sequence[pl.Series],
    amounts: Sequence[Floats],
    min_term_count: int = _MIN_TERM_COUNT,
    separator: str | None = None,
) -> None:
    """Raises `InputError` if the first or last row is a total.

    Such a row has a label that no other row has. That label says so, or else each of the row's
    `amounts` is the sum of the other rows'. A label that holds `separator` is a path, and no total.
    """
    for index in (0, len(table) - 1) * (len(table) > 2):
        for column in labels:
            if column.dtype not in (pl.String, pl.Categorical) or (label := column[index]) is None:
                continue
            if separator is not None and separator in label:
                continue
            is_named = pl.Series([label]).str.contains(_TOTAL_LABEL)[0]
            is_sum = bool(amounts) and all(_is_sum(x, index, min_term_count) for x in amounts)
            if (is_named or is_sum) and column.cast(pl.String).str.contains(
                label, literal=True
            ).sum() == 1:
                table.fail(
                    index, column.name, f"the row {label!r} is a total of the others; delete it"
                )


def _is_sum(values: Floats, index: int, min_term_count: int) -> bool:
    if not values[index] or not np.isclose(2 * values[index], values.sum(), rtol=1e-6, atol=0):
        return False
    return int(np.count_nonzero(values)) > min_term_count
