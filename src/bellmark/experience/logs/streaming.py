"""Logs read from their files a batch at a time.

That takes two passes. The first surveys each file for its labels, its counts and hashes of its
episode keys. If no episode turns up in two places, the second pass feeds the estimators.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bellmark.core import limits, progress
from bellmark.core.arrays import NO_INTS, Floats, Ints, sorted_distinct
from bellmark.core.errors import InputError
from bellmark.core.executors import map_shards
from bellmark.core.names import part_order
from bellmark.experience.logs.columns import LogColumns
from bellmark.experience.logs.encoding import Encoded, encode_log
from bellmark.experience.logs.imputation import ImputationCounts, impute_steps
from bellmark.experience.logs.loading import list_ending_notes, list_reward_names, load_log
from bellmark.experience.logs.ordering import (
    has_repeats,
    key_hashes,
    refuse_restarted_keys,
    run_ends,
    run_keys,
)
from bellmark.experience.logs.source import (
    NO_ACTION,
    LogMetadata,
    LogSource,
    LogTotals,
    build_observed_layout,
    combine_rewards,
)
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.logs.termination import create_unclear_ending_error, refuse_long_sequences
from bellmark.experience.steps import BLOCK_STEPS, Shard, Steps
from bellmark.model.labels.kinds import FrameLabels
from bellmark.model.layout import Layout
from bellmark.tables.encoding import (
    first_twins,
    likeness_codes,
    merged,
    stacked,
    twins_cause,
)
from bellmark.tables.read import read_batches
from bellmark.tables.table import Table, joined

_BATCH_ROWS = 1_000_000


def _whole_episodes(path: Path, asked: LogColumns) -> Iterator[tuple[Table, LogColumns]]:
    """Batches that end with an episode: the last one of each is carried into the next."""
    request = asked.request()
    carried = None
    for table in read_batches(path, request, _BATCH_ROWS):
        if len(table):
            columns = asked.complete(table)
            table = table if carried is None else joined([carried, table], request.columns)
            ends = np.flatnonzero(run_ends(table, columns))
            split = int(ends[-2]) + 1 if len(ends) > 1 else 0
            limits.require_within(len(table) - split, limits.EPISODE_STEPS, "steps in an episode")
            if split and len(table) >= _BATCH_ROWS // 2:
                yield table.slice(0, split), columns
                table = table.slice(split, len(table))
            carried = table
    if carried is not None:
        yield carried, columns


@dataclass
class _Survey:
    """`pairs` has a row for each state and action seen together; `cuts` one for each cut state."""

    columns: LogColumns | None = None
    pairs: list[tuple[pl.DataFrame, pl.DataFrame]] = field(default_factory=list)
    cuts: list[pl.DataFrame] = field(default_factory=list)
    keys: list[Ints] = field(default_factory=list)
    places: list[pl.DataFrame] = field(default_factory=list)
    totals: list[LogTotals] = field(default_factory=list)
    imputations: list[ImputationCounts] = field(default_factory=list)
    max_length: int = 0
    has_idle_rows: bool = False
    reward_names: tuple[str, ...] = ()
    unused_duration: str | None = None
    lookalikes: str = "keep"
    fault: InputError | None = None

    def add(self, log: Encoded) -> None:
        steps = log.steps
        actions = NO_ACTION.frame() if log.actions is None else log.actions
        if actions[:, 0].has_nulls():
            self.has_idle_rows = True
            return
        self.lookalikes = self.lookalikes if log.lookalikes == "keep" else log.lookalikes
        state, action = np.divmod(sorted_distinct(steps.pair_keys(actions.height)), actions.height)
        self.pairs.append((log.states[state], actions[action]))
        self.cuts.append(log.states[sorted_distinct(log.cut_at())])
        self.places = [merged([*self.places, log.states], self.lookalikes)[1]]
        self.imputations.append(impute_steps(steps, actions.height, log.states.height)[1])
        self.totals.append(LogTotals.from_steps(steps))
        self.max_length = max(self.max_length, int(np.diff(steps.bounds()).max(initial=0)))
        self.squeeze()

    def squeeze(self) -> tuple[pl.DataFrame, pl.DataFrame, Ints]:
        """Drop repeated pairs. Returns the visited states, the actions and the pairs' keys."""
        state_codes, states = merged([frame for frame, _ in self.pairs], self.lookalikes)
        action_codes, actions = merged([frame for _, frame in self.pairs], self.lookalikes)
        keys = sorted_distinct(
            np.concatenate(state_codes).astype(np.int64) * actions.height
            + np.concatenate(action_codes)
        )
        self.pairs = [(states[keys // actions.height], actions[keys % actions.height])]
        return states, actions, keys


def _survey(asked: LogColumns, path: Path) -> _Survey:
    survey = _Survey()
    for table, survey.columns in _whole_episodes(path, asked):
        survey.reward_names = list_reward_names(table, survey.columns)
        survey.unused_duration = survey.columns.find_unused(table, ["duration"])
        if survey.columns.episode is not None:
            heads = run_keys(table, survey.columns, run_ends(table, survey.columns))
            survey.keys.append(key_hashes(heads.cast(pl.String)))
        try:
            survey.add(encode_log(table, survey.columns))
        except InputError as error:  # maybe no fault, if the episode's other rows are elsewhere
            survey.fault = survey.fault or error
    return survey


class LogFiles(LogSource):
    """A log that stays in its files. `load` gives the whole table, for queries that need it."""

    def __init__(self, paths: Sequence[Path], asked: LogColumns, surveys: list[_Survey]) -> None:
        self._asked = asked
        self._files = [(p, _add_up(s.totals).episodes) for p, s in zip(paths, surveys, strict=True)]
        self._lookalikes = asked.lookalikes if len(paths) > 1 else surveys[0].lookalikes
        whole = _Survey(lookalikes=self._lookalikes)
        columns = surveys[0].columns
        assert columns is not None
        for path, survey in zip(paths, surveys, strict=True):
            if (survey.columns, survey.reward_names) != (
                columns,
                surveys[0].reward_names,
            ) or not part_order(surveys[0].places[0].columns, survey.places[0].columns):
                raise InputError(f"{path} and {paths[0]} do not have the same columns")
            whole.pairs += survey.pairs
            whole.cuts += survey.cuts
            whole.places += survey.places
            whole.totals += survey.totals
            whole.imputations += survey.imputations
        visited, self._action_frame, keys = whole.squeeze()
        self._place_frame = merged(whole.places, self._lookalikes)[1]
        for labels in (self._place_frame, self._action_frame) * (self._lookalikes == "refuse"):
            if len(twins := first_twins(likeness_codes(labels))):
                raise InputError(f"in {paths[0]} and the other files, {twins_cause(labels[twins])}")
        places = FrameLabels("state", self._place_frame)
        rank = self._ranks(visited, self._place_frame)
        cut_at = self._ranks(stacked(whole.cuts), self._place_frame)
        if not columns.infers_endings:
            kept = np.union1d(rank, cut_at)
        elif len(unclear := np.intersect1d(kept := np.sort(rank), cut_at)):
            raise create_unclear_ending_error(places.text(unclear[0]))
        self._frame = self._place_frame[kept]
        width = self._action_frame.height
        states, actions = (
            FrameLabels("state", self._frame),
            FrameLabels("action", self._action_frame),
        )
        keys = np.searchsorted(kept, rank)[keys // width] * width + keys % width
        self._layout = build_observed_layout(states, actions, keys)
        totals = _add_up(whole.totals)
        if columns.infers_endings:
            totals = totals._replace(truncated=0)
            if columns.next_state is None:
                refuse_long_sequences(totals, len(states), max(s.max_length for s in surveys))
        metadata = LogMetadata(
            states=states,
            places=places,
            actions=None if columns.action is None else actions,
            notes=asked.list_assumptions(columns) + list_ending_notes(columns, states, places),
            reward_names=surveys[0].reward_names,
            unused_duration=surveys[0].unused_duration,
        )
        super().__init__(metadata, totals)
        imputation = _add_up(whole.imputations)
        self.notes = metadata.notes + imputation.list_notes()
        self.inflation = imputation.inflation
        self.has_probabilities = columns.probability is not None
        self._reward_weights: Floats | None = None

    def select_reward(self, weights: Floats) -> LogFiles:
        other = copy(self)
        other.metadata = replace(self.metadata, reward_names=())
        other._reward_weights = weights
        return other

    def load(self) -> TransitionTable:
        limits.require_within(self.size, limits.LOGGED_STEPS, "steps to hold in memory")
        table = load_log([path for path, _ in self._files], self._asked)
        if table.totals != self.totals:
            raise InputError(f"{self._files[0][0]} or another file changed while it was being read")
        table.metadata = replace(table.metadata, origin=self.metadata.origin)
        return table if self._reward_weights is None else table.select_reward(self._reward_weights)

    def _ranks(self, labels: pl.DataFrame, among: pl.DataFrame) -> Ints:
        (known, wanted), everything = merged([among, labels], self._lookalikes)
        position = np.full(everything.height, -1, np.int32)
        position[known] = np.arange(len(known))
        return position[wanted]

    @property
    def layout(self) -> Layout:
        return self._layout

    def shards(self, first: int, episodes: int, small: bool = False) -> Iterator[Shard]:
        for path, count in self._files:
            yield Shard(first, count, path)
            first += count

    def _read(self, shard: Shard, detailed: bool) -> Iterator[Steps]:
        seen = 0
        for table, columns in _whole_episodes(shard.content, self._asked):
            log = encode_log(table, columns)
            actions = None if log.actions is None else self._ranks(log.actions, self._action_frame)
            steps = log.renumbered(self._ranks(log.states, self._frame), actions)
            arrival = np.full(len(steps.state) * detailed, -1, np.int32)
            if detailed and len(steps.arrival):
                arrival = np.append(self._ranks(log.states, self._place_frame), -1)[steps.arrival]
            seen += int(np.count_nonzero(steps.last))
            if steps.state.min(initial=0) < 0 or steps.action.min(initial=0) < 0:
                break
            yield steps._replace(arrival=arrival, row=NO_INTS)
        else:
            if seen == shard.episodes:
                return
        raise InputError(f"{shard.content} changed while it was being read")

    def as_written(self) -> Iterator[Steps]:
        blocks = (steps for shard in self.shards(0, 0) for steps in self._read(shard, True))
        return map(self._apply_weights, blocks)

    def _apply_weights(self, steps: Steps) -> Steps:
        return (
            steps if self._reward_weights is None else combine_rewards(steps, self._reward_weights)
        )

    def blocks(self, shard: Shard, detailed: bool) -> Iterator[Steps]:
        for steps in self._read(shard, detailed):
            imputed, _ = impute_steps(steps, len(self.actions), len(self.states))
            yield from self._apply_weights(imputed).pieces(BLOCK_STEPS)

    def stream(
        self, first: int, episodes: int, detailed: bool, executor: Executor | None = None
    ) -> Iterator[Steps]:
        return (block for shard in self.shards(0, 0) for block in self.blocks(shard, detailed))


def open_files(paths: Sequence[Path], asked: LogColumns, executor: Any) -> LogSource:
    surveys = []
    for survey in map_shards(partial(_survey, asked), paths, executor, reads_tables=True):
        surveys.append(survey)
        progress.report("Reading the log", len(surveys) / len(paths))
    paths = [path for path, survey in zip(paths, surveys, strict=True) if survey.columns]
    if not (surveys := [survey for survey in surveys if survey.columns]):
        raise InputError("the log has no rows")
    refuse_restarted_keys(asked, [survey.keys[0] for survey in surveys if survey.keys])
    keys = [survey.keys.pop() for survey in surveys for _ in range(len(survey.keys))]
    hashes = np.empty(sum(map(len, keys)), np.uint64)
    filled = 0
    while keys:  # one by one, so that the hashes are never held twice
        part = keys.pop()
        hashes[filled : filled + len(part)] = part
        filled += len(part)
    if has_repeats(hashes) or (len(paths) > 1 and not len(hashes)):
        log = load_log(paths, asked)
        note = "Rows of one episode may lie apart, so the files were read together in memory."
        return log.transform(lambda steps: steps, log.empty, notes=(*log.metadata.notes, note))
    if faults := [survey.fault for survey in surveys if survey.fault]:
        raise faults[0]
    # How to read a row with no action, or a cut with no donor, depends on the whole log.
    has_unseen = any(counts.unseen_count for survey in surveys for counts in survey.imputations)
    step_count = sum(totals.steps for survey in surveys for totals in survey.totals)
    if any(survey.has_idle_rows for survey in surveys) or (
        has_unseen and step_count <= limits.LOADED_ROWS
    ):
        return load_log(paths, asked)
    return LogFiles(paths, asked, surveys)


def _add_up[Counts: tuple[Any, ...]](parts: Sequence[Counts]) -> Counts:
    sums: list[Any] = [sum(field) for field in zip(*parts, strict=True)]
    return type(parts[0])(*sums)
