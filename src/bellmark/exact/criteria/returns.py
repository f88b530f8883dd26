"""Totals and the variance of the return in a policy's chain, accurate in each state."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, sums_by
from bellmark.core.errors import ToleranceError
from bellmark.exact.criteria.chain_equations import ChainEquations
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.quotient import part
from bellmark.exact.proof.variance import (
    ShapedMoments,
    accumulate_moments,
    certify_moment_difference,
    certify_variance,
)
from bellmark.model.outcome_rows import OutcomeColumns

# Yields each outcome's state, and the outcomes with the policy's probabilities multiplied in.
type OutcomeSource = Callable[[], Iterator[tuple[Ints, OutcomeColumns]]]

_MAX_CORRECTIONS = 50


class ChainTotals:
    """Expected discounted totals of rewards that are given by state."""

    def __init__(self, chain: Problem, discount: float, is_recurrent: Flags) -> None:
        self.graph = chain.graph
        self.discount = discount
        self.is_endless = is_recurrent & (discount == 1)
        self._members = ~chain.graph.endings[:-1] & ~self.is_endless
        self._equations = ChainEquations(
            part(replace(chain, discount=discount), self._members).problem
        )

    def find_ancestors(self, states: Flags) -> Flags:
        return self.graph.depth(np.append(states, False))[:-1] >= 0 if states.any() else states

    def compute(self, reward: Floats, is_exact: bool = False) -> Floats:
        """In a closed class at discount 1, `reward` must not be negative."""
        equations = self._equations
        solve = equations.compute_exact_totals if is_exact else equations.compute_totals
        is_infinite = self.find_ancestors(self.is_endless & (reward > 0))
        totals = np.zeros(len(reward))
        if not is_infinite[self._members].all():
            totals[self._members] = solve(np.where(is_infinite, 0.0, reward)[self._members])
        return np.where(is_infinite, np.inf, totals)


class ReturnMoments(NamedTuple):
    mean_parts: Floats  # [part, state]: their sum is the mean, in more digits than a double has
    variance: Floats


class VarianceSolver:
    """Corrects the values until their error is negligible beside each standard deviation."""

    def __init__(
        self, totals: ChainTotals, squared_totals: ChainTotals, list_outcomes: OutcomeSource
    ) -> None:
        self._totals = totals
        self._squared_totals = squared_totals  # at the squared discount
        self._list_outcomes = list_outcomes
        self._size = totals.graph.n

    def _measure(self, parts: Floats) -> ShapedMoments:
        moments = ShapedMoments(*np.zeros((4, self._size)))
        for state, outcomes in self._list_outcomes():
            accumulate_moments(state, outcomes, self._totals.discount, parts, moments)
        return moments

    def _subtract_moments(self, is_used: Flags) -> Floats:
        """For chains too stiff for corrections. Their returns vary about as much as their means."""
        discount = self._totals.discount
        step = self._measure(np.zeros((1, self._size)))
        moments = []
        for transform, reward in (np.positive, step.mean), (np.abs, step.magnitude):
            mean = self._totals.compute(np.where(is_used, reward, 0.0), is_exact=True)
            source = step.square.copy()
            for state, outcomes in self._list_outcomes():
                later = np.where(outcomes.ended, 0.0, discount * mean[outcomes.arrival])
                products = 2 * outcomes.probability * transform(outcomes.reward) * later
                source += sums_by(state, products, self._size)
            second = self._squared_totals.compute(np.where(is_used, source, 0.0), is_exact=True)
            moments.append((mean, second))
        return certify_moment_difference(*moments[0], moments[1][1])

    @np.errstate(over="ignore", invalid="ignore")
    def solve(self, values: Floats, name_state: Callable[[int], str]) -> ReturnMoments:
        """`values` are approximate. The variance is NaN where they are infinite."""
        totals, squared_totals = self._totals, self._squared_totals
        is_finite = np.isfinite(values)
        is_used = is_finite & ~totals.is_endless  # a closed class of finite value is worth 0
        parts = np.where(is_used, values, 0.0)[None]
        moments = self._measure(parts)
        is_random = totals.find_ancestors(moments.outcome_count > 1)
        variance = np.where(is_random & is_finite, np.nan, 0.0)
        previous_drift = np.full(self._size, np.inf)
        for _ in range(_MAX_CORRECTIONS):
            if not (is_open := np.isnan(variance)).any():
                break
            step_drift = np.where(is_used, moments.bound_mean(), 0.0)
            drift = totals.compute(step_drift)
            if not (drift < previous_drift / 2)[is_open].any():
                break
            previous_drift = drift
            squares = squared_totals.compute(np.where(is_finite, moments.square, 0.0))
            found = certify_variance(squares, np.full(self._size, 2 * drift.max() ** 2))
            if np.isnan(found[is_open]).any():
                found = certify_variance(squares, squared_totals.compute(2 * step_drift * drift))
            variance[is_open] = found[is_open]
            if np.isnan(variance).any():
                parts = np.vstack([parts, totals.compute(np.where(is_used, moments.mean, 0.0))])
                moments = self._measure(parts)
        if (is_open := np.isnan(variance)).any():
            variance[is_open] = self._subtract_moments(is_used)[is_open]
            parts = parts[:1]
        if (is_open := np.isnan(variance)).any():
            raise ToleranceError(
                f"the variance from state {name_state(int(is_open.argmax()))} cannot be found to "
                "six digits: it is small beside the squared mean, and the chain mixes too slowly"
            )
        parts[0, ~is_finite] = values[~is_finite]
        return ReturnMoments(parts, np.where(is_finite, variance, np.nan))
