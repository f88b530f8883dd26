"""Batch TD: the values of the chain fitted to the counts, with errors by the delta method.

Each cell's equation is a mean of r + discount * v(next), and under the Markov property their errors
are independent. The start is one more cell, which leads to the first states.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints, owners, sums_by
from bellmark.core.compile import i64, inline, kernel, u64
from bellmark.core.sparse import Sparse, empty_sparse
from bellmark.core.threads import over_range
from bellmark.experience.grouping import (
    FlowIndex,
    Grouping,
    Influence,
    Terms,
    create_mean_influence,
)
from bellmark.experience.steps import ENDED, UNSEEN, Steps
from bellmark.learning.inference.cells import PAIRS_END, Cells, pair_cells
from bellmark.learning.inference.delta_method import (
    DENSE_CELLS,
    EXACT,
    MOST_UNKNOWN,
    ROUGH,
    Equations,
    Scope,
)
from bellmark.learning.inference.moments import (
    KEY,
    MEAN,
    PART_BITS,
    SCATTER,
    TIMES,
    Moments,
    Pooled,
)
from bellmark.learning.inference.ranges import Range, Span, extend_range
from bellmark.learning.prediction.setting import Setting
from bellmark.model.layout import Layout


class Flows(NamedTuple):
    """What was seen to lead from one cell to another, or to ENDED."""

    origin: Ints
    target: Ints
    times: Floats
    reward: Floats  # the mean
    scatter: Floats  # the sum of squared differences from that mean
    discount: Floats


class Averages(NamedTuple):
    """What follows each cell on average."""

    matrix: sparse.csr_array  # discounted chances of the other cells
    ending: Floats
    reward: Floats
    visits: Floats


@inline
def _target(key: float, size: int) -> int:
    """A key's cell. An ending is given the unseen cell, and must be given no weight."""
    return i64(key) + UNSEEN if key >= -UNSEEN else size + UNSEEN


@kernel
def _average(
    begin: int, stop: int, pooled: Pooled, discount: float, rows: Sparse, out: Floats
) -> None:
    """`out` gets each cell's ending, reward and visits. The start takes no time."""
    first, table = pooled
    size = len(first) - 1
    for cell in range(begin, stop):
        entries = range(u64(first[cell]), u64(first[cell + 1]))
        visits = ended = paid = 0.0
        for k in entries:
            visits += table[k, TIMES]
            ended += table[k, TIMES] * (table[k, KEY] == ENDED - UNSEEN)
            paid += table[k, TIMES] * table[k, MEAN]
        factor = discount if cell < size - 1 else 1.0
        for k in entries:
            rows.column[k] = _target(table[k, KEY], size)
            rows.value[k] = factor * table[k, TIMES] / visits * (table[k, KEY] != ENDED - UNSEEN)
        out[0, cell] = 1 - factor + factor * ended / visits if visits else 0.0
        out[1, cell] = paid / visits if visits else 0.0
        out[2, cell] = visits


@kernel
def _surprises(
    begin: int, stop: int, pooled: Pooled, discount: float, one: Floats, other: Floats, out: Floats
) -> None:
    """By cell, the sum over its visits of the product of the TD errors under two sets of values."""
    first, table = pooled
    size = len(first) - 1
    for cell in range(begin, stop):
        total = 0.0
        for k in range(u64(first[cell]), u64(first[cell + 1])):
            target = u64(_target(table[k, KEY], size))
            factor = (discount if cell < size - 1 else 1.0) * (table[k, KEY] != ENDED - UNSEEN)
            mine = table[k, MEAN] + factor * one[target] - one[cell]
            theirs = table[k, MEAN] + factor * other[target] - other[cell]
            total += table[k, TIMES] * mine * theirs + table[k, SCATTER]
        out[cell] = total


