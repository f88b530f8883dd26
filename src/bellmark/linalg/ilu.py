"""Threshold incomplete LU (ILUT) of each strongly connected component of a chain.

The elimination preconditions BiCGSTAB. It is exact where little fills in, and is refined whenever
the iterations have cost more than a finer one would.
"""

import math
from copy import copy
from itertools import islice

import numpy as np

from bellmark.core import memory
from bellmark.core.arrays import ROUNDOFF, Floats, largest, offsets
from bellmark.core.indexing import gather
from bellmark.core.sparse import Sparse, empty_sparse
from bellmark.core.threads import interruptibly
from bellmark.linalg import ilu_kernels as kernels
from bellmark.linalg.base import SolverHistory
from bellmark.linalg.bicgstab import bicgstab, gcr
from bellmark.linalg.system import Outflows, multiply
from bellmark.model.graph import NeverEnds, graph_of_rows

# Outflows below these shares are dropped, from the roughest elimination to the exact one.
_DROPS = [0.015, 0.002, 3e-4, 2e-5, 1e-8, 0.0]
EXACT_LEVEL = len(_DROPS) - 1
_MOST_FILL = 150_000_000
_RENT = 15  # iterate for this many times an elimination's work before trying a finer one
_MIN_CHUNK_WORK, _MAX_CHUNK_WORK = 200_000, 4_000_000  # of one kernel call
_MOST_DIRECTIONS = 80
_SMALL_BLOCK = 120  # states that need no ordering


def _resize_sparse(matrix: Sparse, row_count: int, capacity: int) -> Sparse:
    used = matrix.first[row_count]
    column, value = np.empty(capacity, np.int32), np.empty(capacity)
    column[:used], value[:used] = matrix.column[:used], matrix.value[:used]
    return Sparse(matrix.first, column, value)


