"""Policies from a table: state columns, action, and optionally probability and step."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bellmark.core.arrays import Ints, sorted_distinct
from bellmark.core.errors import InputError
from bellmark.core.names import part_order, plain_name
from bellmark.model.labels.base import Labels
from bellmark.model.labels.keyed import is_pandas
from bellmark.model.labels.kinds import FrameLabels
from bellmark.model.layout import Layout
from bellmark.model.policies.entries import Entries, Needs, from_entries
from bellmark.model.policies.policy import NOT_STATES, Policy, StepPolicy
from bellmark.model.results.views import StateTable
from bellmark.tables.encoding import encode, label_columns, likeness_codes, require_labels, stacked
from bellmark.tables.parsing import numbers
from bellmark.tables.read import Request, read_table
from bellmark.tables.table import Table


def _state_columns(table: Table) -> list[str]:
    if len(named := table.find("state")) == 1 and plain_name(named[0]) == "state":
        return named
    others = [
        column.name
        for column in table.frame
        if plain_name(column.name) not in NOT_STATES and not column.name.startswith("(column ")
    ]
    if not others:
        raise InputError(f"{table.name} has no column for the state")
    return named if set(named) == set(others) else others


def _as_written(table: Table, columns: pl.DataFrame) -> tuple[list[Ints], pl.DataFrame]:
    """Lookalikes stay apart if there are any: only the source knows whether they are two labels."""
    if any((column == "").any() for column in columns.select(pl.col(pl.String))):
        table = replace(table, lookalikes="keep")  # a quoted empty string is a label
    try:
        return encode(table, columns)
    except InputError:
        return encode(replace(table, lookalikes="keep"), columns)


def require_known_spelling(given: Labels, known: Labels) -> None:
    """A label that misses one of the source's only by its spelling must not be passed over."""
    strays = np.flatnonzero(known.positions_of(given) < 0)
    if not len(strays) or part_order(known.names, given.names) is None:
        return
    both = stacked([known.frame(), given.rows(strays)])
    alike = likeness_codes(both)
    if (is_near := np.isin(alike[len(known) :], alike[: len(known)])).any():
        stray = int(is_near.argmax())
        twin = int((alike == alike[len(known) + stray]).argmax())
        raise InputError(
            f"the policy has the {given.kind} {given[strays[stray]]!r} and the source "
            f"{known[twin]!r}; spell them alike"
        )


def read_policy(source: Any, encoding: str = "utf-8") -> Policy:
    """A policy over the table's own labels. A row without an action is a terminal state."""
    request = Request(["action"], ["state", "probability", "step"], ["probability"], encoding)
    has_unnamed_index = is_pandas(source) and source.ndim == 2 and not any(source.index.names)
    if has_unnamed_index and all(plain_name(name) in NOT_STATES for name in source.columns):
        source = source.set_axis(source.index.to_flat_index().rename("state"))
    table = read_table(source, request)
    chosen, here = label_columns(table, "action"), label_columns(table, _state_columns(table))
    (state,), states = _as_written(table, here)
    (action,), actions = _as_written(table, chosen)
    require_labels(table, here, state < 0, "state")
    if not len(rows := np.flatnonzero(action >= 0)):
        raise InputError(f"{table.name} names no action")
    table = table.take(rows)
    state = state[rows]
    action = action[rows]
    chance = numbers(table, "probability") if table.find("probability") else np.ones(len(rows))
    keys = sorted_distinct(state.astype(np.int64) * actions.height + action)
    labels = FrameLabels("state", states), FrameLabels("action", actions)
    layout = Layout.of_pairs(*labels, *np.divmod(keys, actions.height))

    def policy_of(rows: Any) -> Policy:
        entries = Entries(state[rows], action[rows], chance[rows], layout.actions)
        try:
            return from_entries(layout, entries, Needs(every_state=False))
        except InputError as error:
            raise InputError(f"{table.name}: {error}") from error

    if not table.find("step"):
        return policy_of(slice(None))
    step = numbers(table, "step")
    order = np.argsort(step, kind="stable")
    steps, starts = np.unique(step[order], return_index=True)
    if not np.array_equal(steps, np.arange(len(steps))):
        raise InputError(f"{table.name}, column step: the steps must be 0, 1, 2... with no gap")
    return StepPolicy([policy_of(rows) for rows in np.split(order, starts[1:])], layout)


def read_state_numbers(source: Any, column: str, encoding: str) -> StateTable:
    """{state: number} from a table of states and one named column."""
    table = read_table(source, Request(["state", column], numeric=[column], encoding=encoding))
    here = label_columns(table, "state")
    (state,), states = encode(table, here)
    require_labels(table, here, state < 0, "state")
    if len(state) > states.height:
        repeats = np.setdiff1d(np.arange(len(state)), np.unique(state, return_index=True)[1])
        table.fail(repeats[0], here.columns[0], "this state is listed twice")
    return StateTable(FrameLabels("state", states[state]), numbers(table, column), column)
