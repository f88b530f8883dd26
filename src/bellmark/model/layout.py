"""Which actions each state has. A pair is a state with one of its actions."""

from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core import limits, memory
from bellmark.core.arrays import Flags, Floats, Ints, offsets, owners
from bellmark.core.compile import kernel
from bellmark.core.errors import LimitError, UnknownLabelError
from bellmark.model.alignment.arrays import align_numbers
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.kinds import columns_at


@kernel
def _search_pairs(
    first_pair: Ints, pair_action: Ints, states: Ints, actions: Ints, pairs: Ints
) -> None:
    for i in range(len(states)):
        pairs[i] = -1
        if states[i] >= 0:
            low, high = first_pair[states[i]], first_pair[states[i] + 1]
            usual = low + actions[i]  # where it is if the state has all the earlier actions
            if low <= usual < high and pair_action[usual] == actions[i]:
                pairs[i] = usual
                continue
            while low < high:
                middle = low + (high - low) // 2
                if pair_action[middle] == actions[i]:
                    pairs[i] = middle
                    break
                if pair_action[middle] < actions[i]:
                    low = middle + 1
                else:
                    high = middle


@dataclass(frozen=True)
class _CyclicActions:
    """Computes `pair_action` for a layout with too many pairs to list."""

    action_count: int
    pair_count: int

    def __len__(self) -> int:
        return self.pair_count

    def __getitem__(self, pairs: Any) -> Any:
        if isinstance(pairs, slice):
            pairs = np.arange(*pairs.indices(self.pair_count))
        return (np.asarray(pairs) % self.action_count).astype(np.int32)

    take = __getitem__

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _create_pair_limit_error(self.pair_count)


def _create_pair_limit_error(pair_count: int) -> LimitError:
    return LimitError(
        f"this requires an array over all {pair_count:,} state-action pairs, and the limit is "
        f"{limits.LISTED_PAIRS:,}; such a model has values, bounds and deterministic policies only"
    )


