"""Total reward at discount 1, over all policies or over those that surely end.

Loops of zero reward are merged into states that may stop for nothing. The states worth +inf or -inf
are found from the graph and from the sign of each remaining loop's best mean reward. What is left
is a stochastic shortest path.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, largest
from bellmark.exact.criteria.anchored import Gains
from bellmark.exact.criteria.gains import component_gains
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.precision import solved, with_floor
from bellmark.exact.criteria.shortest_path import ByComponents
from bellmark.exact.proof import multiprecision
from bellmark.exact.proof.bounds import Answer, unproven
from bellmark.exact.proof.end_components import end_components, proper_policy, surely_reaching
from bellmark.exact.proof.pair_values import pair_values
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.quotient import Collapsed, numbering, part
from bellmark.model.graph import NeverEnds

_SWINGS = "gains and losses cancel on an endless loop there, so the sum never settles"


class Undefined(Exception):
    """Arguments: a state whose total has no value, and why."""


def total_reward(problem: Problem, job: Job, begun: ByComponents | None = None) -> Answer:
    begun = begun or ByComponents(problem, with_floor(problem, job))
    if answer := begun.by_sweeps():
        return answer
    if problem.must_end:
        return until_end(problem, job)
    return _by_graph(problem, job, begun)


def until_end(problem: Problem, job: Job, allowed: Flags | None = None) -> Answer:
    """The best of the policies that surely end and take only allowed pairs; -inf if none does."""
    graph = problem.graph
    depth, safe = surely_reaching(graph, graph.endings, allowed)
    if safe.all() and (depth >= 0).all():
        return _by_graph(problem, job)
    outside = np.where(depth >= 0, 0.0, -np.inf)
    rest = _Rest(problem, (depth >= 0) & ~graph.endings, safe, outside, proper_policy(graph))
    return rest.answer(job, total_reward)


class _Rest:
    """The states whose values are still to be found, when the graph has settled the others."""

    def __init__(self, problem: Problem, live: Flags, safe: Flags, values: Floats, choice: Ints):
        self._whole = problem
        self._live = live
        self._safe = safe
        self._values = values
        self._choice = choice

    def answer(self, job: Job, solve: Callable[[Problem, Job], Answer]) -> Answer:
        live = self._live
        if not live.any():
            return Answer(self._values, self._choice, 0.0)
        rest = part(self._whole, live[:-1], self._safe)

        def lift(values: Floats, choice: Ints) -> tuple[Floats, Ints]:
            values, choice = rest.lift(values, choice)
            return np.where(live, values, self._values), np.where(live[:-1], choice, self._choice)

        try:
            return solve(rest.problem, job.within(lift)).lifted(lift, rest.group)
        except Undefined as error:
            raise Undefined(int(np.flatnonzero(live)[error.args[0]]), error.args[1]) from None


def _by_graph(problem: Problem, job: Job, begun: ByComponents | None = None) -> Answer:
    component, inside = end_components(problem.graph, problem.dynamics.reward == 0)
    if not inside.any():
        return _without_free_loops(problem, job, begun)
    stops = np.zeros(0 if problem.must_end else component.max() + 1)
    merged = Collapsed(problem, component, inside, stops)
    try:
        answer = _without_free_loops(merged.problem, job.within(merged.lift))
    except Undefined as error:
        raise Undefined(int(np.argmax(merged.group == error.args[0])), error.args[1]) from None
    return answer.lifted(merged.lift, merged.group)


class _Loops(NamedTuple):
    gaining: Flags  # by state
    balanced: Flags  # the best mean reward is 0, as nearly as rounding can tell
    choice: Ints  # in gaining states, a policy that gains


def _loops(problem: Problem) -> _Loops:
    graph = problem.graph
    reward = problem.dynamics.reward
    nowhere = np.zeros(graph.n + 1, bool)
    choice = problem.dynamics.first_choices()
    if not reward.max(initial=0.0) > 0:
        return _Loops(nowhere, nowhere, choice)
    goes_on = graph.stays_within(graph.components().of)
    if not (goes_on & (reward > 0)).any():
        return _Loops(nowhere, nowhere, choice)
    # A loop that pays somewhere and costs nowhere gains, however rarely it pays.
    component, inside = end_components(graph, goes_on & (reward >= 0))
    paying = np.flatnonzero(inside & (reward > 0))
    gaining = nowhere.copy()
    if len(paying):
        gaining[graph.owner[paying]] = True
        choice[graph.owner[paying]] = paying
        depth = graph.depth(gaining, inside)
        graph.descend(depth, choice, inside)
        gaining = depth >= 0
    if reward.min() >= 0:
        return _Loops(gaining, nowhere, choice)
    component, inside = end_components(graph, goes_on)
    mixed = np.zeros(component.max() + 2, bool)
    mixed[component[graph.owner[inside & (reward > 0)]]] = True
    mixed[component[gaining]] = False
    if not mixed.any():
        return _Loops(gaining, nowhere, choice)
    component = numbering(mixed)[component]
    inside &= component[graph.owner] >= 0
    noise = np.zeros(component.max() + 1)
    np.maximum.at(noise, component[graph.owner[inside]], 1e-14 * reward[inside])

    def width(found: Gains) -> Floats:
        return np.where((found.low > noise) | (found.high < -noise), np.inf, 100 * noise)

    found = component_gains(problem, component, inside, Job.aside(), width)
    rises, falls = (
        np.append(sign, False)[component] for sign in (found.low > noise, found.high < -noise)
    )
    return _Loops(
        gaining | rises,
        (component >= 0) & ~rises & ~falls,
        np.where(rises[:-1], found.choice, choice),
    )


def _refuse(states: Flags, cause: str) -> None:
    if states.any():
        raise Undefined(int(states.argmax()), cause)


def _without_free_loops(problem: Problem, job: Job, begun: ByComponents | None = None) -> Answer:
    graph = problem.graph
    gaining, balanced, choice = _loops(problem)
    depth, safe = surely_reaching(graph, graph.endings | gaining)
    finite = depth >= 0
    values = np.where(finite, 0.0, -np.inf)
    _refuse(balanced & ~finite, _SWINGS)
    if gaining.any():
        depth = graph.depth(gaining, safe)
        graph.descend(depth, choice, safe)
        _refuse(
            (graph.depth(gaining) >= 0) & (depth < 0),
            "it may lead to endless gains or to endless losses",
        )
        finite[depth >= 0] = False
        values[depth >= 0] = np.inf
    if finite.all() and not balanced.any():
        return solved(problem, job, begun)
    live = finite & ~graph.endings
    solve = _with_balanced_loops if (balanced & live).any() else solved
    return _Rest(problem, live, safe, values, choice).answer(job, solve)


def _with_balanced_loops(problem: Problem, job: Job) -> Answer:
    """Circling earns v(start) - v(now), so it beats ending only where some v on it is negative."""
    graph = problem.graph
    job.trace.used("policy iteration in exact fractions")
    try:
        answer = multiprecision.in_fractions(problem, proper_policy(graph))
    except multiprecision.TooCostly:
        return unproven(np.zeros(graph.n + 1), proper_policy(graph))
    except NeverEnds as error:
        raise Undefined(error.args[0], _SWINGS) from None
    if not problem.must_end:
        noise = 1e-13 * largest(answer.values)
        q = pair_values(problem.dynamics, 1.0, answer.values)
        circles = end_components(graph, q >= answer.values[graph.owner] - noise)[0] >= 0
        _refuse(circles & (answer.values < -noise), _SWINGS)
    return answer
