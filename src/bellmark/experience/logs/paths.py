"""Journeys written as paths, such as "mail > search > mail", with how many ended in each way."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bellmark.core import checks
from bellmark.core.arrays import Floats, offsets, owners, spans
from bellmark.core.errors import InputError
from bellmark.experience.logs.source import LogMetadata
from bellmark.experience.logs.source_columns import SourceColumns
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import ENDED, Steps
from bellmark.model.labels.kinds import FrameLabels
from bellmark.tables.encoding import encode
from bellmark.tables.parsing import numbers, parsed
from bellmark.tables.read import Request, read_table
from bellmark.tables.table import Table, translate_errors
from bellmark.tables.totals import refuse_total_row

_OTHER_SEPARATORS = "→»|;,/"


def _split_paths(table: Table, name: str, separator: str) -> pl.Series:
    """By row, the list of its stops."""
    column = table.column(name)
    if column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).fill_null([""])
    text = column.cast(pl.String).fill_null("")
    if separator == ">":
        advice = "name what stands between two stops with separator= (--separator)"
        table.refuse(text.str.contains(r"[-=>]>"), column, "the path {} has an arrow; " + advice)
        if not text.str.contains(">").any():
            is_split = text.str.contains(rf"\S\s+[{_OTHER_SEPARATORS}]\s+\S|→|»|\|")
            table.refuse(
                is_split, column, "no path has a '>', and {} may have several stops; " + advice
            )
    return text.str.split(separator)


def _read_rewards(table: Table, name: str, reward: float | str, counts: Floats) -> Floats:
    """By row, the reward of one journey with this ending."""
    if not isinstance(reward, str):
        return np.full(len(table), checks.finite(f"the reward of {name}", reward))
    column = parsed(table, reward)
    table = replace(
        table, frame=column.set(column.is_null() & pl.Series(counts == 0), 0.0).to_frame()
    )
    totals = numbers(table, reward)
    table.refuse(
        pl.Series((counts == 0) & (totals != 0)),
        column,
        f"the total value is {{}}, and {name!r} is 0",
    )
    return totals / counts.clip(1)


def load_paths(
    source: Any, request: Request, separator: str, endings: Mapping[str, float | str]
) -> TransitionTable:
    """A row's journeys of one ending are an episode, weighted by their count."""
    if not (isinstance(endings, Mapping) and endings and isinstance(separator, str) and separator):
        raise InputError("from_paths needs a separator, and endings={column of counts: reward}")
    numeric = [*endings, *(reward for reward in endings.values() if isinstance(reward, str))]
    table = read_table(
        source, replace(request, required=[*request.required, *numeric], numeric=numeric)
    )
    with translate_errors(table.name):
        return _build_table(
            table, table.column(request.required[0]).name, separator, endings, numeric
        )


def _build_table(
    table: Table, name: str, separator: str, endings: Mapping[str, float | str], numeric: list[str]
) -> TransitionTable:
    counts = np.array([_counts(table, ending) for ending in endings])
    rewards = np.array(
        [
            _read_rewards(table, *item, own)
            for item, own in zip(endings.items(), counts, strict=True)
        ]
    )
    stops = _split_paths(table, name, separator)
    text = stops.list.join(separator)
    refuse_total_row(table, [text], [own for own in counts if own.any()], 2, separator)
    is_used = counts.any(axis=0)
    table = table.take(np.flatnonzero(is_used))
    counts, rewards, stops, text = (
        counts[:, is_used],
        rewards[:, is_used],
        stops.filter(is_used),
        text.filter(is_used),
    )
    first = offsets(stops.list.len().to_numpy())
    stops = stops.list.explode(empty_as_null=False).str.strip_chars().replace("", None)
    by_stop = replace(table, frame=text.to_frame()).take(owners(first))
    (stop, final), labels = encode(
        by_stop, *(pl.DataFrame({text.name: x}) for x in (stops, [*endings]))
    )
    labels.columns = ["state"]
    is_state = ~np.isin(np.arange(labels.height), final)
    for is_bad, cause in (
        (stop < 0, "an empty stop"),
        (~is_state[stop], "a stop named as an ending"),
    ):
        by_stop.refuse(pl.Series(is_bad), by_stop.column(text.name), "the path {} has " + cause)
    ending, row = np.nonzero(counts)
    bounds, picked = spans(first, row)
    state = offsets(is_state)[stop[picked]]
    ends = bounds[1:] - 1
    steps = Steps(
        state=state,
        reward=np.zeros(len(state)),
        following=np.roll(state, -1),
        last=np.zeros(len(state), bool),
        weight=np.repeat(counts[ending, row], np.diff(bounds)),
        arrival=np.roll(stop[picked], -1),
        row=np.repeat(row, np.diff(bounds)),
    )
    steps.reward[ends] = rewards[ending, row]
    steps.following[ends] = ENDED
    steps.last[ends] = True
    steps.arrival[ends] = final[ending]
    states = FrameLabels("state", labels.filter(is_state))
    others = table.frame.drop(name, *table.columns(numeric))
    frame = others if others.width else pl.DataFrame({"(row)": np.arange(len(table))})
    columns = SourceColumns(replace(table, frame=frame), {})
    note = (
        "Each journey of a row has the row's mean value, so the intervals leave out their "
        "variation."
    )
    notes = (note,) * (len(numeric) > len(endings))
    return TransitionTable(
        steps, LogMetadata(states, FrameLabels("state", labels), None, notes, columns=columns)
    )


def _counts(table: Table, name: str) -> Floats:
    counts = numbers(table, name)
    is_bad = (counts < 0) | (counts % 1 != 0) | (counts > 2**53)
    table.refuse(pl.Series(is_bad), table.column(name), "{} is not a count")
    return counts
