"""A chain's equations by state reduction, which never subtracts (Grassmann, Taksar and Heyman).

A pivot is the sum of its state's outflows. So each entry of the solution for a non-negative
right-hand side is accurate on its own scale, however slowly the chain mixes. Independent sets of
low-degree states are eliminated by sparse products, and the rest in dense blocks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from bellmark.core import memory
from bellmark.core.arrays import Flags, Floats, Ints, owners
from bellmark.exact.proof.problem import Problem

type Reals = NDArray[Any]  # of doubles, or of a type with a wider range

RELATIVE_ERROR = 1e-7  # allowed in each entry of a solution
ABSOLUTE_ERROR = 1e-270  # smaller entries are too close to underflow to resolve
DENSE_STATES = 200
_BLOCK_SIZE = 128
_DENSE_FRACTION = 0.02


class ReductionLimits(NamedTuple):
    entry_count: float  # in the sparse matrix, at any time
    work: float  # the same, summed over the levels
    dense_state_count: int


class FillLimitError(Exception):
    """The reduction would exceed its `ReductionLimits`."""


class _Level(NamedTuple):
    """The elimination of some states. The matrices are dense or sparse."""

    eliminated: Ints
    remaining: Ints
    inverse: Any  # visits among the eliminated states
    inflow: Any  # [remaining, eliminated]
    exits: Any  # [eliminated, remaining]: the probability of leaving for each state


def _invert_block(block: Reals, leak: Reals) -> Reals:
    """The expected visits among some states, by Gauss-Jordan elimination."""
    size = len(leak)
    rows = np.column_stack([block, leak, np.eye(size)])
    for state in range(size):
        weights = rows[:, state].copy()
        weights[state] = rows[:, state] = 0.0
        rows[state] /= rows[state, : size + 1].sum()
        rows += weights[:, None] * rows[state]
    return rows[:, size + 1 :]


def _select_independent_states(matrix: Any, rng: np.random.Generator) -> Flags:
    """States with little fill-in, no two of which are adjacent."""
    size = matrix.shape[0]
    origin, target = owners(matrix.indptr), matrix.indices
    fill = np.diff(matrix.indptr) * np.bincount(target, minlength=size)
    priority = fill + rng.random(size)
    is_candidate = fill <= 2 * np.quantile(fill, 0.3)
    is_selected = np.zeros(size, bool)
    for _ in range(3):
        is_open = is_candidate[origin] & is_candidate[target]
        origin, target = origin[is_open], target[is_open]
        is_minimum = is_candidate.copy()
        is_minimum[np.where(priority[origin] > priority[target], origin, target)] = False
        is_selected |= is_minimum
        is_candidate &= ~is_minimum
        is_candidate[origin[is_minimum[target]]] = is_candidate[target[is_minimum[origin]]] = False
    return is_selected


class Reduction:
    """The factors of I - discount * P, for a chain with one pair in each state that surely ends."""

    @np.errstate(all="ignore")
    def __init__(self, chain: Problem, limits: ReductionLimits, dtype: Any = np.float64) -> None:
        dynamics, size = chain.dynamics, chain.n_states
        self._dtype = dtype
        self._levels: list[_Level] = []
        first, outcomes = dynamics.outcomes(np.arange(size))
        origin, target = owners(first), dynamics.target[outcomes]
        probability = dynamics.probability[outcomes].astype(dtype) * chain.discount
        leak = np.full(size, 1 - chain.discount, dtype)
        np.add.at(leak, origin[target == size], probability[target == size])
        moves = (target < size) & (target != origin)
        indices = origin[moves], target[moves]
        states = np.arange(size)
        if size <= DENSE_STATES:
            matrix = np.zeros((size, size), dtype)
            np.add.at(matrix, indices, probability[moves])
        else:
            matrix = sparse.csr_array((probability[moves], indices), (size, size))
            matrix, leak, states = self._reduce_sparse(matrix, leak, limits)
        self._reduce_dense(matrix, leak, states)

    def _reduce_sparse(
        self, matrix: Any, leak: Reals, limits: ReductionLimits
    ) -> tuple[Reals, Reals, Ints]:
        states = np.arange(len(leak))
        rng = np.random.default_rng(0)
        work = 0
        while (size := len(states)) > DENSE_STATES:
            if matrix.nnz > _DENSE_FRACTION * size**2 and size <= limits.dense_state_count:
                break
            work += matrix.nnz + size
            if matrix.nnz > limits.entry_count or work > limits.work:
                raise FillLimitError
            memory.require(100 * matrix.nnz, "eliminating the states of the chain")
            is_selected = _select_independent_states(matrix, rng)
            selected, rest = np.flatnonzero(is_selected), np.flatnonzero(~is_selected)
            outflow, others = matrix[selected], matrix[rest]
            inverse = sparse.diags_array(1 / (outflow.sum(axis=1) + leak[selected])).tocsr()
            exits, inflow = inverse @ outflow[:, rest], others[:, selected]
            self._levels.append(_Level(states[selected], states[rest], inverse, inflow, exits))
            matrix = others[:, rest] + inflow @ exits
            matrix.data[matrix.indices == owners(matrix.indptr)] = 0.0
            matrix.eliminate_zeros()
            leak = leak[rest] + inflow @ (inverse @ leak[selected])
            states = states[rest]
        memory.require(3 * leak.itemsize * size**2, "eliminating the states of the chain")
        return matrix.toarray(), leak, states

    def _reduce_dense(self, matrix: Reals, leak: Reals, states: Ints) -> None:
        for begin in range(0, len(states), _BLOCK_SIZE):
            block, rest = slice(begin, begin + _BLOCK_SIZE), slice(begin + _BLOCK_SIZE, None)
            exits, inflow = matrix[block, rest], matrix[rest, block]
            inverse = _invert_block(matrix[block, block], leak[block] + exits.sum(axis=1))
            exits[:] = inverse @ exits
            matrix[rest, rest] += inflow @ exits
            leak[rest] += inflow @ (inverse @ leak[block])
            self._levels.append(_Level(states[block], states[rest], inverse, inflow, exits))

    @np.errstate(all="ignore")
    def compute_visits(self, start: Floats) -> Reals:
        """x = start + discount * x P."""
        x = start.astype(self._dtype)
        for eliminated, remaining, _, _, exits in self._levels:
            x[remaining] += x[eliminated] @ exits
        for eliminated, remaining, inverse, inflow, _ in reversed(self._levels):
            x[eliminated] = (x[eliminated] + x[remaining] @ inflow) @ inverse
        return x

    @np.errstate(all="ignore")
    def compute_totals(self, reward: Floats) -> Reals:
        """x = reward + discount * P x."""
        x = reward.astype(self._dtype)
        for eliminated, remaining, inverse, inflow, _ in self._levels:
            x[eliminated] = inverse @ x[eliminated]
            x[remaining] += inflow @ x[eliminated]
        for eliminated, remaining, _, _, exits in reversed(self._levels):
            x[eliminated] += exits @ x[remaining]
        return x

    @np.errstate(all="ignore")
    def solve(self, right_side: Floats, is_forward: bool) -> Reals | None:
        """Visits if `is_forward`, or else totals; None if underflow or overflow may have mattered.

        An underflow changes a probability by less than the smallest normal number. That moves at
        most so much of the solution's sum into the right-hand side of each equation.
        """
        compute = self.compute_visits if is_forward else self.compute_totals
        x = compute(right_side)
        magnitude = x if right_side.min() >= 0 else compute(np.abs(right_side))
        error = np.finfo(self._dtype).tiny * (1 + magnitude.sum()) * compute(np.ones(len(x)))
        is_accurate = (error <= RELATIVE_ERROR / 10 * magnitude + ABSOLUTE_ERROR).all()
        return x if is_accurate and np.isfinite(magnitude).all() else None
