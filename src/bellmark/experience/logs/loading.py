"""Logs from tables, loaded whole."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bellmark.core import limits
from bellmark.core.arrays import offsets
from bellmark.core.errors import InputError
from bellmark.core.text import counted, some
from bellmark.experience.logs.columns import LogColumns
from bellmark.experience.logs.encoding import Encoded, encode_log
from bellmark.experience.logs.ordering import key_hashes, refuse_restarted_keys, run_ends, run_keys
from bellmark.experience.logs.source import LogMetadata, LogTotals
from bellmark.experience.logs.source_columns import SourceColumns
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.logs.termination import create_unclear_ending_error, refuse_long_sequences
from bellmark.experience.logs.wide import unpivot_sequences
from bellmark.experience.steps import ENDED
from bellmark.model.labels.base import Labels
from bellmark.model.labels.kinds import FrameLabels, columns_at
from bellmark.tables.parsing import flags, numbers, parsed
from bellmark.tables.read import estimated_rows, files_in, read_batches, read_table
from bellmark.tables.spelling import blank_missing_tokens
from bellmark.tables.table import Table, joined, translate_errors


def list_ending_notes(columns: LogColumns, states: Labels, places: Labels) -> tuple[str, ...]:
    for state in columns.terminal or ():
        places.index(state)
    if not columns.infers_endings or len(places) == len(states):
        return ()
    final = np.flatnonzero(states.positions_of(places) < 0)[:7].tolist()
    return (f"Episodes end at the states that have no rows: {some(places[i] for i in final)}.",)


def list_reward_names(table: Table, columns: LogColumns) -> tuple[str, ...]:
    names = tuple(table.reward_columns(columns.reward or ()))
    return names if len(names) > 1 else ()


def _keep_source_columns(table: Table, columns: LogColumns, metadata: LogMetadata) -> SourceColumns:
    """The columns that were not read into the steps, and the episode's key and order."""
    no_rows = np.empty(0, np.int32)
    saved_names = {
        "state": [c.name for c in columns_at(metadata.states, no_rows, "state")],
        "next_state": [c.name for c in columns_at(metadata.states, no_rows, "next_state")],
        "reward": [f"reward_{name}" for name in metadata.reward_names] or ["reward"],
    }
    aliases: dict[str, str] = {}
    for role in (
        "state",
        "next_state",
        "reward",
        "action",
        "weight",
        "probability",
        "cluster",
        "terminated",
        "truncated",
    ):
        names = [column for name in columns.list_names(role) for column in table.find(name)]
        is_test = "=" in str(getattr(columns, role)) and role in ("terminated", "truncated")
        if len(names) == len(saved := saved_names.get(role, [role])) and not is_test:
            aliases |= dict(zip(names, saved, strict=True))
    episode = table.columns(columns.list_names("episode"))
    kept = {*episode, *table.columns(columns.list_names("order"))}
    dropped = [*(aliases.keys() - kept), *table.columns(columns.markers)]
    frame = table.frame.drop(dropped)
    if not frame.width:  # so that it keeps its height
        frame = table.frame.select(table.frame.columns[0]).rename(lambda _: "(row)")
    return SourceColumns(
        replace(table, frame=frame), aliases, episode, table.columns(columns.ignore)
    )


def _drop_blank_rows(log: Encoded) -> None:
    """Where each row is a whole episode, one with no reward says nothing, and is left out."""
    steps = log.steps
    rewards = steps.named_rewards if len(steps.named_rewards) else steps.reward[:, None]
    is_blank = np.isnan(rewards).all(axis=1)
    if (steps.following == ENDED).all() and not (steps.arrival >= 0).any() and is_blank.any():
        log.steps = steps.with_rows().part(~is_blank)
        log.notes += (f"Left out: {counted(int(is_blank.sum()), 'row')} with no reward.",)


