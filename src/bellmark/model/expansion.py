"""A model's compiled function, which makes the rows of any of its pairs on demand."""

import threading
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError

from bellmark.core import limits, progress
from bellmark.core.arrays import NO_FLOATS, NO_INTS, ROUNDOFF, Floats, Ints, owners
from bellmark.core.errors import BellmarkError, InputError, SimulatorError
from bellmark.core.text import label_text
from bellmark.core.threads import in_order
from bellmark.core.words import states_of
from bellmark.model import expansion_kernels as kernels
from bellmark.model.dynamics import Dynamics
from bellmark.model.layout import Layout
from bellmark.model.outcome_rows import OutcomeColumns, Rows, explain

BLOCK_OUTCOMES = 2_000_000  # calls of the function in a block; its rows then stay near the cache
_SAMPLE = 2000  # pairs

_spare = threading.local()


StateRun = tuple[int, int]  # the first of some states, and one past the last


class Selection(NamedTuple):
    """Some pairs of each state."""

    first_pair: Ints
    pairs: Ints | None = None  # None for all

    @classmethod
    def of(cls, layout: Layout, pairs: Ints) -> Selection:
        first = pairs.searchsorted(layout.first_pair.astype(pairs.dtype))
        return cls(first.astype(np.int32), pairs)

    def places(self, run: StateRun) -> slice:
        return slice(int(self.first_pair[run[0]]), int(self.first_pair[run[1]]))

    def sample(self) -> Ints:
        count = int(self.first_pair[-1])
        places = np.unique(np.random.default_rng(0).integers(count, size=min(_SAMPLE, 4 * count)))
        return places if self.pairs is None else self.pairs[places]

    def pairs_in(self, run: StateRun) -> Ints:
        places = self.places(run)
        if self.pairs is None:
            return np.arange(places.start, places.stop, dtype=self.first_pair.dtype)
        return self.pairs[places]


class Block(NamedTuple):
    """Merged rows, one for each of some pairs."""

    dynamics: Dynamics
    cancelled: Floats
    arrival: Ints
    longest: int  # the most outcomes of any pair, before they were merged

    @property
    def ends(self) -> bool:
        return self.arrival is not self.dynamics.target


