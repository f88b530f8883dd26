"""Weak duality: at prices p >= 0, no policy within the budgets b earns more than
max (reward - p . costs) + p . b, where the maximum is over all policies."""

import math

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.rounding import UP


def lagrangian(problem: Problem, terms: list[tuple[float, Floats, Floats]]) -> Problem:
    """Its reward is a weighted sum. Each term has a weight, rewards and their errors, if any."""
    reward, error = np.zeros((2, len(problem.dynamics.reward)))
    terms = [term for term in terms if term[0]]
    for weight, own, own_error in terms:
        reward += weight * own
        error += (len(terms) - 1) * 2 * ROUNDOFF * np.abs(weight * own)
        error += abs(weight) * own_error * UP if len(own_error) else 0.0
    return problem.with_rewards(reward, error)


def dual_bound(most: float, prices: Floats, budgets: Floats) -> float:
    """From an upper bound on the Lagrangian's optimum."""
    terms = np.append(prices * budgets, most)
    return math.fsum(terms) + 4 * ROUNDOFF * math.fsum(np.abs(terms))


def bound_excess(cost_bounds: Floats, budgets: Floats) -> Floats:
    """The most by which each cost may exceed its budget, from `cost_bounds[cost]` = (low, high)."""
    return np.maximum(cost_bounds[:, 1] - budgets, 0.0) * UP


def bound_gap(
    optimum_bound: float, value: float, earned_bound: float, prices: Floats, excess: Floats
) -> float:
    """How far the optimum may be from a policy's reported `value`, and from what it earns.

    The optimum is at most `optimum_bound`, and the policy earns at least `earned_bound`. What the
    policy may have gained from an `excess` over the budgets is charged at `prices`.
    """
    if math.isinf(earned_bound) and earned_bound == optimum_bound:
        return 0.0
    width = max(optimum_bound, value) - min(earned_bound, value)
    return (width + math.fsum(prices * excess)) * UP
