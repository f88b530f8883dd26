"""Chains from a square table, as they are published: a row and a column for each state."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from bellmark.core.errors import InputError
from bellmark.model.alignment.state_sets import align_flags
from bellmark.model.builders.assemble import assemble, dense_rows, rescaled
from bellmark.model.labels.base import ListLabels
from bellmark.model.labels.kinds import FrameLabels, numbered
from bellmark.model.layout import Layout
from bellmark.model.tabular import Tabular
from bellmark.tables.parsing import numbers
from bellmark.tables.table import Table


def _filled(table: Table) -> list[str]:
    """The columns that are not empty."""

    def is_filled(column: pl.Series) -> bool:
        is_text = column.dtype == pl.String
        return bool((column.str.strip_chars() != "" if is_text else column.is_not_null()).any())

    return [column.name for column in table.frame if is_filled(column)]


def _spell_as_header(cells: Iterable[str], header: list[str]) -> list[str]:
    """Each cell as the column name that it matches, but for case and padding."""
    spellings = {name.casefold(): name for name in header}
    exact = set(header)
    stripped = map(str.strip, cells)
    return [cell if cell in exact else spellings.get(cell.casefold(), cell) for cell in stripped]


def _row_labels(table: Table) -> pl.Series | None:
    """The first or last column, as the header spells it, if most of its cells head a column."""
    columns = _filled(table)
    for name in (columns[0], columns[-1]) if len(table) < len(columns) else ():
        if table.frame[name].dtype.is_nested() or table.frame[name].dtype == pl.Object:
            continue
        heads = [other.strip() for other in columns if other != name]
        labels = _spell_as_header(table.frame[name].cast(pl.String).fill_null(""), heads)
        if 2 * len(set(labels) & set(heads)) >= len(table):
            return pl.Series(name, labels)
    return None


def has_outcome_columns(table: Table) -> bool:
    return any(map(table.find, ("next_state", "probability", "reward")))


def is_square(table: Table) -> bool:
    return len(table) == len(_filled(table)) or _row_labels(table) is not None


def square_parts(table: Table, index: list[str] | None, terminal: Any, rescale: bool) -> Tabular:
    """Rows are labelled by `index` or by a column, or else are in the header's order.

    A state with no row is terminal. Only `index` may have a state with no column.
    """
    labels = _row_labels(table) if index is None else None
    columns = [name for name in _filled(table) if labels is None or name != labels.name]
    names = [name.strip() for name in columns]
    if index is not None:
        labels = pl.Series("index", _spell_as_header(index, names))
        labels = labels if table.kept is None else labels[table.kept]
        header = ListLabels("state", names)
        indices = [header.match(label) for label in labels]  # 1.0 is 1
        cells = [names[i] if i >= 0 else cell for i, cell in zip(indices, labels, strict=True)]
        labels, names = pl.Series("index", cells), list(dict.fromkeys(names + cells))
    states = FrameLabels("state", pl.DataFrame({"state": names}))
    state = np.arange(len(table))
    if labels is not None:
        table.refuse(~labels.is_in(names).fill_null(False), labels, "{} heads no column")
        table.refuse(~labels.is_first_distinct(), labels, "{} has a row already")
        state = np.array([states.index(label) for label in labels])
    chances = np.column_stack([numbers(table, name) for name in columns])
    order = state.argsort()
    if terminal is not None:
        is_listed = align_flags("terminal", terminal, states)
        if len(absent := np.setdiff1d(np.flatnonzero(~is_listed), state)):
            raise InputError(f"{states.text(absent[0])} has no row, and is not a terminal state")
        order = order[~is_listed[state[order]]]
    layout = Layout.of_pairs(states, numbered("action", 1), state[order], np.zeros(len(order)))
    rows = dense_rows(chances[order])
    return assemble(layout, rescaled(rows) if rescale else rows, np.zeros(len(order)))
