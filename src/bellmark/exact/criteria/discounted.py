"""Discounted reward: span bounds, and then each state's own error if those are too coarse."""

import math

from bellmark.core.arrays import largest
from bellmark.exact.criteria.job import OF_OWN_SCALE, Job
from bellmark.exact.criteria.witness import witnessed
from bellmark.exact.proof.bellman import Sweep
from bellmark.exact.proof.bounds import Answer, span_bounds
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.exact.solvers.statewise import refine_statewise


def by_span(iterate: Iterate, job: Job) -> tuple[Answer, bool]:
    """Also says whether the solver gave up."""
    discount = iterate.bellman.discount
    ahead = discount / (1 - discount)
    share = (0.9 if iterate.problem.ends else 1.9) * (1 - discount)

    def tolerance(sweep: Sweep) -> float:
        low, high, bottom, top = sweep[:4]
        return job.tolerance(max(top + ahead * low, -bottom - ahead * high, 0.0))

    search = Search(lambda sweep: share * tolerance(sweep) - 2 * sweep.rounding, job.trace)
    job.solver.run(iterate, search)
    enough = 0.99 * tolerance(search.sweep)
    return span_bounds(iterate.bellman, iterate.values, iterate.choice, enough), search.gave_up


def discounted(iterate: Iterate, job: Job, is_statewise: bool) -> tuple[Answer, float, bool]:
    """An answer, its excess over what the job allows, and whether the solver gave up."""
    problem = iterate.problem
    answer, gave_up = by_span(iterate, job)
    excess = job.excess(problem, answer, is_final=False)
    if gave_up or not is_statewise or (excess <= 1 and job.tol is None) or answer.bound == math.inf:
        return answer, excess, gave_up
    job.trace.used("refinement state by state")
    sharper = Iterate(problem, answer.values.copy(), answer.choice.copy(), is_warm=True)
    even = OF_OWN_SCALE * (1 - problem.discount) / 2 if job.tol is None else 0.0
    most = job.tolerance(largest(answer.values)) * (1 - problem.discount) / 4
    for share in (even / 200, 0.0) if even else (0.0,):
        found = refine_statewise(sharper, share, most)
        other, _ = witnessed(sharper, found, even, math.inf)
        if other.bound <= max(answer.bound, job.tolerance(largest(other.values))):
            answer = other
            excess = job.excess(problem, answer)
            if excess <= 1:
                break
        sharper = sharper.copy()
    return answer, excess, False
