"""Passes a request to its criterion, and insists on the tolerance."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, largest
from bellmark.core.errors import LimitError, ToleranceError, UndefinedValueError
from bellmark.exact.criteria.average import average_reward, gain_tolerance
from bellmark.exact.criteria.finite_horizon import HorizonResults, StoredSteps
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.precision import solved, with_floor
from bellmark.exact.criteria.total import Undefined, total_reward, until_end
from bellmark.exact.proof.bounds import Answer, limits_of, unscaled_error
from bellmark.exact.proof.max_operator import MAX_OPERATOR, MaxOperator
from bellmark.exact.proof.problem import Problem
from bellmark.model.labels.base import Labels
from bellmark.model.policies.policy import Policy
from bellmark.model.results.views import StateTable


class Proposal(NamedTuple):
    """An answer in the problem's units, and the bound that it must meet."""

    answer: Answer  # with a horizon, that of the first decision
    wanted: float
    steps: HorizonResults | None = None

    @classmethod
    def from_steps(cls, steps: HorizonResults) -> Proposal:
        return cls(steps.first_answer, steps.tolerance, steps)


def without_horizon(
    problem: Problem,
    job: Job,
    states: Labels,
    average: bool = False,
    allowed: Flags | None = None,
    initial: Floats | None = None,
) -> Proposal:
    if average:
        answer = average_reward(problem, job)
        return Proposal(answer, gain_tolerance(problem, job, answer))
    try:
        if allowed is not None:
            answer = until_end(problem, job, allowed)
        elif problem.discount < 1:
            answer = solved(problem, job, initial=initial)
        else:
            answer = total_reward(problem, job)
    except Undefined as error:
        state, cause = error.args
        raise UndefinedValueError(
            f"the total reward is undefined from state {states.text(state)}: {cause}; "
            "use a discount below 1, a horizon or average reward"
        ) from None
    wanted = with_floor(problem, job).tolerance(largest(answer.values))
    return Proposal(answer, wanted)


def with_horizon(
    problem: Problem,
    job: Job,
    policy: Policy | None,
    horizon: int,
    terminal_reward: Floats,
    operator: MaxOperator = MAX_OPERATOR,
) -> Proposal:
    create_operators = partial(StoredSteps, problem, policy, operator)
    return Proposal.from_steps(HorizonResults(create_operators, horizon, terminal_reward, job))


def proven(proposal: Proposal, scale: float, states: Labels) -> tuple[Floats, float]:
    """Values and their bound in the user's units, or an error."""
    values, _, bound, _ = proposal.answer
    is_met = bound <= proposal.wanted
    if scale != 1 or not is_met:
        magnitude = proposal.steps.table.magnitude if proposal.steps else largest(values)
        if np.isnan(values).any() or magnitude >= 1.7e308 * min(abs(scale), 1.0):
            raise LimitError("the values are too large for floating-point numbers")
        values = values / scale + 0.0
    bound = unscaled_error(bound, scale)
    if is_met:
        return values, bound
    lower, upper = limits_of(values[:-1], np.full(len(states), bound))
    remedy = "Raise tol" if bound < np.inf else "Use a discount below 1"
    raise ToleranceError(
        f"could not prove the tolerance {proposal.wanted / abs(scale):.3g}; the best bound found "
        f"is {bound:.3g}. {remedy}, or use the default method if you chose another",
        StateTable(states, lower, "lower"),
        StateTable(states, upper, "upper"),
        bound,
    )
