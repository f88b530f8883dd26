"""Control. `_react` holds every rule, and the loops for each kind of source call it.

A state is given by the range of its pairs, which is empty where the episode has ended.
"""

from typing import Any

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import i64, inline, kernel, u32, u64
from bellmark.core.randomness import below, mix
from bellmark.core.words import borrowed, calling_kernel, converted
from bellmark.experience.simulation.alias import draw, first_and_count, span_after
from bellmark.experience.simulation.atlas import Map, find
from bellmark.learning.control import planning
from bellmark.learning.control.agents import (
    DOUBLE_Q,
    DYNA,
    EXPECTED_SARSA,
    MONTE_CARLO,
    N_STEP,
    PRIORITIZED,
    SARSA,
)
from bellmark.learning.control.memory import (
    AGE,
    ALL_EARNED,
    COUNT,
    EARNED,
    EPISODES,
    EXPLORATION,
    HOME,
    ITEM,
    LISTED,
    PAIR,
    STATE_VISITS,
    STEPS,
    VALUE,
    WEIGHT,
    Memory,
    Settings,
    bits_for,
    step_size,
)
from bellmark.learning.schedules import rate

PAUSED, UNKNOWN_STATE, BAD_REWARD, NO_ACTION = range(4)
_FADED = 1e-12


@inline
def _greedy(table: Floats, begin: int, stop: int, column: int, also: int, bits: int) -> int:
    """The pair with the largest sum of two columns. Ties are broken at random."""
    best = u64(begin)
    top = -np.inf
    ties = 0
    for pair in range(u64(begin), u64(stop)):
        value = table[pair, column] + table[pair, also]
        ties = 0 if value > top else ties + (value == top)
        best = pair if value > top else best
        top = value if value > top else top
    if ties:
        skip = i64(below(bits << u64(16), ties + 1))
        while skip:
            best += u64(1)
            skip -= table[best, column] + table[best, also] == top
    return i64(best)


@inline
def _explore(begin: int, stop: int, greedy: int, chance: float, bits: int) -> int:
    other = begin + i64(below(bits, stop - begin))
    return greedy + (other - greedy) * i64(u32(bits) < chance * 2.0**32)


@inline
def _arrive(settings: Settings, memory: Memory, begin: int, stop: int) -> float:
    """Count a visit to a state, and give the chance of exploring there."""
    if settings.steps_by_state or settings.explores_by_state:
        for pair in range(u64(begin), u64(stop)):
            memory.marks[pair, STATE_VISITS] += 1
    if len(settings.rule) == PRIORITIZED:
        for pair in range(u64(begin), u64(stop)):
            memory.links[pair, HOME] = begin
    if settings.explores_by_state:
        return rate(settings.exploration, memory.marks[u64(begin), STATE_VISITS], 1.0, 1.0)
    return float(memory.gauges[EXPLORATION])


@inline
def _move(settings: Settings, memory: Memory, pair: int, column: int, target: float) -> None:
    table = memory.table
    table[u64(pair), column + COUNT] += 1
    size = step_size(settings, memory, pair, column)
    table[u64(pair), column] += size * (target - table[u64(pair), column])


@inline
def _move_traced(settings: Settings, memory: Memory, pair: int, target: float) -> None:
    """A trace carries the step size of the visit that laid it."""
    table, marks, links = memory.table, memory.marks, memory.links
    table[u64(pair), COUNT] += 1
    size = step_size(settings, memory, pair, VALUE)
    error = target - table[u64(pair), VALUE]
    active = memory.counters[LISTED]
    if marks[u64(pair), WEIGHT] == 0:
        links[active, ITEM] = pair
        active += 1
    trace = size if settings.replaces_traces else marks[u64(pair), WEIGHT] + size
    marks[u64(pair), WEIGHT] = min(trace, 1.0) if settings.step_size.scale == 0 else trace
    fading = settings.discount * (*settings.lam, 0.0)[0]
    kept = u64(0)
    for i in range(u64(active)):
        other = u32(links[i, ITEM])
        trace = marks[other, WEIGHT]
        table[other, VALUE] += trace * error
        is_kept = trace * fading > _FADED * size
        marks[other, WEIGHT] = trace * fading if is_kept else 0.0
        links[kept, ITEM] = other
        kept += u64(is_kept)
    memory.counters[LISTED] = kept


