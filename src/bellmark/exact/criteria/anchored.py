"""Howard's policy iteration for average reward, for components that mix too slowly for a discount.

The relative values h are 0 in one anchor state of each component, and solve h = r - gain + P h in
the others. They are as large as the mixing time, so each solve is followed by one for its
compensated residual. That reaches mixing times of about 1e20.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Floats, Ints, ranges
from bellmark.exact.criteria.occupancy import compute_stationary
from bellmark.exact.proof.compensated import residual_problem
from bellmark.exact.proof.end_components import chosen_pairs, end_components
from bellmark.exact.proof.odoni import gain_bounds
from bellmark.exact.proof.pair_values import expected_next
from bellmark.exact.proof.problem import Problem
from bellmark.linalg.auto_solver import factorise_exactly

_MAX_POLICIES = 50
_MAX_REFINEMENTS = 8


class Gains(NamedTuple):
    low: Floats  # by component
    high: Floats
    relative: Floats  # h by state, with the end last; 0 outside the components
    choice: Ints  # by state; -1 outside the components


Width = Callable[[Gains], Floats]  # how far apart each component's bounds may be


def _find_best_states(scores: Floats, component: Ints) -> Ints:
    """By component, the state with the highest score."""
    best = np.empty(component.max() + 1, np.int64)
    order = np.argsort(scores)
    best[component[order]] = order
    return best


def _make_unichain(problem: Problem, component: Ints, choice: Ints, scores: Floats) -> None:
    """Keep the closed class with the highest score in each component, and lead all states to it.

    Changes `choice` in place.
    """
    graph = problem.graph
    is_recurrent = end_components(problem.following(choice).graph)[0][:-1] >= 0
    anchors = _find_best_states(np.where(is_recurrent, scores, -np.inf), component)
    is_anchor = np.zeros(graph.n + 1, bool)
    is_anchor[anchors] = True
    graph.descend(graph.depth(graph.depth(is_anchor, chosen_pairs(graph, choice)) >= 0), choice)


class _AnchoredChain:
    """The factors of a unichain policy's equations."""

    def __init__(self, chain: Problem, component: Ints) -> None:
        self._chain = chain
        self._component = component
        # The error of the gain returns to the anchor multiplied by the length of its cycle.
        frequency = compute_stationary(chain, end_components(chain.graph)[0][:-1])
        self._anchors = _find_best_states(frequency, component)
        choice = chain.dynamics.first_choices()
        choice[self._anchors] = -1
        self._factors = factorise_exactly(chain.dynamics, choice, 1.0)
        self._durations = self._sum_until_anchor(np.ones(chain.n_states))

    def _sum_until_anchor(self, reward: Floats) -> tuple[Floats, Floats]:
        """The total reward from each state until an anchor, and that of each anchor's cycle."""
        b = reward.copy()
        b[self._anchors] = 0.0
        totals = self._factors.apply_factors(b)
        return totals, (reward + expected_next(self._chain.dynamics, totals))[self._anchors]

    def solve_relative_values(self, reward: Floats) -> Floats:
        for _ in range(2):  # the second gain is that of the first one's rounding error
            gain = self._sum_until_anchor(reward)[1] / self._durations[1]
            reward = reward - gain[self._component]
        return self._sum_until_anchor(reward)[0]


@np.errstate(all="ignore")
def narrow_by_elimination(problem: Problem, component: Ints, gains: Gains, width: Width) -> Gains:
    """The narrowest bounds that were found. Every state is in a component that no pair leaves."""
    choice = gains.choice.copy()
    first_pair, count = problem.dynamics.first_pair[:-1], len(gains.low)
    zeros, scores = np.zeros(problem.n_states + 1), gains.relative[:-1]
    for _ in range(_MAX_POLICIES):
        _make_unichain(problem, component, choice, scores)
        chain = _AnchoredChain(problem.following(choice), component)
        remainder, relative = problem, zeros
        for _ in range(_MAX_REFINEMENTS):
            step = chain.solve_relative_values(remainder.dynamics.reward[choice])
            remainder, relative = residual_problem(remainder, step), relative + step
            low, high = ranges(remainder.dynamics.reward[choice], component, count)
            allowed = np.broadcast_to(width(Gains(low, high, relative, choice)), count)
            noise = ranges(remainder.reward_error[choice], component, count)[1]
            if not (high - low > np.maximum(allowed / 8, noise)).any():
                break
        found = Gains(*gain_bounds(remainder, component, zeros, choice), relative, choice.copy())
        if (found.high - found.low).max() < (gains.high - gains.low).max():
            gains = found
        reward = remainder.dynamics.reward
        scores = np.maximum.reduceat(reward, first_pair)
        improves = scores > (high + np.maximum(allowed / 4, 2 * noise))[component]
        if not improves.any():
            break
        owner = problem.graph.owner
        pairs = np.flatnonzero(improves[owner] & (reward == scores[owner]))
        choice[owner[pairs]] = pairs
    return gains
