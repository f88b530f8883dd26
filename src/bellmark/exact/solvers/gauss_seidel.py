"""Gauss-Seidel sweeps, which carry a value across many states at once when their order suits.

Self-loops are eliminated: a pair is taken again and again until it leaves its state.
"""

import math
from copy import copy
from functools import cached_property

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Floats, Ints
from bellmark.core.compile import inline, kernel, u64
from bellmark.core.threads import interruptibly, over_range
from bellmark.exact.proof.pair_values import pair_value
from bellmark.exact.solvers.base import Iterate
from bellmark.linalg.work_counter import WorkCounter
from bellmark.model.dynamics import Dynamics, outcomes_of


@kernel
def count_repeats(begin: int, stop: int, dynamics: Dynamics, discount: float, out: Floats) -> None:
    for state in range(begin, stop):
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + 1]):
            moving = 0.0
            for k in outcomes_of(dynamics, pair):
                moving += dynamics.probability[k] if dynamics.target[k] != state else 0.0
            leaving = 1 - discount + discount * moving
            out[pair] = 1 / leaving if leaving > 0 else np.nan


@inline
def update_state(
    dynamics: Dynamics,
    discount: float,
    repeats: Floats,
    margin: float,
    values: Floats,
    choice: Ints,
    state: int,
) -> None:
    pair, last = u64(dynamics.first_pair[state]), u64(dynamics.first_pair[state + u64(1)])
    before = values[state]
    held = u64(choice[state])
    if len(repeats):
        values[state] = 0.0  # which takes the loops out of the sums
    best = -np.inf
    leader = held
    kept = -np.inf
    while pair < last:
        value = pair_value(dynamics, pair, discount, values, None)
        value *= repeats[pair] if len(repeats) else 1.0
        leader = pair if value > best else leader
        best = value if value > best else best
        kept = value if pair == held else kept
        pair += u64(1)
    choice[state] = held if best <= kept + margin else leader
    values[state] = best if best > -np.inf else before


@kernel
def _relax(
    dynamics: Dynamics,
    discount: float,
    repeats: Floats,
    margin: float,
    backward: bool,
    values: Floats,
    choice: Ints,
) -> None:
    for step in range(len(choice)):
        state = u64(len(choice) - 1 - step if backward else step)
        update_state(dynamics, discount, repeats, margin, values, choice, state)


@kernel
def _keep_better(values: Floats, choice: Ints, other_values: Floats, other_choice: Ints) -> None:
    for state in range(len(choice)):
        is_better = other_values[state] > values[state]
        choice[state] = other_choice[state] if is_better else choice[state]
        values[state] = other_values[state] if is_better else values[state]


def relax(
    iterate: Iterate, repeats: Floats = NO_FLOATS, margin: float = 0.0, backward: bool = False
) -> None:
    """A Gauss-Seidel sweep over all actions. With `repeats`, each is taken until it leaves."""
    d = iterate.problem.dynamics
    given = d, iterate.problem.discount, repeats, margin, backward
    interruptibly(_relax, d.size // 8, *given, iterate.values, iterate.choice)


class Relaxation:
    """Improves an iterate's choices and values, from below."""

    def __init__(self, iterate: Iterate, counter: WorkCounter) -> None:
        self._iterate = iterate
        self._counter = counter
        problem = iterate.problem
        # The more actions there are, the dearer a sweep of them all is beside solves of one policy.
        actions = len(problem.dynamics.row) / problem.n_states
        self.pays_after = max(actions / 2 - 3, 0.0) ** 1.5 if problem.has_choices else math.inf
        """How many rounds of policy iteration to try without it."""

    @cached_property
    def _repeats(self) -> Floats:
        """The discounted number of times that each pair is taken until it leaves its state."""
        d, discount = self._iterate.problem.dynamics, self._iterate.problem.discount
        repeats = np.empty(len(d.row))
        over_range(count_repeats, d.n_states, d.size, d, discount, repeats)
        return repeats

    def forward(self, margin: float) -> None:
        relax(self._iterate, self._repeats, margin)
        self._counter.charge(self._iterate.problem.dynamics.unshared_size)

    def to_and_fro(self, margin: float) -> None:
        relax(self._iterate, self._repeats, margin, backward=True)
        self._counter.charge(self._iterate.problem.dynamics.unshared_size)
        self.forward(margin)

    def both_ways(self, margin: float) -> None:
        """Sweep forward and backward side by side. Both raise values, so the higher is nearer."""
        iterate, repeats = self._iterate, self._repeats
        other = copy(iterate)
        other.values = iterate.values.copy()
        other.choice = iterate.choice.copy()

        def sweep(begin: int, stop: int) -> None:
            for way in range(begin, stop):
                relax(other if way else iterate, repeats, margin, backward=way == 1)

        over_range(sweep, 2, iterate.problem.dynamics.size)
        _keep_better(iterate.values, iterate.choice, other.values, other.choice)
        self._counter.charge(2 * iterate.problem.dynamics.unshared_size)
