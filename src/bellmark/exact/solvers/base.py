"""What every solver shares: its interface, its iterate, when to stop, and the record of its run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from bellmark.core import limits, progress
from bellmark.core.arrays import Floats, Ints
from bellmark.exact.proof.bellman import Bellman, Sweep
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers.local_search import improve_locally
from bellmark.linalg.system import System
from bellmark.linalg.work_counter import WorkCounter

Lift = Callable[[Floats, Ints], tuple[Floats, Ints]]


class Iterate:
    """Values and choices on their way to a solution."""

    def __init__(
        self,
        problem: Problem,
        values: Floats | None = None,
        choice: Ints | None = None,
        bellman: Bellman | None = None,
        is_warm: bool = False,
    ) -> None:
        self.is_warm = is_warm  # whether `choice` is nearly optimal, so that no heuristic beats it
        self.problem = problem
        self.bellman = bellman or Bellman(problem)
        self.values = np.zeros(problem.n_states + 1) if values is None else values
        self.backed_up = np.zeros(len(self.values))
        if choice is None:
            d = problem.dynamics
            choice = d.first_choices() if problem.ends else d.first_pair[:-1].copy()
        self.choice = choice
        self.may_search_locally = False

    def copy(self) -> Iterate:
        """For further work on values that a solver has finished."""
        return Iterate(self.problem, self.values.copy(), self.choice.copy(), is_warm=True)

    def backup(self, margin: float = 0.0) -> Sweep:
        return self.bellman(self.values, self.choice, self.backed_up, margin)

    def advance(self) -> None:
        self.values, self.backed_up = self.backed_up, self.values

    def shift(self, change: float) -> None:
        """Add what a change that is the same in every state comes to. Sweeps pay it no heed."""
        if not self.problem.ends and self.problem.discount < 1:
            self.values[:-1] += change / (1 - self.problem.discount)

    def system(self) -> System:
        problem = self.problem
        widest = problem.widest if problem.has_choices else 0
        return System(problem.dynamics, problem.discount, widest)


@dataclass
class Trace:
    """The techniques used, the Bellman residual after each iteration, and maybe the iterates."""

    record: bool = False
    techniques: dict[str, None] = field(default_factory=dict)
    residuals: list[float] = field(default_factory=list)
    iterates: list[tuple[Floats, Ints]] = field(default_factory=list)
    # Turns an iterate of the problem in hand into one of the user's model.
    lift: Lift = lambda values, choice: (values, choice)

    def used(self, technique: str) -> None:
        self.techniques[technique] = None

    def within(self, step: Lift) -> Trace:
        """The same record, for a derived problem whose iterates `step` maps back."""
        return replace(self, lift=lambda values, choice: self.lift(*step(values, choice)))

    def correcting(self, base: Floats) -> Trace:
        """The same record, for the problem of correcting `base`."""
        return self.within(lambda values, choice: (base + values, choice))

    def note(self, residual: float, values: Floats, choice: Ints) -> None:
        self.residuals.append(residual)
        if self.record:
            cells = len(self.iterates) * len(values)
            limits.require_within(cells, limits.RECORDED_CELLS, "values to record", "raise tol")
            self.iterates.append(self.lift(values.copy(), choice.copy()))


_NO_SWEEP = Sweep(-math.inf, math.inf, 0.0, 0.0, 0, math.inf, 0.0)


class Search:
    """Runs until the span of the Bellman residual is as small as `wanted` asks."""

    def __init__(
        self,
        wanted: Callable[[Sweep], float] | float,
        trace: Trace | None = None,
        is_for_values: bool = False,
    ) -> None:
        self.is_for_values = is_for_values  # and not for a witness or a correction
        self.wanted = wanted
        self.trace = trace or Trace()
        self.counter = WorkCounter()
        self.sweep = _NO_SWEEP  # the last backup
        self.goal = 0.0
        self.first_span = math.inf
        self.gave_up = False

    @property
    def margin(self) -> float:
        """A choice moves only for a gain above this, so that ties cannot make it cycle."""
        return self.goal / 8

    def within(self, step: Lift) -> Search:
        """The same search so far, for a derived problem whose iterates `step` maps back."""
        inner = Search(self.wanted, self.trace.within(step), self.is_for_values)
        inner.counter = self.counter
        inner.sweep = self.sweep
        inner.goal = self.goal
        inner.first_span = self.first_span
        return inner

    def _accept_sweep(self, sweep: Sweep) -> bool:
        """Whether its residuals are as small as needed or as rounding allows."""
        self.sweep = sweep
        wanted = self.wanted(sweep) if callable(self.wanted) else self.wanted
        self.goal = max(wanted, sweep.rounding)
        return not self.goal < sweep.span < math.inf

    def _back_up(self, iterate: Iterate) -> tuple[bool, int]:
        """Whether the search is over, which only a full backup can show; and the work."""
        if iterate.may_search_locally:
            arrays = iterate.values, iterate.choice, iterate.backed_up
            local = improve_locally(iterate.problem, *arrays, self.margin)
            if local is not None and not self._accept_sweep(local[0]):
                return False, local[1]
        return self._accept_sweep(iterate.backup(self.margin)), iterate.problem.dynamics.size

    def is_over(self, iterate: Iterate) -> bool:
        """Back the values up, and say whether they are as good as needed or as rounding allows."""
        is_over, work = self._back_up(iterate)
        sweep = self.sweep
        self.trace.note(sweep.span, iterate.values, iterate.choice)
        if is_over:
            return True
        if self.first_span == math.inf:
            self.first_span = sweep.span
        elif progress.is_watched() and 0 < self.goal < self.first_span:
            done = math.log(self.first_span / sweep.span) / math.log(self.first_span / self.goal)
            progress.report(f"Solving: residual {sweep.span:.1e}, aiming for {self.goal:.1e}", done)
        self.counter.charge(work)
        return False


@dataclass(frozen=True)
class Solver:
    """A way to propose values, and what else a criterion may ask of it."""

    run: Callable[[Iterate, Search], None]
    # The chances of ending with which it looks for a gain: at first, and from then on.
    # Sweeps need a large one to converge at all; linear solves need one only to start well.
    leaks: tuple[float, float] = (1e-2, 1e-2)
    # Tries for relative values with no discount, and says whether that worked.
    relative_values: Callable[[Iterate, Search], bool] | None = None
    # Whether it may take the components of the graph one at a time.
    by_components: bool = False