def _build_table(table: Table, asked: LogColumns) -> TransitionTable:
    options = asked
    if asked.sequence is not None:
        table, options = unpivot_sequences(table, asked)
    columns = options.complete(table)
    log = encode_log(table, columns)
    if columns.missing == "drop":
        _drop_blank_rows(log)
    states = places = FrameLabels("state", log.states)
    steps, empty = log.steps, log.empty
    if len(steps.arrival):
        keep = log.visited()
        cut_at = log.cut_at()
        if columns.is_loose and columns.infers_endings and len(rowless := cut_at[~keep[cut_at]]):
            raise InputError(
                f"the next state {places.text(rowless[0])} has no rows: episodes may end there, or "
                "what follows it may be unknown. List the states that end an episode with "
                "terminal= (--terminal), or pass terminated=False if none does"
            )
        if columns.is_loose or not columns.infers_endings:
            keep[cut_at] = True
        elif len(unclear := cut_at[keep[cut_at]]):
            raise create_unclear_ending_error(places.text(unclear[0]))
        if not keep.all():
            rank = np.where(keep, offsets(keep)[:-1], np.int32(-1))
            steps = log.renumbered(rank)
            empty = empty and empty._replace(state=rank[empty.state])
            states = FrameLabels("state", log.states.filter(keep))
    totals = LogTotals.from_steps(steps)
    if (
        columns.infers_endings
        and columns.next_state is None
        and totals.steps >= 10 * totals.episodes > 0
    ):
        refuse_long_sequences(totals, len(states), int(np.diff(steps.bounds()).max()))
    notes = asked.list_assumptions(columns) + list_ending_notes(columns, states, places) + log.notes
    for test in (columns.terminated, columns.truncated):
        if isinstance(test, str) and "=" in test and not flags(table, test).any():
            notes += (f"No row passes the test {test}.",)
    if empty is not None and len(empty.last):
        notes += (
            f"With no step, {counted(len(empty.last), 'episode')} can count only in the start "
            "value.",
        )
    has_horizon = "simulated_horizon" in columns.markers
    metadata = LogMetadata(
        states=states,
        places=places,
        actions=None if log.actions is None else FrameLabels("action", log.actions),
        notes=notes,
        has_rewards=columns.reward is not None or columns.elapsed is not None,
        may_lack_rewards=columns.missing == "drop"
        or columns.lists_events
        or "has_reward" in columns.markers,
        reward_names=list_reward_names(table, columns),
        is_loose=columns.is_loose,
        clusters=None if log.clusters is None else FrameLabels("cluster", log.clusters),
        unused_duration=columns.find_unused(table, ["duration"]),
        horizon=int(numbers(table, "simulated_horizon").max()) if has_horizon else None,
    )
    metadata = replace(metadata, columns=_keep_source_columns(table, columns, metadata))
    return TransitionTable(steps, metadata, empty, totals=totals)


def _parse_numbers(table: Table, asked: LogColumns) -> Table:
    """Each file has its own decimal mark, so its numbers are read before files are joined."""
    names = [] if asked.sequence else table.columns(asked.complete(table).number_columns())
    if asked.missing != "refuse":
        text = (column for name in names if (column := table.frame[name]).dtype == pl.String)
        table = replace(table, frame=table.frame.with_columns(map(blank_missing_tokens, text)))
    return replace(table, frame=table.frame.with_columns(parsed(table, name) for name in names))


def _read_files(paths: Sequence[Any], asked: LogColumns) -> Table:
    advice = "group the rows by episode, and keep each episode in one file"
    limits.require_within(
        sum(map(estimated_rows, paths)), limits.LOGGED_STEPS, "steps to hold in memory", advice
    )
    request = asked.request()
    tables = [table for path in paths for table in read_batches(path, request, None) if len(table)]
    if not tables:
        raise InputError("the log has no rows")
    if (
        not asked.sequence
        and (columns := asked.complete(tables[0])).episode
        and not columns.is_loose
    ):
        heads = [table.slice(0, 10_000) for table in tables]
        keys = [run_keys(head, columns, run_ends(head, columns)).cast(pl.String) for head in heads]
        refuse_restarted_keys(asked, list(map(key_hashes, keys)))
    return joined([_parse_numbers(table, asked) for table in tables], request.columns)


def load_log(source: Any, asked: LogColumns) -> TransitionTable:
    """From a data frame, a stream, or one or several files."""
    paths = files_in(source)
    table = _read_files(paths, asked) if len(paths) > 1 else read_table(source, asked.request())
    with translate_errors(table.name):
        return _build_table(table, asked)
