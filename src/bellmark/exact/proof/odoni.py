"""Odoni's bound on average reward.

For any h, the best gain of an end component is at most the greatest of Th - h in it, and a policy
earns at least the least of its own. Neither needs aperiodicity.
"""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, Ints, ranges
from bellmark.exact.proof.advantage import advantages
from bellmark.exact.proof.bellman import Bellman
from bellmark.exact.proof.bounds import Answer, between, limits_of, widened
from bellmark.exact.proof.end_components import end_components
from bellmark.exact.proof.problem import Problem


class GainBounds(NamedTuple):
    low: Floats  # by component
    high: Floats


def common_gain(bellman: Bellman, relative: Floats, choice: Ints) -> Answer:
    """With no end, the same bounds hold for all states at once, whatever the graph looks like."""
    _, choice, sweep = bellman.checked(relative, choice)
    noise = sweep.rounding + bellman.reward_error
    one = between(np.array([sweep.low - noise]), np.array([sweep.high + noise]), choice)
    values = np.append(np.full(len(choice), one.values[0]), 0.0)
    return Answer(values, choice, one.bound)


def gain_bounds(problem: Problem, component: Ints, relative: Floats, choice: Ints) -> GainBounds:
    """For a problem in which every state is in a component, and no pair leaves its own."""
    first = problem.dynamics.first_pair
    gain, noise = advantages(problem, relative)
    count = int(component.max()) + 1
    if not (((first[:-1] <= choice) & (choice < first[1:])).all() and np.isfinite(noise).all()):
        return GainBounds(np.full(count, -np.inf), np.full(count, np.inf))
    best = np.maximum.reduceat(gain + noise, first[:-1])
    earned = gain[choice] - noise[choice]
    return GainBounds(ranges(earned, component, count)[0], ranges(best, component, count)[1])


def within_rewards(
    problem: Problem, component: Ints, choice: Ints, known: GainBounds
) -> GainBounds:
    """A gain lies between the least reward that recurs and the greatest, so a 0 can be exact."""
    count = len(known.low)
    reward = problem.dynamics.reward
    noise = (2 * problem.widest + 4) * ROUNDOFF * np.abs(reward)
    noise += problem.reward_error if len(problem.reward_error) else 0.0
    recurs = end_components(problem.following(choice).graph)[1]
    least = ranges((reward - noise)[choice[recurs]], component[recurs], count)[0]
    most = ranges(reward + noise, component[problem.graph.owner], count)[1]
    return GainBounds(np.maximum(known.low, least), np.minimum(known.high, most))


def certify_settling(answer: Answer, gain_error: float) -> Answer:
    """`answer` chooses among end components whose gains are each known to `gain_error`.

    A state's gain is a convex combination of those, so it has that much more error at most.
    """
    return widened(answer, np.where(np.append(answer.choice >= 0, False), gain_error, 0.0))


def certify_bracket(below: Answer, above: Answer) -> Answer:
    """From the same choice, made for lower bounds on the gains and for upper bounds."""
    lower = limits_of(below.values, below.error)[0]
    return between(lower, limits_of(above.values, above.error)[1], below.choice)


def certify_other_policy(optimum: Answer, evaluation: Answer, choice: Ints) -> Answer:
    """Bounds that hold both for the optimum and for `choice`, which `evaluation` evaluated."""
    lower, upper = limits_of(optimum.values, optimum.error)
    lower = np.minimum(lower, limits_of(evaluation.values, evaluation.error)[0])
    return between(lower, upper, choice)
