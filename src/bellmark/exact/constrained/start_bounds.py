"""Proven bounds at the start, as tight as a tolerance asks if that can be done."""

from dataclasses import replace

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.errors import UndefinedValueError
from bellmark.exact.criteria.dispatch import with_horizon, without_horizon
from bellmark.exact.criteria.finite_horizon import HorizonResults
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.occupancy import find_reachable
from bellmark.exact.proof.bounds import at_start
from bellmark.exact.proof.problem import Problem, policy_problem
from bellmark.exact.proof.quotient import part
from bellmark.exact.question import Question
from bellmark.model.policies.policy import Policy


def solve_over_horizon(
    problem: Problem, question: Question, job: Job, policy: Policy | None, final: Floats
) -> tuple[HorizonResults, tuple[float, float]]:
    """Each state's own error is found only if the common bound exceeds `job.tol`."""
    horizon = question.criterion.horizon or 0
    answer, _, steps = with_horizon(problem, replace(job, tol=None), policy, horizon, final)
    assert steps is not None
    is_coarse = job.tol is not None and answer.bound > job.tol
    error = steps.get_errors(0)[0] if is_coarse else answer.error
    return steps, at_start(question.model.start_or_uniform(), answer.values, error)


def bound_policy_value(
    problem: Problem, question: Question, policy: Policy, final: Floats, tol: float | None
) -> tuple[float, float]:
    """States that the policy does not reach have no effect. An undefined total is unbounded."""
    job = Job.aside(tol)
    if question.criterion.horizon:
        return solve_over_horizon(problem, question, job, policy, final)[1]
    chain, start = policy_problem(problem, policy), question.model.start_or_uniform()
    is_reached = find_reachable(chain.dynamics, start)
    if not (is_reached & policy.covered).any():
        return 0.0, 0.0
    if not is_reached.all():
        chain, start = part(chain, is_reached).problem, start[is_reached]
    states, average = question.model.layout.states, question.criterion.average
    try:
        answer = without_horizon(chain, job, states, average).answer
    except UndefinedValueError:
        return -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        lower, upper = at_start(start, answer.values, answer.error)
    return (lower, upper) if lower <= upper else (-np.inf, np.inf)
