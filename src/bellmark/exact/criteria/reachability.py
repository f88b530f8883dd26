"""The best chance of arriving, where the graph can show that it is exactly 1.

Such states tie with each other however long a policy wanders among them, so bounds close slowly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.shortest_path import ByComponents
from bellmark.exact.criteria.total import total_reward
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.end_components import end_components, surely_reaching
from bellmark.exact.proof.problem import Problem
from bellmark.model.graph import Graph


class _Sure(NamedTuple):
    states: Flags
    choice: Ints  # in those states, a policy that surely arrives


def _by_some_policy(graph: Graph, risky: Flags) -> _Sure:
    depth, safe = surely_reaching(graph, graph.endings, ~risky)
    choice = graph.dynamics.first_choices()
    graph.descend(depth, choice, safe)
    return _Sure(depth[:-1] > 0, choice)


def _by_every_policy(graph: Graph, risky: Flags) -> _Sure:
    may_fail = end_components(graph, ~risky)[0] >= 0
    may_fail[graph.owner[risky]] = True
    is_sure = (graph.depth(may_fail) < 0) & ~graph.endings
    return _Sure(is_sure[:-1], graph.dynamics.first_choices())


def best_chance(
    problem: Problem, job: Job, risky: Flags, minimize: bool, ending_in: Callable[[Flags], Problem]
) -> Answer:
    """`risky` pairs may end without arriving. `ending_in` counts more states as arrival."""
    begun = ByComponents(problem, job)
    if answer := begun.by_sweeps():
        return answer
    find = _by_every_policy if minimize else _by_some_policy
    sure = find(problem.graph, risky)
    is_at_once = np.abs(problem.dynamics.reward[sure.choice[sure.states]]) == 1
    if is_at_once.all():
        return total_reward(problem, job, begun)

    def lift(values: Floats, choice: Ints) -> tuple[Floats, Ints]:
        return values, np.where(sure.states, sure.choice, choice)

    answer = total_reward(ending_in(sure.states), job.within(lift))
    return answer.lifted(lift, np.arange(problem.n_states + 1))
