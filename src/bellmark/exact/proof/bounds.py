"""The checkers: from proposed values to proven bounds. docs/proofs.md gives the arguments.

Each takes plain arrays, works out its own residuals, and answers for whatever it is given.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_INTS, ROUNDOFF, Flags, Floats, Ints, largest
from bellmark.core.compile import kernel, u64
from bellmark.core.threads import over_range
from bellmark.exact.proof.advantage import compute_two_advantages
from bellmark.exact.proof.bellman import Bellman
from bellmark.exact.proof.end_components import end_components
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.rounding import UP
from bellmark.model.dynamics import Dynamics


class Answer(NamedTuple):
    """The optimum, and what `choice` earns, lie within each state's error of `values`."""

    values: Floats
    choice: Ints
    bound: float  # the largest error
    by_state: Floats | None = None  # None if `bound` is all that is known

    @classmethod
    def of(cls, values: Floats, choice: Ints, error: Floats) -> Answer:
        return cls(values, choice, float(error.max()), error)

    @property
    def error(self) -> Floats:
        if self.by_state is not None:
            return self.by_state
        return np.where(np.append(self.choice >= 0, False), self.bound, 0.0)

    def lifted(self, lift: Callable[[Floats, Ints], tuple[Floats, Ints]], group: Ints) -> Answer:
        """For the problem of which this one's is a quotient."""
        return Answer(*lift(self.values, self.choice), self.bound, self.error[group])


def unproven(values: Floats, choice: Ints) -> Answer:
    return Answer(values, choice, math.inf)


def span_bounds(bellman: Bellman, values: Floats, choice: Ints, enough: float = 0.0) -> Answer:
    """MacQueen's bounds, for a discount below 1: v* lies in v + [low, high] / (1 - discount).

    The values stay as they are if their bound is `enough`; otherwise they move to the middle.
    """
    values, choice, sweep = bellman.checked(values, choice)
    discount = bellman.discount
    noise = sweep.rounding + bellman.reward_error
    low, high = (sweep.low - noise) / (1 - discount), (sweep.high + noise) / (1 - discount)
    if not high - low < math.inf:
        return unproven(values, choice)
    if (bound := max(high, -low) * UP) <= enough:
        return Answer(values, choice, bound)
    values = values.copy()
    values[:-1][choice >= 0] += (low + high) / 2
    bound = (high - low) / 2 + 8 * ROUNDOFF * (bound + largest(values))
    return Answer(values, choice, bound * UP)


@kernel
def _hold(
    begin: int,
    stop: int,
    dynamics: Dynamics,
    reward_error: Floats,
    discount: float,
    must_end: bool,
    values: Floats,
    error: Floats,
    choice: Ints,
    idle: Flags,
) -> float:
    """The largest residual under `choice`, or infinity if an inequality fails.

    `idle` marks the pairs that change nothing, and would break a bound if taken for ever.
    """
    residual = 0.0
    holds = True
    for state in range(u64(begin), u64(stop)):
        first, last = dynamics.first_pair[state], dynamics.first_pair[state + u64(1)]
        own, slack = values[state], error[state]
        chosen = choice[state] if len(choice) else -1
        if first == last:
            holds &= own == 0 and slack == 0 and chosen == -1
        elif len(choice):
            holds &= first <= chosen < last
        holds &= abs(own) + abs(slack) < np.inf
        for pair in range(first, last):
            gain, growth, noise = compute_two_advantages(
                dynamics, reward_error, pair, discount, own, values, slack, error
            )
            if noise == 0:
                idle[pair] = pair == chosen if must_end else own < -slack
                idle[pair] |= pair == chosen and own > slack
            elif pair == chosen:
                holds &= abs(gain) + growth + noise < 0
                residual = max(residual, abs(gain))
            else:
                holds &= gain + growth + noise < 0
    return residual if holds else np.inf


