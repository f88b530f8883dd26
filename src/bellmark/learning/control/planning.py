"""Dyna-Q and prioritized sweeping: more updates from a model of what was seen.

The model counts each pair's outcomes, so it is right where the world is random too.
"""

from bellmark.core.compile import i64, inline, u32, u64
from bellmark.core.randomness import GOLDEN, below, mix
from bellmark.learning.control.memory import (
    BEGIN,
    FIRST_BEFORE,
    FIRST_OUTCOME,
    HOME,
    ITEM,
    LISTED,
    MEAN_REWARD,
    NEXT_BEFORE,
    NEXT_OUTCOME,
    ORIGIN,
    OUTCOMES,
    PLACE,
    SEEN,
    STOP,
    TIMES,
    VALUE,
    WEIGHT,
    Memory,
    Settings,
    best_value,
    step_size,
)


@inline
def remember(memory: Memory, pair: int, reward: float, begin: int, stop: int) -> bool:
    """Count an outcome, where begin == stop is an ending. True if the pair is new."""
    links, outcomes, tallies = memory.links, memory.outcomes, memory.tallies
    first = at = links[pair, FIRST_OUTCOME]
    while at and outcomes[at, STOP] != stop:
        at = outcomes[at, NEXT_OUTCOME]
    if not at:
        memory.counters[OUTCOMES] += 1
        at = links[pair, FIRST_OUTCOME] = memory.counters[OUTCOMES]
        outcomes[at, ORIGIN], outcomes[at, NEXT_OUTCOME] = pair, first
        outcomes[at, BEGIN], outcomes[at, STOP] = begin, stop
        if begin < stop:
            outcomes[at, NEXT_BEFORE] = links[begin, FIRST_BEFORE]
            links[begin, FIRST_BEFORE] = at
    tallies[at, TIMES] += 1
    tallies[at, MEAN_REWARD] += (reward - tallies[at, MEAN_REWARD]) / tallies[at, TIMES]
    memory.marks[pair, SEEN] += 1
    return bool(first == 0)


@inline
def _target(settings: Settings, memory: Memory, at: int) -> float:
    ahead = best_value(memory, memory.outcomes[u32(at), BEGIN], memory.outcomes[u32(at), STOP])
    return float(memory.tallies[u32(at), MEAN_REWARD] + settings.discount * ahead)


@inline
def _plan(settings: Settings, memory: Memory, pair: int, target: float) -> None:
    change = target - memory.table[u64(pair), VALUE]
    memory.table[u64(pair), VALUE] += step_size(settings, memory, pair, VALUE) * change


@inline
def rehearse(settings: Settings, memory: Memory, pair: int, is_new: bool, bits: int) -> None:
    """Dyna-Q: replay tried pairs at random, each with an outcome drawn as often as it was seen."""
    links = memory.links
    if is_new:
        links[memory.counters[LISTED], ITEM] = pair
        memory.counters[LISTED] += 1
    tried = memory.counters[LISTED]
    for turn in range(settings.depth):
        drawn = mix(bits + u64(turn + 1) * GOLDEN)
        other = u64(u32(links[below(drawn, tried), ITEM]))
        at = links[other, FIRST_OUTCOME]
        if memory.outcomes[u32(at), NEXT_OUTCOME]:
            left = u32(drawn) * 2.0**-32 * memory.marks[other, SEEN] - memory.tallies[at, TIMES]
            while left >= 0 and memory.outcomes[at, NEXT_OUTCOME]:
                at = memory.outcomes[at, NEXT_OUTCOME]
                left -= memory.tallies[at, TIMES]
        _plan(settings, memory, i64(other), _target(settings, memory, at))


@inline
def _expected_target(settings: Settings, memory: Memory, pair: int) -> float:
    total = 0.0
    at = memory.links[u64(pair), FIRST_OUTCOME]
    while at:
        total += memory.tallies[u32(at), TIMES] * _target(settings, memory, at)
        at = memory.outcomes[u32(at), NEXT_OUTCOME]
    return float(total / memory.marks[u64(pair), SEEN])


@inline
def _is_before(memory: Memory, one: int, other: int) -> bool:
    mine, theirs = memory.marks[u64(one), WEIGHT], memory.marks[u64(other), WEIGHT]
    return bool(mine > theirs or (mine == theirs and one < other))


@inline
def _put(memory: Memory, place: int, pair: int) -> None:
    memory.links[u64(place), ITEM] = pair
    memory.links[u64(pair), PLACE] = place


@inline
def _enqueue(settings: Settings, memory: Memory, pair: int) -> None:
    """Into a heap by the size of its error. One that is there already keeps the larger."""
    priority = abs(_expected_target(settings, memory, pair) - memory.table[u64(pair), VALUE])
    if priority > max(settings.threshold, memory.marks[u64(pair), WEIGHT]):
        place = i64(memory.links[u64(pair), PLACE])
        if memory.marks[u64(pair), WEIGHT] == 0:
            place = memory.counters[LISTED]
            memory.counters[LISTED] += 1
        memory.marks[u64(pair), WEIGHT] = priority
        while place and _is_before(memory, pair, memory.links[u64((place - 1) >> 1), ITEM]):
            _put(memory, place, memory.links[u64((place - 1) >> 1), ITEM])
            place = (place - 1) >> 1
        _put(memory, place, pair)


@inline
def _dequeue(memory: Memory) -> int:
    links = memory.links
    size = memory.counters[LISTED] = memory.counters[LISTED] - 1
    top, last = links[0, ITEM], links[size, ITEM]
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _is_before(memory, links[child + 1, ITEM], links[child, ITEM])
        if not _is_before(memory, links[child, ITEM], last):
            break
        _put(memory, place, links[child, ITEM])
        place = child
    _put(memory, place, last)
    memory.marks[top, WEIGHT] = 0.0
    return i64(top)


@inline
def sweep(settings: Settings, memory: Memory, pair: int) -> None:
    """Prioritized sweeping: after each update, queue the pairs that lead to its state."""
    for turn in range(settings.depth + 1):
        if turn:
            if not memory.counters[LISTED]:
                break
            pair = _dequeue(memory)
            _plan(settings, memory, pair, _expected_target(settings, memory, pair))
        at = memory.links[u32(memory.links[u64(pair), HOME]), FIRST_BEFORE]
        while at:
            _enqueue(settings, memory, i64(memory.outcomes[u32(at), ORIGIN]))
            at = memory.outcomes[u32(at), NEXT_BEFORE]
