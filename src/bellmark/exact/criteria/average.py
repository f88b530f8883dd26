"""Average reward. An episode that has ended earns 0 a step.

Each end component has one best gain. Which component to settle in is a total-reward problem.
"""

import numpy as np

from bellmark.core.arrays import NO_FLOATS, ROUNDOFF, Flags, Floats, Ints, largest, ranges
from bellmark.exact.criteria.anchored import Gains
from bellmark.exact.criteria.bias import recurring_bias, until_settled
from bellmark.exact.criteria.gains import component_gains
from bellmark.exact.criteria.job import OF_OWN_SCALE, Job
from bellmark.exact.criteria.precision import solved
from bellmark.exact.proof.advantage import advantages
from bellmark.exact.proof.bellman import Sweep
from bellmark.exact.proof.bounds import Answer, between, select_tighter, unproven
from bellmark.exact.proof.end_components import end_components
from bellmark.exact.proof.odoni import (
    certify_bracket,
    certify_other_policy,
    certify_settling,
    common_gain,
)
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.quotient import Collapsed
from bellmark.exact.solvers.base import Iterate, Search

ZERO_GAIN = 1e-12  # a gain this small beside the rewards earned cannot be told from 0
_RARE = 1e-24  # the same where no rewards cancel, so that a small gain is that of a rare event
_PENALTY = 1e4  # times the typical reward of a state's best action


def _mildest_penalty(problem: Problem) -> float:
    """Rewards below this are taken for ways to forbid an action, and set no scale."""
    d = problem.dynamics
    best = np.maximum.reduceat(d.reward, d.first_pair[:-1][np.diff(d.first_pair) > 0])
    sizes = np.abs(best[best != 0] if best.any() else d.reward[d.reward != 0])
    return -_PENALTY * float(np.median(sizes) if best.any() else sizes.min(initial=np.inf))


def gain_tolerance(problem: Problem, job: Job, answer: Answer) -> float:
    """No share of a gain of 0 can be proven, so there the default is a share of the rewards."""
    magnitude = largest(answer.values)
    floor = 0.0
    if magnitude <= 2 * answer.bound:
        floor = ZERO_GAIN * largest(problem.dynamics.reward.clip(_mildest_penalty(problem)))
    return job.tolerance(magnitude, max(floor, 8 * problem.largest_reward_error))


def average_reward(problem: Problem, job: Job) -> Answer:
    """A huge penalty would drown all else in rounding, so first try with a milder one.

    That can only raise the optimum, and changes nothing for a policy that soon leaves them behind.
    """
    reward = problem.dynamics.reward
    mildest = _mildest_penalty(problem)
    if reward.min() < mildest:
        milder = problem.with_rewards(reward.clip(mildest), problem.reward_error)
        answer, relative = _best_gains(milder, job)
        recurs = _recurring(problem, answer.choice)
        if not (reward[answer.choice[recurs]] < mildest).any():
            if (reward[answer.choice[answer.choice >= 0]] < mildest).any() or relative is not None:
                return _best_on_the_way(problem, job, answer, relative)
            return answer
    answer, relative = _best_gains(problem, job)
    return answer if relative is None else _best_on_the_way(problem, job, answer, relative)


def _recurring(problem: Problem, choice: Ints) -> Flags:
    return end_components(problem.following(choice).graph)[0][:-1] >= 0


def _best_gains(problem: Problem, job: Job) -> tuple[Answer, Floats | None]:
    """With relative values, if the policy has yet to heed what it earns before it settles."""
    if job.solver.relative_values and not problem.ends:
        iterate = Iterate(problem)

        def wanted(sweep: Sweep) -> float:
            return 1.9 * job.tolerance(max(sweep.low, -sweep.high, 0.0)) - 4 * sweep.rounding

        if job.solver.relative_values(iterate, Search(wanted, job.trace)):
            answer = common_gain(iterate.bellman, iterate.values, iterate.choice)
            if answer.bound <= job.tolerance(largest(answer.values)):
                return answer, None
    answer, relative = _by_components(problem, job)
    for _ in range(2 * (job.tol is None)):  # a component that is left may have set the scale
        if answer.bound > (tol := gain_tolerance(problem, job, answer)):
            answer, relative = _by_components(problem, job, tol / 2)
    return answer, relative


