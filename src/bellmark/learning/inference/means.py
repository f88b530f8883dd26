"""Means of returns by cell, and which visits they count."""

import numpy as np

from bellmark.core.arrays import NO_FLOATS, NO_INTS, Floats, Ints
from bellmark.core.compile import CACHED
from bellmark.experience.steps import EVERY_STEP, Steps
from bellmark.learning.inference import return_kernels as kernels
from bellmark.learning.inference.cells import moved
from bellmark.learning.inference.return_kernels import CENTRE, EPISODES, KEPT, MASS, MM, SM, SS, SUM

_LOOKAHEAD = 16


class Means:
    """Weighted means by cell, the start last, and their variances clustered by episode."""

    def __init__(self, cells: int) -> None:
        self._table = np.zeros((cells + 1, kernels.COLUMNS))
        self._seen = 1  # steps, counted so that a stamp of 0 is no visit
        self._holds_excess = False  # as `record` explains

    def _hold_excess(self, is_wanted: bool) -> None:
        if is_wanted != self._holds_excess:
            self._holds_excess = is_wanted
            for column, usual in ((SM, SUM), (MM, MASS), (EPISODES, MASS)):
                self._table[:, column] += self._table[:, usual] * (-1 if is_wanted else 1)

    @property
    def table(self) -> Floats:
        self._hold_excess(False)
        return self._table

    def move(self, cells: Ints, size: int) -> None:
        self._table = moved(self._table, cells, size)

    def __getstate__(self) -> tuple[int, Ints, Floats]:
        """Only what a merge reads."""
        used = np.flatnonzero(self.table[:, MASS]).astype(np.int32)
        return len(self.table), used, self.table[used, :KEPT]

    def __setstate__(self, state: tuple[int, Ints, Floats]) -> None:
        size, used, rows = state
        Means.__init__(self, size - 1)
        self._table[used, :KEPT] = rows

    def add(
        self, steps: Steps, value: Floats, mass: Floats = NO_FLOATS, stretch: int = EVERY_STEP
    ) -> Ints:
        """Returns where each episode starts."""
        ends = steps.last
        if stretch != EVERY_STEP:
            bounds = steps.bounds()
            ends = ends | ((steps.ages() + 1) % stretch == 0)
        heads = np.empty(len(value) + 1, np.int32)
        given = value, mass if len(mass) else None, steps.weight if len(steps.weight) else None
        self._hold_excess(not len(mass))
        flat = self._table.ravel()
        ahead = _LOOKAHEAD if len(flat) > CACHED else None
        found = kernels.record(steps.state, *given, ends, self._seen, flat, heads, ahead)
        self._seen += len(value)
        heads = heads[:found] if ends is steps.last else bounds[:-1].astype(np.int32)
        kernels.record_single(heads, *given, self._table[-1])
        return heads

    def merge(self, other: Means) -> None:
        kernels.merge_tables(self.table, other.table)

    @np.errstate(all="ignore")
    def small_sample(self) -> Floats:
        """Bessel's correction. One episode says nothing of the variance."""
        episodes = self.table[:, EPISODES]
        return np.where(episodes > 1, episodes / (episodes - 1), np.nan)

    @np.errstate(all="ignore")
    def moments(self) -> tuple[Floats, Floats, Floats]:
        """The mean, its variance, and the number of equal episodes that it is worth."""
        table = self.table
        offset = table[:, SUM] / table[:, MASS]
        effective = table[:, MASS] ** 2 / table[:, MM]
        squares = table[:, SS] - 2 * offset * table[:, SM] + offset**2 * table[:, MM]
        variance = np.maximum(squares, 0) / table[:, MASS] ** 2 * self.small_sample()
        return table[:, CENTRE] + offset, variance, effective


class Visits:
    """Which visits count: all, the first of each episode, or those before the run-on."""

    def __init__(self, cells: int, counted: int, first_only: bool) -> None:
        self._counted = counted
        self.first_only = first_only
        self._seen = 0
        self._stamps = np.full(cells, -1, np.int64) if first_only else NO_INTS.astype(np.int64)

    def mass(self, steps: Steps) -> Floats:
        if not self.first_only and self._counted == EVERY_STEP:
            return NO_FLOATS
        mass = np.empty(len(steps.state))
        kernels.mark_visits(
            steps.state, steps.last, self._counted, self.first_only, self._seen, self._stamps, mass
        )
        self._seen += len(mass)
        return mass
