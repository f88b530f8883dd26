"""Kernels that call a user's compiled function for the outcomes of states and actions."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from bellmark.core import limits
from bellmark.core.arrays import ROUNDOFF, Flags, Floats, Ints
from bellmark.core.compensated import two_product, two_sum
from bellmark.core.compile import i64, inline, u64
from bellmark.core.words import calling_kernel, converted, enter, like, number_of
from bellmark.model.builders.row_kernels import SUM_TOLERANCE, is_impossible, unless_fair

DONE, NO_ROOM, OUTSIDE, INVALID = range(4)
RECENT = 1024  # lines of the cache in which a row's targets are found again


class Space(NamedTuple):
    """The states: a grid, or else those in a hash table."""

    low: Ints  # a grid's axes
    size: Ints
    rows: Ints  # each state's words, if there is no grid
    table: Ints


class Room(NamedTuple):
    """For the rows of some pairs. An ending is a target plus the number of states."""

    first: Ints
    target: Ints
    probability: Floats
    reward: Floats  # by outcome, or by pair if equal targets are merged
    cancelled: Floats
    recent: Ints
    key: Ints  # the words of a state, for scratch and for errors
    cursor: Ints  # the pair in hand, and the most outcomes of any


def has_ended(outcome: Any) -> bool:
    """In compiled code only: an outcome's fourth item, if it has one."""
    raise NotImplementedError


@overload(has_ended)
def _has_ended(outcome):  # type: ignore[no-untyped-def]
    if len(outcome) == 3:
        return lambda outcome: False
    is_flag = len(outcome) == 4 and isinstance(outcome[3], types.Boolean)
    return (lambda outcome: outcome[3]) if is_flag else None


@inline
def _position(space: Space, key: Any) -> int:
    if not len(space.size):
        return number_of(space.table, key)
    position = 0
    is_inside = True
    for i in range(len(key)):
        digit = key[i] - space.low[i]
        is_inside &= u64(digit) < u64(space.size[i])
        position = position * space.size[i] + digit
    return position if is_inside else -1


@inline
def _spell(space: Space, position: int, key: Ints) -> None:
    for i in range(len(key) - 1, -1, -1):
        if len(space.size):
            key[i] = space.low[i] + position % space.size[i]
            position //= space.size[i]
        else:
            key[i] = space.rows[position, i]


@calling_kernel
def expand(
    outcomes: Any,
    example: Any,
    space: Space,
    n: int,
    states: Ints,
    actions: Any,
    merges: bool,
    room: Room,
) -> int:
    """Write a row for each state and action. Merged rows are also checked and rescaled."""
    first, target, probability, reward, cancelled, recent, key, cursor = room
    recent[:] = -1
    cursor[1] = 0
    at = 0
    state = example
    for pair in range(len(states)):
        cursor[0] = pair
        if pair == 0 or states[pair] != states[pair - 1]:
            _spell(space, i64(states[pair]), key)
            state = like(example, key, 0)
        start = at
        total = mean = lost = size = chance = 0.0
        last = line = -1
        count = 0
        is_valid = True
        for outcome in outcomes(state, actions[pair]):
            weight = np.float64(outcome[0])
            if is_impossible(weight):
                continue
            following = converted(example, outcome[1])
            there = _position(space, following)
            if there < 0:
                for i in range(len(following)):
                    key[i] = following[i]
                return OUTSIDE
            there += n * has_ended(outcome)
            paid, rest = two_product(weight, np.float64(outcome[2]))
            is_valid &= bool(weight > 0)
            total += weight
            mean, remainder = two_sum(mean, paid)
            lost += remainder + rest
            size += abs(paid)
            count += 1
            if there != last or not merges:
                last = there
                line = recent[u64(there) & u64(RECENT - 1)] if merges else -1
                if line < start or target[u64(line)] != there:
                    if at == len(target):
                        return NO_ROOM
                    line = recent[u64(there) & u64(RECENT - 1)] = at
                    at += 1
                    target[u64(line)] = there
                    chance = 0.0
                    if not merges:
                        reward[u64(line)] = outcome[2]
                else:
                    chance = probability[u64(line)]
            chance += weight
            probability[u64(line)] = chance
        first[pair + 1] = at
        cursor[1] = max(cursor[1], count)
        if merges:
            if not (is_valid and abs(total - 1) <= SUM_TOLERANCE and size <= limits.REWARD):
                return INVALID
            if abs(total - 1) > (at - start) * ROUNDOFF:
                for k in range(start, at):
                    probability[k] /= total
            reward[pair], cancelled[pair] = unless_fair((mean + lost) / total, size)
    return DONE


@calling_kernel
def draw(
    outcomes: Any,
    example: Any,
    space: Space,
    position: int,
    action: Any,
    key: Ints,
    rng: Any,
    checks: bool,
) -> tuple[int, float, bool]:
    """One step: the next state's position, or -1 if it has none; the reward; and any ending.

    With `checks` it reads the whole list, and gives -1 unless that is a distribution.
    """
    _spell(space, position, key)
    drawn = rng.random()
    total = 0.0
    there, reward, is_over = -1, np.nan, False
    for outcome in outcomes(like(example, key, 0), action):
        if is_impossible(outcome[0]):
            continue
        if total <= drawn:
            there = _position(space, converted(example, outcome[1]))
            reward = np.float64(outcome[2])
            is_over = has_ended(outcome)
        total += outcome[0] if outcome[0] >= 0 else np.inf
        if total > drawn and not checks:
            return there, reward, is_over
    return there if abs(total - 1) <= SUM_TOLERANCE else -1, reward, is_over


@calling_kernel
def explore(
    outcomes: Any,
    example: Any,
    rows: Ints,
    table: Ints,
    queue: Ints,
    is_queued: Flags,
    first: Ints,
    actions: Any,
    cursor: Ints,
) -> bool:
    """Breadth-first search. False if the table is full.

    `cursor` holds the place in the queue, its length, the states found and the action in hand.
    `first` says where the next states' actions start; if it is empty, each state has them all.
    """
    begin = cursor[0]
    while cursor[0] < (begin + len(first) - 1 if len(first) else min(cursor[1], begin + 20_000)):
        state = like(example, rows[queue[cursor[0]]], 0)
        turn = cursor[0] - begin
        for k in range(first[turn], first[turn + 1]) if len(first) else range(len(actions)):
            cursor[3] = k
            for outcome in outcomes(state, actions[k]):
                if is_impossible(outcome[0]):
                    continue
                key = converted(example, outcome[1])
                there = number_of(table, key)
                if there < 0:
                    there = cursor[2]
                    if there == len(rows):
                        return False
                    enter(table, key, there)
                    for i in range(len(key)):
                        rows[there, i] = key[i]
                    cursor[2] += 1
                if not (is_queued[there] or has_ended(outcome)):
                    is_queued[there] = True
                    queue[cursor[1]] = there
                    cursor[1] += 1
        cursor[0] += 1
    return True
