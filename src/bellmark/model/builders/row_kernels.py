"""Kernels that check the caller's rows of outcomes and copy them into a model."""

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, Ints
from bellmark.core.compensated import add_product
from bellmark.core.compile import i64, inline, kernel, size_bits, u32, u64

SUM_TOLERANCE = 1.0000001e-6
NEGATIVE_TOLERANCE = 1e-12  # a probability from minus this to 0 is rounding error, and counts as 0


@inline
def is_impossible(probability: float) -> bool:
    return -NEGATIVE_TOLERANCE <= probability <= 0


@kernel
def count_outcomes(
    begin: int, stop: int, sample: Ints, first: Ints, probability: Floats, counts: Ints
) -> int:
    """Count each row's outcomes that can happen, and return the largest count."""
    widest = 0
    for row in range(begin, stop):
        at = u64(u32(sample[u64(row)]))
        count = 0
        k = u64(first[at])
        end = u64(first[at + u64(1)])
        while k != end:
            count += probability[k] > 0
            k += u64(1)
        counts[row] = count
        widest = max(widest, count)
    return widest


@kernel
def add_up(counts: Ints) -> None:
    total = 0
    for i in range(len(counts)):
        total += counts[i]
        counts[i] = total


@inline
def unless_fair(mean: float, magnitude: float) -> tuple[float, float]:
    """A mean reward and its error. A fair bet in decimals must not gain 1e-17 a step for ever."""
    is_fair = abs(mean) <= 4 * ROUNDOFF * magnitude
    return (0.0, 2 * abs(mean)) if is_fair else (mean, 0.0)


@kernel
def copy_rows(
    begin: int,
    stop: int,
    sample: Ints,
    given: tuple[Ints, Ints, Floats, Floats],
    kept: tuple[Ints, Ints, Floats, Floats],
    mean_reward: Floats,
    cancelled: Floats,
    targets: int,
    largest_reward: float,
) -> int:
    """Copy rows, rescaled and without impossible outcomes. Returns the first bad row, or -1."""
    first, target, probability, reward = given
    new_first, new_target, new_probability, new_reward = kept
    one = u64(1)
    for row in range(u64(begin), u64(stop)):
        pair, start = u64(u32(sample[row])), u64(new_first[row])
        k = u64(first[pair])
        end = u64(first[pair + one])
        at = start
        total = 0.0
        valid = True
        while k != end:
            valid &= (probability[k] >= -NEGATIVE_TOLERANCE) & (u32(target[k]) < targets)
            if probability[k] > 0:
                total += probability[k]
                new_target[at], new_probability[at] = target[k], probability[k]
                at += one
            k += one
        if not (valid and abs(total - 1) <= SUM_TOLERANCE):
            return i64(row)
        # A sum that is 1 but for rounding keeps the numbers that the user wrote.
        if abs(total - 1) > i64(at - start) * ROUNDOFF:
            scale = 1 / total
            for k in range(start, at):
                new_probability[k] *= scale
        if len(reward):
            at = start
            high = low = magnitude = 0.0
            for k in range(u64(first[pair]), end):
                if probability[k] > 0:
                    if not abs(reward[k]) <= largest_reward:
                        return i64(row)
                    new_reward[at] = reward[k]
                    high, low = add_product(high, low, new_probability[at], reward[k], 0.0)
                    magnitude += new_probability[at] * abs(reward[k])
                    at += u64(1)
            mean_reward[row], cancelled[row] = unless_fair(high + low, magnitude)
    return -1


@kernel
def magnitude(values: Floats) -> float:
    """The largest absolute value, or NaN if there is one."""
    top = 0
    for i in range(len(values)):
        top = max(top, size_bits(values[i]))
    return float(np.int64(top).view(np.float64))


@kernel
def index_pairs(
    begin: int, stop: int, state_of: Ints, action_of: Ints, first_pair: Ints, action: Ints
) -> int:
    """Note where each state's pairs start, and copy their actions. Returns the largest action.

    Returns -1 unless the codes are in range and sorted, with no repeat.
    """
    n = len(first_pair) - 1
    top = 0
    known, before = (state_of[begin - 1], action_of[begin - 1]) if begin else (-1, 0)
    for pair in range(u64(begin), u64(stop)):
        state, code = state_of[pair], action_of[pair]
        if not (-1 <= known <= state < n and state >= 0 and code >= 0):
            return -1
        if state == known and code <= before:
            return -1
        while known != state:
            known += 1
            first_pair[u64(known)] = pair
        action[pair] = code
        before = code
        top = max(top, code)
    if stop == len(action):
        for later in range(known + 1, n + 1):
            first_pair[later] = stop
    return top
