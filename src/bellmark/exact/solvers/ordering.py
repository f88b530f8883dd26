"""Another order of the states, for models whose own order does not suit in-place sweeps."""

import numpy as np

from bellmark.core.arrays import Floats, Ints, spans
from bellmark.core.indexing import gather
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers.base import Iterate


def outward_order(iterate: Iterate) -> Ints:
    """The states by their distance to the best ones, toward which cold choices are turned too."""
    problem = iterate.problem
    graph = problem.graph
    values = np.where(graph.endings, -np.inf, iterate.values)
    toward_end = problem.ends and not graph.near_to_all[-1]
    toward_end &= problem.discount == 1 or values.max() <= 0
    seeds = np.flatnonzero(graph.endings if toward_end else values == values.max())
    depth, order = graph.order_from(seeds)
    if not iterate.is_warm:
        graph.descend(depth, iterate.choice)
    return order


class Renumbering:
    """A problem with its states in a given order, so that sweeps read memory in sequence."""

    def __init__(self, problem: Problem, order: Ints) -> None:
        d, n = problem.dynamics, problem.n_states
        self._order = np.append(order, n)
        self._rank = np.empty(n + 1, np.int32)
        self._rank[self._order] = np.arange(n + 1, dtype=np.int32)
        first, pairs = spans(d.first_pair, order)
        self._pairs = pairs
        self._dynamics = d._replace(first_pair=first, row=gather(d.row, pairs)).compact(self._rank)
        self._shift = d.first_pair[order] - first[:-1]

    def renumber_problem(self, problem: Problem) -> Problem:
        """For any problem with the same transitions."""
        dynamics = self._dynamics._replace(reward=gather(problem.dynamics.reward, self._pairs))
        return Problem(dynamics, problem.discount, problem.widest, problem.ends)

    def there(self, values: Floats, choice: Ints) -> tuple[Floats, Ints]:
        choice = choice[self._order[:-1]]
        return values[self._order], np.where(choice < 0, choice, choice - self._shift)

    def back(self, values: Floats, choice: Ints) -> tuple[Floats, Ints]:
        return values[self._rank], np.where(choice < 0, choice, choice + self._shift)[
            self._rank[:-1]
        ]
