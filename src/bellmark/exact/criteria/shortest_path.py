"""Stochastic shortest paths: total reward where every improper policy is worth -inf somewhere."""

import math
from contextlib import suppress

import numpy as np

from bellmark.core.arrays import Floats, largest
from bellmark.exact.criteria.job import OF_OWN_SCALE, Job
from bellmark.exact.criteria.witness import witnessed
from bellmark.exact.proof.bellman import Sweep
from bellmark.exact.proof.bounds import Answer, residual_if_proven
from bellmark.exact.proof.end_components import made_proper
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.exact.solvers.statewise import refine_statewise
from bellmark.exact.solvers.topological import Topological
from bellmark.linalg import auto_solver as linear
from bellmark.model.graph import NeverEnds

_TRIES = 6


class ByComponents:
    """Values and their errors, one component at a time. The checker asks nothing of the graph."""

    def __init__(self, problem: Problem, job: Job) -> None:
        self._problem = problem
        self._job = job
        self._shares = list(tuning.COMPONENT_ACCURACIES)
        self._pass: Topological | None = None
        if job.solver.by_components and problem.n_states > linear.DENSE_STATES:
            self._pass = Topological(Iterate(problem), 0.0, self._shares[0], True)

    def by_sweeps(self) -> Answer | None:
        """Safe to try on any problem."""
        while self._pass and self._pass.sweep_on():
            if answer := self._checked(self._pass):
                return answer
        return None

    def by_any_means(self) -> Answer | None:
        """For a shortest-path problem only."""

        def values(block: Iterate) -> None:
            refine_statewise(block, self._shares[0])

        def errors(allowed: Floats, block: Iterate) -> None:
            refine_statewise(block, 0.0, allowed=allowed)

        with suppress(NeverEnds):
            while self._pass and self._pass.run(values, errors):
                if answer := self._checked(self._pass):
                    return answer
        return None

    def _checked(self, finished: Topological) -> Answer | None:
        """If the errors are proven but too large, the next pass is ready."""
        self._pass = None
        values, choice = finished.iterate.values, finished.iterate.choice
        residual = residual_if_proven(self._problem, values, finished.error, choice)
        if residual == math.inf:
            return None
        answer = Answer.of(values, choice, finished.error)
        if self._job.excess(self._problem, answer) <= 1:
            self._job.trace.used("topological value iteration")
            self._job.trace.note(residual, values, choice)
            return answer
        self._shares.pop(0)
        if self._shares:
            self._pass = Topological(finished.iterate, 0.0, self._shares[0], True)
        return None


def shortest_path(iterate: Iterate, job: Job, is_statewise: bool) -> tuple[Answer, float, bool]:
    """An answer, its excess over what the job allows, and whether the solver gave up.

    The residual needed depends on how long episodes are, which the witness finds out.
    """
    problem = iterate.problem
    length = 64.0 if job.tol is not None else 2048.0  # the default needs the digits anyway
    unit = largest(problem.dynamics.reward) or 1.0

    def steps(sweep: Sweep) -> float:
        return max(length, 16 * max(sweep.top, -sweep.bottom) / unit)

    def wanted(sweep: Sweep) -> float:
        return job.tolerance(max(sweep.top, -sweep.bottom)) / (2 * steps(sweep))

    best = None
    for _ in range(_TRIES):
        search = Search(wanted, job.trace, is_for_values=True)
        job.solver.run(iterate, search)
        sweep = search.sweep
        tolerance = job.tolerance(largest(iterate.values))
        even = OF_OWN_SCALE / (2 * steps(sweep)) if job.tol is None else 0.0
        copy = iterate.copy()
        is_refined = is_statewise and not search.gave_up and sweep.span < math.inf
        found = refine_statewise(copy, even / 8 if is_refined else math.inf)
        answer, size = witnessed(copy, found, even if is_refined else math.inf, tolerance)
        excess = job.excess(problem, answer)
        if best is None or excess <= best[1]:
            best = answer, excess
        if excess <= 1 or search.gave_up or not sweep.span < math.inf:
            break
        if size == math.inf and problem.has_choices:
            copy.choice = made_proper(problem.graph, copy.choice)
        can_go_on = 2 * sweep.rounding < sweep.span <= search.goal
        if not (can_go_on or (answer.bound <= tolerance and even > 1e-15)):
            break
        with np.errstate(divide="ignore"):
            growth = excess if excess < math.inf else np.float64(size) / tolerance
        length = steps(sweep) * (min(max(4.0, 3 * growth), 1e4) if growth == growth else 1e4)
        iterate = copy.copy()
    assert best is not None
    return *best, search.gave_up
