"""Deals a source's independent units into groups, and sums an estimate's residuals by group.

A unit is an episode, a cluster of them, or a stretch of a long one. Where the units outnumber the
groups, each has a random sign, so that the squares of the groups' sums still estimate a variance.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bellmark.core import memory
from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints
from bellmark.core.compile import CACHED, as_number, i64, kernel, prefetch, u32, u64
from bellmark.core.intervals import GroupSums
from bellmark.core.randomness import GOLDEN, mix
from bellmark.core.threads import stop_if_abandoned
from bellmark.experience.steps import EVERY_STEP, Source, Steps

_MIN_GROUP_COUNT = 32
_MAX_GROUP_COUNT = 256
_MIN_ENTRY_COUNT, _MAX_ENTRY_COUNT = 2**13, 2**16
_STRETCH_STRIDE = 1_000_003  # a prime, so that an episode's stretches fall in every group in turn
_PREFETCH_DISTANCE = 16


class Terms(NamedTuple):
    """For each step, an observation `target` of the value of `cell`."""

    cell: Ints
    target: Floats
    mass: Floats = NO_FLOATS  # 1 if empty
    has_start: bool = False  # whether an episode's first one is also of the last cell, the start


class Influence(NamedTuple):
    compute: Callable[[Grouping], GroupSums]
    size: int  # of its table of sums, for each group


def choose_group_count(size: int, step_count: int = _MAX_ENTRY_COUNT) -> int:
    """As many as keep a table of `size` sums for each group small beside the steps."""
    count = _MAX_GROUP_COUNT
    while count > _MIN_GROUP_COUNT and count * size > min(
        max(step_count, _MIN_ENTRY_COUNT), _MAX_ENTRY_COUNT
    ):
        count //= 2
    return count


@kernel
def _assign_groups(
    last: Flags,
    unit: Ints,
    keys: Ints,
    episode: int,
    plan: tuple[int, int, int],
    group: Ints,
    sign: Floats,
) -> None:
    """It has no branch on where episodes end, which would be mispredicted."""
    count, run, stretch = plan
    closes = last.view(np.uint8)
    age = 0
    run_index, run_stop = (episode // run, (episode // run + 1) * run) if run else (0, 0)
    for t in range(u64(len(last))):
        if run:
            if episode == run_stop:
                run_index, run_stop = run_index + 1, run_stop + run
            group[t], sign[t] = min(run_index, count - 1), 1.0 * (run_index < count)
        else:
            key = i64(keys[u64(episode)]) if len(keys) else i64(unit[t]) if len(unit) else episode
            if stretch < EVERY_STEP:
                key += age // stretch * _STRETCH_STRIDE
                age = 0 if closes[t] else age + 1
            group[t] = key & (count - 1)
            sign[t] = 1.0 - 2 * i64(mix(u64(key) * GOLDEN + GOLDEN) >> u64(63))
        episode += i64(closes[t])


@kernel
def _add_terms(
    terms: Terms, last: Flags, group: Ints, factor: Floats, centre: Floats, sums: Floats
) -> None:
    """`sums` is [group, cell, column], with columns for the residual and perhaps for the mass."""
    cell, target, mass, has_start = terms
    size, width = sums.shape[1], sums.shape[2]
    start = u64(size - 1)
    is_head = 1.0
    for t in range(u64(len(cell))):
        if sums.size > CACHED:
            soon = u64(min(i64(t) + _PREFETCH_DISTANCE, len(cell) - 1))
            prefetch(sums, (i64(group[soon]) * size + cell[soon]) * width)
        weight = factor[t] * mass[t] if len(mass) else factor[t]
        g, c = u64(u32(group[t])), u64(u32(cell[t]))
        sums[g, c, 0] += weight * (target[t] - centre[c])
        if has_start:
            sums[g, start, 0] += is_head * weight * (target[t] - centre[start])
        if width > 1:
            sums[g, c, 1] += weight
            sums[g, start, 1] += has_start * is_head * weight
        is_head = as_number(last, t)


@dataclass(frozen=True, eq=False)
class Grouping:
    source: Source
    episodes: int
    count: int  # a power of 2
    has_shares: bool = False  # whether `GroupSums.share` is needed
    stretch: int = EVERY_STEP
    # If positive, a group is this many episodes in a row, with no signs. Later ones are not read.
    run: int = 0
    keys: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # by episode, its unit
    is_included: Flags | None = None  # by cluster

    def assign_groups(self, steps: Steps, first_episode: int) -> tuple[Ints, Floats]:
        """By step, its group and its signed weight. Independent copies add up as at random."""
        group, factor = np.empty(len(steps.last), np.int32), np.empty(len(steps.last))
        stretch = EVERY_STEP if self.source.has_clusters else self.stretch
        unit = steps.unit.astype(np.int32, copy=False)
        _assign_groups(
            steps.last,
            unit,
            self.keys,
            first_episode,
            (self.count, self.run, stretch),
            group,
            factor,
        )
        if len(steps.weight):
            factor *= steps.weight if self.source.has_clusters else np.sqrt(steps.weight)
        return group, factor if self.is_included is None else factor * self.is_included[steps.unit]

    def _iterate_blocks(self, detailed: bool) -> Iterator[tuple[Steps, int]]:
        first = 0
        for steps in self.source.stream(0, self.episodes, detailed):
            stop_if_abandoned()
            yield steps, first
            first += int(np.count_nonzero(steps.last))
            if self.run and first >= self.run * self.count:
                return

    def sum_terms(
        self,
        list_terms: Callable[[Steps], Iterable[Terms]],
        centre: Floats,
        detailed: bool,
        has_mass: bool = False,
    ) -> tuple[Floats, Floats | None]:
        """As [group, cell], the sums of mass * (target - centre), and of mass if it is needed."""
        shape = self.count, len(centre), 1 + (has_mass or self.has_shares)
        memory.require(8 * float(np.prod(shape)), "the residuals of each group of episodes")
        sums = np.zeros(shape)
        centre = np.nan_to_num(centre)
        for steps, first in self._iterate_blocks(detailed):
            group, factor = self.assign_groups(steps, first)
            for terms in list_terms(steps):
                cell = terms.cell.astype(np.int32, copy=False)
                _add_terms(terms._replace(cell=cell), steps.last, group, factor, centre, sums)
        return sums[:, :, 0], sums[:, :, 1] if shape[2] > 1 else None


def create_mean_influence(
    list_terms: Callable[[Steps], Iterable[Terms]],
    centre: Floats,
    per_visit: Floats,
    detailed: bool = False,
    propagate: Callable[[Floats], Floats] | None = None,
) -> Influence:
    """The influence of means by cell, which `propagate` carries on if they lean on one another."""

    def compute(grouping: Grouping) -> GroupSums:
        residual, mass = grouping.sum_terms(list_terms, centre, detailed)
        residual *= per_visit
        share = None if mass is None else mass * per_visit
        if propagate is None:
            return GroupSums(residual, share)
        if share is not None:
            with np.errstate(all="ignore"):
                share = np.nan_to_num(propagate(share) / propagate(np.sign(per_visit)[None]))
        return GroupSums(propagate(residual), share)

    return Influence(compute, len(centre))


def create_cluster_grouping(
    source: Source, episodes: int, size: int, is_included: Flags | None = None
) -> Grouping:
    return Grouping(source, episodes, choose_group_count(size // 64), True, is_included=is_included)


class FlowIndex:
    """Finds the index of a transition among distinct (origin, target) pairs."""

    def __init__(self, origin: Ints, target: Ints) -> None:
        self._width = int(target.max()) + 3
        keys = origin.astype(np.int64) * self._width + target
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def find_indices(self, origin: Ints, target: Ints) -> Ints:
        indices = np.searchsorted(self._keys, origin.astype(np.int64) * self._width + target)
        return self._order[indices.clip(max=len(self._keys) - 1)]