def _append(whole: Any, at: int, part: Any) -> None:
    if at + len(part) > len(whole):
        whole.resize(at + len(part) + len(whole) // 10, refcheck=False)
    whole[at : at + len(part)] = part


def failure(place: str, error: Exception) -> BellmarkError:
    if isinstance(error, BellmarkError):
        return error
    if isinstance(error, NumbaError):
        return InputError(
            "the function does not compile for these states and actions. Each next state must "
            f"have the type of the first, and any fourth item must be True or False: {error}"
        )
    return SimulatorError(f"at {place}, the function raised {type(error).__name__}: {error}")


def inconstant(symptom: str = "answers differently when asked again") -> InputError:
    return InputError(
        f"the model's function {symptom}; it must list every outcome with its probability, and "
        "neither draw one nor read anything that changes"
    )


def outside(place: str, state: Any) -> InputError:
    return InputError(f"{place} leads to {label_text(state)}, which is outside the grid")


@dataclass(frozen=True, eq=False)
class Expansion:
    outcomes: Any
    example: Any  # a state, for its type
    space: kernels.Space
    layout: Layout
    actions: Any  # an array of their labels
    width: float = 1.0  # about how many outcomes a pair has

    def _room(self, pairs: int, outcomes: int) -> kernels.Room:
        room = getattr(_spare, "room", None)
        if room is None or len(room.first) <= pairs or len(room.target) < outcomes:
            outcomes = max(outcomes, pairs)
            numbers = np.empty(outcomes), np.empty(outcomes), np.empty(pairs)
            indices = np.zeros(pairs + 1, np.int32), np.empty(outcomes, np.int32)
            scratch = np.empty(kernels.RECENT, np.int64), np.empty(0), np.zeros(2, np.int64)
            room = kernels.Room(*indices, *numbers, *scratch)
            _spare.room = room if outcomes < 8 * BLOCK_OUTCOMES else None
        parts = len(self.example) if isinstance(self.example, tuple) else 1
        return room._replace(key=np.empty(parts, np.int64))

    def _expanded(self, pairs: Ints, states: Ints, merges: bool) -> tuple[kernels.Room, int]:
        n = len(self.layout.states)
        actions = self.actions.take(self.layout.pair_action.take(pairs))
        outcomes = int(1.2 * len(pairs) * self.width) + 1000
        while True:
            limits.require_within(outcomes, limits.TRANSITIONS, "outcomes to hold at once")
            room = self._room(len(pairs), outcomes)
            given = self.outcomes, self.example, self.space, n, states, actions, merges
            try:
                status = kernels.expand(*given, room)
            except Exception as error:
                raise failure(self.layout.place(pairs[room.cursor[0]]), error) from error
            if status == kernels.DONE:
                return room, int(room.first[len(pairs)])
            pair = pairs[room.cursor[0]]
            if status == kernels.OUTSIDE:
                raise outside(self.layout.place(pair), states_of(self.example, room.key[None])[0])
            if status == kernels.INVALID:
                explain(self.layout.place(pair), self.rows(np.array([pair])), 0, 2 * n)
            outcomes = 2 * len(room.target)

    def rows(self, pairs: Ints) -> Rows:
        """Every outcome, unchecked. An ending is a target plus the number of states."""
        room, size = self._expanded(pairs, self.layout.states_of(pairs), merges=False)
        columns = room.target, room.probability, room.reward
        return Rows(room.first[: len(pairs) + 1].copy(), *(x[:size].copy() for x in columns))

    def block(self, selection: Selection, run: StateRun) -> Block:
        """Checked rows for a run of states. The thread's next block overwrites them."""
        begin, stop = run
        pairs = selection.pairs_in(run)
        first_pair = selection.first_pair[begin : stop + 1] - selection.first_pair[begin]
        first_pair = first_pair.astype(np.int32, copy=False)
        room, size = self._expanded(pairs, owners(first_pair) + np.int32(begin), merges=True)
        count = len(pairs)
        n = len(self.layout.states)
        target = arrival = room.target[:size]
        if size and (self.layout.has_terminal_states or target.max() >= n):
            arrival = target % np.int32(n)
            target = np.where((target >= n) | self.layout.terminal[arrival], np.int32(n), target)
        rows = room.first[: count + 1], target, room.probability[:size]
        dynamics = Dynamics(
            first_pair, np.arange(count, dtype=np.int32), room.reward[:count], *rows
        )
        cancelled = room.cancelled[:count]
        cancelled = cancelled if cancelled.any() else NO_FLOATS
        return Block(dynamics, cancelled, arrival, int(room.cursor[1]))

    def runs(self, selection: Selection) -> list[StateRun]:
        """With about a block of outcomes each."""
        first = selection.first_pair
        marks = np.arange(0, first[-1], max(int(BLOCK_OUTCOMES / self.width), 1))
        edges = first.searchsorted(marks[1:].astype(first.dtype))
        return list(
            pairwise(np.unique([0, *edges[first[edges] < first[-1]], len(first) - 1]).tolist())
        )

    def size(self, selection: Selection) -> int:
        """About how many transitions are left after merging, from a sample."""
        count = int(selection.first_pair[-1])
        pairs = selection.sample()
        merged = self._expanded(pairs, self.layout.states_of(pairs), merges=True)[1]
        return count * merged // len(pairs)

    def joined(self, selection: Selection, task: str = "Building") -> Block:
        """All the blocks as one, which is the caller's to keep."""
        count = int(selection.first_pair[-1])
        room = int(1.15 * self.size(selection)) + 1000
        target = np.empty(room, np.int32)
        probability = np.empty(room)
        arrival = NO_INTS
        first = np.zeros(count + 1, np.int32)
        reward = np.empty(count)
        cancelled = np.zeros(count)
        runs = self.runs(selection)
        blocks = in_order(lambda run: deepcopy(self.block(selection, run)), runs)
        size = longest = 0
        for run, block in zip(runs, blocks, strict=True):
            d = block.dynamics
            places = selection.places(run)
            limits.require_within(size + len(d.target), limits.TRANSITIONS, "transitions")
            first[places.start : places.stop + 1] = d.first_outcome + size
            reward[places] = d.reward
            cancelled[places][: len(block.cancelled)] = block.cancelled
            if block.ends and not len(arrival):
                arrival = np.empty(len(target), np.int32)
                arrival[:size] = target[:size]
            if len(arrival):
                _append(arrival, size, block.arrival)
            _append(target, size, d.target)
            _append(probability, size, d.probability)
            size += len(d.target)
            longest = max(longest, block.longest)
            progress.report(task, places.stop / count)
        rows = np.arange(count, dtype=np.int32), reward, first, target[:size], probability[:size]
        whole = Dynamics(selection.first_pair, *rows)
        cancelled = cancelled if cancelled.any() else NO_FLOATS
        return Block(whole, cancelled, arrival[:size] if len(arrival) else whole.target, longest)

    def outcome_columns(self, pairs: Ints) -> OutcomeColumns:
        advice = "a model this large can be solved, simulated and looked up, but not listed"
        limits.require_within(
            int(len(pairs) * self.width), limits.LISTED_OUTCOMES, "outcomes", advice
        )
        first, target, probability, reward = self.rows(pairs)
        row = owners(first)
        n = len(self.layout.states)
        total = np.bincount(row, probability, len(pairs))
        is_odd = np.abs(total - 1) > np.diff(first) * ROUNDOFF
        if len(bad := np.flatnonzero(~(np.abs(total - 1) <= kernels.SUM_TOLERANCE))):
            explain(self.layout.place(pairs[bad[0]]), self.rows(pairs[bad[:1]]), 0, 2 * n)
        ended = (target >= n) | self.layout.terminal[target % n]
        chance = probability / np.where(is_odd, total, 1.0)[row]
        return OutcomeColumns(pairs[row], target % n, chance, reward, ended)
