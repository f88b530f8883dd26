"""Finds each state's error, for the checker to confirm.

The errors are the values of another problem, which pays each step's residual and a little more.
"""

import math

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, Ints
from bellmark.exact.proof.bellman import Sweep
from bellmark.exact.proof.bounds import Answer, inductive_bounds, under_ceiling, unproven
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.ascent import ceiling_above
from bellmark.exact.solvers.auto import automatic
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.exact.solvers.statewise import SMALLEST, Residuals, refine_statewise, unpaid
from bellmark.linalg.work_counter import WorkLimitError
from bellmark.model.graph import NeverEnds


def _padding(problem: Problem, choice: Ints, found: Residuals, even: float) -> Floats:
    """By state, what each step is paid beyond its own residual. It is `even` if that will do."""
    noise = np.where(choice >= 0, found.noise[choice], 0.0)
    size = found.size + noise + 2 * ROUNDOFF * found.scale
    is_paid = found.scale > 0
    most = max(float(size.max()), SMALLEST)
    if most <= even * found.scale[is_paid].min(initial=math.inf):
        return np.where(is_paid, most, 0.0)
    share = float((size[is_paid] / np.maximum(found.scale[is_paid], 1e12 * SMALLEST)).max())
    return np.where(is_paid, (share * found.scale).clip(4 * SMALLEST, most), 0.0)


def _errors(problem: Problem, guess: Floats, choice: Ints, padding: Floats, most: float) -> Floats:
    """The values of a problem that pays `padding`, to within half of it. Stops past `most`."""
    unit = float(padding.max()) or 1.0
    reward = (problem.dynamics.reward / unit).clip(-1e200)
    iterate = Iterate(problem.with_rewards(reward), guess / unit, choice.copy(), is_warm=True)
    iterate.problem.ends = True  # residuals themselves must be small, not only their span
    paid = padding > 0
    least = float(padding[paid].min(initial=unit)) / unit

    def wanted(sweep: Sweep) -> float:
        return math.inf if sweep.top * unit > most else max(least / 2, 1e-11)

    search = Search(wanted)
    if most < math.inf:
        search.counter.set_limit(tuning.PLATEAU_PASSES * problem.dynamics.size)
    try:
        automatic(iterate, search)
        if least < 1e-10 and search.goal < math.inf:
            refine_statewise(iterate, 0.0, allowed=padding / unit / 2)
        elif not paid[choice >= 0].all():
            iterate.values[:-1][unpaid(iterate.problem, iterate.choice)] = 0.0
    except NeverEnds, WorkLimitError:
        return np.full(len(guess), np.inf)
    return iterate.values * unit


def witnessed(iterate: Iterate, found: Residuals, even: float, most: float) -> tuple[Answer, float]:
    """A proven answer if there is one with errors up to `most`; and how large they seem to be."""
    problem, values, choice = iterate.problem, iterate.values, iterate.choice
    if not np.isfinite(found.size).all():
        return unproven(values, choice), math.inf
    padding = _padding(problem, choice, found, even)
    error = np.zeros(len(values))
    if problem.discount < 1:
        error[:-1] = 1.5 * padding / (1 - problem.discount)
        if (answer := inductive_bounds(problem, values, choice, error)).bound < math.inf:
            return answer, answer.bound
    chosen = choice[choice >= 0]
    residual = found.gain.copy()
    residual[chosen] = np.abs(residual[chosen])
    residual += found.noise

    def priced() -> Problem:
        return problem.with_rewards(residual + padding[problem.graph.owner])

    has_plateau = problem.discount == 1 and _has_free_ties(problem, choice, residual, padding)
    for _ in range(2):
        error = _errors(priced(), error, choice, padding, most if has_plateau else math.inf)
        answer = inductive_bounds(problem, values, choice, error)
        if answer.bound < math.inf or not error.max() <= most:
            break
        padding = np.maximum(padding, 1e-9 * error[:-1] + 4 * SMALLEST * (error[:-1] > 0))
    if not has_plateau or answer.bound <= most:
        return answer, float(error.max())
    other, size = _over_plateau(iterate, found.scale, most)
    return (other if other.bound < answer.bound else answer), size


def _over_plateau(iterate: Iterate, scale: Floats, most: float) -> tuple[Answer, float]:
    """The policy's own value from below, as exactly as doubles allow, and a ceiling from above."""
    problem = iterate.problem
    policy = Iterate(problem.following(iterate.choice), iterate.values.copy())
    earned, size = witnessed(policy, refine_statewise(policy, 0.0), 0.0, math.inf)
    if not earned.bound <= most:
        return unproven(iterate.values, iterate.choice), size
    # Spare room on each step of the policy soaks up the lifts, which would otherwise feed on.
    room = max(tuning.HEAD_ROOM * most / (earned.bound or math.inf), 1.0)
    start = earned.values + room * earned.error
    ceiling = ceiling_above(problem, start, room * tuning.ASCENT_STEP * scale, most)
    answer = under_ceiling(problem, earned.values, iterate.choice, earned.error, ceiling)
    return answer, float((ceiling - earned.values).max())


def _has_free_ties(problem: Problem, choice: Ints, residual: Floats, padding: Floats) -> bool:
    """Then some policy that is as good as the best may circle for longer than any error allows."""
    is_tied = (problem.dynamics.reward == 0) & (residual > -1e3 * padding[problem.graph.owner])
    is_tied[choice[choice >= 0]] = False
    return bool(is_tied.any())
