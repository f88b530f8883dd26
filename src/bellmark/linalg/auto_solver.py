"""The choice among linear solvers: dense elimination, BiCGSTAB, or sparse elimination."""

from functools import cached_property

from bellmark.core.arrays import Floats, Ints
from bellmark.linalg.base import LinearSolver, SolverHistory
from bellmark.linalg.dense_gth import DenseSolver
from bellmark.linalg.ilu import EXACT_LEVEL, IlutSolver
from bellmark.linalg.krylov import BicgstabSolver
from bellmark.linalg.system import Outflows, System
from bellmark.model.dynamics import Dynamics

DENSE_STATES = 120
_EXACT_WORK_LIMIT = 10**10  # of one complete factorisation, which then takes some seconds


class AutoSolver:
    """A `LinearSolver` that tries BiCGSTAB, and uses elimination once that has been too slow."""

    def __init__(
        self, flows: Outflows, discount: float, history: SolverHistory, has_long_rows: bool = False
    ) -> None:
        self.flows = flows
        self.history = history
        self._discount = discount
        self._iterative: LinearSolver = BicgstabSolver(flows, history, has_long_rows)

    @cached_property
    def elimination(self) -> IlutSolver:
        return IlutSolver(self.flows, self._discount, self.history)

    def solve_iteratively(self, b: Floats, accuracy: float, guess: Floats | None) -> Floats | None:
        x = self._iterative.solve(b, accuracy, guess) if self.history.may_iterate else None
        self.history.may_iterate = x is not None
        return x

    def solve(self, b: Floats, accuracy: float = 0.0, guess: Floats | None = None) -> Floats:
        x = self.solve_iteratively(b, accuracy, guess)
        return self.elimination.solve(b, accuracy, guess) if x is None else x


def _factorise_chain(
    dynamics: Dynamics, choice: Ints, discount: float, history: SolverHistory
) -> IlutSolver:
    chain = System(dynamics, discount)
    chain.follow(choice)
    return IlutSolver(chain.flows, discount, history)


def create_direct_solver(
    dynamics: Dynamics, choice: Ints, discount: float
) -> DenseSolver | IlutSolver:
    """A solver by elimination, for the chain that takes `choice` in each state."""
    history = SolverHistory()
    if len(choice) <= DENSE_STATES:
        return DenseSolver(dynamics, choice, discount, history.counter)
    return _factorise_chain(dynamics, choice, discount, history)


def factorise_exactly(dynamics: Dynamics, choice: Ints, discount: float) -> IlutSolver:
    """The chain's complete LU factors. Raises `WorkLimitError` if too much fills in."""
    history = SolverHistory(level=EXACT_LEVEL)
    history.counter.set_limit(_EXACT_WORK_LIMIT)
    return _factorise_chain(dynamics, choice, discount, history)
