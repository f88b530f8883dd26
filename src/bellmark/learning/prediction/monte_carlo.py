"""Monte Carlo: the mean return from each cell, with errors clustered by episode.

A cut episode's return is R + d v(c): what was earned, plus the value of the state c where it was
cut, at the discount d that is left. The means then solve linear equations. Their errors come from
dealing the episodes into groups and passing each group's residuals through those equations.

With many states those equations would grow with the episodes. Where the episodes can be played
again, only a sample of the matrix is kept, and a few more passes correct the solution.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy import sparse

from bellmark.core import progress
from bellmark.core.arrays import Floats, Ints, owners, sums_by
from bellmark.core.intervals import GroupSums
from bellmark.experience.grouping import Grouping, Influence, Terms, create_mean_influence
from bellmark.experience.steps import UNSEEN, Steps
from bellmark.learning.inference import return_kernels as kernels
from bellmark.learning.inference.cells import Cells, moved, pair_cells
from bellmark.learning.inference.means import Means, Visits
from bellmark.learning.inference.moments import MEAN, TIMES, Moments
from bellmark.learning.inference.ranges import Range, extend_range, returns_in
from bellmark.learning.inference.return_kernels import MASS
from bellmark.learning.prediction.setting import Setting
lazy from bellmark.learning.inference.delta_method import (
    EXACT,
    MOST_UNKNOWN,
    ROUGH,
    Equations,
    Exactly,
    Scope,
)

MOST_GROUPS = 64
_FEWEST_GROUPS = 16
_GROUP_CELLS = 2**22
_FEW_CELLS = 128  # whose equations are small even for each group apart
_FEWEST_ENTRIES = 2**20  # of the matrix, before it is thinned
_ENTRIES_A_CELL = 16
_OF_STDERR = 0.01  # the error that the last pass may leave, where passes are dear


class Replay(NamedTuple):
    """The same episodes again, as blocks with the number of the first in each."""

    blocks: Callable[[], Iterator[tuple[Steps, int]]]
    is_cheap: bool


def _follow_cuts(steps: Steps, setting: Setting) -> tuple[Ints, Floats]:
    """By step, the cell at which its return was truncated, and the discount left by then."""
    cut_at, factor = np.empty(len(steps.last), np.int32), np.empty(len(steps.last))
    kernels.follow_cuts(steps.following, steps.get_stops(), setting.discount, cut_at, factor)
    cut_at[cut_at < 0] = setting.cells + 1 + UNSEEN
    return cut_at, factor


class _Visited:
    """A block's visits, followed by one visit to the start for each episode."""

    def __init__(self, steps: Steps, mass: Floats, setting: Setting) -> None:
        self._steps = steps
        self._setting = setting
        self._heads = steps.bounds()[:-1]
        self.cell = np.append(steps.state, np.full(len(self._heads), setting.cells, np.int32))
        self.mass = self.by_visit(mass) if len(mass) else 1.0
        self.weight = self.by_visit(steps.weight) if len(steps.weight) else 1.0
        cut_at, factor = _follow_cuts(steps, setting)
        self.cut_at = self.by_visit(cut_at)
        self.factor = self.by_visit(factor)
        self.reach = self.factor * (self.mass * self.weight)

    def by_visit(self, by_step: Any) -> Any:
        return np.append(by_step, by_step[self._heads])

    def dealt(self, first_episode: int, count: int) -> tuple[Ints, Floats]:
        """Each visit's group, and its signed mass. Copies of an episode add up as if at random."""
        setting = self._setting
        last = self._steps.last
        group, sign = np.empty(len(last), np.int64), np.empty(len(last))
        dealing = setting.copies, setting.stretch, setting.run
        kernels.deal_groups(last, first_episode, *dealing, group, sign)
        return self.by_visit(group & count - 1), self.by_visit(sign) * (
            self.mass * self.weight**0.5
        )


