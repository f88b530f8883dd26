"""The pricing problem: an ordinary solve whose reward is the objective less the priced costs.

A pricer turns its optimal policies into columns, and a mixture of columns back into one policy.
This module has the interface and the discounted criterion.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints, largest, sums_by
from bellmark.exact.constrained.master import Mixture
from bellmark.exact.criteria.dispatch import without_horizon
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.occupancy import compute_visits, find_reachable
from bellmark.exact.proof.bounds import Answer, at_start
from bellmark.exact.proof.duality import lagrangian
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.quotient import Quotient
from bellmark.exact.question import Question
from bellmark.exact.solution import Solution
from bellmark.exact.solvers.base import Trace
from bellmark.model.policies.policy import Policy

LEAST_FLOW = 1e-200  # of a state that may be visited, so that it keeps its action in a mixture


class InfeasibleError(Exception):
    """No policy that the pricer considers meets the budgets. The argument says why."""


class Column(NamedTuple):
    """A deterministic policy from the start, or a ray: a closed class and its means per step."""

    choice: Ints  # [step, state] with a horizon
    totals: Floats  # of the objective, and then of each cost
    sizes: Floats  # the same for absolute values
    visits: Floats = NO_FLOATS  # by state, outside closed classes
    long_run: Floats = NO_FLOATS  # by state, in closed classes
    is_ray: bool = False


class Round(NamedTuple):
    columns: list[Column]
    upper: float  # no policy earns more from the start, at this round's prices
    residual: float
    iterate: tuple[Floats, Ints]  # by state of the model, at the first decision


class Rewards(NamedTuple):
    """[reward, pair]: the objective in the problem's units, and then each cost."""

    values: Floats
    errors: list[Floats]  # each empty if there is none


