"""Which states lead to which: components, depths and orders.

Arrays over states here have one more entry, for the end of the episode.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import NO_FLOATS, NO_INTS, Flags, Ints, offsets, owners
from bellmark.core.threads import interruptibly, over_range, produce_ahead
from bellmark.model import graph_kernels as kernels
from bellmark.model.dynamics import Dynamics

EVERY_PAIR: Flags = np.empty(0, bool)
_MIN_PIPELINE_WORK = (
    300_000  # below this, handing components between threads costs more than it saves
)
_SEARCH_PARTS = 12


class NeverEnds(Exception):
    """A chain has a closed class and no discount, so its equations are singular."""


class Components(NamedTuple):
    """Strongly connected components, numbered with successors first."""

    of: Ints  # by state; -1 for the end
    order: Ints  # the states, by component
    edges: Ints  # where each component starts in that order, and where the last one stops


class Graph:
    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.n = dynamics.n_states
        self.work = self.n + dynamics.unshared_size
        self._components: Components | None = None

    @cached_property
    def owner(self) -> Ints:
        return owners(self.dynamics.first_pair)

    def _list_predecessors(self, by_pair: bool) -> tuple[Ints, Ints]:
        limits.require_within(self.work - self.n, limits.TRANSITIONS, "transitions")
        first = offsets(self.in_degree)
        given = (self.work, self.dynamics, by_pair)
        listed = np.empty(first[-1], np.int32)
        interruptibly(kernels.list_predecessors, *given, first.copy(), listed)
        return first, listed

    @cached_property
    def pairs_before(self) -> tuple[Ints, Ints, Ints]:
        return *self._list_predecessors(True), self.owner

    @cached_property
    def _states_before(self) -> tuple[Ints, Ints, Ints]:
        return *self._list_predecessors(False), NO_INTS

    @cached_property
    def in_degree(self) -> Ints:
        counts = np.zeros(self.n + 1, np.int32)
        interruptibly(kernels.list_predecessors, self.work, self.dynamics, False, counts, NO_INTS)
        return counts

    @cached_property
    def endings(self) -> Flags:
        """The end, and the states that have no pairs."""
        return np.append(np.diff(self.dynamics.first_pair) == 0, True)

    def components(self, allowed: Flags = EVERY_PAIR) -> Components:
        found = self.small_components(self.n, allowed)
        assert found is not None
        return found

    def small_components(self, most: int, allowed: Flags = EVERY_PAIR) -> Components | None:
        """None as soon as one proves to have more than `most` states."""
        if self._components and not len(allowed):
            return self._components if np.diff(self._components.edges).max() <= most else None
        return next(self._search_in_parts(1, most, allowed), None)

    def search_components(self) -> Iterator[Components]:
        """Ever longer prefixes of `components()`, which another thread extends meanwhile."""
        if self._components or self.work < _MIN_PIPELINE_WORK:
            return iter([self.components()])
        return produce_ahead(self._search_in_parts(_SEARCH_PARTS, self.n, EVERY_PAIR))

    def _search_in_parts(self, part_count: int, most: int, allowed: Flags) -> Iterator[Components]:
        n = self.n
        arrays = np.empty(n + 1, np.int32), np.empty(n, np.int32), np.empty(n + 1, np.int32)
        component, order, edges = arrays
        edges[0] = count = 0
        inputs = self.work, self.dynamics, allowed, self._leads_upward(), most
        path = np.empty((n, 4), np.int32)
        for part in range(part_count):
            turns = n * part // part_count, n * (part + 1) // part_count
            count = interruptibly(kernels.strong_components, *inputs, turns, count, *arrays, path)
            if count < 0:
                return
            components = Components(component, order, edges[: count + 1])
            if part + 1 == part_count and not len(allowed):
                self._components = components
            yield components

    def _leads_upward(self) -> bool:
        """Whether most steps go to higher numbers. Searches from that end stay short."""
        d = self.dynamics
        if min(len(d.row), len(d.target)) < 1000:
            return False
        pairs = np.arange(0, len(d.row), len(d.row) // 199, dtype=np.int32)
        states = d.first_pair.searchsorted(pairs, "right") - 1
        rows = d.row[pairs]
        ends = d.first_outcome[rows], d.first_outcome[rows + 1] - 1
        return bool(
            sum(np.sign(d.target.take(end, mode="clip") - states).sum() for end in ends) > 0
        )

    def _spread(self, seeds: Ints, together: int, allowed: Flags, depth: Ints) -> Ints:
        order = np.empty(np.count_nonzero(depth), np.int32)
        before = self.pairs_before if len(allowed) else self._states_before
        given = *before, allowed, seeds.astype(np.int32), together
        interruptibly(kernels.spread_back, self.work, *given, depth, order)
        return order

    def depth(self, goal: Flags, allowed: Flags = EVERY_PAIR) -> Ints:
        """The fewest steps in which the goal may be reached, or -1."""
        seeds = np.flatnonzero(goal)
        depth = np.full(self.n + 1, -1, np.int32)
        self._spread(seeds, len(seeds), allowed, depth)
        return depth

    @cached_property
    def near_to_all(self) -> Flags:
        """States that most others can reach at once, and which therefore say nothing of the way."""
        return np.asarray(self.in_degree > max(self.n / 2, 32))

    def order_from(self, seeds: Ints) -> tuple[Ints, Ints]:
        """Depths, and all states in an order that keeps neighbours close and successors first."""
        depth = np.where(self.near_to_all, np.int32(0), np.int32(-1))
        every = np.concatenate([seeds, np.arange(self.n + 1)], dtype=np.int32)
        outward = self._spread(every, len(seeds), EVERY_PAIR, depth)
        outward = np.concatenate([np.flatnonzero(self.near_to_all), outward], dtype=np.int32)
        order = np.empty_like(outward)
        waiting = np.zeros_like(outward)
        interruptibly(kernels.peel, self.work, *self._states_before[:2], outward, waiting, order)
        order = order[order < self.n]
        # A state that many lead to fills nothing in if it is eliminated after them.
        is_hub = self.in_degree[:-1] > 32 + 10 * self.in_degree[:-1].mean()
        if is_hub.any():
            order = np.concatenate([order[~is_hub[order]], order[is_hub[order]]])
        return depth, order

    def descend(self, depth: Ints, choice: Ints, allowed: Flags = EVERY_PAIR) -> None:
        """Point each state at a positive depth toward the goal, and leave the others alone."""
        over_range(kernels.descend, self.n, self.work, self.dynamics, allowed, depth, choice)

    def stays_within(self, group: Ints) -> Flags:
        stays = np.empty(len(self.dynamics.row), bool)
        over_range(
            kernels.stay_within, self.n, self.work, self.dynamics, group.astype(np.int32), stays
        )
        return stays


def graph_of_rows(first: Ints, target: Ints) -> Graph:
    """The graph of a square sparse matrix."""
    every = np.arange(len(first), dtype=np.int32)
    rows = first.astype(np.int32, copy=False), target.astype(np.int32, copy=False)
    return Graph(Dynamics(every, every[:-1], NO_FLOATS, *rows, NO_FLOATS))


def leading_to(goal: Flags, origin: Ints, target: Ints) -> Flags:
    """The nodes from which some arrows, given in any order, lead to the goal."""
    first = offsets(np.bincount(origin, minlength=len(goal)))
    graph = graph_of_rows(first, target[np.argsort(origin, kind="stable")])
    return graph.depth(np.append(goal, False))[:-1] >= 0