class SampleMean:
    def __init__(self, setting: Setting, first_visit: bool) -> None:
        self.setting = setting
        self.means = Means(setting.cells)
        self.span = Range(setting.discount, setting.rewards)
        self.replay: Replay | None = None  # whoever feeds the rule gives one, if it `may_replay`
        self._first_visit = first_visit
        self._visits: Visits | None = self._new_visits()
        self._count = MOST_GROUPS if setting.is_fixed else MOST_GROUPS // 2  # a power of 2
        while self._count > _FEWEST_GROUPS and self._count * setting.cells > _GROUP_CELLS:
            self._count //= 2
        self._replays = setting.may_replay and (setting.cells > _FEW_CELLS or not setting.is_fixed)
        # By group and cell, the signed sums of visits and of returns; or they wait for a replay.
        kept = self._count * (setting.may_cut and not self._replays)
        self._groups = np.zeros((kept, setting.cells + 1, 2))
        # By cell, and by state of the cut and any group: the discounts left, and their mean sign.
        self.lacks = Moments(setting.cells + 1, self._most_entries())

    def _new_visits(self) -> Visits:
        return Visits(self.setting.cells, self.setting.counted, self._first_visit)

    def _most_entries(self) -> int | None:
        most = max(_FEWEST_ENTRIES, _ENTRIES_A_CELL * (self.setting.cells + 1))
        return most if self._replays else None

    def __getstate__(self) -> dict[str, object]:
        used = np.flatnonzero(self._groups.any(axis=2))
        groups = self._groups.shape, used.astype(np.uint32), self._groups.reshape(-1, 2)[used]
        return vars(self) | {"_visits": None, "_groups": groups}

    def add(self, steps: Steps, first_episode: int) -> None:
        assert self._visits is not None
        mass = self._visits.mass(steps)
        returns = self.span.returns_of(steps)
        self.means.add(steps, returns, mass, self.setting.stretch)
        if not (len(self._groups) or (self.setting.may_cut and steps.count_cuts())):
            return
        block = _Visited(steps, mass, self.setting)
        lacking = slice(None) if block.reach.all() else np.flatnonzero(block.reach)
        reach = block.reach[lacking]
        if self._replays:
            self.lacks.add(block.cell[lacking], block.cut_at[lacking], reach, 0.0)
            return
        group, sign = block.dealt(first_episode, self._count)
        kernels.add_to_groups(group, block.cell, sign, block.by_visit(returns)[None], self._groups)
        keys = (block.cut_at * np.int64(self._count) + group)[lacking]
        self.lacks.add(block.cell[lacking], keys, reach, (sign * block.factor)[lacking] / reach)

    def move(self, cells: Ints, setting: Setting) -> None:
        size = setting.cells + 1
        self.setting = setting
        self.means.move(cells, size)
        self._groups = moved(self._dense_groups().swapaxes(0, 1), cells, size).swapaxes(0, 1).copy()
        self._visits = self._new_visits()
        count = max(len(self._groups), 1)
        cut_at, group = np.divmod(self.lacks.totals().keys, count)
        keys = cells[cut_at] * count + group
        self.lacks = self.lacks.moved(cells, keys, size, self._most_entries())

    def _dense_groups(self) -> Floats:
        if not isinstance(self._groups, tuple):
            return self._groups
        shape, used, sums = self._groups
        groups = np.zeros(shape)
        groups.reshape(-1, 2)[used] = sums
        return groups

    def merge(self, other: Self) -> None:
        self.means.merge(other.means)
        self.span.merge(other.span)
        if isinstance(other._groups, tuple):  # as it travels
            _, used, sums = other._groups
            self._groups.reshape(-1, 2)[used] += sums
        else:
            self._groups += other._groups
        self.lacks.merge(other.lacks)

    def cells(self) -> Cells:
        mean, variance, effective = self.means.moments()
        visits = self.means.table[:, MASS].copy()
        stderr = np.sqrt(variance)
        if len(self.lacks):
            return self._completed(mean, variance, effective, visits)
        span = self.span.around(mean, stderr * np.sqrt(effective))
        uncertainty = span.describe_errors(mean, variance, 1 / effective, effective)
        influence = _create_influence(self.setting, self._first_visit, mean, visits, None)
        return Cells(mean, stderr, visits, uncertainty, self.setting.confidence, influence)

    def _again(self) -> Iterator[tuple[Steps, _Visited, int]]:
        assert self.replay is not None
        visits = self._new_visits()
        episodes = self.means.table[-1, MASS]
        for steps, first in self.replay.blocks():
            progress.report("Completing the cut episodes", first / episodes)
            yield steps, _Visited(steps, visits.mass(steps), self.setting), first

    def _solved(
        self, mean: Floats, variance: Floats, visits: Floats
    ) -> tuple[Equations, Floats, float]:
        per_visit = np.where(visits > 0, 1 / visits, 0.0)
        pooled = self.lacks.totals()
        cut_at = (pooled.keys // max(len(self._groups), 1)).astype(np.int32)
        reach = pooled.table[:, TIMES] * per_visit[owners(pooled.first)]
        matrix = sparse.csr_array((reach, cut_at, pooled.first), (len(mean), len(mean)))
        ending = np.where(visits > 0, 1 - matrix.sum(axis=1), 0.0)
        ending[ending < 1e-12] = 0.0
        accuracy = ROUGH if self.lacks.is_thinned else EXACT
        equations = Equations(matrix, ending, (visits == 0) * 1.0, accuracy=accuracy)

        def product(vectors: Floats) -> Floats:
            values = np.ascontiguousarray(vectors.T)
            out = np.zeros(values.shape)
            for _, block, _ in self._again():
                kernels.add_completions(block.cell, block.cut_at, block.reach, values, out)
            return out.T * per_visit

        exactly = None
        if self.lacks.is_thinned:
            assert self.replay is not None
            noise = np.sqrt(variance[variance > 0])
            is_exact = self.replay.is_cheap or not len(noise)
            exactly = Exactly(product, 0.0 if is_exact else _OF_STDERR * float(np.median(noise)))
        return equations, *equations.values(mean, visits, exactly)

    def _group_sums(self, value: Floats) -> tuple[Floats, Floats, Floats]:
        """By group and cell, the signed sums of visits, of returns, and of what completes those."""
        size = len(value)
        if not self._replays:
            pooled = self.lacks.totals()
            cut_at, group = np.divmod(pooled.keys, self._count)
            signed = pooled.table[:, TIMES] * pooled.table[:, MEAN] * value[cut_at]
            sums = sums_by(group * size + owners(pooled.first), signed, self._count * size)
            return self._groups[:, :, 0], self._groups[:, :, 1], sums.reshape(-1, size)
        groups = np.zeros((self._count, size, 3))
        for steps, block, first in self._again():
            returns = returns_in(steps, self.setting.discount)
            terms = np.array([block.by_visit(returns), block.factor * value[block.cut_at]])
            group, sign = block.dealt(first, self._count)
            kernels.add_to_groups(group, block.cell, sign, terms, groups)
        return groups[:, :, 0], groups[:, :, 1], groups[:, :, 2]

    @np.errstate(all="ignore")
    def _completed(
        self, mean: Floats, variance: Floats, effective: Floats, visits: Floats
    ) -> Cells:
        mean = np.nan_to_num(mean)
        equations, value, typical = self._solved(mean, variance, visits)
        per_visit = np.where(visits > 0, 1 / visits, 0.0)
        counts, sums, completions = self._group_sums(value)
        plain = (sums - counts * mean) * per_visit
        residuals = (sums + completions - counts * value) * (per_visit * equations.is_sound)
        del counts, sums, completions
        full = equations.carried(residuals)
        # Few groups make a noisy variance. The same noise is in that of the uncompleted means,
        # whose true value is known, so cancel it as far as the two go together.
        full_square, plain_square, shared = (
            np.einsum("ij,ij->j", a, b) for a, b in ((full, full), (plain, plain), (full, plain))
        )
        alike = np.nan_to_num(shared**2 / (full_square * plain_square)).clip(0, 1)
        small_sample = self.means.small_sample()
        noise = np.nan_to_num(variance / small_sample / plain_square, nan=1.0, posinf=1.0)
        stderr = np.sqrt(full_square * noise**alike * small_sample * self.setting.inflation)
        freedom = np.minimum(effective, self._count / (1 - alike**2))
        leverage = equations.leverage(np.nan_to_num(1 / effective), Scope.PAIRS)
        span = self.span.around(value[visits > 0], stderr * np.sqrt(effective))
        uncertainty = extend_range(span.describe_errors(value, stderr**2, leverage, freedom))
        influence = _create_influence(self.setting, self._first_visit, value, visits, equations)
        cells = Cells(value, stderr, visits, uncertainty, self.setting.confidence, influence)
        return equations.allowing_for_unknown(cells, typical, span.after_a_cut(), MOST_UNKNOWN)


def _create_influence(
    setting: Setting, first_visit: bool, value: Floats, visits: Floats, equations: Equations | None
) -> Influence:
    """`equations` are those that complete the truncated returns, if there are any."""
    per_visit = np.divide(1.0, visits, out=np.zeros(len(visits)), where=visits > 0)
    per_visit *= 1.0 if equations is None else equations.is_sound

    def compute(grouping: Grouping) -> GroupSums:
        counted_visits = Visits(setting.cells, setting.counted, first_visit)

        def list_terms(steps: Steps) -> Iterator[Terms]:
            returns = returns_in(steps, setting.discount)
            if equations is not None:
                cut_at, factor = _follow_cuts(steps, setting)
                returns += factor * value[cut_at]
            yield Terms(steps.state, returns, counted_visits.mass(steps), True)
            if setting.copies > 1:
                pairs = pair_cells(steps, grouping.source.layout)
                yield Terms(pairs, returns, counted_visits.mass(steps._replace(state=pairs)))

        propagate = None if equations is None else equations.carried
        return create_mean_influence(
            list_terms, value, per_visit, setting.copies > 1, propagate
        ).compute(grouping)

    return Influence(compute, len(value))