class Pricer:
    def __init__(self, question: Question, rewards: Rewards, job: Job) -> None:
        self._question = question
        self._job = job
        self._model_rewards = self._rewards = rewards
        self._model_problem = self._problem = question.problem()
        self._start = question.model.start_or_uniform()
        self._quotient: Quotient | None = None
        self._last_values: Floats | None = None

    def _restrict(self, quotient: Quotient) -> None:
        """From now on, price only over the states and pairs of `quotient`."""

        def select(by_pair: Floats) -> Floats:
            return np.append(by_pair, 0.0)[quotient.pair] if len(by_pair) else by_pair

        values, errors = self._model_rewards
        self._rewards = Rewards(np.array([*map(select, values)]), [*map(select, errors)])
        self._quotient, self._problem = quotient, quotient.problem
        size = quotient.problem.n_states
        self._start = sums_by(quotient.group[:-1], self._start, size + 1)[:-1]

    def compute_largest_reward(self) -> float:
        return max(largest(self._rewards.values[0]), largest(self._question.final()))

    def list_first_columns(self, unconstrained: Solution | None) -> list[Column]:
        """The unconstrained optimum, if this pricer can use it."""
        if unconstrained is None or self._quotient is not None:
            return []
        assert unconstrained.policy.choice is not None
        self._last_values = np.append(unconstrained.v.to_numpy() * self._question.scale, 0.0)
        return [self._create_column(unconstrained.policy.choice)]

    def price(self, weights: Floats, tol: float | None) -> Round:
        terms = zip(weights.tolist(), *self._rewards, strict=True)
        job = replace(self._job, trace=Trace(), tol=tol)
        answer, upper = self._solve(lagrangian(self._problem, list(terms)), job, weights[0])
        residual = job.trace.residuals[-1] if job.trace.residuals else 0.0
        return Round(self._list_columns(answer), upper, residual, self._create_iterate(answer))

    def _solve(self, problem: Problem, job: Job, objective_weight: float) -> tuple[Answer, float]:
        states, average = self._question.model.layout.states, self._question.criterion.average
        initial = self._last_values if problem.discount < 1 else None
        answer = without_horizon(problem, job, states, average, initial=initial).answer
        self._last_values = answer.values.copy()
        return answer, at_start(self._start, answer.values, answer.error)[1]

    def _create_iterate(self, answer: Answer) -> tuple[Floats, Ints]:
        if self._quotient is None:
            return answer.values, answer.choice
        return self._quotient.lift(answer.values, answer.choice)

    def _list_columns(self, answer: Answer) -> list[Column]:
        return [self._create_column(answer.choice)]

    def _get_rewards(self, choice: Ints) -> Floats:
        """[reward, state]."""
        return self._rewards.values[:, choice] * (choice >= 0)

    def _estimate_visits(
        self, choice: Ints, members: Flags, start: Floats, magnitudes: Floats | None = None
    ) -> Floats:
        chain = self._problem.following(choice)
        magnitudes = np.abs(self._get_rewards(choice)) if magnitudes is None else magnitudes
        visits = compute_visits(chain, members, start, magnitudes)
        is_visited = members & find_reachable(chain.dynamics, start, members[chain.graph.owner])
        return np.maximum(visits, LEAST_FLOW * is_visited)

    def _sum_rewards(self, choice: Ints, by_state: Floats) -> tuple[Floats, Floats]:
        terms = self._get_rewards(choice) * by_state
        return terms.sum(axis=1), np.abs(terms).sum(axis=1)

    def _create_column(self, choice: Ints) -> Column:
        visits = self._estimate_visits(choice, choice >= 0, self._start)
        return Column(choice, *self._sum_rewards(choice, visits), visits)

    def _to_flow(self, choice: Ints, by_state: Floats) -> Floats:
        """The same amounts by pair."""
        flow = np.zeros(len(self._problem.dynamics.row))
        if len(by_state):
            flow[choice[choice >= 0]] = by_state[choice >= 0]
        return flow

    def _mix_flows(self, columns: list[Column], shares: Floats) -> tuple[Floats, Floats]:
        """By pair, the mixture's visits and its long-run frequencies."""
        visits, long_run = np.zeros((2, len(self._problem.dynamics.row)))
        for index in np.flatnonzero(shares):
            column = columns[index]
            visits += shares[index] * self._to_flow(column.choice, column.visits)
            long_run += shares[index] * self._to_flow(column.choice, column.long_run)
        return visits, long_run

    def _to_model_flow(self, flow: Floats) -> Floats:
        if self._quotient is None:
            return flow
        size = len(self._model_problem.dynamics.row)
        return sums_by(self._quotient.pair + 1, flow, size + 1)[1:]

    def _to_model_choice(self, choice: Ints) -> Ints:
        if self._quotient is None:
            return choice
        return self._quotient.lift(np.zeros(len(choice) + 1), choice)[1]

    def _create_policy(self, flows: list[Floats], default_choice: Ints) -> Policy:
        """In each state, actions in proportion to the first of `flows` that is positive there."""
        layout = self._question.model.layout
        weights = np.zeros(layout.n_pairs)
        weights[default_choice[default_choice >= 0]] = 1.0
        for flow in reversed(flows):
            total = sums_by(layout.pair_state, flow, len(default_choice))[layout.pair_state]
            np.divide(flow, total, out=weights, where=total > 0)
        return Policy(layout, weights=weights)

    def list_policies(
        self, columns: list[Column], mixture: Mixture, allowance: Floats
    ) -> Iterator[Policy]:
        """Policies that may earn and spend what `mixture` does, each total within `allowance`."""
        default_choice = get_main_column(columns, mixture).choice
        yield self._create_policy([self._mix_flows(columns, mixture.shares)[0]], default_choice)

    def find_split_states(self, columns: list[Column], mixture: Mixture) -> Flags:
        """The states in which `mixture` stays for ever in some episodes, and not in others."""
        return np.zeros(self._model_problem.n_states, bool)

    def list_restrictions(self, columns: list[Column], mixture: Mixture) -> Iterator[Pricer]:
        """Pricers over fewer policies, whose mixtures do not split in those states."""
        return iter(())


def get_main_column(columns: list[Column], mixture: Mixture) -> Column:
    is_ray = [column.is_ray for column in columns]
    return columns[int(np.where(is_ray, -1.0, mixture.shares).argmax())]


def compute_connector_share(sizes: Floats, allowance: Floats) -> float:
    """The largest share of a flow with these absolute totals that stays within `allowance`."""
    return float((allowance[sizes > 0] / sizes[sizes > 0]).min(initial=1e-3))
