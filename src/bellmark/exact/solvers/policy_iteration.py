"""Policy iteration, exact or inexact, by the cheapest linear solver that has kept up so far."""

import math

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Floats, Ints
from bellmark.exact.proof.end_components import made_proper
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.linalg import auto_solver as linear
from bellmark.linalg.auto_solver import AutoSolver
from bellmark.linalg.base import SolverHistory
from bellmark.linalg.dense_gth import DenseSolver
from bellmark.linalg.system import System
from bellmark.model.graph import NeverEnds


def policy_iteration(iterate: Iterate, search: Search, solver: PolicySolver | None = None) -> None:
    search.trace.used("policy iteration")
    evaluator = Evaluator(iterate, search, solver or PolicySolver())
    forcing = Forcing(search)
    while not (search.is_over(iterate) or forcing.is_stuck(iterate, evaluator.was_improper)):
        evaluator.evaluate(forcing.finest(iterate) / 2)


class PolicySolver:
    """Solves the chain of one policy after another, in problems that have the same transitions.

    Its factors are kept for as long as the policy and the discount stay the same.
    """

    def __init__(self, is_ordered: bool = False) -> None:
        self.history = SolverHistory(is_ordered=is_ordered)
        self._system: System | None = None
        self._solver: AutoSolver | None = None
        self._written_count = 0

    def bind_problem(self, iterate: Iterate, search: Search) -> System:
        self.history.counter = search.counter
        if self._system is None or self._system.discount != iterate.problem.discount:
            self._system, self._solver = iterate.system(), None
        elif self._system.dynamics is not iterate.problem.dynamics:
            self._system.replace_rewards(iterate.problem.dynamics)
        return self._system

    def prepare(self, choice: Ints) -> AutoSolver:
        system = self._system
        assert system is not None
        system.follow(choice)
        if self._solver is None or self._written_count != system.written_count:
            self._solver = AutoSolver(system.flows, system.discount, self.history)
            self._written_count = system.written_count
        return self._solver


class Evaluator:
    """Replaces an iterate's values by those of its choices, which it first makes proper."""

    def __init__(self, iterate: Iterate, search: Search, solver: PolicySolver) -> None:
        self._iterate = iterate
        self._search = search
        self._solver = solver
        self._history = solver.history
        self.was_improper = False
        self._last_proper: Ints | None = None
        self._is_small = len(iterate.choice) <= linear.DENSE_STATES
        if not self._is_small:
            self._system = solver.bind_problem(iterate, search)

    def _compute_rewards(self, accuracy: float) -> Floats:
        """With no discount, a value that is too high can make endless circling look good.

        So in a rough solve each step pays twice the residual allowed, and no value is too high.
        """
        problem = self._iterate.problem
        is_discounted = problem.discount < tuning.NEARLY_UNDISCOUNTED
        if is_discounted or not problem.has_choices or accuracy <= self._search.goal / 4:
            return self._system.reward
        return self._system.reward - np.where(self._iterate.values[:-1] != 0, 2 * accuracy, 0.0)

    def evaluate_iteratively(self, accuracy: float) -> bool:
        """False, from then on, once BiCGSTAB has been too slow."""
        if self._is_small or not self._history.may_iterate:
            return False
        iterate, solver = self._iterate, self._solver.prepare(self._iterate.choice)
        values = solver.solve_iteratively(self._compute_rewards(accuracy), accuracy, iterate.values)
        iterate.values = iterate.values if values is None else values
        return values is not None

    def _solve(self, accuracy: float) -> Floats:
        iterate, problem = self._iterate, self._iterate.problem
        if self._is_small:
            counter = self._search.counter
            return DenseSolver(problem.dynamics, iterate.choice, problem.discount, counter).solve(
                NO_FLOATS
            )
        solver = self._solver.prepare(self._iterate.choice)
        return solver.solve(self._compute_rewards(accuracy), accuracy, iterate.values)

    def evaluate(self, accuracy: float) -> None:
        self.was_improper = False
        iterate = self._iterate
        try:
            iterate.values = self._solve(accuracy)
        except NeverEnds:
            self.was_improper = True
            iterate.choice = made_proper(iterate.problem.graph, iterate.choice, self._last_proper)
            iterate.values = self._solve(accuracy)
        if iterate.problem.discount == 1 and (self._is_small or not self._history.may_iterate):
            self._last_proper = iterate.choice.copy()


class Forcing:
    """How accurately inexact policy iteration evaluates each policy, and whether it is stuck."""

    def __init__(self, search: Search, is_for_sweeps: bool = False) -> None:
        self._search = search
        self._is_for_sweeps = is_for_sweeps
        self._least_span = self._last_span = math.inf
        self._highest = -math.inf
        self._idle = 0.0
        self._care = 1.0
        self._was_rough = False

    def aim(self, iterate: Iterate) -> float:
        """An accurate evaluation pays more when few choices changed, or when backups are dear."""
        problem = iterate.problem
        search = self._search
        n = len(iterate.choice)
        changed = search.sweep.changed if problem.has_choices else 0
        if problem.has_choices and search.sweep.span == search.first_span and not iterate.is_warm:
            changed = n  # the first actions may be greedy for the first values by chance
        is_fine = problem.discount >= tuning.FINE_DISCOUNT and not self._is_for_sweeps
        most = tuning.UNDISCOUNTED_FORCING if is_fine else tuning.FORCING
        forcing = min(most, 0.3 * (changed / n) ** 0.5)
        share = forcing * self._care * min(1, 5 * n / len(problem.dynamics.row))
        span = search.sweep.span
        rough = share * (
            span if problem.discount < tuning.NEARLY_UNDISCOUNTED else min(span, search.first_span)
        )
        self._was_rough = rough > search.goal / 2
        return rough if self._was_rough else self.finest(iterate)

    def finest(self, iterate: Iterate) -> float:
        is_total = iterate.problem.discount == 1 and self._search.is_for_values
        is_total &= not self._is_for_sweeps
        return self._search.goal / (2 * tuning.LAST_SOLVE if is_total else 2)

    def is_stuck(self, iterate: Iterate, was_improper: bool) -> bool:
        """True after several rounds in which neither the residual fell nor the values rose.

        Values that rise only by circling on a loop that pays are no progress.
        """
        sweep = self._search.sweep
        mean = float(iterate.values.sum()) / len(iterate.values)
        if self._was_rough and mean < self._highest - sweep.rounding:
            # Exact evaluations only raise the values, so a rough one has led the policy astray.
            self._care *= tuning.MORE_CARE
            self._highest = -math.inf
        is_rough_total = self._was_rough and iterate.problem.discount == 1
        is_flat = abs(sweep.span - self._last_span) < 0.05 * sweep.span
        self._last_span = sweep.span
        if is_rough_total and is_flat:  # values below the solve's accuracy do not spread
            self._care *= tuning.MORE_CARE
        if sweep.span < 0.9 * self._least_span:
            self._least_span = sweep.span
            self._idle = 0.0
        elif mean > self._highest + sweep.rounding:
            self._idle += 0.1 if was_improper else 1 / (20 + len(iterate.values))
        else:
            self._idle += 1
        self._highest = max(self._highest, mean)
        return self._idle > tuning.IDLE_ROUNDS
