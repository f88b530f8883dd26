"""What an agent carries from step to step, in arrays that kernels can read.

A state is known by its first pair, so that everything here is by pair and can grow alike.
"""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import inline, u64
from bellmark.core.randomness import GOLDEN, mix
from bellmark.learning.schedules import Schedule, rate

STEPS, EPISODES, AGE, PAIR, LISTED, OUTCOMES = range(6)  # the counters
EARNED, ALL_EARNED, EXPLORATION, HORIZON = range(4)  # the gauges
VALUE, COUNT = range(2)  # double Q-learning has a second such pair of columns
STATE_VISITS, WEIGHT, SEEN = range(3)  # a pair's weight is its trace, or its priority
ITEM, FIRST_OUTCOME, FIRST_BEFORE, PLACE, HOME = range(5)  # the links; HOME is the pair's state
ORIGIN, BEGIN, STOP, NEXT_OUTCOME, NEXT_BEFORE = range(5)  # of an outcome that was seen
TIMES, MEAN_REWARD = range(2)


class Settings(NamedTuple):
    """A tuple's length is part of its type, so each rule is compiled without the others."""

    rule: tuple[bool, ...]  # as long as the rule's number
    discount: float
    step_size: Schedule
    exploration: Schedule  # if it goes by the state; otherwise the gauge has it
    steps_by_state: bool
    explores_by_state: bool
    exploring_starts: bool
    lam: tuple[float, ...]  # empty without traces
    replaces_traces: bool
    depth: int  # the n of n-step Sarsa, or the planning steps
    threshold: float
    key: int


class Memory(NamedTuple):
    counters: Ints
    gauges: Floats
    table: Floats  # [pair, VALUE or COUNT]
    marks: Floats  # [pair, STATE_VISITS, WEIGHT or SEEN]
    links: Ints  # by pair. ITEM is instead by place: the pairs with traces, tried, or in the queue
    outcomes: Ints  # the model that Dyna learns, from row 1
    tallies: Floats
    path: Ints  # the episode's pairs and rewards so far
    paid: Floats
    history: Floats  # [episode, return or length], for the first episodes


def grown(memory: Memory, pairs: int, initial: float) -> Memory:
    if (more := pairs - len(memory.table)) <= 0:
        return memory
    rows = ((0, max(more, len(memory.table))), (0, 0))
    table = np.pad(memory.table, rows)
    table[len(memory.table) :, ::2] = initial
    return memory._replace(
        table=table, marks=np.pad(memory.marks, rows), links=np.pad(memory.links, rows)
    )


@inline
def bits_for(settings: Settings, step: int, stream: int) -> int:
    return mix(settings.key + u64(4 * step + stream) * GOLDEN)


@inline
def step_size(settings: Settings, memory: Memory, pair: int, column: int) -> float:
    count = memory.table[u64(pair), column + COUNT]
    if settings.steps_by_state:
        count = memory.marks[u64(pair), STATE_VISITS]
    return rate(settings.step_size, count, memory.gauges[HORIZON], 1.0)


@inline
def best_value(memory: Memory, begin: int, stop: int) -> float:
    best = 0.0 if begin == stop else -np.inf
    for pair in range(u64(begin), u64(stop)):
        best = max(best, memory.table[pair, VALUE])
    return best
