"""Topological value iteration: each strongly connected component is finished before any that leads
to it, while it is in the cache, and is never looked at again.

It can find each state's error on the way, as a witness for the checker.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Floats
from bellmark.core.threads import interruptibly
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import topological_kernels as kernels
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.base import Iterate
from bellmark.exact.solvers.component_elimination import (
    Workspace,
    allocate_workspace,
    eliminate_block,
)
from bellmark.linalg.work_counter import WorkCounter
from bellmark.model.dynamics import Dynamics


def _room(states: int, pairs: int, outcomes: int) -> kernels.Component:
    """Memory that is never written costs nothing."""
    first_pair, first_outcome = np.empty(states + 1, np.int32), np.empty(pairs + 1, np.int32)
    first_pair[0] = first_outcome[0] = 0
    row, target = np.empty(pairs, np.int32), np.empty(outcomes, np.int32)
    dynamics = Dynamics(first_pair, row, np.empty(pairs), first_outcome, target, np.empty(outcomes))
    values, allowed, change = np.empty((3, states + 1))
    choice, active = np.empty((2, states + 1), np.int32)
    return kernels.Component(
        dynamics, np.empty(pairs), np.empty(pairs), values, choice, allowed, change, active
    )


class Topological:
    """Improves an iterate in place, until residuals are within `accuracy` or `share` of a value."""

    def __init__(
        self, iterate: Iterate, accuracy: float, share: float = 1e-15, has_witness: bool = False
    ) -> None:
        self.iterate = iterate
        problem = self._problem = iterate.problem
        d = problem.dynamics
        n = d.n_states
        self._search = problem.graph.search_components()
        _, order, self._edges = next(self._search)
        self.error = np.zeros(n + 1) if has_witness else NO_FLOATS
        place = np.zeros(n + 1, np.int32)
        given = (
            d,
            problem.reward_error,
            problem.discount,
            problem.must_end,
            problem.widest,
            order,
            place,
        )
        self._whole = kernels.Whole(*given, iterate.values, iterate.choice, self.error)
        self._block = _room(n, len(d.row), min(2 * d.unshared_size + 1024, 2**31 - 1))
        self._goal = float(accuracy), float(share)
        self._next = 0
        self._may_eliminate = True
        self._workspace: Workspace | None = None

    def sweep_on(self) -> bool:
        """Go on while sweeps or cheap elimination are enough. True once all is finished.

        The first call works on the components that are known while the rest are being found.
        """
        can_continue = self._finish_known_components()
        for components in self._search:
            self._edges = components.edges
            can_continue = can_continue and self._finish_known_components()
        return can_continue

    def _finish_known_components(self) -> bool:
        component_count = len(self._edges) - 1
        while True:
            given = self._whole, self._edges, self._next, *self._goal, self._block
            state_count = int(self._edges[-1] - self._edges[self._next])
            work = self._problem.graph.work * state_count // self._problem.n_states
            self._next = interruptibly(kernels.settle, work, *given)
            if self._next == component_count or not self._eliminate_component():
                return self._next == component_count
            self._next += 1

    def _eliminate_component(self) -> bool:
        """After one failure the other components, which are probably alike, are not tried."""
        begin, stop = self._edges[self._next : self._next + 2].tolist()
        size_limit = min(self._problem.n_states / 2, tuning.MAX_ELIMINATED_STATES)
        if not (self._may_eliminate and 1 < stop - begin <= size_limit):
            return False
        if self._workspace is None:
            state_count = min(self._problem.n_states, tuning.MAX_ELIMINATED_STATES)
            outcome_count = min(
                state_count * (self._problem.widest + 1), len(self._block.dynamics.target)
            )
            self._workspace = allocate_workspace(
                state_count, len(self._block.repeats), outcome_count
            )
        inputs = self._whole, begin, stop, self._goal[1], self._block, self._workspace
        work = interruptibly(eliminate_block, 10 * (stop - begin) * self._problem.widest, *inputs)
        self._may_eliminate = work >= 0
        failure_work = tuning.COMPONENT_WORK * (stop - begin) * (1 + self._problem.widest)
        WorkCounter().charge(work if self._may_eliminate else failure_work)
        return self._may_eliminate

    def run(
        self,
        solve: Callable[[Iterate], None],
        solve_errors: Callable[[Floats, Iterate], None] | None = None,
    ) -> bool:
        """Hand slow components to other methods. False if one fails, or is most of the model."""
        n = self._problem.n_states
        while self._next or not self.sweep_on():
            edges = self._edges
            begin = int(edges[self._next])
            self._next = int(edges[:-1].searchsorted(begin + tuning.FEWEST_HANDED_OVER))
            span = self._whole, begin, int(edges[self._next]), self._block
            size = span[2] - begin
            if size > n / 2 or len(edges) > n:
                return False
            if not (kernels.copy_block(*span) and self._hand_over(size, solve)):
                return False
            kernels.keep_values(*span)
            if solve_errors:
                kernels.price_errors(self._whole, size, 0.0, self._block)
                allowed = self._block.allowed[:size]
                if not self._hand_over(size, partial(solve_errors, allowed)):
                    return False
                kernels.keep_errors(*span)
            if self.sweep_on():
                break
        return True

    def _hand_over(self, size: int, solve: Callable[[Iterate], None]) -> bool:
        block = self._block
        d = block.dynamics
        pairs = d.first_pair[size]
        outcomes = d.first_outcome[pairs]
        dynamics = Dynamics(
            d.first_pair[: size + 1],
            d.row[:pairs],
            d.reward[:pairs],
            d.first_outcome[: pairs + 1],
            d.target[:outcomes],
            d.probability[:outcomes],
        )
        problem = Problem(dynamics, self._problem.discount, self._problem.widest, True)
        iterate = Iterate(problem, block.values[: size + 1].copy(), block.choice[:size].copy())
        solve(iterate)
        if not np.isfinite(iterate.values).all():
            return False
        block.values[: size + 1] = iterate.values
        block.choice[:size] = iterate.choice
        return True
