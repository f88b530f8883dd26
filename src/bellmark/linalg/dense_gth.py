"""Solves a small chain's equations outright, by elimination that never subtracts (GTH)."""

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import kernel, u64
from bellmark.linalg.work_counter import WorkCounter
from bellmark.model.dynamics import Dynamics, outcomes_of
from bellmark.model.graph import NeverEnds


@kernel
def _solve(
    dynamics: Dynamics, choice: Ints, discount: float, b: Floats, x: Floats, matrix: Floats
) -> bool:
    """`matrix` is zero, n by n + 1. An empty b stands for the rewards. False if it never ends."""
    n = len(choice)
    x[n] = 0.0
    for state in range(n):
        x[state] = b[state] if len(b) else 0.0
        matrix[state, n] = 1.0 if choice[state] < 0 else 1 - discount
        if choice[state] >= 0:
            x[state] = x[state] if len(b) else dynamics.reward[choice[state]]
            for k in outcomes_of(dynamics, choice[state]):
                matrix[state, dynamics.target[k]] += discount * dynamics.probability[k]
    one, width = u64(1), u64(n + 1)
    for i in range(u64(n)):
        pivot = 0.0
        for j in range(i + one, width):
            pivot += matrix[i, j]
        if not pivot > 0:
            return False
        for j in range(i + one, width):
            matrix[i, j] /= pivot
        x[i] /= pivot
        for later in range(i + one, u64(n)):
            weight = matrix[later, i]
            if weight != 0:
                x[later] += weight * x[i]
                for j in range(i + one, width):
                    matrix[later, j] += weight * matrix[i, j]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            x[i] += matrix[i, j] * x[j]
    return True


class DenseSolver:
    """A `LinearSolver` that eliminates the chain of `choice` anew for each right-hand side."""

    def __init__(
        self, dynamics: Dynamics, choice: Ints, discount: float, counter: WorkCounter
    ) -> None:
        self._chain = dynamics, choice, discount
        self._counter = counter

    def solve(self, b: Floats, accuracy: float = 0.0, guess: Floats | None = None) -> Floats:
        """An empty b stands for the rewards of the chosen pairs."""
        n = len(self._chain[1])
        x = np.empty(n + 1)
        self._counter.charge(n * n)
        if not _solve(*self._chain, b, x, np.zeros((n, n + 1))):
            raise NeverEnds
        return x


def invert_dense(matrix: Floats) -> Floats:
    """The fundamental matrix of a small chain, from I - discount * P, by LAPACK."""
    WorkCounter().charge(len(matrix) ** 3 // 8)
    return np.asarray(np.linalg.inv(matrix), float)
