"""The result of `solve` and `evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import ROUNDOFF, Flags, Floats, Ints, largest
from bellmark.core.errors import InputError
from bellmark.exact.criteria.bias import bias_of
from bellmark.exact.criteria.dispatch import Proposal
from bellmark.exact.criteria.unstored import held_chain
from bellmark.exact.implicit_backend import BlockBellman
from bellmark.exact.proof.bounds import at_start, limits_of, unscaled_error
from bellmark.exact.proof.pair_values import expected_next
from bellmark.exact.proof.problem import policy_problem
from bellmark.exact.question import Criterion, Question
from bellmark.exact.ties import Ties
from bellmark.model.layout import Layout
from bellmark.model.mdp import MDP
from bellmark.model.policies.policy import Policy, StepPolicy
from bellmark.model.results.plot_data import PlotData
from bellmark.model.results.report import Report
from bellmark.model.results.views import PairTable, StateTable, labelled_frame
from bellmark.model.tabular import Tabular
from bellmark.model.types import Label


class Iteration(NamedTuple):
    """One iteration that `record=True` kept.

    Attributes
    ----------
    v
        The values so far.
    policy
        The policy that is greedy for them.

    Examples
    --------
    >>> small = bm.examples.small_gridworld()
    >>> bm.evaluate(small, "uniform", method="value_iteration", record=True).iterates[2].v[0, 1]
    -1.75
    """

    v: StateTable
    policy: Policy

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        return replace(self.policy.to_plot_data(), values=self.v.to_numpy(), title="An iterate")


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Report):
    """The result of `solve` and `evaluate`: values with proven bounds, and a policy.

    Attributes
    ----------
    mdp
        The model.
    criterion
        The discount, the horizon, and whether rewards were averaged or minimised.
    policy
        The best policy, or the one that was evaluated. What it earns lies between `lower` and
        `upper`.
    error_bound
        No finite entry of `v` is further than this from the truth.
    method
        What was used to find the values.
    residuals
        The span of the Bellman residual after each iteration.
    iterates
        Each iteration's values and greedy policy, with `record=True`.
    notes
        What was assumed or left out, in sentences.
    is_optimal
        Whether this came from `solve`.
    step
        With a horizon, the decision that `v`, `q` and `policy` belong to.
    shadow_price
        With `subject_to`, what one more unit of each budget would gain.
    spent
        With `subject_to`, what the policy spends of each budget.

    Examples
    --------
    >>> best = bm.solve(bm.examples.gambler())
    >>> best.lower[50] <= 0.4 <= best.upper[50], best.policy[50]
    (True, 50)
    """

    mdp: MDP
    criterion: Criterion
    policy: Policy
    error_bound: float
    method: str
    residuals: tuple[float, ...]
    iterates: tuple[Iteration, ...]
    notes: tuple[str, ...] = field()
    is_optimal: bool = field()
    _question: Question = field()
    _proposal: Proposal = field()  # in the problem's units
    _values: Floats = field()  # at `step`, with an entry for the end
    step: int = 0
    shadow_price: Mapping[str, float] = field(default_factory=dict)
    spent: Mapping[str, float] = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        """For bellmark's own use: the states and their actions."""
        return self._question.model.layout

    @cached_property
    def _model(self) -> Tabular:
        return self._question.model.at(self.step)

    @cached_property
    def _v(self) -> Floats:
        return self._question.with_terminal_states(self._values)[:-1]

    @cached_property
    def v(self) -> StateTable:
        """Each state's value: its gain with `average=True`."""
        return StateTable(self.mdp.states, self._v)

    @cached_property
    def _next_values(self) -> Floats:
        if (steps := self._proposal.steps) is None:
            return self._values
        return steps.table.get_step(self.step).next.values / self._question.scale + 0.0

    @cached_property
    def _errors(self) -> tuple[Floats, Floats]:
        """Of `_values` and `_next_values`. With a horizon they are computed only when read."""
        answer, _, steps = self._proposal
        current, following = (answer.error,) * 2 if steps is None else steps.get_errors(self.step)
        scale = self._question.scale
        return unscaled_error(current, scale), unscaled_error(following, scale)

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        lower, upper = limits_of(self._v, self._errors[0][:-1])
        is_chance = self._question.arrival is not None and not self._question.must_arrive
        return (lower.clip(0, 1), upper.clip(0, 1)) if is_chance else (lower, upper)

    @property
    def lower(self) -> StateTable:
        """A proven lower bound on each state's value."""
        return StateTable(self.mdp.states, self._limits[0], "lower")

    @property
    def upper(self) -> StateTable:
        """A proven upper bound on each state's value."""
        return StateTable(self.mdp.states, self._limits[1], "upper")

    @cached_property
    def _bias(self) -> Floats:
        if not self.criterion.average:
            raise InputError("only a result with average=True has a bias")
        if self._model.is_stored:
            chain = policy_problem(self._question.problem(), self.policy)
        else:
            chain = held_chain(self._question.blocks(), self.policy)
        return bias_of(chain) / self._question.scale + 0.0

    @property
    def bias(self) -> StateTable:
        """With `average=True`, what the policy earns from each state beyond its gain, in total."""
        return StateTable(self.mdp.states, self._bias[:-1], "bias")

    def _expectations(self, values: Floats) -> tuple[Floats, Floats]:
        """By pair: the reward, and the mean of the values that follow."""
        model = self._model
        if model.is_stored:
            return model.dynamics.reward, expected_next(model.dynamics, values)
        return BlockBellman.of(model, 1.0, 1.0).expectations(values)

    @cached_property
    def _q(self) -> Floats:
        question = self._question
        if self.criterion.average:
            reward, ahead = self._expectations(self._bias)
            return reward + ahead - self._values[self.layout.pair_state]
        reward, ahead = self._expectations(self._next_values)
        q = reward + self.criterion.discount * ahead
        allowed = question.allowed(None)
        return q if allowed is None else np.where(allowed, q, question.worst)

    @cached_property
    def q(self) -> PairTable:
        """The value of one action followed by the policy; with `average=True`, its bias."""
        return PairTable(self.layout, self._q)

    @property
    def start_value(self) -> float | None:
        """The value at the model's start, or None if it has none."""
        if (start := self._question.model.start) is None:
            return None
        used = start.nonzero()[0]
        with np.errstate(invalid="ignore"):
            return float(np.add.reduce(start.take(used) * self._v.take(used)))

    @property
    def start_bounds(self) -> tuple[float, float]:
        """Proven limits on what the policy earns from the start, or from all states alike."""
        return at_start(self._model.start_or_uniform(), self._v, self._errors[0])

    def _doubt(self, values: Floats, error: Floats, is_paid: bool = True) -> Floats:
        """By pair, how far its reward plus the values that follow may be from the truth."""
        share = (3 * self._model.widest + 16) * ROUNDOFF
        spread = np.where(np.isfinite(values), error + share * np.abs(values), 0.0)
        reward, ahead = self._expectations(spread)
        return is_paid * share * np.abs(reward) + self.criterion.discount * ahead

    @cached_property
    def _near_best(self) -> Flags:
        sign = -1 if self.criterion.minimize else 1
        q = np.where(np.isnan(self._q), -np.inf, sign * self._q)
        values, error = self._next_values, self._errors[1]
        if self.criterion.average:  # the gain comes first, and the bias breaks its ties
            ahead = self._expectations(sign * values)[1]
            q = np.where(
                self._may_lead(ahead, self._doubt(values, error, is_paid=False)), q, -np.inf
            )
            sizes = np.abs(self._bias) + np.abs(values)
            values, error = self._bias, error + np.minimum(1e-6 * sizes, 1e-9 * largest(sizes))
        return self._may_lead(q, self._doubt(values, error))

    def _may_lead(self, scores: Floats, doubt: Floats) -> Flags:
        first = self.layout.first_pair
        starts = first[:-1][~self.layout.terminal]
        counts = np.diff(first)[~self.layout.terminal]
        surely = np.repeat(np.maximum.reduceat(scores - doubt, starts), counts)
        return np.asarray(scores + doubt >= surely)

    @cached_property
    def greedy_policy(self) -> Policy:
        """The best first step in each state. For `evaluate`, one step of policy improvement."""
        if self.is_optimal and not self._question.temperature:
            return self.policy
        choice = np.full(len(self.mdp.states), -1, np.int32)
        tied = np.flatnonzero(self._near_best)[::-1]
        for pairs in (tied, tied[self.policy.weights[tied] == 1]):
            choice[self.layout.pair_state[pairs]] = pairs
        return Policy(self.layout, choice)

    @cached_property
    def _ties(self) -> Ties:
        choice = self.greedy_policy.choice
        tied = self._near_best.copy()
        assert choice is not None
        tied[choice[choice >= 0]] = True
        is_total = self.is_optimal and self.criterion[:3] == (1.0, None, False)
        totals = self._values * (-1 if self.criterion.minimize else 1) if is_total else None
        dynamics = self._model.dynamics
        return Ties(dynamics, tied, choice, totals, self._errors[0], not self._question.must_arrive)

    def best_actions(self, state: Label) -> list[Any]:
        """Every action that cannot be told from the best, given the bounds.

        Parameters
        ----------
        state
            A state.

        Returns
        -------
        list
            The actions. At discount 1, one that ties but never gets anywhere is left out.

        Raises
        ------
        UnknownLabelError
            If there is no such state or action.
        """
        return [
            self.layout.action_label(pair)
            for pair in self._ties.in_state(self.mdp.states.index(state))
        ]

    def at(self, step: int) -> Solution:
        """With a horizon, the result for a later decision.

        Parameters
        ----------
        step
            The decision, counted from 0.

        Returns
        -------
        Solution
            The values and the policy from that decision on.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        if self.criterion.horizon is None:
            raise InputError("only a result with horizon= has steps")
        if self.step or not (
            isinstance(step, int | np.integer) and 0 <= step < self.criterion.horizon
        ):
            raise InputError(
                f"at() takes a step from 0 to {self.criterion.horizon - 1} of the whole result, "
                f"not {step!r}"
            )
        policy = self.policy.at(step) if isinstance(self.policy, StepPolicy) else self.policy
        if not step:
            return self
        assert self._proposal.steps is not None
        values = self._proposal.steps.table.get_step(step).current.values / self._question.scale
        return replace(self, policy=policy, step=int(step), _values=values + 0.0)

    @property
    def _name(self) -> str | None:
        question = self._question
        if question.arrival is not None and not question.must_arrive:
            return "chance of arriving"
        name = "cost" if self.criterion.minimize else "reward"
        if question.must_arrive:
            return f"{name} until arrival"
        return "average reward" if self.criterion.average else None if name == "reward" else name

    def summary(self) -> dict[str, Any]:
        """The criterion, the start value, the bound and the method."""
        discount, horizon, average, _ = self.criterion
        return {
            "states": len(self.mdp.states),
            "criterion": self._name,
            "discount": None if average else discount,
            "horizon": horizon,
            "temperature": self._question.temperature / abs(self._question.scale) or None,
            "start_value": self.start_value,
            **{f"{name} spent": amount for name, amount in self.spent.items()},
            **{f"{name} shadow price": price for name, price in self.shadow_price.items()},
            "error_bound": self.error_bound,
            "method": self.method,
        }

    def to_frame(self) -> pl.DataFrame:
        """A row for each state: its value, its bias if there is one, and the best action."""
        columns: dict[str, Any] = {"value": self._v}
        if self.criterion.average:
            columns["bias"] = self._bias[:-1]
        choice: Ints | None = self.policy.choice
        if self.is_optimal or self.spent:
            if choice is None:  # the likeliest action, and its chance
                weights = self.policy.weights
                choice = np.full(len(self._v), -1, np.int32)
                choice[~self.layout.terminal] = self.layout.best_pairs(weights, weights)
                columns["likeliest"] = self.layout.action_column(choice)
                columns["its_probability"] = np.where(choice < 0, np.nan, weights[choice])
            else:
                columns["action"] = self.layout.action_column(choice)
        return labelled_frame(self.mdp.states.frame(), columns)

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        discount, horizon, average, _ = self.criterion
        criterion = f"{horizon - self.step} steps to go" if horizon else f"discount {discount:g}"
        kind = "Optimal" if self.is_optimal else "Exact"
        title = f"{kind} values, {'per step' if average else criterion}"
        states = self.mdp.states
        actions = (lambda state: self.best_actions(states[state])) if self.is_optimal else None
        data = PlotData(states, self.layout.picture, self._v, title, actions=actions)
        if average and np.ptp(self._v) <= 2 * self.error_bound:
            title = f"Bias, at a gain of {self._v[0]:.6g} a step"
            return replace(data, values=self.bias.to_numpy(), title=title, quantity="bias")
        return data
