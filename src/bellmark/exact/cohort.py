"""Follows a policy through a fixed number of decisions, forward from the start and backward.

Only `compute_distribution` keeps more than a few vectors over the states.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bellmark.core import limits, memory, progress
from bellmark.core.arrays import Floats, Ints, offsets
from bellmark.core.compensated import add_product, two_sum
from bellmark.core.compile import kernel, u32, u64
from bellmark.core.errors import LimitError
from bellmark.model.policies.policy import Policy, StepPolicy, policy_at
from bellmark.model.tabular import Tabular

_CHUNK_WORK = 10_000_000  # outcomes between two opportunities to be interrupted
_OUTCOME_BYTES = 100
_NEGLIGIBLE = 1e-300  # smaller numbers become 0, because subnormal arithmetic is slow


class _Transitions(NamedTuple):
    """The outcomes of one decision, by state."""

    first: Ints
    target: Ints  # plus the number of states, if the episode ends on arriving
    probability: Floats  # from the state, under the policy
    reward: Floats


@kernel
def _advance(
    begin: int,
    stop: int,
    transitions: _Transitions,
    discount: float,
    mass: Floats,
    visits: Floats,
    distribution: Floats,
) -> None:
    """`mass[0]` has the running episodes by state, and the second half of `mass[1]` the ended."""
    first, target, probability, _ = transitions
    n = len(visits)
    now, later = mass[0], mass[1]
    for step in range(begin, stop):
        weight = math.pow(discount, step)
        for state in range(u64(n)):
            own = now[state]
            if own > _NEGLIGIBLE:
                visits[state] += weight * own
                for k in range(u64(first[state]), u64(first[state + u64(1)])):
                    later[u32(target[k])] += own * probability[k]
        for state in range(u64(n)):
            now[state] = later[state]
            later[state] = 0.0
        if len(distribution):
            for state in range(n):
                distribution[step + 1, state] = now[state] + later[n + state]


@kernel
def _back_up_lengths(begin: int, stop: int, transitions: _Transitions, lengths: Floats) -> None:
    """Row `step % 2` of `lengths` is that step's. Its second half stays 0, for ended episodes."""
    first, target, probability, _ = transitions
    for step in range(begin, stop, -1):
        now, later = lengths[step & 1], lengths[~step & 1]
        for state in range(u64(len(first) - 1)):
            total = 1.0 if first[state] < first[state + u64(1)] else 0.0
            for k in range(u64(first[state]), u64(first[state + u64(1)])):
                total += probability[k] * later[u32(target[k])]
            now[state] = total


@kernel
def _back_up_moments(
    begin: int, stop: int, transitions: _Transitions, discount: float, pivots: Ints, moments: Floats
) -> None:
    """`moments[step % 2, state]` has the mean as a double-double number, then the variance.

    Returns are taken relative to that of the state's likeliest outcome, in `pivots`, so that a
    rare outcome's effect is not lost in the rounding of the mean. Rows are stored discounted,
    except at step 0.
    """
    first, target, probability, reward = transitions
    for step in range(begin, stop, -1):
        now, later = moments[step & 1], moments[~step & 1]
        factor = discount if step else 1.0
        for state in range(u64(len(first) - 1)):
            if first[state] == first[state + u64(1)]:
                now[state, 0] = now[state, 1] = now[state, 2] = 0.0
                continue
            pivot = u64(pivots[state])
            base, base_low = two_sum(reward[pivot], later[u32(target[pivot]), 0])
            base_low += later[u32(target[pivot]), 1]
            shift = square = 0.0
            for k in range(u64(first[state]), u64(first[state + u64(1)])):
                row = u32(target[k])
                square += probability[k] * later[row, 2]
                if k != pivot:
                    high, low = two_sum(reward[k], later[row, 0])
                    difference = (high - base) + ((low + later[row, 1]) - base_low)
                    shift += probability[k] * difference
                    square += probability[k] * difference * difference
            high, low = two_sum(base, shift)
            high, low = two_sum(high, low + base_low)
            high, low = add_product(0.0, 0.0, factor, high, low)
            variance = factor * factor * (square - shift * shift)
            now[state, 0] = 0.0 if abs(high) < _NEGLIGIBLE else high
            now[state, 1] = 0.0 if abs(low) < _NEGLIGIBLE else low
            now[state, 2] = 0.0 if variance < _NEGLIGIBLE else variance


