"""Solves one chain for many right-hand sides: by plain BiCGSTAB, or if that is slow by elimination.

The chains fitted to logs mostly mix fast, and have rows too long for elimination to pay.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, largest
from bellmark.core.errors import ToleranceError
from bellmark.core.threads import in_order
from bellmark.linalg.auto_solver import AutoSolver
from bellmark.linalg.base import SolverHistory
from bellmark.linalg.ilu import IlutSolver
from bellmark.linalg.krylov import LONG_ROW_LIMIT, run_bicgstab
from bellmark.linalg.lanes import LANES, empty_lanes, multiply_lanes
from bellmark.linalg.system import Outflows, multiply


class MultiRhsSolver:
    def __init__(self, flows: Outflows, may_iterate: bool = True) -> None:
        self.flows = flows
        self._solver = AutoSolver(flows, 1.0, SolverHistory(may_iterate=may_iterate), True)
        self._may_use_lanes = True

    @property
    def may_iterate(self) -> bool:
        return self._solver.history.may_iterate

    def _residual(self, b: Floats, x: Floats) -> Floats:
        image = np.empty(len(x))
        multiply(self.flows, x, image)
        return np.subtract(b, image, out=image)

    def _is_solved(self, b: Floats, x: Floats, accuracy: float) -> bool:
        allowed = max(1e-9, 10 * accuracy) * (largest(b) + largest(x))
        return bool(np.abs(self._residual(b, x)).max() <= allowed)

    def _eliminated(self, by: IlutSolver, b: Floats, accuracy: float, guess: Any = None) -> Floats:
        x = by.solve(b, accuracy * largest(b), guess)[:-1]
        if not self._is_solved(b, x, accuracy):
            raise ToleranceError(
                "the fitted chain mixes too slowly to be solved; use a lower discount"
            )
        return x

    def solve(self, b: Floats, accuracy: float, guess: Floats | None = None) -> Floats:
        """`accuracy` is that of the residuals, as a share of b's largest entry."""
        if not b.any():
            return np.zeros(len(b))
        x = self._solver.solve_iteratively(b, max(accuracy, 8 * ROUNDOFF) * largest(b), guess)
        if x is not None and self._is_solved(b, x[:-1], accuracy):
            return x[:-1]
        self._solver.history.may_iterate = False
        return self._eliminated(self._solver.elimination, b, accuracy, guess)

    def _in_lanes(self, b: Floats, accuracy: float) -> Floats | None:
        """The lanes are one long vector, since they all converge alike."""

        def apply(vector: Any, solved: Any, image: Any) -> None:
            solved[:] = vector
            multiply_lanes(self.flows, solved, image)

        x, residual, *scratch = empty_lanes(7, len(b))
        scaled = b / self.flows.leaving[:, None]
        if not (unit := math.sqrt(np.einsum("ij,ij", scaled, scaled) / scaled.size)):
            return scaled
        np.divide(scaled.ravel(), unit, out=residual, casting="same_kind")
        x[:] = 0.0
        if not run_bicgstab(apply, x, residual, scratch, accuracy, LONG_ROW_LIMIT):
            return None
        apply(x, scratch[0], residual)  # single precision may have drifted
        if not np.abs(residual - scaled.ravel() / unit).max() <= 10 * accuracy:
            return None
        return np.multiply(x.reshape(-1, LANES), unit, out=scaled, dtype=float)

    def solve_approximately(self, make: Callable[[int], Floats], batches: int) -> Iterator[Floats]:
        """Solutions, in order, for batches of random errors as [state, lane]."""
        # The slowest mode holds 1 / sqrt(n) of such an error, and much of its solution.
        accuracy = min(1e-3, 0.2 / math.sqrt(len(self.flows.leak)))
        done = 0
        mapped: Any = in_order if batches > 1 else map
        tried = range(batches * self._may_use_lanes)
        for x in mapped(lambda batch: self._in_lanes(make(batch), accuracy), tried):
            if x is None:
                self._may_use_lanes = False
                break
            done += 1
            yield x
        for batch in range(done, batches):
            columns = np.ascontiguousarray(make(batch).T)
            if batch == done:  # the factors must be fine enough before the threads share them
                self._eliminated(self._solver.elimination, columns[0], 1e-6)
            solved = in_order(
                lambda b: self._eliminated(self._solver.elimination.fixed(), b, accuracy / 3),
                columns,
            )
            yield np.array(list(solved)).T
