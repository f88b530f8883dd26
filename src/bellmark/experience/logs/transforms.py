"""Queries as functions of the transition table. None of them removes a row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bellmark.core import limits
from bellmark.core.arrays import NO_INTS, Flags, Ints, owners, sorted_distinct
from bellmark.core.errors import InputError
from bellmark.experience.logs.saving import select_columns
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import ENDED, RewardRange, Steps
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.kinds import FrameLabels
from bellmark.tables.encoding import distinct, encode_groups
from bellmark.tables.parsing import numbers


def apply_goal(log: TransitionTable, goal: Flags, discount: float) -> TransitionTable:
    """The table whose returns are discount ** (steps to the next of the `goal` places), or 0.

    A return stops on reaching the goal, but its episode goes on, so that later visits count too.
    """
    is_goal = np.append(goal, False)
    is_goal_state = goal[log.places.positions_of(log.states)]

    def replace_rewards(steps: Steps) -> Steps:
        arrival = log.find_arrivals(steps)
        is_there = is_goal_state[steps.state]
        stops = is_goal[arrival] | is_there
        return steps._replace(
            reward=np.where(is_there, 1.0, discount * stops),
            named_rewards=steps.reward[:0],
            following=np.where(stops, np.int32(ENDED), steps.following),
            arrival=arrival,
            stop=steps.last | stops,
        )

    if empty := log.empty:
        is_there = goal[empty.arrival]
        empty = empty._replace(
            reward=is_there.astype(float), following=np.where(is_there, ENDED, empty.following)
        )
    reward_range = RewardRange(0.0, 1.0 if is_goal_state.any() else discount, 0.0, 0.0)
    return log.transform(
        replace_rewards,
        empty,
        has_rewards=True,
        reward_names=(),
        reward_range=reward_range,
        goal=is_goal_state,
    )


def apply_target(log: TransitionTable, name: str) -> TransitionTable:
    """The table whose `probability` is the logged one divided by that in the column `name`."""
    if not (log.has_probabilities and log.has_actions):
        raise InputError(
            "target= needs the logged actions and probabilities: action= and probability="
        )

    def divide_probabilities(steps: Steps) -> Steps:
        table = select_columns(log, name, steps)
        if log.actions[-1] is None:  # a row with no action may leave the probability out
            column = table.column(name)
            is_idle = column.is_null() & pl.Series(steps.action == len(log.actions) - 1)
            table = replace(table, frame=column.cast(pl.String).set(is_idle, "1").to_frame())
        target = numbers(table, name)
        table.refuse(
            pl.Series((target < 0) | (target > 1 + 1e-9)),
            table.column(name),
            "{} is not a probability",
        )
        with np.errstate(divide="ignore"):
            return steps._replace(probability=steps.probability / target)

    return log.transform(divide_probabilities, log.empty)


def add_history(log: TransitionTable, memory: int) -> TransitionTable:
    """The table whose state is the last `memory` states, padded with None, the present one last."""
    limits.require_within(memory, limits.MEMORY, "states to remember")
    if memory == 1:
        return log
    if log.metadata.is_loose:
        raise InputError("memory= needs episodes; loose transitions have no earlier states")
    steps, empty = log.steps, log.empty
    age = steps.ages()
    past = [np.where(age >= back, np.roll(steps.state, back), -1) for back in range(memory)][::-1]
    cuts = np.flatnonzero(steps.last & (steps.following >= 0))
    starts = NO_INTS if empty is None else empty.state[empty.following != ENDED]
    columns = zip(
        past, [*past[1:], steps.following], [*[0 * starts - 1] * (memory - 1), starts], strict=True
    )
    codes, histories = distinct(
        pl.DataFrame(
            [np.concatenate([now, then[cuts], first]) for now, then, first in columns], orient="col"
        )
    )
    order = np.lexsort(histories.to_numpy().T)
    state, truncated_at, started_at = np.split(
        np.argsort(order).astype(np.int32)[codes], [len(age), len(age) + len(cuts)]
    )
    labels = [*log.states, None]
    names = [*(f"back_{back}" for back in range(memory - 1, 0, -1)), "now"]
    rows = histories[order]
    states = ListLabels("state", [tuple(labels[s] for s in row) for row in rows.rows()], names)
    following = np.where(steps.following < 0, steps.following, np.roll(state, -1))
    following[cuts] = truncated_at
    steps = steps._replace(state=state, following=following, arrival=NO_INTS)
    if empty is not None:
        empty = empty._replace(state=empty.state.copy())
        empty.state[empty.following != ENDED] = started_at
    goal = None if log.goal is None else log.goal[rows[:, -1].to_numpy()]
    metadata = replace(
        log.metadata,
        states=states,
        places=states,
        layout=None,
        has_terminal_states=False,
        goal=goal,
    )
    table = TransitionTable(steps, metadata, empty, (steps, log.imputation), log.totals)
    table.recorded = log.recorded or log
    return table


class Segments:
    """A log's episodes, sorted by the values of some columns. Each segment is made on demand."""

    def __init__(self, log: TransitionTable, names: str | Sequence[str]) -> None:
        self._log = log
        self._state_places = log.places.positions_of(log.states)
        steps = log.written.with_rows()._replace(arrival=log.find_arrivals(log.written))
        parts = [steps] if log.empty is None else [steps, log.empty]
        tables = [select_columns(log, names, part) for part in parts]
        frame = pl.concat(
            [t.frame.select(t.columns(names)) for t in tables], how="vertical_relaxed"
        )
        rows = np.concatenate([np.arange(len(t)) if t.kept is None else t.kept for t in tables])
        codes, labels = encode_groups(replace(tables[0], frame=frame, kept=rows), frame.columns)
        limits.require_within(labels.height, limits.SEGMENTS, "segments")
        self.names = tuple(labels.columns)
        self.keys: list[Any] = labels.rows() if labels.width > 1 else labels[:, 0].to_list()
        codes, empty_codes = np.split(codes, [len(steps.last)])
        if len(changes := np.flatnonzero((codes[1:] != codes[:-1]) & ~steps.last[:-1])):
            one, other = (self.keys[code] for code in codes[changes[0] : changes[0] + 2])
            raise InputError(
                f"by= needs one value for each episode, and one has both {one!r} and {other!r}"
            )
        self._steps = steps if len(steps.unit) else steps._replace(unit=owners(steps.bounds()))
        self._rows, self._empty_rows = (self._split_rows(part) for part in (codes, empty_codes))

    def _split_rows(self, codes: Ints) -> list[Ints]:
        counts = np.bincount(codes, minlength=len(self.keys))
        return np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """The index and the key of each segment that has a step."""
        return ((index, key) for index, key in enumerate(self.keys) if len(self._rows[index]))

    def build_table(self, index: int) -> tuple[TransitionTable, Ints, Ints]:
        """The segment over its own states alone, and the log's indices of its states and places."""
        log = self._log
        steps = self._steps.part(self._rows[index])
        empty = log.empty and log.empty.part(self._empty_rows[index])
        starts = NO_INTS if empty is None else empty.state[empty.following != ENDED]
        used = sorted_distinct(
            np.concatenate([steps.state, steps.following[steps.following >= 0], starts])
        )
        arrival = steps.arrival
        places = sorted_distinct(
            np.concatenate(
                [
                    self._state_places[used],
                    arrival[arrival >= 0],
                    NO_INTS if empty is None else empty.arrival,
                ]
            )
        )

        def renumber(codes: Ints, kept: Ints) -> Ints:
            return np.where(codes < 0, codes, np.searchsorted(kept, codes)).astype(np.int32)

        steps = steps._replace(
            state=renumber(steps.state, used),
            following=renumber(steps.following, used),
            arrival=renumber(arrival, places),
        )
        if empty is not None:
            empty = empty._replace(
                state=renumber(empty.state, used), arrival=renumber(empty.arrival, places)
            )
        states = _select_labels(log.states, used)
        metadata = replace(
            log.metadata,
            states=states,
            places=_select_labels(log.places, places),
            layout=None,
            has_terminal_states=False,
        )
        return TransitionTable(steps, metadata, empty), used, places


def _select_labels(labels: Labels, indices: Ints) -> Labels:
    if isinstance(labels, FrameLabels):
        return FrameLabels(labels.kind, labels.rows(indices))
    return ListLabels(labels.kind, [labels[index] for index in indices.tolist()], labels.names)
