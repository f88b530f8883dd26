"""The default method: a list of stages, each of which finishes or hands its iterate on.

Behind them stands a sure method. After a head start, Gauss-Seidel value iteration gets a share of
the work, and its answer is taken if it finishes first. `tuning` holds every threshold.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import dropwhile
from weakref import WeakKeyDictionary

import numpy as np

from bellmark.core.arrays import largest
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import local_search, tuning
from bellmark.exact.solvers.base import Iterate, Search, Solver
from bellmark.exact.solvers.gauss_seidel import Relaxation
from bellmark.exact.solvers.modified_policy_iteration import Follower, sweep_policies
from bellmark.exact.solvers.ordering import Renumbering, outward_order
from bellmark.exact.solvers.policy_iteration import (
    Evaluator,
    Forcing,
    PolicySolver,
    policy_iteration,
)
from bellmark.exact.solvers.rival import with_rival
from bellmark.exact.solvers.topological import Topological
from bellmark.linalg import auto_solver as linear
from bellmark.linalg.system import System
from bellmark.linalg.work_counter import WorkLimitError
from bellmark.model.graph import Graph


@dataclass
class _Memory:
    """An answer may take several solves on one graph: values, corrections and their errors.

    They would hand over alike, and they mostly keep the policy and hence its factors.
    """

    too_slow: list[object] = field(default_factory=list)  # stages
    renumbering: Renumbering | None = None
    solver: PolicySolver = field(default_factory=PolicySolver)
    ordered_solver: PolicySolver = field(default_factory=lambda: PolicySolver(is_ordered=True))


_memories: WeakKeyDictionary[Graph, _Memory] = WeakKeyDictionary()


class _Run:
    """What the stages share. Each starts just after a backup of the iterate."""

    def __init__(self, iterate: Iterate, search: Search) -> None:
        self.iterate = iterate
        self.search = search
        self.relaxation = Relaxation(iterate, search.counter)
        problem = iterate.problem
        iterate.may_search_locally = problem.discount < 1 and local_search.is_worthwhile(problem)
        self.memory = _memories.setdefault(iterate.problem.graph, _Memory())

    @property
    def system(self) -> System:
        return self.memory.solver.bind_problem(self.iterate, self.search)


def _count_relaxations(search: Search, problem: Problem, work_before: int) -> int:
    """The sweeps over all actions that should follow a solve which began at `work_before`."""
    return 1 + int(
        tuning.RELAXING_SHARE * (search.counter.work - work_before) / problem.dynamics.size
    )


def _is_too_long(iterate: Iterate) -> bool:
    """Whether the values are those of episodes so long that rounding hides the better actions."""
    if iterate.problem.discount < 1:
        return False
    limit = tuning.MAX_EPISODE_LENGTH * largest(iterate.problem.dynamics.reward)
    return not np.abs(iterate.values).max() <= limit


def _components(run: _Run) -> bool:
    """One component at a time, successors first. Hands over at once if one is large."""
    problem = run.iterate.problem
    if problem.discount <= tuning.MAX_SWEEP_DISCOUNT:
        return False
    if problem.dynamics.unshared_size > tuning.MOST_SHARING * problem.dynamics.size:
        return False
    if not problem.graph.small_components(int(tuning.LARGEST_COMPONENT * problem.n_states) + 1):
        return False
    run.search.trace.used("topological value iteration")
    accuracy = run.search.goal / 4
    Topological(run.iterate, accuracy).run(
        lambda block: _climb(block, Search(accuracy), _STAGES[1:])
    )
    return run.search.is_over(run.iterate)


def _policy_sweeps(run: _Run) -> bool:
    """Plain sweeps of each policy, on all cores. Hands over when they stall."""
    problem = run.iterate.problem
    if problem.dynamics.size < tuning.MIN_SWEPT_SIZE and problem.discount > tuning.SHORT_SIGHTED:
        return False
    return sweep_policies(run.iterate, run.search, run.system, run.relaxation)


def _krylov_solves(run: _Run) -> bool:
    """BiCGSTAB in the states' own order. Hands over when another order would pay for itself."""
    iterate, search = run.iterate, run.search
    iterate.shift(search.sweep.low)
    search.trace.used("preconditioned linear solves")
    evaluator = Evaluator(iterate, search, run.memory.solver)
    forcing = Forcing(search)
    rounds = 0
    last_span = math.inf
    in_vain = 0.0
    while in_vain < tuning.RENUMBERING_COST:
        rounds += 1
        before = search.counter.work
        aim = forcing.aim(iterate) / 2
        values = iterate.values
        is_early = rounds <= run.relaxation.pays_after
        if is_early:
            evaluator.evaluate(aim)
        elif not evaluator.evaluate_iteratively(aim):
            break
        if iterate.problem.has_choices and not iterate.is_warm and _is_too_long(iterate):
            iterate.values = values
            break
        turns = _count_relaxations(search, iterate.problem, before)
        if search.is_over(iterate):
            return True
        if forcing.is_stuck(iterate, evaluator.was_improper):
            break
        if is_early or not search.sweep.changed:
            continue
        if search.sweep.span < last_span / 2:
            last_span = search.sweep.span
            in_vain = 0.0
        else:
            in_vain += 2 + (search.counter.work - before) / iterate.problem.dynamics.size
        for _ in range(turns):
            run.relaxation.both_ways(search.margin)
    return False


