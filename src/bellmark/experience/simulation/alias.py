"""Alias tables (Walker, Vose): one random word and one comparison draw from any distribution."""

from typing import Any

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import i64, inline, kernel, u32, u64
from bellmark.core.randomness import below
from bellmark.core.threads import over_range

# A line is two words, of two halves each: a threshold and an alias; and the first and the count of
# what follows the outcome.
_CHOICE, _NEXT, WIDTH = map(u64, range(3))
_HALF = u64(32)


@kernel
def _fill(
    begin: int,
    stop: int,
    first: Ints,
    probability: Floats,
    table: Ints,
    scaled: Floats,
    stack: Ints,
) -> None:
    for row in range(begin, stop):
        low = i64(first[row])
        high = i64(first[row + 1])
        total = 0.0
        for k in range(low, high):
            total += probability[k]
        small, large = low, high  # two stacks, growing from the ends of the row toward each other
        for k in range(low, high):
            scaled[k] = probability[k] * (high - low) / total
            table[k, _CHOICE] = u64(k) << _HALF
            if scaled[k] < 1:
                stack[small] = k
                small += 1
            else:
                large -= 1
                stack[large] = k
        while small > low and large < high:
            small -= 1
            light, heavy = stack[small], stack[large]
            threshold = u64(min(scaled[light] * 2.0**32 + 0.5, 2.0**32 - 1))
            table[light, _CHOICE] = threshold | u64(heavy) << _HALF
            scaled[heavy] -= 1 - scaled[light]
            if scaled[heavy] < 1:
                stack[small] = heavy
                small += 1
                large += 1


def spanning(first: Any, count: Any) -> Ints:
    """Both in one word."""
    return np.asarray(np.asarray(first, np.uint64) | np.asarray(count, np.uint64) << np.uint64(32))


def alias_table(first: Ints, probability: Floats, leads_to: Ints) -> Ints:
    """A line for each outcome, flattened. `leads_to` says where each leads, by `spanning`."""
    size = len(probability)
    table = np.empty((size, 2), np.uint64)
    table[:, _NEXT] = leads_to
    scratch = np.empty(size), np.empty(size, np.int32)
    over_range(_fill, len(first) - 1, 4 * size, first, probability, table, *scratch)
    return table.ravel()


@inline
def first_and_count(span: int) -> tuple[int, int]:
    return u64(u32(span)), span >> _HALF


@inline
def slot_for(span: int, bits: int) -> int:
    first, count = first_and_count(span)
    return first + below(bits, count)


@inline
def pick(table: Ints, slot: int, bits: int) -> int:
    """The slot's own outcome or its alias."""
    choice = table[WIDTH * slot + _CHOICE]
    other = choice >> _HALF
    keep = u64(0) - u64(u32(bits) < u32(choice))
    return u64(other ^ ((other ^ slot) & keep))  # no branch, since the outcome is a coin toss


@inline
def draw(table: Ints, span: int, bits: int) -> int:
    return pick(table, slot_for(span, bits), bits)


@inline
def span_after(table: Ints, outcome: int) -> int:
    return u64(table[WIDTH * outcome + _NEXT])
