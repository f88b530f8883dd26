"""Iterative refinement until every state's residual is small on that state's own scale.

Solvers make the largest residual small. Each round here solves for the correction of the states
that are still open, so it resolves the next eleven or so powers of ten.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, ROUNDOFF, Flags, Floats, Ints
from bellmark.core.compile import kernel, u32
from bellmark.core.threads import over_range
from bellmark.exact.proof.advantage import advantages
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.auto import automatic
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.model.dynamics import Dynamics, outcomes_of
from bellmark.model.graph import NeverEnds

SMALLEST = 1e-290  # no residual need be less, so that none is near underflow


@kernel
def _scales(
    begin: int,
    stop: int,
    dynamics: Dynamics,
    reward_error: Floats,
    discount: float,
    values: Floats,
    choice: Ints,
    out: Floats,
) -> None:
    for state in range(begin, stop):
        pair = choice[state]
        size = 0.0
        if pair >= 0:
            for k in outcomes_of(dynamics, pair):
                size += dynamics.probability[k] * abs(values[u32(dynamics.target[k])])
            # A reward that has an error is what was left of far larger ones.
            cancelled = 1e9 * reward_error[pair] if len(reward_error) else 0.0
            size = abs(dynamics.reward[pair]) + cancelled + discount * size
        out[state] = max(size, abs(values[state]))


def scales(problem: Problem, values: Floats, choice: Ints) -> Floats:
    """By state, no more than the expected sum of |reward| from there."""
    out = np.empty(len(choice))
    given = problem.dynamics, problem.reward_error, problem.discount, values, choice
    over_range(_scales, len(choice), 4 * len(choice), *given, out)
    return out


def unpaid(problem: Problem, choice: Ints) -> Flags:
    """The states from which these choices never meet a reward, and so are worth exactly 0."""
    pays = problem.dynamics.reward != 0
    if len(problem.reward_error):
        pays |= problem.reward_error != 0
    pays = pays[choice] & (choice >= 0)
    if not (~pays & (choice >= 0)).any():
        return ~pays
    return problem.following(choice).graph.depth(np.append(pays, False))[:-1] < 0


class Residuals(NamedTuple):
    gain: Floats  # each pair's advantage
    noise: Floats  # and its error
    size: Floats  # by state: that of the best or the chosen pair, whichever is larger
    scale: Floats  # by state; 0 where no reward is ever met


def refine_statewise(
    iterate: Iterate, share: float, most: float = math.inf, allowed: Floats = NO_FLOATS
) -> Residuals:
    """Try for residuals within `share` of each state's scale and `most`, or else as `allowed`."""
    problem = iterate.problem
    first = problem.dynamics.first_pair
    live = np.flatnonzero(first[:-1] < first[1:])
    owner = problem.graph.owner
    least = math.inf
    stalls = 0
    for _ in range(tuning.MOST_CORRECTIONS):
        is_unpaid = unpaid(problem, iterate.choice) & (share < math.inf)
        iterate.values[:-1][is_unpaid] = 0.0
        gain, noise = advantages(problem, iterate.values)
        scale = np.where(is_unpaid, 0.0, scales(problem, iterate.values, iterate.choice) + SMALLEST)
        best, held, floor = np.zeros((3, problem.n_states))
        best[live] = np.maximum.reduceat(gain, first[live])
        held[live] = gain[iterate.choice[live]]
        floor[live] = 2 * noise[iterate.choice[live]] + 8 * ROUNDOFF * scale[live]
        found = Residuals(gain, noise, np.maximum(best, -held), scale)
        if share == math.inf:
            break
        limit = allowed if len(allowed) else np.minimum(share * scale, most)
        limit = np.maximum(limit, floor + SMALLEST)
        if not (is_open := found.size > limit).any():
            break
        worst = float(found.size[is_open].max())
        stalls += not worst < least / 2
        least = min(least, worst)
        if stalls > 3 or not worst < math.inf:
            break
        # A state that is good enough keeps its residual, which would otherwise set the scale.
        is_kept = ~is_open & (found.size > (1e3 * worst if problem.discount < 1 else 0.0))
        reward = gain - np.where(is_kept, held, 0.0)[owner]
        reward = np.where(is_kept[owner], np.minimum(reward, 0.0), reward) / worst
        step = Iterate(
            problem.with_rewards(reward.clip(-1e200)),
            None,
            iterate.choice.copy(),
            is_warm=iterate.is_warm,
        )
        least_limit = float(limit[~is_unpaid].min(initial=worst))
        search = Search(max(least_limit / worst / 2, tuning.CORRECTION))
        with suppress(NeverEnds):  # the choices may be those of a method that gave up
            automatic(step, search)
        if not search.sweep.span < 1:
            break
        step.shift((search.sweep.low + search.sweep.high) / 2)
        iterate.values = iterate.values + worst * step.values
        iterate.choice = step.choice
        iterate.is_warm = True
    return found