def _iterate_policies(iterate: Iterate, search: Search, solver: PolicySolver, turns: int) -> None:
    """Policy iteration, with `turns` sweeps before the first solve."""
    evaluator = Evaluator(iterate, search, solver)
    relaxation = Relaxation(iterate, search.counter)
    forcing = Forcing(search)
    while True:
        aim = forcing.aim(iterate)
        for _ in range(turns):
            relaxation.forward(search.margin)
        before = search.counter.work
        evaluator.evaluate(aim / 2)
        turns = 1 + _count_relaxations(search, iterate.problem, before)
        if search.is_over(iterate) or forcing.is_stuck(iterate, evaluator.was_improper):
            return
        turns = turns if search.sweep.changed else 0


def _evaluate_first_policy(iterate: Iterate, search: Search, solver: PolicySolver) -> bool:
    """False, with the values unchanged, if its episodes are too long to evaluate or to compare."""
    d, values = iterate.problem.dynamics, iterate.values
    with suppress(WorkLimitError), search.counter.limit_work(tuning.FIRST_POLICY_PASSES * d.size):
        Evaluator(iterate, search, solver).evaluate(Forcing(search).aim(iterate) / 2)
        if not _is_too_long(iterate):
            return True
    iterate.values = values
    return False


def _find_better_policy(iterate: Iterate, search: Search) -> None:
    """Modified policy iteration from above, until the end has been noticed in every state.

    The iterate is unchanged if hardly any choice changes, since its policy is then not at fault.
    """
    trial, n = iterate.copy(), len(iterate.choice)
    system = trial.system()
    search.is_over(trial)
    first_low = search.sweep.low
    change_count = 0
    for round_index in range(tuning.MOST_ROUNDS + math.isqrt(n)):
        trial.advance()
        follower = Follower(trial, system)
        search.counter.charge(len(follower.sweep(tuning.RECOVERY_SWEEPS)) * follower.work)
        if search.is_over(trial) or search.sweep.low > tuning.WARM_RESIDUAL * first_low:
            iterate.values, iterate.choice = trial.values, trial.choice
            return
        change_count += search.sweep.changed
        if round_index > 2 and change_count < tuning.UNSETTLED * n / 10:
            return


def _ordered_solves(run: _Run) -> bool:
    """The same outward from the best states, with elimination if need be. Hands over if stuck."""
    iterate = run.iterate
    iterate.may_search_locally = False
    if not iterate.problem.has_choices:
        return False
    run.search.trace.used("ordered in-place sweeps")
    memory = run.memory
    sweep = run.search.sweep
    is_settled = sweep.changed < tuning.UNSETTLED * len(iterate.choice)
    iterate.is_warm |= is_settled and sweep.span < tuning.WARM_RESIDUAL * run.search.first_span
    if memory.renumbering is None:
        memory.solver = PolicySolver()  # frees its arrays
        memory.renumbering = Renumbering(iterate.problem, outward_order(iterate))
        run.search.counter.charge(tuning.RENUMBERING_COST * iterate.problem.dynamics.size)
    renumbering = memory.renumbering
    problem = renumbering.renumber_problem(iterate.problem)
    inner = Iterate(
        problem, *renumbering.there(iterate.values, iterate.choice), is_warm=iterate.is_warm
    )
    search = run.search.within(renumbering.back)
    # Sweeps from values that are too high would turn the choices away from the end again.
    is_below = not iterate.is_warm and sweep.low >= -sweep.high * tuning.MAX_OVERESTIMATE
    is_guess = problem.discount == 1 and not (iterate.is_warm or is_below)
    if is_guess and not _evaluate_first_policy(inner, search, memory.ordered_solver):
        memory.ordered_solver = PolicySolver(is_ordered=True)
        _find_better_policy(inner, search)
    _iterate_policies(inner, search, memory.ordered_solver, int(is_below))
    iterate.values, iterate.choice = renumbering.back(inner.values, inner.choice)
    run.search.goal = search.goal
    run.search.sweep = iterate.backup(search.margin)
    return not run.search.sweep.span > max(search.goal, 16 * search.sweep.rounding)


def _exact_solves(run: _Run) -> bool:
    """Plain policy iteration, with no rough evaluation that could lead it astray."""
    policy_iteration(run.iterate, run.search, run.memory.solver)
    return True


Stage = Callable[[_Run], bool]
_STAGES: list[Stage] = [_components, _policy_sweeps, _krylov_solves, _ordered_solves, _exact_solves]


def _climb(iterate: Iterate, search: Search, stages: Sequence[Stage]) -> None:
    if iterate.problem.n_states <= linear.DENSE_STATES:
        policy_iteration(iterate, search)
    elif not search.is_over(iterate):
        run = _Run(iterate, search)
        with with_rival(iterate, search):
            for stage in dropwhile(lambda stage: stage in run.memory.too_slow, stages):
                if stage(run):
                    break
                if stage is not _ordered_solves:
                    run.memory.too_slow.append(stage)


def automatic(iterate: Iterate, search: Search) -> None:
    _climb(iterate, search, _STAGES)


def _relative_values(iterate: Iterate, search: Search) -> bool:
    if iterate.problem.n_states <= linear.DENSE_STATES:
        return False
    return search.is_over(iterate) or _policy_sweeps(_Run(iterate, search))


AUTO = Solver(automatic, (1e-4, 1e-8), _relative_values, by_components=True)