class Counts:
    """Transitions from states, or from pairs if there is a layout. Keys are target - UNSEEN."""

    def __init__(
        self, setting: Setting, layout: Layout | None = None, pair_scale: Floats | None = None
    ) -> None:
        """With `pair_scale`, a step counts as its pair's scale over its logged probability."""
        self.setting = setting
        self.layout = layout
        self.pair_scale = pair_scale
        self.span = Range(setting.discount, setting.rewards)
        self.size = setting.cells + 1
        self.sums = Moments(self.size)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"layout": None}

    def add(self, steps: Steps, first_episode: int, part: Ints | None = None) -> None:
        """With each step's `part`, the counts are only good for `of_parts`."""
        vars(self).pop("averages", None)
        self.span.returns_of(steps)
        origin = steps.state if self.layout is None else pair_cells(steps, self.layout)
        weight = steps.weights()
        heads = steps.bounds()[:-1]
        keys, firsts = (cells - np.int64(UNSEEN) for cells in (steps.following, steps.state[heads]))
        if part is not None:
            keys = keys << PART_BITS | part
            firsts = firsts << PART_BITS | part[heads]
        mass = self.compute_mass(steps, origin)
        self.sums.add(origin, keys, weight * mass if len(mass) else weight, steps.reward)
        self.sums.add(np.full(len(heads), self.size - 1), firsts, weight[heads], 0.0)

    def compute_mass(self, steps: Steps, origin: Ints) -> Floats:
        if self.pair_scale is None or self.layout is None:
            return NO_FLOATS
        return self.pair_scale[origin - len(self.layout.states)] / steps.probability

    def of_parts(self, is_kept: Flags) -> Counts:
        other = Counts(self.setting, self.layout, self.pair_scale)
        other.span = self.span
        other.sums = self.sums.of_parts(is_kept)
        return other

    def move(self, cells: Ints, setting: Setting) -> None:
        vars(self).pop("averages", None)
        keys = np.append([0, 1], cells - UNSEEN)[self.sums.totals().keys]
        self.setting = setting
        self.size = setting.cells + 1
        self.sums = self.sums.moved(cells, keys, self.size)

    def merge(self, other: Self) -> None:
        vars(self).pop("averages", None)
        self.sums.merge(other.sums)
        self.span.merge(other.span)

    @cached_property
    def averages(self) -> Averages:
        pooled = self.sums.totals()
        entries = len(pooled.table)
        rows = empty_sparse(0, entries)._replace(first=pooled.first)
        out = np.empty((3, self.size))
        over_range(_average, self.size, entries, pooled, self.setting.discount, rows, out)
        return Averages(sparse.csr_array(rows[::-1], (self.size, self.size)), *out)

    def surprises(self, one: Floats, other: Floats) -> Floats:
        pooled = self.sums.totals()
        out = np.empty(self.size)
        given = pooled, self.setting.discount, one, other
        over_range(_surprises, self.size, len(pooled.table), *given, out)
        return out

    def flows(self) -> Flows:
        """In order of origin and target."""
        pooled = self.sums.totals()
        origin = owners(pooled.first).astype(np.int64)
        order = np.argsort(origin * self.size + pooled.keys)
        target, times, reward, scatter = np.ascontiguousarray(pooled.table[order].T)
        target = np.where(target, target + UNSEEN, self.size + UNSEEN).astype(np.int64)
        discount = np.where(origin == self.size - 1, 1.0, self.setting.discount)
        return Flows(origin, target, times, reward, scatter, discount)

    def sum_flows_by_group(self, flows: Flows, grouping: Grouping) -> tuple[Floats, Floats]:
        """As [flow, group], the signed counts, and the sums of rewards less the flow's mean."""
        index = FlowIndex(flows.origin, flows.target)

        def list_terms(steps: Steps) -> Iterator[Terms]:
            target = np.where(steps.following == UNSEEN, self.size + UNSEEN, steps.following)
            yield Terms(index.find_indices(steps.state, target), steps.reward)
            starts = index.find_indices(np.full(len(target), self.size - 1), steps.state)
            yield Terms(starts, np.zeros(len(target)), steps.mark_starts())

        rewards, counts = grouping.sum_terms(list_terms, flows.reward, False, has_mass=True)
        assert counts is not None
        return np.ascontiguousarray(counts.T), np.ascontiguousarray(rewards.T)

    def cells(self) -> Cells:
        return FittedChain(self).cells(Scope.PAIRS)