@dataclass(frozen=True, eq=False)
class Layout:
    """Pairs are sorted by state and then by action. A state without pairs is terminal."""

    states: Labels
    actions: Labels
    first_pair: Ints
    pair_action: Ints
    picture: Any = None  # how to draw the states, if the source knows
    numbers: Layout | None = None  # of a model's environment: the model, whose labels it numbers

    @classmethod
    def full(
        cls, states: Labels, actions: Labels, picture: Any = None, is_implicit: bool = False
    ) -> Layout:
        """Every action in every state. An implicit model's pair indices may need 64 bits."""
        n, width = len(states), len(actions)
        if is_implicit and n * width > limits.LISTED_PAIRS:
            limits.require_within(n * width, limits.UNSTORED_OUTCOMES, "state-action pairs")
            cyclic: Any = _CyclicActions(width, n * width)
            return cls(states, actions, np.arange(0, n * width + 1, width), cyclic, picture)
        limits.require_within(n * width, limits.LISTED_PAIRS, "state-action pairs")
        memory.require(4 * n * (width + 1), "the list of states and actions")
        pair_action = np.empty((n, width), np.int32)
        pair_action[:] = np.arange(width, dtype=np.int32)
        first = np.arange(0, n * width + 1, width, dtype=np.int32)
        return cls(states, actions, first, pair_action.ravel(), picture)

    @classmethod
    def of_pairs(cls, states: Labels, actions: Labels, state_of: Ints, action_of: Ints) -> Layout:
        first = offsets(np.bincount(state_of, minlength=len(states)))
        return cls(states, actions, first, action_of.astype(np.int32))

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get nothing that they can work out, which in a large model is nearly all."""
        if self.is_full and self.numbers is None:
            return Layout.full, (self.states, self.actions, self.picture, not self.is_listed)
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def n_pairs(self) -> int:
        return len(self.pair_action)

    @property
    def is_full(self) -> bool:
        return self.n_pairs == len(self.states) * len(self.actions)

    @property
    def is_listed(self) -> bool:
        """Whether arrays over all pairs can exist."""
        return not isinstance(self.pair_action, _CyclicActions)

    def require_listed(self) -> None:
        if not self.is_listed:
            raise _create_pair_limit_error(self.n_pairs)

    def states_of(self, pairs: Ints) -> Ints:
        """Like `pair_state[pairs]`, without a table of every pair."""
        first = self.first_pair
        return (first.searchsorted(np.asarray(pairs, first.dtype), "right") - 1).astype(np.int32)

    @cached_property
    def pair_state(self) -> Ints:
        self.require_listed()
        return owners(self.first_pair)

    @cached_property
    def terminal(self) -> Flags:
        return self.first_pair[1:] == self.first_pair[:-1]

    @cached_property
    def has_terminal_states(self) -> bool:
        return bool(self.terminal.any())

    @cached_property
    def only_pairs(self) -> Ints | None:
        """Each state's pair, or -1, if no state has a choice."""
        if self.n_pairs != np.count_nonzero(~self.terminal):
            return None
        return np.where(self.terminal, np.int32(-1), self.first_pair[:-1])

    def pairs_in(self, state: int) -> range:
        return range(self.first_pair[state], self.first_pair[state + 1])

    def pairs_of(self, states: Ints, actions: Ints) -> Ints:
        """The pair of each state and action, or -1."""
        if not self.is_listed:
            is_known = (np.asarray(states) >= 0) & (np.asarray(actions) >= 0)
            return np.where(is_known, self.first_pair[states] + actions, -1)
        pairs = np.empty(len(states), np.int32)
        states, actions = (np.array(codes, np.int32) for codes in (states, actions))
        _search_pairs(self.first_pair, self.pair_action, states, actions, pairs)
        return pairs

    def pair(self, state: Any, action: Any) -> int:
        pairs = self.pairs_in(self.states.index(state))
        code = self.actions.index(action)
        pair = pairs.start + int(self.pair_action[pairs.start : pairs.stop].searchsorted(code))
        if pair not in pairs or self.pair_action[pair] != code:
            raise UnknownLabelError(f"state {state!r} has no action {action!r}")
        return pair

    def best_pairs(self, score: Floats, tie_break: Floats) -> Ints:
        """The highest-scoring pair of each state that has any."""
        starts = self.first_pair[:-1][~self.terminal]
        counts = np.diff(starts, append=self.n_pairs)
        is_best = np.ones(self.n_pairs, bool)
        for key in (score, tie_break):
            key = np.where(is_best & ~np.isnan(key), key, -np.inf)
            is_best &= key == np.repeat(np.maximum.reduceat(key, starts), counts)
        best = np.flatnonzero(is_best)
        return best[best.searchsorted(starts)]

    def action_label(self, pair: int) -> Any:
        return self.actions.label(int(self.pair_action[pair]))

    def place(self, pair: int) -> str:
        (state,) = self.states_of(np.array([pair]))
        action = self.pair_action[pair]
        return f"state {self.states.text(state)}, action {self.actions.text(action)}"

    def dense(self, per_pair: Any, fill: Any) -> Any:
        shape = len(self.states), len(self.actions)
        limits.require_within(shape[0] * shape[1], limits.DENSE_CELLS, "cells", "use to_frame()")
        table = np.full(shape, fill, np.result_type(per_pair, fill))
        table[self.pair_state, self.pair_action] = per_pair
        return table

    def action_column(self, pairs: Ints) -> pl.Series:
        """The action of each pair, and null for -1."""
        return columns_at(self.actions, np.where(pairs < 0, -1, self.pair_action[pairs]), "action")[
            0
        ]

    def per_state(self, name: str, given: Any) -> Floats:
        """A finite number for each state, from an array, a function or a labelled object."""
        return align_numbers(name, given, self.states)


def joint_layout(layouts: list[Layout]) -> Layout:
    """One that has every pair of them all."""
    first = layouts[0]
    if all(
        one is first or (one.states == first.states and one.n_pairs == first.n_pairs)
        for one in layouts
    ):
        return first

    def joint(many: list[Labels]) -> Labels:
        labels = list(dict.fromkeys(label for one in many for label in one))
        with suppress(TypeError):
            labels = sorted(labels)
        return ListLabels(many[0].kind, labels, many[0].names)

    states, actions = (
        joint([one.states for one in layouts]),
        joint([one.actions for one in layouts]),
    )
    keys = [
        states.positions_of(one.states)[one.pair_state].astype(np.int64) * len(actions)
        + actions.positions_of(one.actions)[one.pair_action]
        for one in layouts
    ]
    return Layout.of_pairs(
        states, actions, *np.divmod(np.unique(np.concatenate(keys)), len(actions))
    )


@dataclass(frozen=True, eq=False)
class _Stacked(Layout):
    steps: int = 1

    @property
    def n_pairs(self) -> int:
        return self.steps * len(self.pair_action)

    def place(self, pair: int) -> str:
        step, pair = divmod(int(pair), len(self.pair_action))
        return f"step {step}, {super().place(pair)}"


def stacked(layout: Layout, steps: int) -> Layout:
    """For checking a model that changes by step: the pairs of one step after another's."""
    if not steps:
        return layout
    limits.require_within(steps * layout.n_pairs, limits.TRANSITIONS, "pairs over all steps")
    return _Stacked(
        layout.states, layout.actions, layout.first_pair, layout.pair_action, steps=steps
    )
