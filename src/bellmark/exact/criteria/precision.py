"""Meets a tolerance with the cheapest arithmetic that can prove it.

The problem here is discounted, or a stochastic shortest path.
"""

from contextlib import suppress
from dataclasses import replace

from bellmark.core.arrays import ROUNDOFF, Floats, largest
from bellmark.exact.criteria.discounted import discounted
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.shortest_path import ByComponents, shortest_path
from bellmark.exact.criteria.stiff import solve_by_elimination
from bellmark.exact.proof import multiprecision
from bellmark.exact.proof.bounds import Answer, corrected
from bellmark.exact.proof.compensated import residual_problem
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers.base import Iterate
from bellmark.linalg import auto_solver
from bellmark.linalg.work_counter import WorkLimitError
from bellmark.model.graph import NeverEnds

_CORRECTIONS = 3


def with_floor(problem: Problem, job: Job) -> Job:
    """Values that are 0 because rewards cancel can be no more exact than those rewards."""
    if not len(problem.reward_error):
        return job
    return replace(job, floor=max(job.floor, 2 * problem.largest_reward_error))


def solved(
    problem: Problem, job: Job, begun: ByComponents | None = None, initial: Floats | None = None
) -> Answer:
    """The best answer that could be proven, which the caller must check against the tolerance."""
    job = with_floor(problem, job)
    if problem.discount == 1 and (answer := (begun or ByComponents(problem, job)).by_any_means()):
        return answer
    attempt = discounted if problem.discount < 1 else shortest_path
    is_statewise = job.tol is None
    best, excess, gave_up = attempt(Iterate(problem, initial), job, is_statewise)
    if gave_up or excess <= 1:
        return best

    def is_within_tolerance(answer: Answer) -> bool:
        return answer.bound <= job.tolerance(largest(answer.values))

    def keep(answer: Answer) -> bool:
        """Whether there is no more to gain."""
        nonlocal best, excess
        other = job.excess(problem, answer)
        if is_within_tolerance(answer):
            is_better = other < excess or not is_within_tolerance(best)
        else:
            is_better = answer.bound < best.bound and not is_within_tolerance(best)
        if is_better:
            best, excess = answer, other
        return excess <= 1 or (not is_within_tolerance(best) and _is_as_fine_as_doubles(best))

    base = best
    for _ in range(_CORRECTIONS):
        size = largest(base.values)
        is_hopeless = base.bound < size and job.tolerance(size) < 2 * ROUNDOFF * (size - base.bound)
        if gave_up or is_hopeless or not size < 1e290:
            break
        job.trace.used("compensated refinement")
        goal = max(job.tolerance(size) - 2 * ROUNDOFF * size, 0.0) / 2
        is_for_small_states = is_statewise and is_within_tolerance(best)
        remainder = Iterate(
            residual_problem(problem, base.values), None, base.choice.copy(), is_warm=True
        )
        rest = Job(job.solver, job.trace.correcting(base.values), goal)
        step, _, gave_up = attempt(remainder, rest, is_for_small_states)
        base = corrected(base.values, step)
        if keep(base):
            return best
    if gave_up or (not is_within_tolerance(best) and _is_as_fine_as_doubles(best)):
        return best
    if problem.n_states > auto_solver.DENSE_STATES:
        job.trace.used("policy iteration with compensated residuals")
        with suppress(WorkLimitError, NeverEnds):
            if keep(solve_by_elimination(problem, best.choice)):
                return best
    job.trace.used("state elimination in extended precision")
    budget = multiprecision.BUDGET / (10 if is_within_tolerance(best) else 1)
    with suppress(multiprecision.TooCostly, NeverEnds):
        if not any(map(keep, multiprecision.in_decimals(problem, best.choice, budget=budget))):
            keep(multiprecision.in_fractions(problem, best.choice, budget))
    return best


def _is_as_fine_as_doubles(answer: Answer) -> bool:
    return answer.bound < 8 * ROUNDOFF * largest(answer.values)
