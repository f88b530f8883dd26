"""Kernels that look only at which transitions can happen. An empty `allowed` allows every pair."""

import numpy as np

from bellmark.core.arrays import Flags, Ints
from bellmark.core.compile import i64, kernel, prefetch, u32, u64
from bellmark.model.dynamics import Dynamics, outcomes_of


@kernel
def strong_components(
    dynamics: Dynamics,
    allowed: Flags,
    is_backward: bool,
    most: int,
    turns: tuple[int, int],
    found: int,
    component: Ints,
    order: Ints,
    edges: Ints,
    path: Ints,
) -> int:
    """Tarjan's algorithm without recursion. Returns how many, or -1 once one is larger than `most`.

    It searches from the roots in the range `turns`, after `found` components from earlier ones.
    `order` lists the components successors first, from edges[i] to edges[i + 1], and the states of
    each as their searches finished. Until a state is placed, `component` holds its search's lowest
    link less 2**31; `order` then holds the stack at its far end.
    """
    n = len(order)
    unseen = np.int32(2**31 - 1)
    for state in range(0 if turns[0] else n):
        component[state] = unseen
    component[n] = 0
    placed, waiting = i64(edges[found]), 0
    active = -(2**31)
    for turn in range(turns[0], turns[1]):
        state = n - 1 - turn if is_backward else turn
        if component[state] != unseen:
            continue
        depth = k = 0
        pair = i64(dynamics.first_pair[state])
        own = lowest = component[state] = active
        active += 1
        while True:
            entering = -1
            while pair < dynamics.first_pair[u64(state + 1)]:
                if len(allowed) == 0 or allowed[u64(pair)]:
                    row = u64(u32(dynamics.row[u64(pair)]))
                    k = max(k, i64(dynamics.first_outcome[row]))
                    while k < dynamics.first_outcome[row + u64(1)]:
                        link = component[u32(dynamics.target[u64(k)])]
                        k += 1
                        if link == unseen:
                            entering = i64(dynamics.target[u64(k - 1)])
                            break
                        lowest = min(lowest, link)
                    if entering >= 0:
                        break
                pair += 1
                k = 0
            if lowest < own and active - lowest > most:
                return -1
            if entering >= 0:
                at = u64(depth)
                path[at, 0], path[at, 1], path[at, 2], path[at, 3] = state, pair, k, lowest
                depth += 1
                state, k = entering, 0
                pair = i64(dynamics.first_pair[u64(state)])
                own = lowest = component[u64(state)] = active
                active += 1
                continue
            if lowest == own:
                members = active - own - 1
                for i in range(members // 2):
                    a, b = u64(n - waiting + i), u64(n - waiting + members - 1 - i)
                    order[a], order[b] = order[b], order[a]
                for i in range(members):
                    member = order[u64(n - waiting + i)]
                    order[u64(placed + i)] = member
                    component[u32(member)] = found
                order[u64(placed + members)] = state
                component[u64(state)] = found
                placed += members + 1
                waiting -= members
                active = own
                found += 1
                edges[u64(found)] = placed
            else:
                component[u64(state)] = lowest
                waiting += 1
                order[u64(n - waiting)] = state
            if depth == 0:
                break
            depth -= 1
            at = u64(depth)
            state, pair, k = i64(path[at, 0]), i64(path[at, 1]), i64(path[at, 2])
            own = component[u64(state)]
            lowest = min(path[at, 3], lowest) if lowest <= own else path[at, 3]
    component[n] = -1
    return found


@kernel
def list_predecessors(dynamics: Dynamics, by_pair: bool, first: Ints, listed: Ints) -> None:
    """Count what leads to each state if `listed` is empty; otherwise list those pairs or states."""
    for state in range(len(dynamics.first_pair) - 1):
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + 1]):
            for k in outcomes_of(dynamics, pair):
                slot = u32(dynamics.target[k])
                if len(listed):
                    soon = dynamics.target[min(i64(k) + 24, len(dynamics.target) - 1)]
                    prefetch(listed, i64(first[u32(soon)]))
                    listed[u32(first[slot])] = pair if by_pair else state
                first[slot] += 1


@kernel
def spread_back(
    first: Ints,
    listed: Ints,
    owner: Ints,
    allowed: Flags,
    seeds: Ints,
    together: int,
    depth: Ints,
    order: Ints,
) -> None:
    """Breadth-first search against the arrows: from the first seeds together, then one by one.

    `listed` holds states if `allowed` is empty, and otherwise pairs.
    """
    head = tail = 0
    for i in range(len(seeds)):
        if depth[seeds[i]] < 0:
            depth[seeds[i]] = 0
            order[tail] = seeds[i]
            tail += 1
        while i + 1 >= together and head < tail:
            prefetch(first, i64(order[min(head + 12, tail - 1)]))
            prefetch(listed, i64(first[order[min(head + 6, tail - 1)]]))
            state = order[head]
            head += 1
            for k in range(u64(first[state]), u64(first[state + 1])):
                before = u32(owner[u32(listed[k])] if len(allowed) else listed[k])
                if depth[before] < 0 and (len(allowed) == 0 or allowed[u32(listed[k])]):
                    depth[before] = depth[state] + 1
                    order[tail] = before
                    tail += 1


@kernel
def peel(first: Ints, before: Ints, fallback: Ints, waiting: Ints, order: Ints) -> None:
    """Kahn's order, successors first. Where a cycle blocks it, go on with the next of `fallback`.

    `waiting` is zero, and then counts each state's arrows to others that are not yet placed.
    """
    for state in range(len(order)):
        for k in range(u64(first[state]), u64(first[state + 1])):
            waiting[u32(before[k])] += before[k] != state
    head = tail = 0
    for state in range(len(order)):
        if waiting[state] == 0:
            order[tail] = state
            tail += 1
    turn = 0
    while tail < len(order):
        if head == tail:
            while waiting[fallback[turn]] <= 0:
                turn += 1
            order[tail] = fallback[turn]
            waiting[fallback[turn]] = 0
            tail += 1
        else:
            prefetch(first, i64(order[min(head + 12, tail - 1)]))
            prefetch(before, i64(first[order[min(head + 6, tail - 1)]]))
            state = order[head]
            head += 1
            for k in range(u64(first[state]), u64(first[state + 1])):
                waiting[u32(before[k])] -= 1
                if waiting[u32(before[k])] == 0:
                    order[tail] = before[k]
                    tail += 1


@kernel
def descend(
    begin: int, stop: int, dynamics: Dynamics, allowed: Flags, depth: Ints, choice: Ints
) -> None:
    """Of the pairs that may step to a lower depth, choose the one that goes lowest on average."""
    for state in range(begin, stop):
        if depth[state] <= 0:
            continue
        best = np.inf
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + 1]):
            if len(allowed) == 0 or allowed[pair]:
                mean = 0.0
                closer = False
                for k in outcomes_of(dynamics, pair):
                    there = depth[dynamics.target[k]]
                    closer |= 0 <= there < depth[state]
                    mean += dynamics.probability[k] * (there if there >= 0 else len(depth))
                if closer and mean < best:
                    best = mean
                    choice[state] = pair


@kernel
def stay_within(begin: int, stop: int, dynamics: Dynamics, group: Ints, stays: Flags) -> None:
    """Whether each pair's outcomes all lie in its own state's group."""
    for state in range(begin, stop):
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + 1]):
            inside = True
            for k in outcomes_of(dynamics, pair):
                inside &= group[u32(dynamics.target[k])] == group[state]
            stays[pair] = inside
