"""The interface of every linear solver, and what consecutive solves learn from each other."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.linalg.work_counter import WorkCounter


class LinearSolver(Protocol):
    """Solves x = b + discount * P x for one chain. Constructing it prepares the chain.

    All work is charged to a `WorkCounter` as it is done, that of failed attempts too.
    """

    def solve(self, b: Floats, accuracy: float = 0.0, guess: Floats | None = None) -> Floats | None:
        """x with a final 0, aiming for residuals within `accuracy`; None if this method is slow."""


@dataclass
class SolverHistory:
    counter: WorkCounter = field(default_factory=WorkCounter)
    is_ordered: bool = False  # whether the states' own order suits elimination
    may_iterate: bool = True  # whether BiCGSTAB has kept up without elimination
    is_stiff: bool = False  # whether BiCGSTAB has failed even with it
    level: int = 0  # how fine the last elimination was
    fill: int = 0  # entries that its factors needed
    is_one_piece: bool = False  # whether one component held nearly every state
    _scratch: Floats | None = None

    def get_scratch(self, state_count: int) -> Floats:
        """Six vectors, which consecutive solves share to avoid page faults."""
        if self._scratch is None or self._scratch.shape[1] != state_count:
            self._scratch = np.empty((6, state_count))
        return self._scratch