@kernel
def _find_pivots(transitions: _Transitions, pivots: Ints) -> None:
    first, _, probability, _ = transitions
    for state in range(len(pivots)):
        pivots[state] = first[state]
        for k in range(first[state], first[state + 1]):
            if probability[k] > probability[pivots[state]]:
                pivots[state] = k


class Cohort:
    def __init__(self, model: Tabular, policy: Policy, horizon: int, discount: float) -> None:
        limits.require_within(horizon, limits.HORIZON, "steps in the horizon")
        self._size = len(model.layout.states)
        self._model = model
        self._policy = policy
        self._horizon = horizon
        self._discount = discount
        is_stationary = not (model.horizon or isinstance(policy, StepPolicy))
        self._stationary = self._list_transitions(0) if is_stationary else None

    def _list_transitions(self, step: int) -> _Transitions:
        model = self._model.at(step)
        pairs, weights = policy_at(self._policy, step).taken()
        if model.function is None:
            outcome_count = np.diff(model.dynamics.first_outcome)[model.dynamics.row[pairs]].sum()
        else:
            outcome_count = len(pairs) * model.function.width
        memory.require(
            _OUTCOME_BYTES * (float(outcome_count) + self._size), "the policy's outcomes"
        )
        outcomes = model.outcome_columns(pairs)
        probability = outcomes.probability * weights[pairs.searchsorted(outcomes.pair)]
        state = model.layout.first_pair.searchsorted(outcomes.pair, "right") - 1
        return _Transitions(
            offsets(np.bincount(state, minlength=self._size)),
            (outcomes.arrival + self._size * outcomes.ended).astype(np.int32),
            probability,
            np.ascontiguousarray(outcomes.reward),
        )

    def _list_chunks(self, is_forward: bool) -> Iterator[tuple[range, _Transitions]]:
        """Runs of steps that have the same transitions, in the order of the pass."""
        stationary = self._stationary
        steps = range(self._horizon)[:: 1 if is_forward else -1]
        length = 1 + _CHUNK_WORK // (len(stationary.target) + self._size) if stationary else 1
        for begin in range(0, self._horizon, length):
            yield steps[begin : begin + length], stationary or self._list_transitions(steps[begin])
            progress.report("Following the cohort", begin / self._horizon)

    def _propagate(self, distribution: Floats) -> tuple[Floats, Floats]:
        n, start = self._size, self._model.start_or_uniform()
        mass, visits = np.zeros((2, 2 * n)), np.zeros(n)
        mass[0, :n] = start * ~self._model.layout.terminal
        mass[1, n:] = start * self._model.layout.terminal
        distribution[:1] = start
        for steps, transitions in self._list_chunks(is_forward=True):
            _advance(
                steps.start, steps.stop, transitions, self._discount, mass, visits, distribution
            )
        return visits, mass[1, n:]

    def compute_visits_and_endings(self) -> tuple[Floats, Floats]:
        """Discounted visits, and the probability of having ended in each state."""
        return self._propagate(np.empty((0, self._size)))

    def compute_distribution(self) -> Floats:
        """[step, state]: the probability of being there, or of having ended there."""
        cell_count = self._horizon * self._size
        advice = "visits, endings, episode_length and variance need no table of steps"
        limits.require_within(cell_count, limits.HORIZON_CELLS, "states times steps", advice)
        memory.require(24 * cell_count, "the distribution at every step", advice)  # with copies
        distribution = np.empty((self._horizon + 1, self._size))
        self._propagate(distribution)
        return distribution

    def compute_lengths(self) -> Floats:
        """The expected number of steps from each state at the first decision."""
        lengths = np.zeros((2, 2 * self._size))
        for steps, transitions in self._list_chunks(is_forward=False):
            _back_up_lengths(steps.start, steps.stop, transitions, lengths)
        return lengths[0, : self._size]

    def compute_moments(self) -> tuple[Floats, Floats]:
        """The return's mean, as two rows that sum to it, and its variance."""
        moments, pivots = np.zeros((2, 2 * self._size, 3)), np.empty(self._size, np.int32)
        for steps, transitions in self._list_chunks(is_forward=False):
            _find_pivots(transitions, pivots)
            _back_up_moments(steps.start, steps.stop, transitions, self._discount, pivots, moments)
        first = moments[0, : self._size].T.copy()
        if not np.isfinite(first).all():
            raise LimitError("the variances are too large for floating-point numbers")
        return first[:2], first[2]
