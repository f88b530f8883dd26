"""Column generation: the master program's duals are the prices of the next ordinary solve."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bellmark.core import progress
from bellmark.core.arrays import Floats
from bellmark.core.errors import ToleranceError
from bellmark.core.text import some
from bellmark.exact.constrained.master import MasterProgram, Mixture
from bellmark.exact.constrained.pricing import Column, InfeasibleError, Pricer, Round
from bellmark.exact.criteria.job import OF_LARGEST
from bellmark.exact.proof.duality import dual_bound

_MAX_ROUNDS = 5000
# Each of these is a fraction of the totals of absolute values.
ROUNDING = 1e-13  # the error of a column's totals
_CONVERGED = 1e-10  # a smaller improvement is not pursued
_RAY_BONUS = 1e-10  # makes every known cycle lose at the master's prices, so that a proof exists
_PAST_KINK = 1e-8  # a budget is raised by this to find its right derivative
_LEAST_STEP = 1e-300


class ColumnGeneration:
    """Amounts are in the problem's units, in which the objective is maximised."""

    def __init__(
        self,
        pricer: Pricer,
        columns: list[Column],
        budgets: dict[str, float],
        tol: float | None,
        record_round: Callable[[Round], None],
    ) -> None:
        self.pricer = pricer
        self.columns = columns
        self.upper = np.inf  # no policy within the budgets earns more
        self._names = list(budgets)
        self._budgets = np.array(list(budgets.values()))
        self._limits = self._budgets  # a little more, if they are met only to within rounding
        self._tol = tol
        self._record_round = record_round
        self._round_count = 0
        self._converged: set[bytes] = set()  # weights at which no column improves
        # The master needs a policy first. Cycles may gain at any weights but the last, which are 0.
        objective = np.eye(1, len(budgets) + 1)[0]
        for weights in objective, objective - 1, 0 * objective:
            if not columns or columns[0].is_ray:
                columns[:0] = self._price(weights, None).columns

    def _price(self, weights: Floats, tol: float | None) -> Round:
        self._round_count += 1
        if self._round_count > _MAX_ROUNDS:
            raise ToleranceError(
                f"the prices of the budgets did not settle in {_MAX_ROUNDS} rounds"
            )
        progress.report(f"Pricing the budgets: round {self._round_count}", 0.0)
        result = self.pricer.price(weights, tol)
        self._record_round(result)
        if weights[0]:
            self.upper = min(self.upper, dual_bound(result.upper, -weights[1:], self._budgets))
        return result

    def compute_totals(self, mixture: Mixture) -> Floats:
        return np.asarray(mixture.shares @ [c.totals for c in self.columns[: len(mixture.shares)]])

    def compute_sizes(self, mixture: Mixture) -> Floats:
        return np.asarray(mixture.shares @ [c.sizes for c in self.columns[: len(mixture.shares)]])

    def compute_noise(self, mixture: Mixture) -> float:
        """The least gap that rounding allows. Where nothing is earned, it is that of the ties."""
        sizes = self.compute_sizes(mixture)
        objective_size = sizes[0] or max(column.sizes[0] for column in self.columns)
        objective_size = objective_size or self.pricer.compute_largest_reward()
        return float(100 * ROUNDING * (objective_size + mixture.prices @ sizes[1:]))

    def compute_goal(self, mixture: Mixture) -> float:
        """The gap to aim for."""
        magnitude = max(abs(self.compute_totals(mixture)[0]), self.compute_sizes(mixture)[0] / 100)
        return self._tol or max(OF_LARGEST * magnitude, self.compute_noise(mixture))

    def _create_master(self, limits: Floats, adjust: Callable[[Column], Floats]) -> MasterProgram:
        sizes = np.max([column.sizes[1:] for column in self.columns], axis=0)
        units = np.maximum(np.abs(limits), 1e-6 * sizes)
        master = MasterProgram(limits, np.where(units > 0, units, 1.0), adjust(self.columns[0]))
        for column in self.columns[1:]:
            master.add_column(adjust(column), column.is_ray)
        return master

    def _list_improving(self, mixture: Mixture, weights: Floats) -> tuple[list[Column], float]:
        """Columns that are better than `mixture` at these weights, and a bound on all of them."""
        sizes = self.compute_sizes(mixture)
        stake = float(sizes @ np.abs(weights))
        score = float(self.compute_totals(mixture) @ weights)
        goal = self.compute_goal(mixture) if mixture.is_feasible else _CONVERGED * stake
        threshold = min(_CONVERGED * stake, goal / 16)
        is_ray = np.array([column.is_ray for column in self.columns], float)
        ray_sizes = self.compute_sizes(mixture._replace(shares=mixture.shares * is_ray))
        score += _RAY_BONUS * float(ray_sizes @ np.abs(weights))

        def is_improving(column: Column) -> bool:
            size = column.sizes @ np.abs(weights)
            if column.is_ray:
                return bool(column.totals @ weights > -_RAY_BONUS / 2 * size)
            return bool(column.totals @ weights > score + threshold + 4 * ROUNDING * (size + stake))

        for tol in None, goal / 16:
            result = self._price(weights, tol)
            improving = [column for column in result.columns if is_improving(column)]
            if improving or result.upper <= score + goal / 4 or not goal:
                break
        return improving, result.upper

    def _optimize(self, limits: Floats) -> Mixture:
        master = self._create_master(limits, _favour_column)
        while (mixture := master.solve()).direction is None:
            weights = np.append(float(mixture.is_feasible), -mixture.prices)
            if weights.tobytes() in self._converged:
                break
            improving, upper = self._list_improving(mixture, weights)
            if not improving:
                if not mixture.is_feasible and dual_bound(upper, mixture.prices, limits) < 0:
                    raise InfeasibleError(self._explain_infeasible(mixture))
                self._converged.add(weights.tobytes())
                break
            for column in improving:
                self.columns.append(column)
                master.add_column(_favour_column(column), column.is_ray)
        return mixture

    def _explain_infeasible(self, nearest: Mixture) -> str:
        spent = self.compute_totals(nearest)[1:]
        for index, (name, budget) in enumerate(zip(self._names, self._budgets, strict=True)):
            least = spent[index]
            if len(spent) > 1:
                result = self._price(-np.eye(len(spent) + 1)[index + 1], None)
                least = result.columns[0].totals[index + 1] if -result.upper > budget else -np.inf
            if least > budget:
                return (
                    f"the budget of {budget:.10g} for {name} is impossible: "
                    f"the least possible is {least:.10g}"
                )
        amounts = [f"{name} {x:.10g}" for name, x in zip(self._names, spent, strict=True)]
        return (
            f"the budgets for {some(self._names)} are impossible together: "
            f"the nearest possible is {', '.join(amounts)}"
        )

    def find_optimum(self) -> Mixture:
        mixture = self._optimize(self._limits)
        if not mixture.is_feasible:  # by less than can be proven
            spent = self.compute_totals(mixture)[1:] + ROUNDING * self.compute_sizes(mixture)[1:]
            self._limits = np.maximum(self._limits, spent)
            mixture = self._optimize(self._limits)
        return mixture

    def compute_shadow_prices(self, optimum: Mixture) -> Floats:
        """The right derivative in each budget, which is its least price among the optimal ones."""
        prices = optimum.prices.copy()
        sizes, noise = self.compute_sizes(optimum)[1:], self.compute_noise(optimum)
        for index in np.flatnonzero(prices):
            limits = self._limits.copy()
            # From 0, the step must outweigh the rounding that the other budgets are allowed.
            step_from_zero = 10 * noise / prices[index] if len(prices) > 1 else 0.0
            limits[index] += _PAST_KINK * sizes[index] or step_from_zero or _LEAST_STEP
            prices[index] = self._optimize(limits).prices[index]
        return prices

    def list_mixtures(self, optimum: Mixture) -> Iterator[tuple[Mixture, float]]:
        """Mixtures with the fraction of each cost that they leave unspent, the largest first.

        With a margin, even the upper bound of each cost is within its budget.
        """
        margin = 1e-6 if self._tol or optimum.direction is not None else 1e-9
        if cost_stake := float(optimum.prices @ self.compute_sizes(optimum)[1:]):
            margin = min(max(self.compute_goal(optimum) / 4 / cost_stake, 10 * ROUNDING), margin)
        least_value = self.compute_totals(optimum)[0] - self.compute_goal(optimum) / 16
        for index, column in enumerate(self.columns):  # a deterministic policy, if one ties
            is_within = (_add_cost_margin(margin, column)[1:] <= self._limits).all()
            is_candidate = optimum.direction is None and not column.is_ray
            if is_candidate and is_within and column.totals[0] >= least_value:
                yield optimum._replace(shares=np.eye(1, len(self.columns), index)[0]), margin
                break
        for fraction in margin, 0.0, -ROUNDING:
            adjust = partial(_add_cost_margin, fraction)
            mixture = self._create_master(self._limits, adjust).solve()
            if mixture.is_feasible:
                terms = mixture.shares[:, None] * [column.sizes for column in self.columns]
                is_ray = [column.is_ray for column in self.columns]
                is_noise = (terms <= 100 * ROUNDING * terms.sum(axis=0)).all(axis=1) & (
                    is_ray | (mixture.shares <= 100 * ROUNDING)
                )
                shares = np.where(is_noise & (fraction <= 0), 0.0, mixture.shares)
                yield mixture._replace(shares=shares), max(fraction, 0.0)


def _add_cost_margin(fraction: float, column: Column) -> Floats:
    return column.totals + fraction * np.append(0.0, column.sizes[1:])


def _favour_column(column: Column) -> Floats:
    """Its totals, changed so that rounding cannot make a budget at the least cost infeasible."""
    totals = _add_cost_margin(-_RAY_BONUS if column.is_ray else -ROUNDING, column)
    totals[0] += _RAY_BONUS * column.sizes[0] * column.is_ray
    return totals
