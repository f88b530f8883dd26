"""The best policy within budgets.

Column generation only proposes a policy. That is evaluated afresh, for its reward and for each
cost, and compared with the bound that duality gives for every policy within the budgets.
"""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bellmark.core import memory
from bellmark.core.arrays import Floats, largest
from bellmark.core.errors import InputError, ToleranceError, UndefinedValueError
from bellmark.exact.constrained.average import AveragePricer
from bellmark.exact.constrained.horizon import HorizonPricer
from bellmark.exact.constrained.master import Mixture
from bellmark.exact.constrained.pricing import InfeasibleError, Pricer, Rewards, Round
from bellmark.exact.constrained.search import ROUNDING, ColumnGeneration
from bellmark.exact.constrained.start_bounds import bound_policy_value
from bellmark.exact.constrained.total import TotalPricer
from bellmark.exact.criteria.job import OF_LARGEST, OF_OWN_SCALE, Job
from bellmark.exact.pipeline import compute_solution
from bellmark.exact.proof.duality import bound_excess, bound_gap
from bellmark.exact.proof.problem import model_problem, reward_scale
from bellmark.exact.question import Question
from bellmark.exact.solution import Iteration, Solution
from bellmark.exact.solvers.base import Trace
from bellmark.model.mdp import MDP
from bellmark.model.policies.policy import Policy, policy_at
from bellmark.model.results.views import StateTable
from bellmark.model.rewards import weights_of

_MAX_RESTRICTIONS = 12  # searches for a stationary policy, after the first


