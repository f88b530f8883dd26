"""Tables kept along the way, and the animation of them."""

from typing import NamedTuple

import numpy as np

from bellmark.core import checks, limits
from bellmark.model.policies.policy import Policy
from bellmark.model.results.views import PairTable, StateTable


class Snapshot(NamedTuple):
    """What had been learned by some point.

    Attributes
    ----------
    episodes
        How many episodes had been played.
    steps
        How many steps those had.
    v
        The values of the states.
    q
        From `learn`, the values of the actions.
    policy
        From `learn`, the greedy policy.

    Examples
    --------
    >>> found = bm.estimate(bm.examples.random_walk(), episodes=100, snapshots=3)
    >>> [snapshot.episodes for snapshot in found.snapshots]
    [1, 10, 100]
    """

    episodes: int
    steps: int
    v: StateTable
    q: PairTable | None = None
    policy: Policy | None = None


def snapshot_points(count: int, total: int) -> list[int]:
    """Ever further apart, since the most changes early. The last is the total."""
    limits.require_within(count := checks.count("snapshots", count), 1000, "snapshots")
    count = min(count, total)
    points = np.geomspace(max(total // 1000, 1), total, count).round().astype(np.int64)
    place = np.arange(count)
    points[-1] = total
    return list(
        np.minimum(np.maximum.accumulate(points - place) + place, total - place[::-1]).tolist()
    )
