"""The one numeric form of a model: states point to pairs, pairs to rows, rows to outcomes.

Pairs with the same outcomes may share a row. An outcome that ends the episode has the target n,
one past the last state, so that a vector of n + 1 values with a final 0 needs no special case.
"""

from typing import NamedTuple

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import NO_INTS, Floats, Ints, offsets, spans
from bellmark.core.compile import i64, inline, kernel, prefetch, u32, u64
from bellmark.core.threads import over_range

_LOOKAHEAD = 12


class Dynamics(NamedTuple):
    first_pair: Ints  # by state
    row: Ints  # by pair
    reward: Floats  # by pair, in expectation
    first_outcome: Ints  # by row
    target: Ints  # by outcome
    probability: Floats  # by outcome, never zero

    @property
    def n_states(self) -> int:
        return len(self.first_pair) - 1

    @property
    def size(self) -> int:
        """The array entries that one backup reads."""
        return len(self.row) + len(self.target)

    @property
    def unshared_size(self) -> int:
        """About the size, if each pair had a row of its own."""
        rows = max(len(self.first_outcome) - 1, 1)
        return len(self.row) + len(self.row) * len(self.target) // rows

    def first_choices(self) -> Ints:
        """Each state's first pair, or -1."""
        first = self.first_pair
        return np.where(first[1:] > first[:-1], first[:-1], np.int32(-1))

    def outcomes(self, pairs: Ints) -> tuple[Ints, Ints]:
        """Offsets by pair, and the positions of those pairs' outcomes."""
        return spans(self.first_outcome, self.row[pairs])

    def pairs_at(self, step: int) -> slice:
        """Where a model changes by step, `row` and `reward` hold one step after another."""
        pairs = int(self.first_pair[-1])
        return slice(step * pairs, (step + 1) * pairs)

    def at(self, step: int) -> Dynamics:
        pairs = self.pairs_at(step)
        return self._replace(row=self.row[pairs], reward=self.reward[pairs])

    def mixed(self, weights: Floats) -> tuple[Ints, Ints, Floats]:
        """Offsets by state, targets and chances, when each pair is taken with a given chance."""
        first = np.empty(len(self.first_pair), np.int32)
        size = _measure_mixture(self, weights, first)
        limits.require_within(size, limits.TRANSITIONS, "transitions of the policy")
        target, probability = np.empty(size, np.int32), np.empty(size)
        _mix(self, weights, target, probability)
        return first, target, probability

    def compact(self, rename: Ints = NO_INTS) -> Dynamics:
        """Only the rows in use, in pair order unless many are shared, with targets renamed."""
        if len(self.first_outcome) > len(self.row):
            rows = self.row
            row = np.arange(len(self.row), dtype=np.int32)
        else:
            used = np.zeros(len(self.first_outcome) - 1, bool)
            used[self.row] = True
            rows = np.flatnonzero(used).astype(np.int32)
            row = offsets(used).take(self.row)
        first = np.zeros(len(rows) + 1, np.int32)
        size = _measure_rows(self, rows, first)
        target, probability = np.empty(size, np.int32), np.empty(size)
        compacted = Dynamics(self.first_pair, row, self.reward, first, target, probability)
        over_range(_copy_rows, len(rows), size, self, rows, rename, compacted)
        return compacted


@inline
def outcomes_of(dynamics: Dynamics, pair: int) -> range:
    row = u64(u32(dynamics.row[u32(pair)]))
    return range(u64(dynamics.first_outcome[row]), u64(dynamics.first_outcome[row + u64(1)]))


@kernel
def _measure_rows(old: Dynamics, rows: Ints, first: Ints) -> int:
    size = 0
    for i in range(len(rows)):
        size += old.first_outcome[rows[i] + 1] - old.first_outcome[rows[i]]
        first[i + 1] = size
    return size


@kernel
def _copy_rows(
    begin: int, stop: int, old: Dynamics, rows: Ints, rename: Ints, new: Dynamics
) -> None:
    for i in range(begin, stop):
        soon = rows[min(i + _LOOKAHEAD, stop - 1)]
        for edge in (i64(old.first_outcome[soon]), old.first_outcome[soon + 1] - 1):
            prefetch(old.target, edge)
            prefetch(old.probability, edge)
        k = u64(old.first_outcome[rows[i]])
        for at in range(u64(new.first_outcome[i]), u64(new.first_outcome[i + 1])):
            new.target[at] = rename[u32(old.target[k])] if len(rename) else old.target[k]
            new.probability[at] = old.probability[k]
            k += u64(1)


@kernel
def _measure_mixture(d: Dynamics, weights: Floats, first: Ints) -> int:
    size = first[0] = 0
    for state in range(len(first) - 1):
        for pair in range(d.first_pair[state], d.first_pair[state + 1]):
            row = d.row[pair]
            size += d.first_outcome[row + 1] - d.first_outcome[row] if weights[pair] else 0
        first[state + 1] = size
    return size


@kernel
def _mix(d: Dynamics, weights: Floats, target: Ints, probability: Floats) -> None:
    at = 0
    for pair in range(len(weights)):
        if weights[pair]:
            for k in outcomes_of(d, pair):
                target[at] = d.target[k]
                probability[at] = d.probability[k] * weights[pair]
                at += 1
