"""Wide tables, with a row for each episode and a column for each of its states."""

from dataclasses import replace

import numpy as np
import polars as pl

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.experience.logs.columns import HOW_TO_END, LogColumns
from bellmark.tables.encoding import encode, encode_groups, label_columns
from bellmark.tables.parsing import flags
from bellmark.tables.spelling import blank_missing_tokens
from bellmark.tables.table import Table

_ROLES_BY_STEP = ("action", "next_state", "order", "order_format", "elapsed", "probability")


def _refuse_padding_tokens(
    table: Table, names: list[str], cells: Ints, labels: pl.Series, columns: LogColumns
) -> None:
    """A label such as NA, which no other state ever follows, may stand for a blank cell."""
    is_token = blank_missing_tokens(labels.cast(pl.String)).is_null().to_numpy()
    for code in np.flatnonzero(is_token).tolist():
        is_label = cells == code
        is_followed = is_label[:, :-1] & ~is_label[:, 1:] & (cells[:, 1:] >= 0)
        if not is_followed.any() and labels[code] not in (columns.terminal or ()):
            row, column = np.argwhere(is_label)[0]
            cause = (
                f"{labels[code]!r} could be a state or a missing value; list it in terminal= if it "
                "is a state, or else leave those cells blank"
            )
            table.fail(row, names[column], cause)


def unpivot_sequences(table: Table, columns: LogColumns) -> tuple[Table, LogColumns]:
    """The same log with a row for each state. Blank cells at the end shorten an episode."""
    names = table.columns(columns.sequence or ())
    given = [role for role in _ROLES_BY_STEP if getattr(columns, role) is not None]
    given += [role for role in ("state", "reward") if getattr(columns, role) not in (role, None)]
    if given or (columns.reward and table.find("reward") and "reward" not in columns.ignore):
        raise InputError(
            "sequence= lists states alone, so it cannot be combined with "
            f"{(given or ['reward'])[0]}=; "
            "give a row for each step instead, or list an unused column in ignore="
        )
    if len(set(names)) < max(len(names), 2):
        raise InputError(f"sequence= needs two or more different columns, not {names}")
    codes, labels = encode(table, *(label_columns(table, name) for name in names))
    cells = np.column_stack(codes)
    is_present = cells >= 0
    lengths = is_present.sum(axis=1)
    if (is_gap := ~is_present & (np.arange(len(names)) < lengths.clip(1)[:, None])).any():
        row, column = np.argwhere(is_gap)[0]
        table.fail(
            row, names[column], "the state is missing, and only a sequence's last cells may be"
        )
    _refuse_padding_tokens(table, names, cells, labels[:, 0], columns)
    if key := columns.episode or (table.find("episode") and "episode"):
        episode = encode_groups(table, key)[0]
        if (is_repeat := np.bincount(episode)[episode] > 1).any():
            table.fail(
                int(np.flatnonzero(is_repeat)[1]),
                table.columns(key)[0],
                "this episode has two rows",
            )
    table = table.with_all_columns()
    long = replace(
        table, frame=table.frame.drop(names).with_columns(pl.Series("(row)", np.arange(len(table))))
    ).take(np.nonzero(is_present)[0])
    renamed = {
        name: f"source_{name}"
        for role in ("state", "next_state", "action", "step", "reward")
        for name in long.find(role)
    }
    frame = long.frame.rename(renamed).with_columns(labels[cells[is_present], 0].alias("state"))
    columns = replace(
        columns,
        state="state",
        reward=None,
        sequence=None,
        episode=key or "(row)",
        ignore=tuple(renamed.get(name, name) for name in columns.ignore),
    )
    long = replace(long, frame=frame.drop("(row)") if key else frame, lookalikes=table.lookalikes)
    complete = columns.complete(long)
    if complete.infers_endings:
        raise InputError(
            f"nothing says whether the sequences of {table.name} ended at their last state. "
            f"{HOW_TO_END}"
        )
    is_last = np.isin(np.arange(len(long)), np.cumsum(lengths) - 1)
    for role in ("terminated", "truncated"):  # a flag describes the whole episode
        if isinstance(name := getattr(complete, role), str):
            long = replace(
                long, frame=long.frame.with_columns(pl.Series(role, flags(long, name) & is_last))
            )
            columns = replace(columns, **{role: role})  # type: ignore[arg-type]
    return long, columns