@inline
def _drop_traces(memory: Memory) -> None:
    for i in range(memory.counters[LISTED]):
        memory.marks[u32(memory.links[i, ITEM]), WEIGHT] = 0.0
    memory.counters[LISTED] = 0


@inline
def _move_along(
    settings: Settings, memory: Memory, first: int, last: int, stop: int, beyond: float
) -> None:
    """Move steps `first` to `last` of the episode toward their returns up to step `stop`."""
    for t in range(stop - 1, first - 1, -1):
        beyond = memory.paid[u64(t)] + settings.discount * beyond
        if t <= last:
            _move(settings, memory, memory.path[u64(t)], VALUE, beyond)


@inline
def _open(settings: Settings, memory: Memory, begin: int, stop: int, step: int) -> int:
    bits = bits_for(settings, step, 3)
    chance = _arrive(settings, memory, begin, stop)
    greedy = _greedy(memory.table, begin, stop, VALUE, memory.table.shape[1] - 2, mix(bits))
    return _explore(begin, stop, greedy, 1.0 if settings.exploring_starts else chance, bits)


@inline
def _close(memory: Memory, length: int) -> None:
    episode = memory.counters[EPISODES]
    if episode < len(memory.history):
        memory.history[episode, 0] = memory.gauges[EARNED]
        memory.history[episode, 1] = length
    memory.counters[EPISODES] += 1
    memory.gauges[ALL_EARNED] += memory.gauges[EARNED]
    memory.gauges[EARNED] = 0.0


@inline
def _react(
    settings: Settings,
    memory: Memory,
    step: int,
    age: int,
    pair: int,
    reward: float,
    begin: int,
    stop: int,
    is_cut: bool,
) -> int:
    """Learn from a step, and choose the next pair; -1 if the episode is over."""
    rule = len(settings.rule)
    table = memory.table
    bits = bits_for(settings, step, 1)
    column = 2 * i64(bits & u64(1)) * (rule == DOUBLE_Q)
    second = 2 * (rule == DOUBLE_Q)
    ahead = chance = 0.0
    chosen = -1
    if begin < stop:
        chance = _arrive(settings, memory, begin, stop)
        greedy = _greedy(table, begin, stop, VALUE, second, bits)
        chosen = _explore(begin, stop, greedy, chance, bits)
        if rule == DOUBLE_Q:
            ahead = table[_greedy(table, begin, stop, column, column, bits), 2 - column]
        elif rule == EXPECTED_SARSA:
            for other in range(begin, stop):
                ahead += table[other, VALUE]
            ahead = chance * ahead / (stop - begin) + (1 - chance) * table[greedy, VALUE]
        else:
            is_on_policy = (rule == SARSA) | (rule == N_STEP) | (rule == MONTE_CARLO)
            ahead = table[u64(chosen if is_on_policy else greedy), VALUE]
    is_over = begin == stop or is_cut
    is_traced = len(settings.lam) > 0
    if (rule == MONTE_CARLO) | (rule == N_STEP):
        memory.path[u64(age)] = pair
        memory.paid[u64(age)] = reward
        due = age + 1 - settings.depth
        if is_over or due >= 0:
            _move_along(settings, memory, max(due, 0), age if is_over else due, age + 1, ahead)
    elif is_traced:
        _move_traced(settings, memory, pair, reward + settings.discount * ahead)
    else:
        _move(settings, memory, pair, column, reward + settings.discount * ahead)
    is_planning = (rule == DYNA) | (rule == PRIORITIZED)
    if is_planning:
        is_new = planning.remember(memory, pair, reward, begin, stop)
        if rule == DYNA:
            planning.rehearse(settings, memory, pair, is_new, bits)
        else:
            planning.sweep(settings, memory, pair)
    is_bound = (rule == SARSA) | (rule == N_STEP) | (rule == MONTE_CARLO)
    if begin < stop and not is_bound and (is_planning or is_traced or begin <= pair < stop):
        # The updates may have changed the values that were just chosen from.
        greedy = _greedy(table, begin, stop, VALUE, second, bits)
        chosen = _explore(begin, stop, greedy, chance, bits)
        if is_traced and table[u64(chosen), VALUE] < table[u64(greedy), VALUE]:
            _drop_traces(memory)
    memory.gauges[EARNED] += reward
    if is_over:
        if is_traced:
            _drop_traces(memory)
        _close(memory, age + 1)
    return -1 if is_over else chosen


