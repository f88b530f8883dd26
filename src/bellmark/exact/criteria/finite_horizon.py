"""A finite horizon: the backup of each step, and the results by step."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import Floats
from bellmark.exact.checkpoint import Checkpoint
from bellmark.exact.criteria import induction
from bellmark.exact.criteria.induction import InductionTable, Snapshot, StepOperators
from bellmark.exact.criteria.job import Job
from bellmark.exact.proof.bellman import Bellman
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.max_operator import MAX_OPERATOR, MaxOperator
from bellmark.exact.proof.problem import Problem, policy_problem
from bellmark.model.layout import Layout
from bellmark.model.policies.policy import Policy, StepPolicy, policy_at


class StoredSteps:
    """The `StepOperators` of a stored problem, under a policy if there is one."""

    choice_dtype: Any = np.int32

    def __init__(
        self, problem: Problem, policy: Policy | None = None, operator: MaxOperator = MAX_OPERATOR
    ) -> None:
        self.discount = problem.discount
        if policy is not None and policy.layout.only_pairs is not None:
            policy = None
        varies = isinstance(policy, StepPolicy)
        if policy is not None and not (varies or (problem.horizon and policy.choice is None)):
            problem, policy = policy_problem(problem, policy).compact(), None
        self._problem = problem
        self._policy = policy
        self._operator = operator
        is_fused = policy is None and not operator.temperature and induction.is_fusable(problem)
        self.fused_problem = problem if is_fused else None

    @cached_property
    def _stationary_backup(self) -> Bellman:
        return Bellman(self._problem, self._operator)

    def get_backup(self, step: int) -> Bellman:
        if self._policy is not None:
            return Bellman(policy_problem(self._problem.at(step), policy_at(self._policy, step)))
        if self._problem.horizon:
            return Bellman(self._problem.at(step), self._operator)
        return self._stationary_backup


class HorizonResults:
    """Values, errors and greedy policies by step, in the problem's units.

    `create_operators` runs again for each later computation, so that a result holds no copy of the
    model and two threads share no buffer.
    """

    def __init__(
        self,
        create_operators: Callable[[], StepOperators],
        horizon: int,
        terminal_reward: Floats,
        job: Job,
        kept_bytes: float = 0.0,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        limits.require_within(
            horizon, limits.HORIZON, "steps in the horizon", "use a discount or average=True"
        )
        job.trace.used("backward induction")
        self.horizon = horizon
        self.create_operators = create_operators
        self._last_values = np.append(terminal_reward, 0.0)
        self._kept_bytes = max(kept_bytes, induction.KEPT_BYTES)
        last = Snapshot(self._last_values, None)
        self.table = InductionTable(
            create_operators, range(horizon), last, self._kept_bytes, checkpoint
        )
        self.bound = self.table.bound
        magnitude = self.table.magnitude
        if job.tolerance(magnitude) < self.bound < min(magnitude, np.inf):
            # The common bound charges every state for the longest row and the largest value.
            self.bound = self._error_table.bound
        self.tolerance = job.tolerance(magnitude, self.bound if magnitude <= self.bound else 0.0)
        if job.trace.record:
            self._record_iterates(job)

    def _record_iterates(self, job: Job) -> None:
        """As in value iteration, iterate k has the values of k backups and their greedy policy."""
        for index in reversed(range(self.horizon)):
            step = self.table.get_step(index)
            span = float(np.ptp((step.current.values - step.next.values)[:-1]))
            job.trace.note(span, step.next.values, step.choice)
        job.trace.note(span, step.current.values, step.choice)

    @cached_property
    def _error_table(self) -> InductionTable:
        last = Snapshot(self._last_values, np.zeros(len(self._last_values)))
        return InductionTable(self.create_operators, range(self.horizon), last, self._kept_bytes)

    @property
    def first_answer(self) -> Answer:
        step = self.table.get_step(0)
        return Answer(step.current.values, step.choice, self.bound)

    def get_errors(self, index: int) -> tuple[Floats, Floats]:
        """Each state's error at a step and at the next. They cost more than the values did."""
        current, following, _ = self._error_table.get_step(index)
        assert current.errors is not None
        assert following.errors is not None
        return np.minimum(current.errors, self.bound), np.minimum(following.errors, self.bound)


class GreedyPolicies(Sequence[Policy]):
    """The policy of each step, which is computed when it is read."""

    def __init__(self, results: HorizonResults, layout: Layout, is_softmax: bool = False) -> None:
        self._results = results
        self._layout = layout
        self._is_softmax = is_softmax

    def __len__(self) -> int:
        return self._results.horizon

    def __getitem__(self, index: Any) -> Any:
        step = self._results.table.get_step(index := range(len(self))[index])
        if not self._is_softmax:
            return Policy(self._layout, step.choice.copy())
        backup = self._results.create_operators().get_backup(index)
        return Policy(self._layout, weights=backup.compute_weights(step.next.values))