def _gains_within(problem: Problem, component: Ints, inside: Flags, job: Job, most: float) -> Gains:
    reward = problem.dynamics.reward
    members = np.flatnonzero(component >= 0)
    # A policy that earns exactly 0 may still be beaten where some pair has a positive reward.
    owners = component[problem.graph.owner[inside]]
    best_rewards = ranges(reward[inside], owners, component.max() + 1)[1]
    zero_width = np.where(best_rewards > 0, ZERO_GAIN * best_rewards, np.inf)

    def needed(found: Gains) -> Floats:
        least = np.maximum(np.maximum(found.low, -found.high), 0.0).max()
        floor = 0.0 if least else ZERO_GAIN * min(largest(reward), largest(found.relative)) / 2
        tolerance = job.tolerance(least, max(floor, 4 * problem.largest_reward_error))
        return np.array(min(tolerance, most) / 2)

    def width(found: Gains) -> Floats:
        if job.tol is not None:
            return needed(found)
        # Within `component_gains` the choices number only the pairs inside.
        earned = reward[inside][found.choice]
        low, high = ranges(earned, component[members], len(found.low))
        floor = np.where((low < 0) & (high > 0), ZERO_GAIN, _RARE) * np.maximum(high, -low)
        least = np.maximum(np.maximum(found.low, -found.high), 0.0)
        own = np.maximum(OF_OWN_SCALE * least / 4, floor + 4 * problem.largest_reward_error)
        return np.minimum(needed(found), np.where(own > 0, own, zero_width))

    return component_gains(problem, component, inside, job, width, needed)


def _by_components(
    problem: Problem, job: Job, most: float = np.inf
) -> tuple[Answer, Floats | None]:
    n = problem.n_states
    component, inside = end_components(problem.graph)
    found = Gains(NO_FLOATS, NO_FLOATS, np.zeros(n + 1), np.full(n, -1, np.int32))
    if inside.any():
        found = _gains_within(problem, component, inside, job, most)
    if not np.isfinite(found.high - found.low).all():
        return unproven(np.zeros(n + 1), problem.dynamics.first_choices()), None
    low, high = np.append(found.low, 0.0), np.append(found.high, 0.0)
    if inside.all() and not problem.ends:
        return between(low[component], high[component], found.choice), None
    job.trace.used("choice among end components")
    unpaid = problem.with_rewards(np.zeros(len(inside)))
    gains = between(low, high, found.choice)
    tol = None if job.tol is None else job.tol / 4

    def settling(worth: Floats) -> Answer:
        merged = Collapsed(unpaid, component, inside, worth[:-1])
        tighter = solved(merged.problem, Job.aside(tol))
        if tighter.bound > (allowed := min(job.tolerance(largest(tighter.values)), most) / 4) > 0:
            other = solved(merged.problem, Job.aside(allowed))
            tighter = select_tighter(tighter, other)
        return tighter.lifted(lambda v, c: merged.lift(v, c, found.choice), merged.group)

    answer = settling(gains.values)
    least = np.abs(answer.values[:-1][answer.choice >= 0]).min()
    if tol is not None or gains.bound <= OF_OWN_SCALE * least / 2 or not answer.bound < np.inf:
        answer = certify_settling(answer, gains.bound)
    else:
        answer = certify_bracket(settling(low), settling(high))
    return answer, found.relative if problem.has_choices else None


def _best_on_the_way(problem: Problem, job: Job, answer: Answer, relative: Floats | None) -> Answer:
    """The gain ignores what is earned before settling, but users do not."""
    graph = problem.graph
    settled = _recurring(problem, answer.choice) | graph.endings[:-1]
    if settled.all() or not (problem.has_choices and answer.bound < np.inf):
        return answer
    error = answer.error
    drift, noise = advantages(
        problem.with_rewards(np.zeros(len(graph.owner))), answer.values + error
    )
    keep = drift + noise >= -(2 * error + 4 * ROUNDOFF * np.abs(answer.values))[graph.owner]
    keep[answer.choice[answer.choice >= 0]] = True
    # Charging a little more than the gain makes every loop lose, so that the way has an end.
    paid = np.abs(problem.dynamics.reward[answer.choice[answer.choice >= 0]])
    typical = float(np.median(paid[paid > 0])) if paid.any() else 1.0
    charge = answer.values + 2 * error + 1e-9 * (np.abs(answer.values) + typical)
    if relative is None:
        relative = recurring_bias(problem.following(answer.choice))[1]
    way = until_settled(problem, charge, relative, settled, keep)
    choice = np.where(settled, answer.choice, way.choice)
    if np.array_equal(choice, answer.choice) or not way.bound < np.inf:
        return answer
    earned = average_reward(problem.following(choice), Job.aside(job.tol and job.tol / 4))
    both = certify_other_policy(answer, earned, choice)
    is_accurate = both.bound <= max(gain_tolerance(problem, job, both), answer.bound)
    if job.tol is None:  # the other policy may lose little overall, but much in a small state
        size = np.abs(answer.values)
        allowed = 2 * error + np.where(size > error, OF_OWN_SCALE * size, 2 * earned.error)
        is_accurate &= bool((both.error <= allowed + ROUNDOFF * size).all())
    return both if is_accurate else answer
