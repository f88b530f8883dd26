"""The criteria for a model that is not stored. They need backups, and never its whole graph."""

import math
import zlib
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bellmark.core import memory
from bellmark.core.arrays import Floats, Ints, largest
from bellmark.core.errors import InputError, LimitError, ToleranceError
from bellmark.exact.checkpoint import Checkpoint
from bellmark.exact.criteria.average import ZERO_GAIN
from bellmark.exact.criteria.discounted import by_span
from bellmark.exact.criteria.dispatch import Proposal
from bellmark.exact.criteria.finite_horizon import HorizonResults
from bellmark.exact.criteria.job import OF_OWN_SCALE, Job
from bellmark.exact.criteria.logit import solve_softmax
from bellmark.exact.criteria.precision import solved
from bellmark.exact.implicit_backend import BlockBellman
from bellmark.exact.proof.bellman import Bellman, Sweep
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.odoni import common_gain
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.softmax_operator import SoftmaxOperator
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.auto import AUTO
from bellmark.exact.solvers.base import Iterate, Search, Solver
from bellmark.exact.solvers.by_blocks import by_blocks
from bellmark.model.expansion import inconstant
from bellmark.model.policies.policy import Policy, StepPolicy, policy_at


def _about(whole: BlockBellman, policy: Policy | None) -> str:
    pairs = whole.problem.dynamics.first_pair[-1]
    text = f"{whole.problem.n_states} states, {pairs} pairs, discount {whole.discount!r}"
    if temperature := whole.operator.temperature:
        text += f", temperature {temperature!r}"
    checksum = 0
    for step in range(getattr(policy, "horizon", 1) if policy is not None else 0):
        assert policy is not None
        for column in policy_at(policy, step).taken():
            checksum = zlib.crc32(column.data, checksum)
    return f"{text}, rewards times {whole.scale!r}, policy {checksum or 'optimal'}"


def _create_iterate(bellman: BlockBellman, values: Floats | None) -> Iterate:
    choice = np.full(bellman.problem.n_states, -1, bellman.problem.dynamics.first_pair.dtype)
    return Iterate(bellman.problem, values, choice, bellman)


def stationary_by_blocks(
    whole: BlockBellman, job: Job, policy: Policy | None, initial: Floats | None
) -> Proposal:
    """Discounted, or else average reward. What a checkpoint holds is only where to start."""
    bellman = whole.under(policy)
    checkpoint = Checkpoint(job.checkpoint, _about(whole, policy) if job.checkpoint else "")
    iterate = _create_iterate(bellman, checkpoint.load().get("values", initial))
    run = partial(by_blocks, checkpoint=checkpoint, is_plain=job.solver is not AUTO)
    criterion = _average if bellman.discount == 1 else _discounted
    proposal = criterion(iterate, bellman, replace(job, solver=Solver(run)))
    bellman.confirmed()
    return proposal


def _average(iterate: Iterate, bellman: BlockBellman, job: Job) -> Proposal:
    def tolerance(sweep: Sweep) -> float:
        if bellman.problem.ends:
            raise InputError(
                "average reward where episodes can end needs the whole model in memory; build it "
                "with store=True"
            )
        floor = 0.0
        if not (least := max(sweep.low - sweep.rounding, -sweep.high - sweep.rounding, 0.0)):
            floor = max(ZERO_GAIN * bellman.largest_reward, 4 * sweep.rounding)
        return job.tolerance(least, max(floor, 8 * bellman.reward_error))

    def wanted(sweep: Sweep) -> float:
        return 1.9 * tolerance(sweep) - 4 * sweep.rounding - 2 * bellman.reward_error

    search = Search(wanted, job.trace)
    job.solver.run(iterate, search)
    answer = common_gain(bellman, iterate.values, iterate.choice)
    if search.gave_up:
        gain = answer.values[0] / bellman.scale
        bound = answer.bound / abs(bellman.scale)
        raise ToleranceError(
            f"the bounds on the average reward stay at {gain:.6g} ± {bound:.3g}, as when it "
            "depends on where the process starts. That needs the whole model in memory: build it "
            "with store=True, or use a discount",
            error_bound=bound,
        )
    return Proposal(answer, tolerance(search.sweep))


def _bound_for_each_state(bellman: BlockBellman, answer: Answer) -> float:
    """A bound that, if it holds for all states, makes each accurate on its own scale."""
    is_live = answer.choice >= 0
    scale = np.abs(answer.values[:-1][is_live]) - answer.bound
    if OF_OWN_SCALE * scale.min() < answer.bound:
        chain = bellman.following(answer.choice) if bellman.has_choices else bellman
        reward, ahead = chain.expectations(np.abs(answer.values))
        scale = np.maximum(scale, np.abs(reward) + bellman.discount * ahead - answer.bound)
    return OF_OWN_SCALE * float(scale.min())


def _discounted(iterate: Iterate, bellman: BlockBellman, job: Job) -> Proposal:
    answer, _ = by_span(iterate, job)
    wanted = job.tolerance(largest(answer.values), 2 * bellman.reward_error)
    if answer.bound == math.inf:
        return Proposal(answer, wanted)
    needed = job.tol or min(wanted, _bound_for_each_state(bellman, answer))
    if 1e-3 * wanted < needed < min(answer.bound, wanted):
        answer, _ = by_span(iterate, replace(job, tol=needed))
    if answer.bound > needed:
        answer = _among_contenders(bellman, replace(job, solver=AUTO), answer)
    return Proposal(answer, job.tolerance(largest(answer.values), 2 * bellman.reward_error))


