"""The soft Bellman operator, (Tv)(s) = temperature * log sum_a exp(q(s, a) / temperature).

Like the maximum it is monotone, and adds discount * c when c is added to v, so the span bounds
apply. A stochastic policy's value includes `temperature` times its entropy at each step.
"""

import math

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, Ints
from bellmark.core.compile import inline, kernel
from bellmark.core.threads import over_range
from bellmark.exact.proof.advantage import advantages
from bellmark.exact.proof.bounds import Answer, unproven
from bellmark.exact.proof.max_operator import BackupArrays, Extremes, MaxOperator
from bellmark.exact.proof.pair_values import pair_value
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.rounding import UP, of_backup
from bellmark.model.dynamics import Dynamics

_EXP_WORK = 10  # in array entries read


@inline
def _reduce_softmax(
    scores: Floats, first: int, last: int, temperature: float
) -> tuple[float, int, float]:
    """Replace `scores[first:last]` by their softmax probabilities.

    Returns their soft maximum, the index of the greatest, and a bound on the rounding error.
    """
    best_pair = first
    for pair in range(first + 1, last):
        best_pair = best_pair if scores[pair] <= scores[best_pair] else pair
    best = scores[best_pair]
    remainder = sensitivity = 0.0
    for pair in range(first, last):
        exponent = max((scores[pair] - best) / temperature, -800.0)
        scores[pair] = math.exp(exponent)
        remainder += scores[pair] if pair != best_pair else 0.0
        sensitivity -= exponent * scores[pair]
    for pair in range(first, last):
        scores[pair] /= 1 + remainder
    bonus = temperature * math.log1p(remainder)
    size = (last - first + 8) * bonus + 4 * temperature * sensitivity / (1 + remainder)
    underflow = (last - first - 1) * 1e-322 * max(temperature, 1.0)
    return best + bonus, best_pair, ROUNDOFF * (2 * abs(best) + size) + underflow


@kernel
def _back_up_softly(
    begin: int,
    stop: int,
    dynamics: Dynamics,
    discount: float,
    temperature: float,
    values: Floats,
    state_values: Floats,
    by_row: Floats | None,
    choice: Ints,
    weights: Floats,
    out: Floats,
) -> Extremes:
    low = bottom = np.inf
    high = top = -np.inf
    changed = 0
    for state in range(begin, stop):
        first, last = dynamics.first_pair[state], dynamics.first_pair[state + 1]
        for pair in range(first, last):
            weights[pair] = pair_value(dynamics, pair, discount, values, by_row)
        value, best_pair = 0.0, -1
        if first < last:
            value, best_pair, _ = _reduce_softmax(weights, first, last, temperature)
        out[state] = value
        changed += best_pair != choice[state]
        choice[state] = best_pair
        change = value - state_values[state]
        low, high = min(low, change), max(high, change)
        bottom, top = min(bottom, value), max(top, value)
        if not abs(change) < np.inf or (first == last and change):
            high = np.inf
    return low, high, bottom, top, changed


@kernel
def _reduce_states(
    begin: int,
    stop: int,
    first_pair: Ints,
    temperature: float,
    scores: Floats,
    out: Floats,
    errors: Floats,
) -> None:
    for state in range(begin, stop):
        first, last = first_pair[state], first_pair[state + 1]
        out[state] = errors[state] = 0.0
        if first < last:
            out[state], _, errors[state] = _reduce_softmax(scores, first, last, temperature)


