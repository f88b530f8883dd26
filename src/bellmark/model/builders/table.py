"""Models from a table with one outcome in each row."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bellmark.core import checks
from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.model.alignment.state_sets import align_flags
from bellmark.model.alignment.transitions import list_row_labels
from bellmark.model.builders.assemble import from_outcomes
from bellmark.model.builders.square import has_outcome_columns, is_square, square_parts
from bellmark.model.labels.kinds import FrameLabels
from bellmark.model.tabular import Tabular
from bellmark.tables.encoding import (
    encode,
    encode_steps,
    label_columns,
    likeness_codes,
    require_labels,
)
from bellmark.tables.parsing import ENDING_NAMES, flags, numbers
from bellmark.tables.read import Request, read_table
from bellmark.tables.spelling import LOOKALIKES
from bellmark.tables.table import Table, squeezed

COLUMNS = ("state", "action", "next_state", "probability", "reward")
_UNUSED_STEPS = (
    "The column step is not used: the probabilities sum to 1 only over all its values, so the "
    "model is the same at every step."
)


class Reading(NamedTuple):
    """The caller's options."""

    terminal: Any
    reward: str | Sequence[str]
    rescale: bool


def table_parts(source: Any, reading: Reading, lookalikes: str, encoding: str) -> Tabular:
    lookalikes = checks.one_of("lookalikes", lookalikes, LOOKALIKES)
    if isinstance(reading.terminal, Iterator):  # the table may be interpreted more than once
        reading = reading._replace(terminal=list(reading.terminal))
    rewards = [reading.reward] if isinstance(reading.reward, str) else list(reading.reward)
    numeric = ["probability", *rewards]
    request = Request(
        [*COLUMNS[:3], *numeric], ["terminated", "step"], numeric, encoding, lookalikes=lookalikes
    )
    table = read_table(source, request)
    if not has_outcome_columns(table):
        if (index := list_row_labels(source)) is not None:
            table = read_table(source.reset_index(drop=True), request)
        if index is not None or is_square(table):
            return square_parts(table, index, reading.terminal, reading.rescale)
    try:
        _reject_time_columns(table, rewards)
        return _build_by_step(table, reading) if table.find("step") else _parts_of(table, reading)
    except InputError as error:
        if not table.find("episode"):
            raise
        raise InputError(
            f"{error}; with its column 'episode' this looks like a log, "
            "which is for estimate and improve"
        ) from None


def _reject_time_columns(table: Table, rewards: list[str]) -> None:
    reward_columns = {column for name in rewards for column in table.find(name)}
    for column in table.find("duration") + table.find("rate"):
        if column not in reward_columns:
            raise InputError(
                f"{table.name} has a column {column!r}, but every transition of a model takes one "
                "step; drop or rename the column, or name it as a reward with reward= (--reward)"
            )


def _build_by_step(table: Table, reading: Reading) -> Tabular:
    """If the column `step` gives no model and the table is one without it, the model says so."""
    try:
        return _parts_of(table, reading, _steps(table))
    except InputError:
        # With rescale=True, the rows of about 100 steps would pass for percentages.
        with suppress(InputError):
            if not reading.rescale:
                return _parts_of(table, reading).but(notes=(_UNUSED_STEPS,))
        raise


def _steps(table: Table) -> Ints:
    step = numbers(table, "step")
    is_bad = (step < 0) | (step != step.round()) | (step >= len(step))
    table.refuse(pl.Series(is_bad), table.column("step"), "steps must count 0, 1, 2..., not {}")
    if step.min():
        raise InputError(f"the steps of {table.name} must be counted from 0")
    return step.astype(np.int32)


def _completed(table: Table, reward_columns: Collection[str]) -> Table:
    """A chain needs no action and no reward, unless some other column might be one."""
    known = {column for name in (*COLUMNS, "terminated", "step") for column in table.find(name)}
    others = set(table.frame.columns) - known - set(reward_columns)
    if any(not name.startswith("(column ") for name in others):
        return table
    absent = {name: pl.lit(0) for name in ("action", "reward") if not table.find(name)}
    return replace(table, frame=table.frame.with_columns(**absent))


def _parts_of(table: Table, reading: Reading, step: Ints | None = None) -> Tabular:
    terminal = reading.terminal
    paid = {} if reading.reward == "reward" else table.reward_columns(reading.reward)
    table = _completed(table, paid.values())
    here, chosen, there = (label_columns(table, name) for name in COLUMNS[:3])
    for name in ENDING_NAMES:
        if table.find(name) and not table.find("terminated") and terminal is None:
            raise InputError(
                f"{table.name} has a column {name!r}; call it 'terminated' if it marks endings, "
                "or list the terminal states with terminal= (--terminal)"
            )
    probability = numbers(table, "probability", finite=False)
    paid = paid or table.reward_columns("reward")
    rewards = [numbers(table, column, finite=False) for column in paid.values()]
    ended = flags(table, "terminated") if table.find("terminated") else None
    is_saved = table.is_laid_out_as((*COLUMNS, "terminated"), ("step",) * (step is not None))
    given = table
    (state, target), states, table = encode_steps(table, here, there, ended, is_saved)
    (action,), actions = encode(table, chosen)
    require_labels(table, here, state < 0, "state")
    require_labels(table, chosen, action < 0, "action")
    if ended is not None:  # where the episode ends, the next state may be left empty
        unnamed = ended & (target < 0)
        target[unnamed] = state[unnamed]
    require_labels(table, there, target < 0, "next state")
    labels = FrameLabels("state", states), FrameLabels("action", actions)
    columns: list[Any] = [state, action, target, probability, ended, step, *rewards]
    if terminal is not None:
        is_listed = align_flags("terminal", terminal, labels[0])
        has_rows = np.bincount(state, minlength=states.height) > 0
        is_dead_end = ~(is_listed | has_rows)[target] & ~is_listed[state]
        is_dead_end &= True if ended is None else ~ended
        cause = "{} has no rows, and is not among the terminal states"
        table.refuse(pl.Series(is_dead_end), there[:, 0], cause)
        columns = [None if column is None else column[~is_listed[state]] for column in columns]
    state, action, target, probability, ended, steps, *rewards = columns
    is_named = squeezed(next(iter(paid))) != "reward" or len(paid) > 1
    reward = dict(zip(paid, rewards, strict=True)) if is_named else rewards[0]
    codes = state, action, target
    try:
        return from_outcomes(
            *labels, codes, probability, reward, ended, None, steps, reading.rescale
        )
    except InputError:
        encode(given, here, there)  # a lookalike, if there is one, is the likelier cause
        if table.lookalikes != "refuse" or not _gives_each_spelling_rows(
            table, here, there, states
        ):
            raise
    return _parts_of(replace(table, lookalikes="apart"), reading, step)


def _gives_each_spelling_rows(
    table: Table, here: pl.DataFrame, there: pl.DataFrame, states: pl.DataFrame
) -> bool:
    """Whether 1 and 1.0 both have rows: then, if they are no model as one state, they are two."""
    (state, _), spellings = encode(replace(table, lookalikes="apart"), here, there)
    alike = likeness_codes(spellings)
    has_rows = np.bincount(state, minlength=spellings.height) > 0
    return spellings.height > states.height and bool(has_rows[np.bincount(alike)[alike] > 1].all())
