"""Action elimination (Hastings and van Nunen): a backup skips the pairs that cannot be the best.

When v becomes w, no action value rises by more than discount * max(w - v). `rise` adds those up,
so each pair's value is at most `table[pair] + rise`.
"""

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Floats, largest
from bellmark.exact.proof import rounding
from bellmark.exact.proof.problem import Problem


def pays(problem: Problem) -> bool:
    """Short rows are read as fast as they are skipped, and small models have no time to save."""
    pairs, outcomes = len(problem.dynamics.row), len(problem.dynamics.target)
    return outcomes >= max(16 * pairs, 100_000) and pairs > 2 * problem.n_states


class Ceilings:
    def __init__(self, problem: Problem, is_enabled: bool) -> None:
        self._problem = problem
        self.rise = 0.0
        self.table: Floats | None = None
        if is_enabled and pays(problem):
            self.table = np.full(len(problem.dynamics.row), np.inf)
            self._largest_reward = largest(problem.dynamics.reward)
            self._last = NO_FLOATS
            self._size = 0.0

    def move_to(self, values: Floats) -> None:
        if self.table is None:
            return
        size = max(values.max(), -values.min())
        if len(self._last):
            change = np.subtract(values, self._last, out=self._last)
            most = float(change.max() if self._problem.ends else change[:-1].max())
            # Covers the rounding of the old value, of the new one and of this sum.
            terms = self._largest_reward + size + self._size + abs(self.rise)
            self.rise += self._problem.discount * most
            self.rise += 2 * rounding.of_backup(self._problem.widest, terms)
            np.copyto(self._last, values)
        else:
            self._last = values.copy()
        self._size = size


def compute_elimination_slack(values: Floats, bound: float, max_row_length: int) -> float:
    """A pair whose q is further than this below its state's value cannot be optimal.

    `values` are within `bound` of the optimum, and `bound` includes the rewards' errors.
    """
    return 2 * (bound + rounding.of_backup(max_row_length, 4 * largest(values))) * rounding.UP