def _create_memory_error(bound: float) -> ToleranceError:
    return ToleranceError(
        f"every value is proven to {bound:.3g}, but to make each accurate on its own scale "
        "needs more memory than is free; give tol= (--tol) for one bound on them all",
        error_bound=bound,
    )


def _among_contenders(bellman: BlockBellman, job: Job, answer: Answer) -> Answer:
    """Few pairs can still be the best, and a model of those alone may fit in memory."""
    job.trace.used("action elimination")
    few, checksum, pairs = bellman, bellman.confirmed(1), None
    if bellman.has_choices:
        few, checksum, pairs = bellman.contenders(answer)
    if few.room() < tuning.ROOM_TO_SOLVE:
        if job.tol is not None:
            return answer
        raise _create_memory_error(answer.bound / abs(bellman.scale))
    problem = few.held()
    if few.confirmed(1) != checksum:
        raise inconstant()

    def lift(values: Floats, choice: Ints) -> tuple[Floats, Ints]:
        if pairs is None:
            return values, answer.choice
        return values, np.where(choice < 0, np.int32(-1), pairs[choice])

    finer = solved(problem, job.within(lift), initial=answer.values.copy())
    finer = finer._replace(choice=lift(finer.values, finer.choice)[1])
    return (
        finer if finer.bound <= max(answer.bound, job.tolerance(largest(finer.values))) else answer
    )


class ImplicitSteps:
    """The `StepOperators` of an implicit model. A policy's rows are stored if they fit."""

    fused_problem: Problem | None = None

    def __init__(self, whole: BlockBellman, policy: Policy | None, horizon: int) -> None:
        whole.task = "Backward induction"
        self.discount = whole.discount
        self.choice_dtype = whole.problem.dynamics.first_pair.dtype
        self._whole = whole
        self._policy = policy
        self._horizon = horizon

    def _create_backup(self, policy: Policy | None) -> Bellman:
        blocks = self._whole.under(policy)
        if policy is None or blocks.room() <= 1:
            blocks.confirmed(1 if policy is not None or self._horizon == 1 else 0)
            return blocks
        held = Bellman(blocks.held())
        blocks.confirmed()
        return held

    @cached_property
    def _stationary_backup(self) -> Bellman:
        return self._create_backup(self._policy)

    def get_backup(self, step: int) -> Bellman:
        self._whole.task = f"Backward induction: step {step:,}"
        if isinstance(self._policy, StepPolicy):
            return self._create_backup(self._policy.at(step))
        return self._stationary_backup


def horizon_by_blocks(
    whole: BlockBellman, job: Job, policy: Policy | None, horizon: int, final: Floats
) -> Proposal:
    """A checkpoint's steps are trusted, so it is tied to a checksum of the whole model."""
    checkpoint = None
    if job.checkpoint:
        about = (
            f"{_about(whole, policy)}, horizon {horizon}, terminal reward {zlib.crc32(final.data)}"
        )
        checkpoint = Checkpoint(job.checkpoint, f"{about}, rows {whole.confirmed(1)}")
    # Recomputing a step calls the model's function again, so keep as many as is reasonable.
    kept_bytes = memory.available() / 4
    create_operators = partial(ImplicitSteps, whole, policy, horizon)
    steps = HorizonResults(create_operators, horizon, final, job, kept_bytes, checkpoint)
    whole.release_executor()
    return Proposal.from_steps(steps)


def solve_softmax_by_blocks(
    whole: BlockBellman, job: Job, initial: Floats | None
) -> tuple[Proposal, Floats]:
    """With the policy's probabilities. That policy takes every pair, so its chain is the model.

    Value iteration by blocks needs no more memory than the policy. Where it converges slowly or its
    common bound is too coarse for some state, the rows are stored for Newton's method.
    """
    operator = whole.operator
    assert isinstance(operator, SoftmaxOperator)
    can_store = whole.room() >= 2 * tuning.ROOM_TO_SOLVE
    checkpoint = Checkpoint(job.checkpoint, _about(whole, None) if job.checkpoint else "")
    iterate = _create_iterate(whole, checkpoint.load().get("values", initial))
    pass_limit = tuning.SOFTMAX_PASSES if can_store else math.inf
    run = partial(by_blocks, checkpoint=checkpoint, is_plain=True, pass_limit=pass_limit)
    answer, gave_up = by_span(iterate, replace(job, solver=Solver(run)))
    whole.confirmed()
    tolerance = job.tolerance(largest(answer.values))
    smallest = np.abs(answer.values[:-1][answer.choice >= 0]).min() - answer.bound
    required = job.tol or min(tolerance, OF_OWN_SCALE * smallest)
    if can_store and (gave_up or not answer.bound <= required):
        answer, weights = solve_softmax(whole.held(), operator, job, iterate.values)
        return Proposal(answer, job.tolerance(largest(answer.values))), weights
    if 0 < required < answer.bound:
        answer, _ = by_span(iterate, replace(job, tol=required, solver=Solver(run)))
    if required < answer.bound <= tolerance:
        raise _create_memory_error(answer.bound / abs(whole.scale))
    return Proposal(answer, tolerance), whole.compute_weights(iterate.values)


def held_chain(whole: BlockBellman, policy: Policy) -> Problem:
    chain = whole.under(policy)
    if chain.room() < tuning.ROOM_TO_SOLVE:
        raise LimitError("the bias needs the policy's chain in memory, and it does not fit")
    return chain.held()
