"""Maximal end components, almost-sure reachability and proper policies, from the graph alone."""

import numpy as np

from bellmark.core.arrays import Flags, Ints, offsets
from bellmark.core.compile import kernel, u32
from bellmark.core.threads import interruptibly
from bellmark.model.dynamics import Dynamics, outcomes_of
from bellmark.model.graph import Graph

_FIRST_SEARCH = 8  # states; it doubles in each round


@kernel
def _cascade(
    dynamics: Dynamics,
    before: tuple[Ints, Ints, Ints],
    goal: Flags,
    most: int,
    patience: int,
    count: int,
    allowed: Flags,
    is_waiting: Flags,
    scratch: Ints,
) -> None:
    """Forbid the pairs that enter a small set with no goal and no way out, and so on from there.

    Searches start from the `count` waiting states, and see at most `most` states each. Once they
    have read `patience` entries in vain, they look only for single states.
    """
    first, pairs, owner = before
    waiting, found, mark = scratch[0], scratch[1], scratch[2]
    search = 0
    while count:
        count -= 1
        found[0] = waiting[count]
        is_waiting[found[0]] = False
        search += 1
        mark[found[0]] = search
        size = 1
        head = work = 0
        is_closed = not goal[found[0]]
        while is_closed and head < size:
            for pair in range(
                dynamics.first_pair[found[head]], dynamics.first_pair[found[head] + 1]
            ):
                if is_closed and allowed[pair]:
                    for k in outcomes_of(dynamics, pair):
                        target = u32(dynamics.target[k])
                        work += 1
                        if mark[target] != search:
                            is_closed = size < most and patience > 0 and not goal[target]
                            if not is_closed:
                                break
                            mark[target] = search
                            found[size] = target
                            size += 1
            head += 1
        if not is_closed:
            patience -= work
            continue
        for i in range(size):
            for j in range(first[found[i]], first[found[i] + 1]):
                state = owner[pairs[j]]
                if allowed[pairs[j]] and mark[state] != search:
                    allowed[pairs[j]] = False
                    if not is_waiting[state]:
                        is_waiting[state] = True
                        waiting[count] = state
                        count += 1


def _follow_through(graph: Graph, allowed: Flags, lost: Flags, goal: Flags, rounds: int) -> None:
    """Without this, a long chain would lose one link in each round of its caller."""
    is_waiting = np.zeros(graph.n + 1, bool)
    is_waiting[graph.owner[lost]] = True
    starts = np.flatnonzero(is_waiting)
    scratch = np.zeros((3, graph.n + 1), np.int32)
    scratch[0, : len(starts)] = starts
    limits = _FIRST_SEARCH << min(rounds, 30), graph.work, len(starts)
    given = graph.dynamics, graph.pairs_before, goal, *limits
    interruptibly(_cascade, graph.work, *given, allowed, is_waiting, scratch)


def end_components(graph: Graph, allowed: Flags | None = None) -> tuple[Ints, Flags]:
    """The largest sets in which allowed pairs can stay and visit every state for ever.

    Returns each state's set, numbered from 0 or -1 for none, and the pairs that stay inside.
    """
    pairs = len(graph.dynamics.row)
    inside = np.ones(pairs, bool) if allowed is None else allowed.copy()
    is_chain = pairs == np.count_nonzero(~graph.endings)
    component = np.full(graph.n + 1, -1, np.int32)
    rounds = 0
    while inside.any():
        component = (graph.components() if inside.all() else graph.components(inside)).of
        stays = inside & graph.stays_within(component)
        if is_chain:
            leaky = np.zeros(graph.n + 1, bool)
            leaky[component[graph.owner[~stays]]] = True
            stays &= ~leaky[component[graph.owner]]
        lost = inside & ~stays
        inside = stays
        if is_chain or not (lost.any() and inside.any()):
            break
        _follow_through(graph, inside, lost, np.zeros(graph.n + 1, bool), rounds)
        rounds += 1
    live = np.zeros(graph.n + 1, bool)
    live[component[graph.owner[inside]]] = True
    return np.where(live[component], offsets(live)[component], np.int32(-1)), inside


def surely_reaching(graph: Graph, goal: Flags, allowed: Flags | None = None) -> tuple[Ints, Flags]:
    """Depths of the states that can surely reach the goal, and the pairs that keep it so."""
    depth = graph.depth(goal) if allowed is None else graph.depth(goal, allowed)
    allowed = np.ones(len(graph.dynamics.row), bool) if allowed is None else allowed
    rounds = 0
    while not (reached := depth >= 0).all():
        safe = allowed & graph.stays_within(reached) & reached[graph.owner]
        if not (lost := allowed & ~safe).any():
            break
        allowed = safe
        _follow_through(graph, allowed, lost, goal, rounds)
        depth = graph.depth(goal, allowed)
        rounds += 1
    return depth, allowed


def chosen_pairs(graph: Graph, choice: Ints) -> Flags:
    chosen = np.zeros(len(graph.dynamics.row), bool)
    chosen[choice[choice >= 0]] = True
    return chosen


def made_proper(graph: Graph, choice: Ints, fallback: Ints | None = None) -> Ints:
    """Where the choices can never end, take those of a policy that does."""
    ends = graph.depth(graph.endings, chosen_pairs(graph, choice))[:-1] >= 0
    if ends.all():
        return choice
    return np.where(ends, choice, proper_policy(graph) if fallback is None else fallback)


def proper_policy(graph: Graph) -> Ints:
    """A policy that ends from every state where some policy may."""
    choice = graph.dynamics.first_choices()
    graph.descend(graph.depth(graph.endings), choice)
    return choice