@kernel
def _bound_policy_scores(
    begin: int,
    stop: int,
    first_pair: Ints,
    temperature: float,
    scores: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    """A lower bound on sum_a w (score - temperature * log w), with w scaled to sum to exactly 1."""
    for state in range(begin, stop):
        first, last = first_pair[state], first_pair[state + 1]
        mode = first
        for pair in range(first, last):
            mode = pair if weights[pair] > weights[mode] else mode
        remainder = total = size = 0.0
        for pair in range(first, last):
            remainder += weights[pair] / weights[mode] if pair != mode else 0.0
        for pair in range(first, last):
            ratio = weights[pair] / weights[mode]
            if ratio > 0:
                entropy = temperature * (math.log1p(remainder) - math.log(ratio))
                total += ratio * (scores[pair] + entropy)
                size += ratio * (abs(scores[pair]) + entropy + temperature * (pair != mode))
        out[state] = (total - (2 * (last - first) + 12) * ROUNDOFF * size) / (1 + remainder)


class SoftmaxOperator(MaxOperator):
    """A backup writes the softmax policy to `weights`, and its likeliest pairs to `choice`."""

    work_per_pair = _EXP_WORK

    def __init__(self, temperature: float) -> None:
        self.temperature = temperature

    def allocate_weights(self, pair_count: int) -> Floats:
        return np.empty(pair_count)

    def back_up(
        self,
        begin: int,
        stop: int,
        problem: Problem,
        arrays: BackupArrays,
        margin: float = 0.0,
        ceiling: Floats | None = None,
        rise: float = 0.0,
    ) -> Extremes:
        d = problem.dynamics
        return _back_up_softly(begin, stop, d, problem.discount, self.temperature, *arrays)

    def bound_rounding(self, problem: Problem) -> float:
        """A pair's error counts by its weight, and weight times shortfall sums to at most the
        temperature times the entropy. Each exp and the log are allowed a few roundings."""
        first = problem.dynamics.first_pair
        action_count = max(int((first[1:] - first[:-1]).max()), 1)
        entropy = 2 * self.temperature * (1 + math.log(action_count))
        return of_backup(problem.widest + action_count + 4, entropy)

    def reduce_scores(self, problem: Problem, scores: Floats) -> tuple[Floats, Floats]:
        """Each state's soft maximum and its rounding error. `scores` becomes the probabilities."""
        out, errors = np.empty((2, problem.n_states))
        inputs = problem.dynamics.first_pair, self.temperature, scores
        over_range(_reduce_states, len(out), _EXP_WORK * len(scores), *inputs, out, errors)
        return out, errors

    def _bound_residuals(
        self, problem: Problem, gain: Floats, margin: Floats, weights: Floats
    ) -> Floats:
        """By state, the greater of two upper bounds: on the soft maximum of `gain + margin`, and
        on minus the value of `gain - margin` under `weights`."""
        margin = margin + 2 * ROUNDOFF * (np.abs(gain) + np.abs(margin))
        upper, rounding_error = self.reduce_scores(problem, gain + margin)
        lower = np.empty(len(upper))
        inputs = problem.dynamics.first_pair, self.temperature, gain - margin, weights
        over_range(_bound_policy_scores, len(lower), _EXP_WORK * len(gain), *inputs, lower)
        return np.maximum(upper + rounding_error, -lower)

    def propagate_errors(
        self, problem: Problem, arrays: BackupArrays, next_errors: Floats, errors: Floats
    ) -> None:
        n = problem.n_states
        gain, noise = advantages(problem, arrays.values, arrays.out)
        carried, more_noise = advantages(_zero_rewards(problem), next_errors, np.zeros(n))
        margin = carried + noise + more_noise
        errors[:n] = (
            np.maximum(self._bound_residuals(problem, gain, margin, arrays.weights), 0) * UP
        )

    def certify_errors(
        self, problem: Problem, values: Floats, errors: Floats, choice: Ints, weights: Floats
    ) -> Answer:
        """The inductive bounds, for a discount below 1: T(v + e) <= v + e, and the policy
        `weights`, followed by v - e, has a value of at least v - e."""
        gain, noise = advantages(problem, values)
        growth, more_noise = advantages(_zero_rewards(problem), errors)
        noise += more_noise
        residuals = self._bound_residuals(problem, gain, growth + noise * UP, weights)
        is_terminal = problem.graph.endings
        if (residuals <= 0).all() and not (values[is_terminal].any() or errors[is_terminal].any()):
            return Answer.of(values, choice, errors)
        return unproven(values, choice)


def _zero_rewards(problem: Problem) -> Problem:
    return problem.with_rewards(np.zeros(len(problem.dynamics.row)))
