"""Finds whether two estimates share their sampling error, and how much of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.intervals import Pairing, compute_pairing
from bellmark.core.threads import in_order
from bellmark.experience.grouping import Grouping, choose_group_count
from bellmark.experience.logs.source import LogSource
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import EVERY_STEP
from bellmark.learning.prediction.result import Estimate, get_cells, get_stretch, source_of
lazy from bellmark.experience.episodes import load_table
lazy from bellmark.experience.logs.episode_keys import match_episodes

_RUN_COUNT = 128
_MIN_RUN_LENGTH = 8  # for half of the episodes to be enough
_UNPICKLED = (
    "An estimate was unpickled, so its pairing is unknown, and the interval allows for any."
)


def _match_logs(a: LogSource, b: LogSource, groupings: list[Grouping]) -> list[Grouping] | None:
    """The groupings by the episodes or clusters that two logs share, if they were read apart."""
    tables = load_table(a), load_table(b)
    if (matched := match_episodes(*tables)) is None:
        return None
    return [
        replace(g, source=x, keys=keys)
        for g, x, keys in zip(groupings, tables, matched, strict=True)
    ]


def _are_disjoint(a: LogSource, b: LogSource) -> bool:
    units = [
        x.steps.unit[x.steps.last]
        for x in (a, b)
        if isinstance(x, TransitionTable) and len(x.steps.unit)
    ]
    return len(units) == 2 and not np.isin(units[0], units[1]).any()


def _get_seed(estimate: Estimate) -> int | None:
    source = source_of(estimate)
    return source.metadata.seed if isinstance(source, LogSource) else estimate.seed


def _create_groupings(a: Estimate, b: Estimate) -> tuple[list[Grouping], float] | None:
    """The same groups for both, and the fraction of their covariance that the groups show."""
    size = max(influence.size if (influence := get_cells(x).influence) else 0 for x in (a, b))
    stretch = min(get_stretch(a), get_stretch(b))
    groupings = [
        Grouping(
            source_of(x), x.episodes, choose_group_count(size, a.steps + b.steps), stretch=stretch
        )
        for x in (a, b)
    ]
    first, second = source_of(a), source_of(b)
    are_logs = isinstance(first, LogSource) and isinstance(second, LogSource)
    if isinstance(first, LogSource) and isinstance(second, LogSource):
        if first.metadata.origin == second.metadata.origin:
            return None if _are_disjoint(first, second) else (groupings, 1.0)
        if None in (_get_seed(a), _get_seed(b)):
            matched = _match_logs(first, second, groupings)
            return matched and (matched, 1.0)  # type: ignore[return-value]
    if _get_seed(a) is None or _get_seed(a) != _get_seed(b):
        return None
    # One stream of random numbers may fall into other episodes, but into nearly the same runs of
    # them.
    common, count = min(a.episodes, b.episodes), min(groupings[0].count, _RUN_COUNT)
    run = max(common // count, 1)
    run = run // 2 if run >= 2 * _MIN_RUN_LENGTH and not are_logs else run
    if stretch == EVERY_STEP:
        groupings = [replace(g, count=count, run=run) for g in groupings]
    return groupings, (common / max(a.episodes, b.episodes)) ** 0.5


def pair_estimates(
    a: Estimate, b: Estimate, indices: Sequence[Ints]
) -> tuple[Pairing, bool, tuple[str, ...]]:
    """The pairing of the cells at `indices`, whether there is any, and notes."""
    cells = get_cells(a), get_cells(b)
    if any(x.uncertainty is None for x in cells) or (plan := _create_groupings(a, b)) is None:
        return Pairing(0.0), False, ()
    if any(x.influence is None for x in cells):
        return Pairing(-1.0), True, (_UNPICKLED,)
    groupings, overlap = plan

    def compute_residuals(side: int) -> Floats:
        influence = cells[side].influence
        assert influence is not None
        return influence.compute(groupings[side]).residual.take(indices[side], axis=1)

    # Two simulators that run in Python may be one object, or share a generator.
    is_serial = any(g.source.is_serial for g in groupings) or a.steps + b.steps < 100_000
    own, other = (map if is_serial else in_order)(compute_residuals, range(2))
    grouping = groupings[0]
    fraction = min(grouping.run * grouping.count / min(a.episodes, b.episodes), 1.0) or 1.0
    return compute_pairing(own, other, overlap)._replace(fraction=fraction), True, ()
