"""Logit choice: the soft Bellman equation, by Newton's method, which is soft policy iteration.

The span bounds serve where one bound is fine enough for every state. Otherwise the residuals are
refined state by state, and the errors are the values of a second soft problem, as in `witness`.
"""

import math
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, ROUNDOFF, Floats, Ints, largest, run_sums
from bellmark.exact.criteria.job import OF_OWN_SCALE, Job
from bellmark.exact.proof.advantage import advantages
from bellmark.exact.proof.bellman import Bellman
from bellmark.exact.proof.bounds import Answer, corrected, span_bounds
from bellmark.exact.proof.compensated import residual_problem
from bellmark.exact.proof.pair_values import expected_next
from bellmark.exact.proof.problem import Problem, mixed_problem
from bellmark.exact.proof.softmax_operator import SoftmaxOperator
from bellmark.exact.solvers.auto import automatic
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.exact.solvers.policy_iteration import Forcing
from bellmark.exact.solvers.statewise import SMALLEST, refine_statewise
from bellmark.linalg import auto_solver
from bellmark.linalg.dense_gth import DenseSolver
from bellmark.model.dynamics import Dynamics

_NEGLIGIBLE = 1e-14  # a probability this small does not change the direction of a step
_FORCING = 1e-3
_MAX_REFINEMENTS = 100
_MAX_STALLS = 4
_MAX_CORRECTIONS = 2
_MAX_PADDINGS = 3


def _build_chain(problem: Problem, weights: Floats, residual: Floats, cutoff: float) -> Problem:
    """The policy's chain without the probabilities below `cutoff`, with `residual` as reward."""
    mixed = mixed_problem(problem, np.where(weights < cutoff, 0.0, weights))
    return mixed.with_rewards(residual[problem.dynamics.first_choices() >= 0])


def _compute_step(problem: Problem, weights: Floats, residual: Floats, search: Search) -> Floats:
    """Solves (I - discount * P) step = residual, for the policy's chain P."""
    d = problem.dynamics
    if d.n_states <= auto_solver.DENSE_STATES:
        every = np.arange(d.n_states + 1, dtype=np.int32)
        chain = Dynamics(every, every[:-1], residual, *d.mixed(weights))
        rows = np.where(d.first_choices() < 0, -1, chain.row) if problem.ends else chain.row
        return DenseSolver(chain, rows, problem.discount, search.counter).solve(NO_FLOATS)
    inner = Iterate(_build_chain(problem, weights, residual, _NEGLIGIBLE))
    share = min(_FORCING, 1 - problem.discount)
    step_search = Search(max(search.goal / 4, share * search.sweep.span))
    automatic(inner, step_search)
    inner.shift((step_search.sweep.low + step_search.sweep.high) / 2)
    return inner.values


class _Residuals(NamedTuple):
    """Tv - v in the form whose rounding is relative to each state's own numbers."""

    gain: Floats  # by pair
    noise: Floats
    weights: Floats
    residual: Floats  # by state
    floor: Floats  # the least residual that rounding allows


def _compute_residuals(problem: Problem, operator: SoftmaxOperator, values: Floats) -> _Residuals:
    gain, noise = advantages(problem, values)
    weights = gain.copy()
    residual, floor = operator.reduce_scores(problem, weights)
    d = problem.dynamics
    size = expected_next(d, np.abs(values)) + np.abs(gain)
    floor += run_sums(d.first_pair, weights * (noise + 4 * ROUNDOFF * size))
    floor += 4 * ROUNDOFF * np.abs(values[:-1]) + SMALLEST * (d.first_choices() >= 0)
    return _Residuals(gain, noise, weights, residual, 2 * floor)


def _refine_values(
    problem: Problem, operator: SoftmaxOperator, values: Floats, allowed: Floats | float = 0.0
) -> tuple[Floats, _Residuals]:
    """Newton's method, until each state's residual is within `allowed` or its own rounding."""
    least = math.inf
    stalls = 0
    for _ in range(_MAX_REFINEMENTS):
        residuals = _compute_residuals(problem, operator, values)
        limit = np.maximum(allowed, residuals.floor)
        open_residual = np.where(np.abs(residuals.residual) > limit, residuals.residual, 0.0)
        worst = largest(open_residual)
        stalls = 0 if worst < 0.9 * least else stalls + 1
        least = min(least, worst)
        if not worst or stalls > _MAX_STALLS:
            break
        step = Iterate(_build_chain(problem, residuals.weights, open_residual, SMALLEST))
        refine_statewise(step, 0.0, allowed=limit / 4)
        values = values + step.values
    return values, residuals


def _certify_statewise(
    problem: Problem, operator: SoftmaxOperator, values: Floats, choice: Ints
) -> tuple[Answer, Floats]:
    values, (gain, noise, weights, residual, floor) = _refine_values(problem, operator, values)
    padding = 2 * floor
    for _ in range(_MAX_PADDINGS):
        cost = (np.abs(residual) - residual + padding)[problem.graph.owner]
        error_problem = problem.with_rewards(gain + noise + cost)
        errors, _ = _refine_values(error_problem, operator, np.zeros(len(values)), padding / 4)
        answer = operator.certify_errors(problem, values, errors, choice, weights)
        if answer.bound < math.inf:
            break
        padding = np.maximum(8 * padding, 1e-12 * errors[:-1])  # the errors have rounding too
    return answer, weights


def _is_accurate(problem: Problem, job: Job, answer: Answer, weights: Floats) -> bool:
    if not answer.bound <= job.tolerance(largest(answer.values)):
        return False
    scale = np.abs(answer.values[:-1]) - answer.error[:-1]
    if job.tol is not None or answer.bound <= OF_OWN_SCALE * scale.min():
        return True
    d = problem.dynamics
    sizes = np.abs(d.reward) + problem.discount * expected_next(d, np.abs(answer.values))
    sizes -= expected_next(d, answer.error)
    scale = np.maximum(scale, run_sums(d.first_pair, weights * sizes)).clip(0)
    return bool((answer.error[:-1] <= OF_OWN_SCALE * scale + 1e15 * SMALLEST).all())


def solve_softmax(
    problem: Problem, operator: SoftmaxOperator, job: Job, initial: Floats | None
) -> tuple[Answer, Floats]:
    """The values and the policy's probabilities.

    By default they are as accurate as rounding allows, since likelihoods get differenced.
    """
    job.trace.used("Newton's method")
    bellman = Bellman(problem, operator)
    iterate = Iterate(problem, initial, bellman=bellman)
    search = Search(0.5 * (job.tol or 0.0) * (1 - problem.discount), job.trace)
    forcing = Forcing(search)
    while not (search.is_over(iterate) or forcing.is_stuck(iterate, False)):
        residual = (iterate.backed_up - iterate.values)[:-1]
        iterate.values = iterate.values + _compute_step(problem, bellman.weights, residual, search)
    best = span_bounds(bellman, iterate.values, iterate.choice), bellman.weights
    if _is_accurate(problem, job, *best) or not search.sweep.span < math.inf:
        return best
    job.trace.used("refinement state by state")
    answer, weights = _certify_statewise(problem, operator, best[0].values, iterate.choice)
    for _ in range(_MAX_CORRECTIONS):
        if _is_accurate(problem, job, answer, weights):
            return answer, weights
        job.trace.used("compensated refinement")
        remainder = residual_problem(problem, answer.values)
        zeros = np.zeros(len(answer.values))
        correction, weights = _certify_statewise(remainder, operator, zeros, iterate.choice)
        answer = corrected(answer.values, correction)
    return (answer, weights) if answer.bound < best[0].bound else best
