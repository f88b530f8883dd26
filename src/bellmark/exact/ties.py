"""Which actions are as good as the best, as far as the error bound can tell."""

from functools import cached_property

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.exact.proof.end_components import end_components
from bellmark.model.dynamics import Dynamics
from bellmark.model.graph import Graph


class Ties:
    """At discount 1 an action can tie and yet never get anywhere, like a stake of nothing.

    Such an action counts only if some policy that always takes it earns the optimum.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        tied: Flags,
        choice: Ints,
        totals: Floats | None,
        error: Floats,
        may_idle: bool,
    ) -> None:
        self._dynamics = dynamics
        self._tied = tied
        self._choice = choice
        self._totals = totals
        self._error = error
        self._may_idle = may_idle

    @cached_property
    def _loops(self) -> tuple[Graph, Flags, Flags]:
        """The tied pairs that can circle, and the states from which nothing more need be earned."""
        assert self._totals is not None
        graph = Graph(self._dynamics)
        component, inside = end_components(graph, self._tied)
        free = end_components(graph, inside & (self._dynamics.reward == 0))[0] >= 0
        free &= self._may_idle
        return graph, inside, (component < 0) | (free & (np.abs(self._totals) <= self._error))

    def in_state(self, state: int) -> list[int]:
        begin, stop = self._dynamics.first_pair[state : state + 2]
        pairs = begin + np.flatnonzero(self._tied[begin:stop])
        if self._totals is None or len(pairs) < 2 or self._totals[state] == -np.inf:
            return list(pairs)
        if self._totals[state] == np.inf:
            return [self._choice[state]]
        graph, inside, done = self._loops
        if done[state] or not inside[pairs].any():
            return list(pairs)
        elsewhere = self._tied & (graph.owner != state)
        leaving = np.zeros(len(done), bool)
        leaving[graph.owner[elsewhere & ~inside]] = True
        gets_on = graph.depth(done | leaving, elsewhere) >= 0
        targets = [
            self._dynamics.target[self._dynamics.outcomes(np.array([pair]))[1]] for pair in pairs
        ]
        return [
            p
            for p, after in zip(pairs, targets, strict=True)
            if not inside[p] or p == self._choice[state] or gets_on[after].any()
        ]
