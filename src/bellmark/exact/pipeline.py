"""From a checked question to a `Solution`: runs the criterion on the model's storage back end."""

from itertools import starmap

import numpy as np

from bellmark.core.arrays import Floats, Ints, largest
from bellmark.exact.criteria.dispatch import (
    Proposal,
    proven,
    with_horizon,
    without_horizon,
)
from bellmark.exact.criteria.finite_horizon import GreedyPolicies
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.logit import solve_softmax
from bellmark.exact.criteria.reachability import best_chance
from bellmark.exact.criteria.unstored import (
    horizon_by_blocks,
    solve_softmax_by_blocks,
    stationary_by_blocks,
)
from bellmark.exact.proof.max_operator import MAX_OPERATOR, MaxOperator
from bellmark.exact.proof.problem import policy_problem
from bellmark.exact.proof.softmax_operator import SoftmaxOperator
from bellmark.exact.question import Question
from bellmark.exact.solution import Iteration, Solution
from bellmark.model.mdp import MDP
from bellmark.model.policies.policy import Policy, StepPolicy
from bellmark.model.results.views import StateTable


def _first_values(initial: Solution | None, question: Question) -> Floats | None:
    if initial is None:
        return None
    layout = question.model.layout
    table = initial.v
    known = table.to_numpy() if table.states is layout.states else table.in_order_of(layout.states)
    # Values that this model could not reach would only cost accuracy.
    most = (question.model.largest_reward * abs(question.scale) + 30 * question.temperature) / (
        1 - question.criterion.discount
    )
    known *= question.scale
    values = np.zeros(len(known) + 1)
    np.copyto(values[:-1], known, where=(np.abs(known) <= most) & ~layout.terminal)
    return values


def _create_operator(question: Question) -> MaxOperator:
    return SoftmaxOperator(question.temperature) if question.temperature else MAX_OPERATOR


def _solve_stored(
    question: Question, job: Job, policy: Policy | None, first: Floats | None
) -> tuple[Proposal, Floats | None]:
    """With the probabilities of the optimal policy, if it is stationary and stochastic."""
    problem = question.problem()
    operator = _create_operator(question)
    if (horizon := question.criterion.horizon) is not None:
        return with_horizon(problem, job, policy, horizon, question.final(), operator), None
    if isinstance(operator, SoftmaxOperator):
        answer, weights = solve_softmax(problem, operator, job, first)
        size = max(largest(answer.values), operator.temperature)
        return Proposal(answer, job.tolerance(size)), weights
    is_best = policy is None and job.solver.by_components and problem.has_choices
    if is_best and question.arrival and not question.must_arrive and problem.discount == 1:
        minimize = question.criterion.minimize
        answer = best_chance(problem, job, question.arrival.risky, minimize, question.ending_in)
        return Proposal(answer, job.tolerance(largest(answer.values))), None
    problem = problem if policy is None else policy_problem(problem, policy)
    allowed = question.allowed(policy)
    average = question.criterion.average
    states = question.model.layout.states
    return without_horizon(problem, job, states, average, allowed, first), None


def _solve_implicit(
    question: Question, job: Job, policy: Policy | None, first: Floats | None
) -> tuple[Proposal, Floats | None]:
    whole = question.blocks(job.executor, _create_operator(question))
    if (horizon := question.criterion.horizon) is not None:
        return horizon_by_blocks(whole, job, policy, horizon, question.final()), None
    if question.temperature:
        return solve_softmax_by_blocks(whole, job, first)
    return stationary_by_blocks(whole, job, policy, first), None


def _create_optimal_policy(
    question: Question, proposal: Proposal, weights: Floats | None
) -> Policy:
    layout = question.model.layout
    if proposal.steps is not None:
        return StepPolicy(GreedyPolicies(proposal.steps, layout, question.temperature > 0), layout)
    return Policy(layout, proposal.answer.choice if weights is None else None, weights)


def compute_solution(
    mdp: MDP, policy: Policy | None, question: Question, job: Job, initial: Solution | None = None
) -> Solution:
    layout = question.model.layout
    horizon = question.criterion.horizon
    scale = question.scale
    first = _first_values(initial, question)
    solve = _solve_stored if question.model.is_stored else _solve_implicit
    proposal, weights = solve(question, job, policy, first)
    values, bound = proven(proposal, scale, layout.states)
    notes = () if horizon is not None and horizon <= (mdp.time_limit or 0) else mdp.notes
    notes += (() if policy is None else policy.notes) + question.notes
    if question.must_arrive and (values == question.worst).any():
        notes += (f"A state from which arrival is not sure is worth {question.worst}.",)

    def recorded(step_values: Floats, choice: Ints) -> Iteration:
        table = StateTable(layout.states, step_values[:-1] / scale + 0.0)
        return Iteration(table, Policy(layout, choice) if policy is None else policy)

    trace = job.trace
    if trace.record and not trace.iterates:  # the graph alone gave the answer
        trace.note(0.0, proposal.answer.values, proposal.answer.choice)
    return Solution(
        mdp,
        question.criterion,
        _create_optimal_policy(question, proposal, weights) if policy is None else policy,
        bound,
        ", then ".join(trace.techniques) or "graph analysis",
        tuple([residual / abs(scale) for residual in trace.residuals]),
        tuple(starmap(recorded, trace.iterates)),
        notes,
        policy is None,
        question,
        proposal,
        values,
    )