class IlutSolver:
    """A `LinearSolver` that is valid for as long as the chain keeps its policy."""

    def __init__(self, flows: Outflows, discount: float, history: SolverHistory) -> None:
        self.history = history
        self.n = len(flows.leak)
        self._arrange(flows, discount)
        self.size = self.n + int(self.flows.onward.first[-1])
        self._scratch = np.empty((5, self.n))
        self.is_finest = False
        while not self._factorise(history.level, math.inf):
            if not history.level:
                raise NeverEnds
            history.level -= 1
            self.is_finest = True

    def fixed(self) -> IlutSolver:
        """A solver for another thread. It shares the factors, and never makes them finer."""
        other = copy(self)
        other.history = SolverHistory()
        other.is_finest = True
        other._scratch = np.empty((5, self.n))
        return other

    def _arrange(self, flows: Outflows, discount: float) -> None:
        history, n = self.history, self.n
        size = n + int(flows.onward.first[-1])
        self.flows = flows
        self.blocks = np.array([0, n], np.int32)
        self.order = None
        # At discount 1 the components also show whether the chain ends.
        is_whole = history.is_one_piece and discount < 1
        if is_whole and history.is_ordered:
            return
        first, column, _ = flows.onward
        graph = graph_of_rows(first, column[: first[-1]])
        ends = flows.leak != 1 - discount
        component = np.zeros(n + 1, np.int32) if is_whole else graph.components().of
        count = int(component.max()) + 1
        if discount == 1:
            escapes = np.zeros(count, bool)
            escapes[component[:n][ends | ~graph.stays_within(component)]] = True
            if not escapes.all():
                raise NeverEnds
        sizes = np.bincount(component[:n], minlength=count)
        self.blocks = offsets(sizes)
        history.is_one_piece = bool(sizes.max() > 0.7 * n)
        hint = np.arange(n, dtype=np.int32)
        if not history.is_ordered and sizes.max() > _SMALL_BLOCK:
            hint = graph.order_from(np.flatnonzero(ends))[1]
        self.order, self.rank = np.empty(n, np.int32), np.empty(n, np.int32)
        self.flows = Outflows(empty_sparse(n, size - n + 1), np.empty(n), np.empty(n))
        given = flows, hint, component, self.blocks.copy()
        interruptibly(kernels.arrange, size, *given, self.order, self.rank, self.flows)
        history.counter.charge(8 * size)

    def _factorise(self, level: int, work_limit: float) -> bool:
        """Runs in short kernel calls, each of which is charged whether or not the rest succeeds."""
        n = self.n
        capacity = max(2 * self.size, self.history.fill * 3 // 2)
        lower, upper, pivots = empty_sparse(n, capacity), empty_sparse(n, capacity), np.empty(n)
        # A transposed chain has columns that sum to 1, and keeping row sums would spoil it.
        kept = 0.95 if self.flows.leak.min() >= 0 else 0.0
        numbers, integers = np.empty((2, n)), np.full((2, n), -1, np.int32)
        row = total_work = 0
        while row < n:
            block = int(self.blocks.searchsorted(np.int32(row), "right")) - 1
            chunk = int(min(max(self.size, _MIN_CHUNK_WORK), _MAX_CHUNK_WORK, work_limit))
            inputs = self.flows, self.blocks, row, block, _DROPS[level], kept, chunk
            status, row, work = kernels.factorise(*inputs, lower, upper, pivots, numbers, integers)
            total_work += work
            self.history.counter.charge(4 * work)
            if status == kernels.NO_ROOM and (capacity := self._grow_capacity(capacity)):
                lower, upper = (
                    _resize_sparse(lower, row, capacity),
                    _resize_sparse(upper, row, capacity),
                )
                integers[0] = -1
            elif status != kernels.PAUSED or (total_work > work_limit and row < n):
                self.is_finest = status != kernels.PAUSED
                return False
        entries = int(lower.first[-1]), int(upper.first[-1])
        self.factors = lower, upper, pivots
        self.factor_work = total_work
        self.history.fill = max(entries)
        self._level = self.history.level = level
        self.step_work = 4 * n + self.size + sum(entries)
        return True

    def _grow_capacity(self, capacity: int) -> int:
        """The next capacity of each factor, or 0 if that would pass the limit or the memory."""
        larger = min(4 * capacity, _MOST_FILL)
        return (
            larger
            if capacity < larger and (larger < 10**6 or 24 * larger < memory.available())
            else 0
        )

    def _apply(self, vector: Floats, solved: Floats, image: Floats) -> None:
        given = self.blocks, *self.factors, vector
        interruptibly(kernels.precondition, self.step_work // 16, *given, solved)
        multiply(self.flows, solved, image)
        self.history.counter.charge(self.step_work)

    def apply_factors(self, b: Floats) -> Floats:
        """x with a final 0, from one substitution. At `EXACT_LEVEL` that is backward stable."""
        x = np.empty(self.n)
        inputs = self.blocks, *self.factors, b if self.order is None else gather(b, self.order)
        interruptibly(kernels.precondition, self.step_work // 16, *inputs, x)
        return np.append(x if self.order is None else gather(x, self.rank), 0.0)

    def _residual(self, b: Floats, x: Floats) -> Floats:
        image = np.empty(self.n)
        multiply(self.flows, x, image)
        return np.subtract(b, image, out=image)

    def solve(self, b: Floats, accuracy: float = 0.0, guess: Floats | None = None) -> Floats:
        """Returns the best x found, with a final 0, aiming for residuals of at most `accuracy`."""
        began = self.history.counter.work
        guess = np.zeros(self.n) if guess is None else guess[: self.n]
        x = np.zeros(self.n + 1)
        if self.order is None:
            x[:-1] = self._improved(b, guess, accuracy)
        else:
            found = self._improved(gather(b, self.order), gather(guess, self.order), accuracy)
            x[:-1] = gather(found, self.rank)
        if (
            self.history.counter.work - began < 4 * self.factor_work
        ):  # the next system may do with less
            self.history.level = max(self._level - 1, 0)
        return x

    @np.errstate(all="ignore")
    def _improved(self, b: Floats, best: Floats, accuracy: float) -> Floats:
        x = best
        residual = self._residual(b, best)
        least = _worst(residual)
        scale = largest(b)
        stalls = 0
        began = self.history.counter.work
        steps = 2 * max(12, _RENT * self.factor_work // self.step_work)
        while stalls < 3 and least > (
            wanted := max(accuracy, 8 * ROUNDOFF * (scale + largest(best)))
        ):
            x = x.copy()
            if self.history.is_stiff:
                run = gcr(self._apply, x, residual, min(_MOST_DIRECTIONS, _MOST_FILL // self.n))
            else:
                run = islice(bicgstab(self._apply, x, residual, self._scratch), steps + 1)
            for taken, worst in enumerate(run):
                self.history.counter.charge(2 * taken * self.n * self.history.is_stiff)
                if not worst > max(wanted, 8 * ROUNDOFF * largest(x) * self.history.is_stiff):
                    break
            residual = self._residual(b, x)
            if (worst := _worst(residual)) <= wanted:
                return x
            noise = 200 * ROUNDOFF * (scale + largest(x))
            stalled = not worst < least / 2
            if worst < least or worst <= noise:
                best = x
                least = worst
            elif not worst < 1e6 * least:
                x = best
                residual = self._residual(b, best)
            if stalled and worst <= noise:
                break
            steps *= 2
            if stalled and not self.history.is_stiff and (self._level or not worst < least):
                self.history.is_stiff = True
                x = best
                residual = self._residual(b, best)
                continue
            if self.history.is_stiff and not stalled:
                continue
            if self.is_finest or self._level + 1 == len(_DROPS):
                stalls += stalled
            else:
                self._factorise(self._level + 1, self.history.counter.work - began)
        return best


def _worst(residual: Floats) -> float:
    """Unlike `largest`, this is NaN or infinite if any entry is."""
    return float(max(residual.max(), -residual.min()))