class _BudgetedSolve:
    def __init__(self, mdp: MDP, question: Question, budgets: dict[str, float], job: Job) -> None:
        self._mdp = mdp
        self._question = question
        self._budgets = budgets
        self._limits = np.array(list(budgets.values()))
        self._job = job
        self._costs = [mdp.paying(name) for name in budgets]
        self._trace = Trace(job.trace.record)
        self._least_gap = np.inf
        self._is_total = question.criterion[:3] == (1.0, None, False)

    def _bound_costs(self, policy: Policy, tolerances: Floats | None) -> Floats:
        """[cost]: (lower, upper) from the start."""
        bounds = np.empty((len(self._costs), 2))
        no_final = np.zeros(len(self._mdp.states))
        for index, cost in enumerate(self._costs):
            scale = reward_scale(cost.largest_reward, False)
            problem = model_problem(cost, self._question.criterion.discount, scale)
            tol = None if tolerances is None else float(tolerances[index] * scale)
            tol = tol if self._question.criterion.horizon else tol or None
            bounds[index] = bound_policy_value(problem, self._question, policy, no_final, tol)
            bounds[index] /= scale
        return bounds

    def _report(self, solution: Solution, cost_bounds: Floats, prices: Floats) -> Solution:
        scale, layout = self._question.scale, solution.layout
        excess = bound_excess(cost_bounds, self._limits)
        notes = tuple(
            f"The budget for {name} is met to within {x:.2g}, which is the accuracy of its value."
            for name, x in zip(self._budgets, excess, strict=True)
            if x > 0
        )
        iterates = tuple(
            Iteration(StateTable(layout.states, values[:-1] / scale + 0.0), Policy(layout, choice))
            for values, choice in self._trace.iterates
        )
        residuals = tuple(residual / abs(scale) for residual in self._trace.residuals)
        return replace(
            solution,
            residuals=solution.residuals if solution.is_optimal and not iterates else residuals,
            iterates=iterates,
            notes=solution.notes + notes,
            shadow_price=dict(zip(self._budgets, (prices / abs(scale)).tolist(), strict=True)),
            spent=dict(zip(self._budgets, (cost_bounds / 2).sum(axis=1).tolist(), strict=True)),
        )

    def _solve_unconstrained(self, initial: Solution | None) -> Solution | None:
        """The first round. None if some state's total is undefined, which a budget may prevent."""
        job, scale = replace(self._job, trace=Trace()), self._question.scale
        try:
            solution = compute_solution(self._mdp, None, self._question, job, initial)
        except UndefinedValueError:
            return None
        choice = policy_at(solution.policy, 0).choice
        assert choice is not None
        residual = solution.residuals[-1] * abs(scale) if solution.residuals else 0.0
        self._trace.note(residual, np.append(solution.v.to_numpy() * scale, 0.0), choice)
        return solution

    def _accept_if_slack(self, solution: Solution) -> Solution | None:
        bounds = self._bound_costs(solution.policy, None)
        if (bounds[:, 0] > self._limits).any():
            return None
        is_bounded = np.isfinite(bounds).all(axis=1)
        sizes = np.where(is_bounded, np.abs(bounds).max(axis=1), 0.0)
        if (np.diff(np.where(is_bounded[:, None], bounds, 0))[:, 0] > OF_LARGEST * sizes).any() or (
            bounds[:, 1] > self._limits
        ).any():
            bounds = self._bound_costs(solution.policy, ROUNDING * sizes)
        excess = bound_excess(bounds, self._limits)
        if not (excess <= 100 * ROUNDING * sizes).all():
            return None
        return self._report(solution, bounds, np.zeros(len(bounds)))

    def _create_pricer(self, unconstrained: Solution | None, has_objective: bool) -> Pricer:
        question = self._question
        problem = question.problem()
        memory.require(24 * len(problem.dynamics.row) * (len(self._costs) + 2), "the costs")
        objective = problem.dynamics.reward * has_objective
        rewards = Rewards(
            np.array([objective, *(cost.dynamics.reward for cost in self._costs)]),
            [problem.reward_error * has_objective, *(cost.cancelled for cost in self._costs)],
        )
        if self._is_total:
            choice = None if unconstrained is None else unconstrained.policy.choice
            choice = problem.dynamics.first_choices() if choice is None else choice
            return TotalPricer(question, rewards, self._job, choice)
        if question.criterion.horizon:
            return HorizonPricer(question, rewards, self._job)
        return (AveragePricer if question.criterion.average else Pricer)(
            question, rewards, self._job
        )

    def _record_round(self, result: Round) -> None:
        self._trace.note(result.residual, *result.iterate)

    def _start_search(self, pricer: Pricer, unconstrained: Solution | None) -> ColumnGeneration:
        columns = pricer.list_first_columns(unconstrained)
        return ColumnGeneration(pricer, columns, self._budgets, self._job.tol, self._record_round)

    def _certify(
        self,
        search: ColumnGeneration,
        mixture: Mixture,
        margin: float,
        upper: float,
        policy: Policy,
    ) -> tuple[Solution, Floats] | None:
        """The policy's values and cost bounds, if it is within the budgets and near `upper`."""
        question, tol = self._question, self._job.tol
        sizes, goal = search.compute_sizes(mixture), search.compute_goal(mixture)
        cost_bounds = self._bound_costs(policy, max(min(margin, 1e-9) / 4, ROUNDING) * sizes[1:])
        excess = bound_excess(cost_bounds, self._limits)
        if not (excess <= OF_LARGEST * sizes[1:]).all():
            return None
        earned = compute_solution(self._mdp, policy, question, Job.aside(tol and tol / 4))
        value = (earned.start_value or 0.0) * question.scale
        lower = min(bound * question.scale for bound in earned.start_bounds)
        if value - lower > goal / 8:
            problem, final = question.problem(), question.final()
            lower = max(lower, bound_policy_value(problem, question, policy, final, goal / 16)[0])
        gap = bound_gap(upper, value, lower, mixture.prices, excess)
        largest_value = largest(earned.v.to_numpy()) * abs(question.scale)
        tolerance = min(OF_LARGEST * largest_value, OF_OWN_SCALE * sizes[0])
        self._least_gap = min(self._least_gap, gap)
        if not gap <= (tol or max(tolerance, goal)):
            return None
        error_bound = max(earned.error_bound, gap / abs(question.scale))
        return replace(earned, error_bound=error_bound, method="column generation"), cost_bounds

    def _find_policy(
        self, search: ColumnGeneration, optimum: Mixture, upper: float
    ) -> tuple[Solution, Floats] | None:
        for mixture, margin in search.list_mixtures(optimum):
            spent, sizes = search.compute_totals(mixture)[1:], search.compute_sizes(mixture)[1:]
            unspent = np.maximum(self._limits - spent - ROUNDING * sizes, 0.0)
            goal = search.compute_goal(mixture) if np.isfinite(upper) else np.inf
            allowance = np.append(goal / 4, unspent / 2)
            for policy in search.pricer.list_policies(search.columns, mixture, allowance):
                with suppress(ToleranceError):
                    if found := self._certify(search, mixture, margin, upper, policy):
                        return found
        return None

    def _find_stationary_policy(
        self, search: ColumnGeneration, optimum: Mixture, upper: float
    ) -> tuple[Solution, Floats] | None:
        """Where no policy follows `optimum`, one may follow the optimum of a restricted problem."""
        pricers: deque[Pricer] = deque()
        least_value = search.compute_totals(optimum)[0] - search.compute_goal(optimum)
        for _ in range(_MAX_RESTRICTIONS):
            if optimum.is_feasible and search.compute_totals(optimum)[0] >= least_value:
                if found := self._find_policy(search, optimum, upper):
                    return found
                pricers += search.pricer.list_restrictions(search.columns, optimum)
            if not pricers:
                break
            search = self._start_search(pricers.popleft(), None)
            try:
                optimum = search.find_optimum()
            except InfeasibleError:
                optimum = optimum._replace(is_feasible=False)
        return None

    def _create_error(self, search: ColumnGeneration, optimum: Mixture, upper: float) -> Exception:
        scale = self._question.scale
        if optimum.direction is not None:
            return InputError(
                "a cycle gains without end at no cost to the budgets, but no stationary policy "
                "that stays on it was found within them; use a discount or a horizon"
            )
        if (is_split := search.pricer.find_split_states(search.columns, optimum)).any():
            return ToleranceError(
                f"no stationary policy was found that attains the best value within the budgets, "
                f"{upper / scale:.8g}: it needs some episodes to stay for ever at or near state "
                f"{self._mdp.states.text(int(is_split.argmax()))}, and others to pass through and "
                "leave. Use a discount or a horizon, or add a first state that makes this choice"
            )
        return ToleranceError(
            f"could not prove a policy within the budgets and within "
            f"{search.compute_goal(optimum) / abs(scale):.3g} of the best; the least gap is "
            f"{self._least_gap / abs(scale):.3g}. Raise tol, or loosen a budget"
        )

    def _solve_constrained(self, unconstrained: Solution | None, has_objective: bool) -> Solution:
        pricer = self._create_pricer(unconstrained, has_objective)
        search = self._start_search(pricer, unconstrained)
        optimum = search.find_optimum()
        if not optimum.is_feasible:
            raise ToleranceError("could not prove whether any policy is within the budgets")
        prices = search.compute_shadow_prices(optimum)
        upper = search.upper if has_objective else -np.inf
        optimum = search.find_optimum()  # over the columns that the prices have added
        if not (found := self._find_stationary_policy(search, optimum, upper)):
            raise self._create_error(search, optimum, upper)
        return self._report(*found, prices)

    def solve(self, initial: Solution | None) -> Solution:
        unconstrained = self._solve_unconstrained(initial)
        if unconstrained and (solution := self._accept_if_slack(unconstrained)):
            return solution
        try:
            try:
                return self._solve_constrained(unconstrained, has_objective=True)
            except InfeasibleError:
                if not self._is_total:
                    raise
            # Any policy that is within the budgets has an infinite loss.
            return self._solve_constrained(unconstrained, has_objective=False)
        except InfeasibleError as error:
            raise InputError(*error.args) from None


def solve_with_budgets(
    mdp: MDP,
    question: Question,
    budgets: Mapping[str, float],
    job: Job,
    initial: Solution | None = None,
) -> Solution:
    """With `job.trace.record`, the iterates are each round's optimum at its prices."""
    weights_of(mdp.tabular.named, dict.fromkeys(budgets, 1.0))  # validates the names
    return _BudgetedSolve(mdp, question, dict(budgets), job).solve(initial)
