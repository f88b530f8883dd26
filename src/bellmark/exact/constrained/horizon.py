"""Pricing with a horizon. A column keeps only its choices, and its visits are found again."""

from collections.abc import Iterator

import numpy as np

from bellmark.core import memory
from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import kernel
from bellmark.core.threads import interruptibly
from bellmark.exact.constrained.master import Mixture
from bellmark.exact.constrained.pricing import Column, Pricer, get_main_column
from bellmark.exact.constrained.start_bounds import solve_over_horizon
from bellmark.exact.criteria.job import Job
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solution import Solution
from bellmark.model.dynamics import Dynamics, outcomes_of
from bellmark.model.policies.policy import Policy, StepPolicy, policy_at

_NEGLIGIBLE = 1e-300


@kernel
def _add_flow(
    dynamics: Dynamics, discount: float, choice: Ints, mass: Floats, flow: Floats
) -> None:
    """Advance `mass[0]`, and add its discounted visits to `flow[step]`, or to its only row."""
    pair_count = flow.shape[1]
    stride = pair_count if len(dynamics.row) > pair_count else 0
    now, later = mass[0], mass[1]
    for step in range(len(choice)):
        for state in range(choice.shape[1]):
            pair = choice[step, state]
            if pair >= 0 and now[state] > _NEGLIGIBLE:
                flow[min(step, len(flow) - 1), pair] += now[state]
                for k in outcomes_of(dynamics, pair + step * stride):
                    later[dynamics.target[k]] += now[state] * dynamics.probability[k]
        for state in range(len(now)):
            now[state] = discount * later[state]
            later[state] = 0.0


class HorizonPricer(Pricer):
    def list_first_columns(self, unconstrained: Solution | None) -> list[Column]:
        assert unconstrained is not None
        steps = range(self._question.criterion.horizon or 0)
        memory.require(8 * len(steps) * len(self._start), "the actions of every step")
        choice = np.array([policy_at(unconstrained.policy, step).choice for step in steps])
        return [self._create_column(choice)]

    def _solve(self, problem: Problem, job: Job, objective_weight: float) -> tuple[Answer, float]:
        final = objective_weight * self._question.final()
        steps, (_, upper) = solve_over_horizon(problem, self._question, job, None, final)
        memory.require(8 * steps.horizon * len(final), "the actions of every step")
        choice = np.array(
            [steps.table.get_step(step).choice.copy() for step in range(steps.horizon)]
        )
        return steps.first_answer._replace(choice=choice), upper

    def _create_iterate(self, answer: Answer) -> tuple[Floats, Ints]:
        return answer.values.copy(), answer.choice[0].copy()

    def _propagate(self, choice: Ints, share: float, flow: Floats) -> Floats:
        """Returns the discounted distribution at the horizon."""
        mass = np.zeros((2, len(self._start) + 1))
        mass[0, :-1] = share * self._start
        dynamics, discount = self._problem.dynamics, self._problem.discount
        work = choice.size * self._problem.widest
        interruptibly(_add_flow, work, dynamics, discount, choice, mass, flow)
        return np.asarray(mass[0, :-1])

    def _create_column(self, choice: Ints) -> Column:
        flow = np.zeros((self._problem.horizon or 1, self._question.model.layout.n_pairs))
        final = self._propagate(choice, 1.0, flow) * self._question.final()
        used = np.flatnonzero(flow)
        terms = self._rewards.values[:, used] * flow.ravel()[used]
        totals, sizes = terms.sum(axis=1), np.abs(terms).sum(axis=1)
        totals[0] += final.sum()
        sizes[0] += np.abs(final).sum()
        return Column(choice, totals, sizes)

    def list_policies(
        self, columns: list[Column], mixture: Mixture, allowance: Floats
    ) -> Iterator[Policy]:
        layout = self._question.model.layout
        default_choice = get_main_column(columns, mixture).choice
        step_bytes = 16 * layout.n_pairs + 5 * len(self._start) + 500
        memory.require(len(default_choice) * step_bytes, "a random policy for every step")
        flow = np.zeros((len(default_choice), layout.n_pairs))
        for index in np.flatnonzero(mixture.shares):
            self._propagate(columns[index].choice, float(mixture.shares[index]), flow)
        steps = zip(flow, default_choice, strict=True)
        yield StepPolicy([self._create_policy([own], choice) for own, choice in steps], layout)
