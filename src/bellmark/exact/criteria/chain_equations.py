"""Visits and totals of a chain that surely ends, each entry accurate on its own scale.

State reduction is used where little fills in. Otherwise an iterative solution is checked, and only
if that fails is the reduction run at any affordable cost.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from bellmark.core import progress
from bellmark.core.arrays import Floats, largest, offsets, owners, sums_by
from bellmark.core.compensated import two_sum
from bellmark.core.compile import kernel
from bellmark.core.errors import LimitError, ToleranceError
from bellmark.core.threads import interruptibly
from bellmark.exact.criteria.job import OF_OWN_SCALE, Job
from bellmark.exact.criteria.precision import solved
from bellmark.exact.proof import multiprecision
from bellmark.exact.proof.compensated import flow_residual
from bellmark.exact.proof.problem import Problem, reward_scale
from bellmark.exact.proof.reduction import (
    ABSOLUTE_ERROR,
    DENSE_STATES,
    RELATIVE_ERROR,
    FillLimitError,
    Reals,
    Reduction,
    ReductionLimits,
)
from bellmark.exact.proof.visits import bound_visit_errors
from bellmark.linalg.auto_solver import create_direct_solver
from bellmark.model.dynamics import Dynamics
from bellmark.model.graph import NeverEnds

_FULL_LIMITS = ReductionLimits(3e7, 1.5e9, 12_000)
_LONG_DOUBLE_LIMITS = ReductionLimits(1e7, 5e8, 2000)
_CHEAP_WORK = 4e7
_STIFF_DISCOUNT = 1 - 1e-6
_PROBED_STATES = 200_000
_ESTIMATE_ERROR = 1e-14  # relative, in each total


def transpose_chain(chain: Dynamics, start: Floats) -> Dynamics:
    """Edges reversed, and `start` as the reward. An outcome to the end makes each row sum to 1."""
    n = chain.n_states
    first, outcomes = chain.outcomes(np.arange(len(chain.row)))
    target = chain.target[outcomes]
    continues = target < n
    origin = owners(chain.first_pair)[owners(first)][continues]
    target = target[continues]
    probability = chain.probability[outcomes][continues]
    row = np.concatenate([target, np.arange(n, dtype=np.int32)])
    order = np.argsort(row, kind="stable")
    indices = np.arange(n + 1, dtype=np.int32)
    columns = np.append(origin, np.full(n, n, np.int32))[order]
    entries = np.append(probability, 1 - sums_by(target, probability, n))[order]
    return Dynamics(indices, indices[:-1], start, offsets(np.bincount(row)), columns, entries)


def to_doubles(values: Reals, quantity: str) -> Floats:
    with np.errstate(over="ignore"):
        doubles = values.astype(float)
    if not np.isfinite(doubles).all():
        raise LimitError(f"the {quantity} are too large for floating-point numbers")
    return doubles


@kernel
def _add_step(visits: Floats, step: Floats) -> None:
    for state in range(len(step)):
        high, low = two_sum(visits[0, state], step[state])
        visits[0, state], visits[1, state] = two_sum(high, low + visits[1, state])


def _scale_flux(fraction: float, flux: Floats) -> Floats:
    return fraction * (flux + ABSOLUTE_ERROR)


class _StallError(Exception):
    """Iterative refinement does not converge."""


class ChainEquations:
    """For a chain with one pair in each state. It keeps its factors between calls."""

    def __init__(self, chain: Problem) -> None:
        self._chain = chain
        self._reductions: dict[type, Reduction | None] = {}

    @cached_property
    def _cheap_reduction(self) -> Reduction | None:
        chain = self._chain
        size = chain.dynamics.unshared_size
        is_promising = chain.discount > _STIFF_DISCOUNT and 20 * size <= _CHEAP_WORK
        if chain.n_states <= DENSE_STATES or is_promising:
            with suppress(FillLimitError):
                limits = ReductionLimits(3 * size + 2e5, _CHEAP_WORK, 2500)
                self._reductions[np.float64] = Reduction(chain, limits)
        return self._reductions.get(np.float64)

    def _solve_by_reduction(self, right_side: Floats, is_forward: bool) -> Reals | None:
        for dtype, limits in (np.float64, _FULL_LIMITS), (np.longdouble, _LONG_DOUBLE_LIMITS):
            if dtype not in self._reductions:
                progress.report("Eliminating states", 0.0)
                self._reductions[dtype] = None
                with suppress(FillLimitError):
                    self._reductions[dtype] = Reduction(self._chain, limits, dtype)
            if (reduction := self._reductions[dtype]) is None:
                break
            if (solution := reduction.solve(right_side, is_forward)) is not None:
                return solution
        return None

    @cached_property
    def _solve_transposed(self) -> Callable[[Floats], Floats]:
        transposed = transpose_chain(self._chain.dynamics, np.zeros(self._chain.n_states))
        return create_direct_solver(transposed, transposed.row, self._chain.discount).solve

    def _refine(
        self, start: Floats, visits: Floats, get_limit: Callable[[Floats], Floats | float]
    ) -> Floats:
        """Correct the double-double `visits` until each residual is within `get_limit(flux)`.

        A correction resolves about twelve digits of the largest residual that exceeds its limit.
        Larger ones are left out, because they would set its scale. Returns the flux.
        """
        previous, stall_count = np.inf, 0
        while True:
            residual, noise, flux = flow_residual(self._chain, start, visits)
            size = np.abs(residual)
            if not (is_open := ~(size <= np.maximum(get_limit(flux), 2 * noise))).any():
                return flux
            worst = size[is_open].max()
            stall_count += not worst < previous / 10
            if stall_count > 3 or not worst < np.inf:
                raise _StallError
            previous = min(worst, previous)
            step = worst * self._solve_transposed(np.where(size <= worst, residual, 0) / worst)[:-1]
            interruptibly(_add_step, len(step), visits, step)

    def _solve_iteratively(self, start: Floats) -> Floats | None:
        visits, witness = np.zeros((2, 2, len(start)))
        source = self._refine(start, visits, partial(_scale_flux, 1e-12)) + ABSOLUTE_ERROR
        self._refine(source, witness, lambda _: source / 2)
        for fraction in 1e-12, 1e-18, 1e-24:
            self._refine(start, visits, partial(_scale_flux, fraction))
            error = bound_visit_errors(self._chain, start, visits, witness)
            if (error <= RELATIVE_ERROR * visits[0] + ABSOLUTE_ERROR).all():
                return np.maximum(visits[0], 0.0)
        return None

    def compute_visits(self, start: Floats) -> Reals:
        """x = start + discount * x P. Its type is wider than a double where the range needs it."""
        if self._cheap_reduction is None:
            with suppress(NeverEnds, _StallError), np.errstate(all="ignore"):
                if (visits := self._solve_iteratively(start)) is not None:
                    return visits
        if (visits := self._solve_by_reduction(start, is_forward=True)) is not None:
            return visits
        try:
            choice = self._chain.dynamics.first_choices()
            return np.array(multiprecision.visits_in_decimals(self._chain, choice, start))
        except multiprecision.TooCostly:
            raise self._create_error("visits") from None

    def estimate_visits(self, start: Floats, magnitudes: Floats) -> Reals:
        """Visits that are only as accurate as their totals of `magnitudes[reward, state]` need."""
        if self._chain.n_states > DENSE_STATES:
            visits = np.zeros((2, len(start)))
            largest_magnitudes = magnitudes.max(axis=1)
            is_used = largest_magnitudes > 0
            weights = magnitudes[is_used] / largest_magnitudes[is_used, None]

            def get_limit(flux: Floats) -> Floats:
                total = np.abs(visits[0]).sum() + start.sum()
                smallest = (weights @ np.maximum(visits[0], 0.0)).min(initial=total)
                uniform = _ESTIMATE_ERROR * smallest / total * start.sum() / len(start)
                return np.maximum(uniform, _ESTIMATE_ERROR / total * flux + ABSOLUTE_ERROR)

            with suppress(NeverEnds, _StallError), np.errstate(all="ignore"):
                self._refine(start, visits, get_limit)
                return np.maximum(visits[0], 0.0)
        return self.compute_visits(start)

    @cached_property
    def _is_too_stiff(self) -> bool:
        """Whether iteration fails. Backups would find that out only in slow extended precision."""
        size = self._chain.n_states
        if self._chain.discount > _STIFF_DISCOUNT and size <= _PROBED_STATES:
            try:
                with np.errstate(all="ignore"):
                    self._refine(np.ones(size), np.zeros((2, size)), lambda _: 1e-3)
            except NeverEnds, _StallError:
                return True
        return False

    def compute_totals(self, reward: Floats) -> Floats:
        """x = reward + discount * P x, accurate on the scale of the totals of |reward|."""
        if not reward.any():
            return np.zeros(len(reward))
        to_doubles(reward, "totals")
        prefers_reduction = bool(self._reductions or self._cheap_reduction or self._is_too_stiff)
        if not prefers_reduction and (totals := self._solve_by_backups(reward)) is not None:
            return totals
        if (totals := self._solve_by_reduction(reward, is_forward=False)) is not None:
            return to_doubles(totals, "totals")
        if prefers_reduction and (totals := self._solve_by_backups(reward)) is not None:
            return totals
        raise self._create_error("totals")

    def compute_exact_totals(self, reward: Floats) -> Floats:
        """The same by state reduction alone, which loses only a few digits."""
        if (totals := self._solve_by_reduction(reward, is_forward=False)) is None:
            raise self._create_error("totals")
        return to_doubles(totals, "totals")

    def _solve_by_backups(self, reward: Floats) -> Floats | None:
        scale = reward_scale(largest(reward), False)
        answer = solved(self._chain.with_rewards(scale * reward), Job.aside())
        values = answer.values[:-1]
        size = values if reward.min() >= 0 else largest(values) + scale * largest(reward)
        if not (answer.error[:-1] <= OF_OWN_SCALE * size + scale * ABSOLUTE_ERROR).all():
            return None
        with np.errstate(over="ignore"):
            return to_doubles(values / scale, "totals")

    def _create_error(self, quantity: str) -> ToleranceError:
        return ToleranceError(
            f"the {quantity} cannot be found to {OF_OWN_SCALE:g} in each state: the chain mixes "
            f"too slowly for iteration, and its {self._chain.n_states:,} states are too densely "
            "connected for elimination"
        )
