"""BiCGSTAB with a preconditioner that needs no factorisation."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, largest
from bellmark.linalg.base import SolverHistory
from bellmark.linalg.bicgstab import Apply, bicgstab
from bellmark.linalg.system import Outflows, apply_gauss_seidel, compute_pivots, multiply

# From this size two halves are swept side by side, on any number of threads, for the same result.
_SPLIT_STATES = 30_000


class StepLimit(NamedTuple):
    """The steps after which elimination looks cheaper, given the progress so far."""

    trial: int  # before progress is judged
    per_solve: int = 0  # more, in proportion to the fraction of the required digits gained
    per_digit: int = 0  # more, for each digit gained


# Elimination costs more where the states have yet to be ordered, and where rows are long.
_UNORDERED_LIMIT, _ORDERED_LIMIT = StepLimit(12, 30), StepLimit(5, 16)
LONG_ROW_LIMIT = StepLimit(21, per_digit=12)


@np.errstate(all="ignore")
def run_bicgstab(
    apply: Apply, x: Any, residual: Any, scratch: Any, accuracy: float, limit: StepLimit
) -> bool:
    """Improve x in place. False as soon as `limit` is passed."""
    first = least = largest(residual)
    if first <= accuracy:
        return True
    for steps, worst in enumerate(bicgstab(apply, x, residual, scratch), 1):
        if worst <= accuracy:
            return True
        if not worst < math.inf:
            break
        # The first steps raise the residual, as they bring out the slowest errors.
        if steps <= 2 and worst > first:
            first = least = worst
        least = min(least, worst)
        digits = math.log10(first / least)
        fraction = digits / math.log10(first / accuracy)
        if steps >= limit.trial + limit.per_solve * fraction + limit.per_digit * digits:
            break
    return False


class BicgstabSolver:
    """A `LinearSolver` whose preconditioner is symmetric Gauss-Seidel, or Jacobi for long rows."""

    def __init__(
        self, flows: Outflows, history: SolverHistory, has_long_rows: bool = False
    ) -> None:
        self._flows = flows
        self._history = history
        self._has_long_rows = has_long_rows
        self._size = len(flows.leak) + int(flows.onward.first[-1])
        self._limit = _ORDERED_LIMIT if history.is_ordered else _UNORDERED_LIMIT
        if has_long_rows:
            self._limit = LONG_ROW_LIMIT

    @cached_property
    def _sweep_buffers(self) -> tuple[Floats, Floats]:
        n = len(self._flows.leak)
        is_split = n >= _SPLIT_STATES and not self._history.is_ordered
        self._history.counter.charge(self._size)
        return compute_pivots(self._flows), np.zeros((1 + is_split, n))

    def _apply(self, vector: Floats, solved: Floats, image: Floats) -> None:
        if self._has_long_rows:
            np.divide(vector, self._flows.leaving, out=solved)
        else:
            apply_gauss_seidel(self._flows, *self._sweep_buffers, vector, solved)
        multiply(self._flows, solved, image)
        self._history.counter.charge(self._size * (1 if self._has_long_rows else 3))

    def solve(self, b: Floats, accuracy: float = 0.0, guess: Floats | None = None) -> Floats | None:
        n = len(b)
        x = np.zeros(n + 1)
        buffers = self._history.get_scratch(n)
        residual = buffers[5]
        if guess is None:
            residual[:] = b
        else:
            x[:n] = guess[:n]
            multiply(self._flows, x[:n], residual)
            np.subtract(b, residual, out=residual)
        accuracy = max(accuracy, 8 * ROUNDOFF * largest(x), 1e-13 * largest(residual))
        has_converged = run_bicgstab(
            self._apply, x[:n], residual, buffers[:5], accuracy, self._limit
        )
        return x if has_converged else None