@kernel
def open_episode(settings: Settings, memory: Memory, begin: int, stop: int, step: int) -> int:
    return _open(settings, memory, begin, stop, step)


@kernel
def react(
    settings: Settings,
    memory: Memory,
    step: int,
    age: int,
    pair: int,
    reward: float,
    begin: int,
    stop: int,
    is_cut: bool,
) -> int:
    return _react(settings, memory, step, age, pair, reward, begin, stop, is_cut)


@inline
def _pairs_after(table: Ints, outcome: int) -> tuple[int, int]:
    first, count = first_and_count(span_after(table, outcome))
    return i64(first), i64(first + count)


@kernel
def play_model(
    settings: Settings,
    memory: Memory,
    spans: Ints,
    table: Ints,
    outcome_reward: Floats,
    pair_reward: Floats,
    max_steps: int,
    until: int,
    episodes: int,
) -> None:
    """`spans` holds each pair's first outcome and their count, and last the start's."""
    step, age, pair = memory.counters[STEPS], memory.counters[AGE], memory.counters[PAIR]
    start = len(spans) - 1
    while step < until:
        if pair < 0:
            if memory.counters[EPISODES] >= episodes:
                break
            begin, stop = _pairs_after(
                table, draw(table, spans[start], bits_for(settings, step, 2))
            )
            pair = _open(settings, memory, begin, stop, step)
            age = 0
        outcome = draw(table, spans[u64(pair)], bits_for(settings, step, 0))
        reward = outcome_reward[outcome] if len(outcome_reward) else pair_reward[u64(pair)]
        begin, stop = _pairs_after(table, outcome)
        is_cut = age + 1 >= max_steps
        pair = _react(settings, memory, step, age, pair, reward, begin, stop, is_cut)
        step += 1
        age += 1
    memory.counters[STEPS], memory.counters[AGE], memory.counters[PAIR] = step, age, pair


@calling_kernel
def play_simulator(
    reset: Any,
    advance: Any,
    extra: Any,
    rng: Any,
    state: Any,
    reward: float,
    is_pending: bool,
    known: Map,
    settings: Settings,
    memory: Memory,
    sign: float,
    max_steps: int,
    until: int,
    episodes: int,
) -> tuple[int, Any, float]:
    """If it `is_pending`, the state was reached and the reward paid in the call before."""
    example = state
    draws = borrowed(rng)
    step, age, pair = memory.counters[STEPS], memory.counters[AGE], memory.counters[PAIR]
    status = PAUSED
    while step < until and (pair >= 0 or memory.counters[EPISODES] < episodes):
        memory.counters[PAIR] = pair
        is_over = False
        if not is_pending:
            if pair < 0:
                state = reset(draws, *extra)
            else:
                state, paid, has_ended = advance(state, known.action[u64(pair)], draws, *extra)
                reward = np.float64(paid)
                is_over = bool(has_ended)
                if not abs(reward) < np.inf:
                    status = BAD_REWARD
                    break
        is_pending = False
        begin = stop = 0
        if not is_over:
            number = find(known, converted(example, state))
            if number < 0:
                status = UNKNOWN_STATE
                break
            begin, stop = i64(known.first[u64(number)]), i64(known.first[u64(number + 1)])
            begin, stop = (begin, stop) if begin < stop else (0, 0)
        if pair >= 0:
            is_cut = age + 1 >= max_steps
            pair = _react(settings, memory, step, age, pair, sign * reward, begin, stop, is_cut)
            step += 1
            age += 1
        elif begin == stop:
            status = NO_ACTION
            break
        else:
            pair = _open(settings, memory, begin, stop, step)
            age = 0
    memory.counters[STEPS], memory.counters[AGE], memory.counters[PAIR] = step, age, pair
    return status, state, reward