def residual_if_proven(problem: Problem, values: Floats, error: Floats, choice: Ints) -> float:
    """The largest residual, if the inductive bounds hold; otherwise infinity."""
    d = problem.dynamics
    if values[d.n_states] != 0 or error[d.n_states] != 0:
        return math.inf
    idle = np.zeros(len(d.row), bool)
    given = d, problem.reward_error, problem.discount, problem.must_end, values, error, choice
    residual = max(over_range(_hold, d.n_states, d.unshared_size, *given, idle))
    if residual < math.inf and problem.discount == 1 and idle.any():
        return math.inf if end_components(problem.graph, idle)[1].any() else residual
    return residual


def inductive_bounds(problem: Problem, values: Floats, choice: Ints, error: Floats) -> Answer:
    """Proves `error` if every pair lowers U = v + error, and each chosen one raises L = v - error.

    That holds at any discount. At discount 1 it also shows that no loop gains, and that the chosen
    ones end or are free, so it asks nothing of the graph.
    """
    if residual_if_proven(problem, values, error, choice) == math.inf:
        return unproven(values, choice)
    return Answer.of(values, choice, error)


def under_ceiling(
    problem: Problem, values: Floats, choice: Ints, error: Floats, ceiling: Floats
) -> Answer:
    """The same from two witnesses: `error` for the chosen policy alone, and any U with TU <= U."""
    first = problem.dynamics.first_pair
    is_own = np.where(
        first[:-1] < first[1:], (first[:-1] <= choice) & (choice < first[1:]), choice < 0
    )
    if not is_own.all() or choice.min() < -1:
        return unproven(values, choice)
    chain = problem.following(choice)
    earned = inductive_bounds(chain, values, chain.dynamics.first_choices(), error)
    above = residual_if_proven(problem, ceiling, np.zeros(len(values)), NO_INTS)
    if not earned.bound + above < math.inf:
        return unproven(values, choice)
    return Answer.of(values, choice, np.maximum(error, (ceiling - values) * UP))


def corrected(base: Floats, correction: Answer) -> Answer:
    """`base` plus the answer to its residual problem."""
    values = base + correction.values
    if not correction.bound < math.inf:
        return unproven(values, correction.choice)
    return Answer.of(values, correction.choice, (correction.error + ROUNDOFF * np.abs(values)) * UP)


def between(lower: Floats, upper: Floats, choice: Ints) -> Answer:
    """The middle of two bounds, each of which may have been rounded once."""
    values = (lower + upper) / 2
    error = ((upper - lower) / 2 + 2 * ROUNDOFF * (np.abs(lower) + np.abs(upper))) * UP
    return Answer.of(values, choice, error) if error.max() < math.inf else unproven(values, choice)


def select_tighter(first: Answer, second: Answer) -> Answer:
    """Of two answers to one problem: state by state if they have the same policy."""
    if not np.array_equal(first.choice, second.choice):
        return second if second.bound < first.bound else first
    values = np.where(second.error < first.error, second.values, first.values)
    return Answer.of(values, first.choice, np.minimum(first.error, second.error))


def widened(answer: Answer, error: Floats | float) -> Answer:
    """For a problem whose values may differ from this one's by `error`."""
    return Answer.of(answer.values, answer.choice, (answer.error + error) * UP)


def limits_of(values: Floats, error: Floats) -> tuple[Floats, Floats]:
    """values - error and values + error, rounded outward. Infinite values are exact."""
    error = np.where(np.isfinite(values), error, 0.0)
    lower = np.where(error > 0, np.nextafter(values - error, -np.inf), values)
    return lower, np.where(error > 0, np.nextafter(values + error, np.inf), values)


def unscaled_error[Error: (float, Floats)](error: Error, scale: float) -> Error:
    """For values that are divided by a power of two, and may underflow."""
    return error / abs(scale) + 5e-324 * (abs(scale) > 1)


def at_start(start: Floats, values: Floats, error: Floats) -> tuple[float, float]:
    """Limits on the mean of the values over a start."""
    used = np.flatnonzero(start)
    terms = start[used] * values[used]
    if not np.isfinite(terms).all():
        return float(terms.sum()), float(terms.sum())
    doubt = math.fsum(start[used] * error[used]) + 4 * ROUNDOFF * math.fsum(np.abs(terms))
    return math.fsum(terms) - doubt * UP, math.fsum(terms) + doubt * UP