class FittedChain:
    """With a layout, states lead to their pairs: as often as seen, or by a policy's `weights`."""

    def __init__(
        self,
        counts: Counts,
        weights: Floats | None = None,
        accuracy: float = EXACT,
        like: FittedChain | None = None,
    ) -> None:
        self.counts = counts
        matrix, ending, reward, visits = counts.averages
        self.visits = visits = visits.copy()
        self._is_sampled = np.ones(counts.size, bool)
        lacking = (visits == 0) * 1.0
        choices = None
        if (layout := counts.layout) is not None:
            n = len(layout.states)
            visits[:n] = sums_by(layout.pair_state, visits[n:PAIRS_END], n)
            self._is_sampled[:n] = weights is None
            if weights is None:
                weights = visits[n:PAIRS_END] / np.maximum(visits[layout.pair_state], 1e-300)
            lacking[:n] = (1 - sums_by(layout.pair_state, weights, n)).round(12).clip(0)
            pairs = np.arange(layout.n_pairs, dtype=np.int32)
            choices = sparse.csr_array((weights, pairs, layout.first_pair), (n, layout.n_pairs))
        similar = None if like is None else like.equations
        self.equations: Equations = Equations(matrix, ending, lacking, choices, accuracy, similar)
        self.value, self.typical = self.equations.values(reward, visits)

    @cached_property
    def scatter(self) -> Floats:
        """By cell, the sum over its visits of the squared TD error; 0 where a policy chooses."""
        value = self.value
        scatter = self.counts.surprises(value, value)
        if (layout := self.counts.layout) is not None and self._is_sampled.all():
            n = len(layout.states)
            squares = (
                self.visits[n:PAIRS_END] * (value[n:PAIRS_END] - value[layout.pair_state]) ** 2
            )
            scatter[:n] = sums_by(layout.pair_state, squares, n)
        return scatter

    def gain_over(self, other: FittedChain) -> tuple[float, float]:
        """The difference at the start from another policy on the same counts, and its error."""
        is_sampled = (self.visits > 0) & self._is_sampled
        per_visit = is_sampled / np.maximum(self.visits, 1)
        mine, theirs = (
            chain.equations.from_start * chain.equations.is_sound * per_visit
            for chain in (self, other)
        )
        shared = self.counts.surprises(self.value, other.value)
        squares = mine**2 * self.scatter - 2 * mine * theirs * shared + theirs**2 * other.scatter
        variance = squares.clip(0).sum()
        # A cell's scatter about its own mean lacks one visit's worth, which the others make up.
        freedom = max((self.visits - 1)[is_sampled].sum(), 1.0)
        variance += other.scatter[is_sampled].sum() / freedom * ((mine - theirs) ** 2).sum()
        gain = self.value[-1] - other.value[-1]
        return float(gain), float(np.sqrt(variance * self.counts.setting.inflation))

    @cached_property
    @np.errstate(all="ignore")
    def span(self) -> Span:
        has_data = self.visits > 0
        step_variance = np.where(has_data & self._is_sampled, self.scatter / self.visits, 0.0)
        if self._is_sampled.all():
            return self.counts.span.around(self.value[has_data], np.sqrt(step_variance))
        # Another policy's returns may pass the log's range, so allow three standard deviations.
        span = self.counts.span.around(self.value[has_data])
        variance = self.equations.solve(step_variance * self.equations.is_sound, ROUGH)[-1]
        reach = 3 * np.sqrt(max(variance, 0.0))
        low, high = span.clip(self.value[-1] + np.array([-reach, reach]))
        return span._replace(low=min(span.low, low), high=max(span.high, high))

    @np.errstate(all="ignore")
    def cells(
        self, scope: Scope, most_unknown: float = MOST_UNKNOWN, is_rough: bool = False
    ) -> Cells:
        value = self.value
        visits = self.visits
        equations = self.equations
        per_visit = self._per_visit
        scatter = self.scatter * self.counts.setting.inflation
        leverage = equations.leverage(per_visit, scope)
        # A cell's scatter about its own mean lacks one visit's worth, which the others make up.
        pooled = scatter[per_visit > 0].sum() / max((visits - 1)[per_visit > 0].sum(), 1.0)
        stderr = fuller = equations.spread(np.sqrt(scatter + pooled) * per_visit, scope, is_rough)
        if equations.n <= DENSE_CELLS:  # above that, the difference is less than the probes' noise
            stderr = equations.spread(np.sqrt(scatter) * per_visit, scope)
        freedom = np.minimum(1 / leverage, equations.probes(scope, is_rough))
        span = self.span
        setting = self.counts.setting
        uncertainty = span.describe_errors(value, fuller**2, leverage, freedom)
        if setting.may_cut:
            uncertainty, span = extend_range(uncertainty), span.after_a_cut()
        cells = Cells(
            value, stderr, visits, uncertainty, setting.confidence, self.create_influence()
        )
        return equations.allowing_for_unknown(cells, self.typical, span, most_unknown)

    @cached_property
    def _per_visit(self) -> Floats:
        """1 / visits for the cells whose equations are measured, and else 0."""
        is_measured = (self.visits > 0) & self._is_sampled & self.equations.is_sound
        return np.divide(1.0, self.visits, out=np.zeros(len(self.visits)), where=is_measured)

    def create_influence(self) -> Influence:
        counts, value = self.counts, self.value
        next_value = np.append(value[:-1], 0.0) * counts.setting.discount

        def list_terms(steps: Steps) -> Iterator[Terms]:
            origin = steps.state if counts.layout is None else pair_cells(steps, counts.layout)
            yield Terms(
                origin,
                steps.reward + next_value[steps.following],
                counts.compute_mass(steps, origin),
            )
            if counts.layout is not None and self._is_sampled.all():
                yield Terms(steps.state, value[origin])
            start = np.full(len(origin), len(value) - 1, np.int32)
            yield Terms(start, value[steps.state], steps.mark_starts())

        return create_mean_influence(
            list_terms, value, self._per_visit, counts.layout is not None, self.equations.carried
        )
