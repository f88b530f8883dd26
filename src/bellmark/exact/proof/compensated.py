"""Iterative refinement: the problem of finding v* - v, whose rewards are the advantages under v.

They are worked out from the model's own numbers in twice the usual precision. The problem's values
are tiny, and so are its rounding errors.
"""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, Ints
from bellmark.core.compensated import add_product, divide, two_product, two_sum
from bellmark.core.compile import i64, inline, kernel
from bellmark.core.threads import interruptibly, over_range
from bellmark.exact.proof import rounding
from bellmark.exact.proof.bounds import Answer, unproven
from bellmark.exact.proof.problem import Original, Problem
from bellmark.model.dynamics import Dynamics, outcomes_of


@inline
def _pair_value(
    original: Original, pair: int, discount: float, values: Floats
) -> tuple[float, float, float]:
    """q as two doubles, with the probabilities scaled to sum to exactly 1; and the terms' size."""
    d = original.dynamics
    high = 0.0
    low = 0.0
    total = 0.0
    total_low = 0.0
    size = 0.0
    for k in outcomes_of(d, pair):
        by_outcome = len(original.outcome_reward) > 0 and not np.isnan(original.outcome_reward[k])
        reward = original.scale * (original.outcome_reward[k] if by_outcome else d.reward[pair])
        ahead, lost = two_product(discount, values[d.target[k]])
        term, remainder = two_sum(reward, ahead)
        high, low = add_product(high, low, d.probability[k], term, remainder + lost)
        total, total_low = add_product(total, total_low, d.probability[k], 1.0, 0.0)
        size += d.probability[k] * (abs(reward) + abs(ahead))
    high, low = divide(high, low, total, total_low)
    return high, low, size


@kernel
def _residuals(
    begin: int,
    stop: int,
    original: Original,
    origin: Ints,
    discount: float,
    values: Floats,
    own: Floats,
    out: Floats,
    error: Floats,
) -> None:
    for i in range(begin, stop):
        if origin[i] < 0:
            out[i] -= own[i]
            error[i] = 0.0
            continue
        high = low = total = total_low = size = 0.0
        width = 0
        mixed = len(original.weights) > 0
        first_pair = original.dynamics.first_pair
        for pair in (
            range(first_pair[origin[i]], first_pair[origin[i] + 1])
            if mixed
            else range(origin[i], origin[i] + np.int32(1))
        ):
            weight = original.weights[pair] if mixed else 1.0
            if weight:
                q, q_low, terms = _pair_value(original, pair, discount, values)
                high, low = add_product(high, low, weight, q, q_low)
                total, total_low = add_product(total, total_low, weight, 1.0, 0.0)
                size += weight * terms
                width += 1 + i64(len(outcomes_of(original.dynamics, pair)))
        high, low = divide(high, low, total, total_low)
        high, remainder = two_sum(high, -own[i])
        out[i] = high + (remainder + low)
        noise = rounding.of_compensated_row(width, size + abs(own[i]))
        error[i] = noise if noise > ROUNDOFF * abs(out[i]) else 0.0


def residual_problem(problem: Problem, values: Floats) -> Problem:
    original, origin, place = problem.provenance()
    d = problem.dynamics
    out = d.reward.copy()
    error = np.empty(len(out))
    given = original, origin, problem.discount, values[place], values[problem.graph.owner]
    over_range(_residuals, len(out), 8 * d.size, *given, out, error)
    if problem.original is None and len(problem.reward_error):  # no finer numbers stand behind it
        error += problem.reward_error + 4 * ROUNDOFF * np.abs(d.reward)
    return problem.with_rewards(out, error)


@kernel
def _add_flows(
    chain: Dynamics, discount: float, visits: Floats, high: Floats, low: Floats, flux: Floats
) -> None:
    """Move each state's visits along its outcomes. Self-loops cancel, so they are left out."""
    leak, leak_low = two_sum(1.0, -discount)
    for state in range(visits.shape[1]):
        own, own_low = visits[0, state], visits[1, state]
        total = total_low = 0.0
        for k in outcomes_of(chain, state):
            total, total_low = add_product(total, total_low, chain.probability[k], 1.0, 0.0)
        mass, mass_low = add_product(0.0, 0.0, discount, own, own_low)
        mass, mass_low = divide(mass, mass_low, total, total_low)
        high[state], low[state] = add_product(
            high[state], low[state] - leak_low * own, -leak, own, own_low
        )
        flux[state] += leak * abs(own)
        for k in outcomes_of(chain, state):
            target, probability = chain.target[k], chain.probability[k]
            if target != state:
                high[target], low[target] = add_product(
                    high[target], low[target], probability, mass, mass_low
                )
                high[state], low[state] = add_product(
                    high[state], low[state], -probability, mass, mass_low
                )
                flux[target] += probability * abs(mass)
                flux[state] += probability * abs(mass)


def flow_residual(chain: Problem, start: Floats, visits: Floats) -> tuple[Floats, Floats, Floats]:
    """start + discount * visits P - visits; a bound on its error; and the size of its terms.

    The chain has one pair in each state, and `visits` is a double-double number in two rows.
    """
    high = np.append(start, 0.0)
    low, flux = np.zeros(len(high)), np.abs(high)
    interruptibly(
        _add_flows,
        16 * chain.dynamics.size,
        chain.dynamics,
        chain.discount,
        visits,
        high,
        low,
        flux,
    )
    residual, flux = (high + low)[:-1], flux[:-1]
    terms = chain.widest + chain.graph.in_degree[:-1] + 4
    noise = 16 * (terms * ROUNDOFF) ** 2 * flux + ROUNDOFF * np.abs(residual) + rounding.TINY
    return residual, noise, flux


class VectorSum(NamedTuple):
    """Values that are the exact sum of several vectors."""

    total: Floats  # that sum, rounded
    rounding_error: Floats  # of `total`
    remainder: Problem  # its rewards are the advantages under the exact sum

    @classmethod
    def from_problem(cls, problem: Problem) -> VectorSum:
        return cls(zeros := np.zeros(problem.n_states + 1), zeros, problem)


def add_correction(values: VectorSum, correction: Floats) -> VectorSum:
    """`correction` is 0 in every terminal state."""
    total = values.total + correction
    rounding_error = values.rounding_error + 2 * ROUNDOFF * np.abs(total)
    return VectorSum(total, rounding_error, residual_problem(values.remainder, correction))


def _bound_advantages(remainder: Problem, choice: Ints) -> Floats:
    """Upper bounds on each advantage, and for the chosen pairs on its absolute value."""
    gain = remainder.dynamics.reward.copy()
    gain[choice[choice >= 0]] = np.abs(gain[choice[choice >= 0]])
    return gain + (remainder.reward_error + 4 * ROUNDOFF * np.abs(gain)) * rounding.UP


def build_error_problem(values: VectorSum, choice: Ints) -> tuple[Problem, Floats]:
    """The problem whose rewards bound the advantages, plus a padding by state; and that padding."""
    remainder = values.remainder
    advantage = _bound_advantages(remainder, choice)
    padding = np.where(choice >= 0, advantage[choice] + 100 * rounding.TINY, 0.0)
    reward = advantage + padding[remainder.graph.owner]
    return remainder.with_rewards(reward + 4 * ROUNDOFF * np.abs(reward)), padding


def certify_sums(values: VectorSum, errors: VectorSum, padding: Floats, choice: Ints) -> Answer:
    """The inductive bounds, where `errors` solve the problem from `build_error_problem`.

    Both inequalities hold strictly if every advantage under the errors is below the padding.
    """
    remainder = errors.remainder
    excess = _bound_advantages(remainder, np.zeros(0, np.int32)) - padding[remainder.graph.owner]
    is_terminal = remainder.graph.endings
    if not (excess < 0).all() or values.total[is_terminal].any() or errors.total[is_terminal].any():
        return unproven(values.total, choice)
    error = (np.abs(errors.total) + errors.rounding_error + values.rounding_error) * rounding.UP
    return Answer.of(values.total, choice, error)
