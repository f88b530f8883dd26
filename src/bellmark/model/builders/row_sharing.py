"""Finds the pairs with equal outcomes, so that each distinct row is stored and swept once."""

import numpy as np

from bellmark.core.arrays import Floats, Ints, read_only, spans
from bellmark.core.compile import i64, inline, kernel, u32, u64
from bellmark.core.randomness import GOLDEN, mix
from bellmark.core.threads import over_range

Given = tuple[Ints, Ints, Floats, Floats]  # first outcomes, targets, probabilities and rewards

_FEWEST_PAIRS = 2000
_MOST_ROWS = 2**20
_NO_ROOM = -1


@inline
def _same_row(given: Given, a: int, known: Given, b: int) -> bool:
    i = u64(given[0][u64(a)])
    end = u64(given[0][u64(a + 1)])
    j = u64(known[0][u64(b)])
    if end - i != u64(known[0][u64(b + 1)]) - j:
        return False
    while i != end:
        if (given[1][i] != known[1][j]) | (given[2][i] != known[2][j]):
            return False
        if len(given[3]) and given[3][i] != known[3][j]:
            return False
        i, j = i + u64(1), j + u64(1)
    return True


@inline
def _slot(given: Given, pair: int, slots: Ints, known: Given, sample: Ints) -> int:
    """Where the pair's row is, or would go. `sample` says where in `known` each numbered row is."""
    first = given[0]
    target = given[1]
    bits = given[2].view(np.uint64)
    begin = u64(first[u64(pair)])
    stop = u64(first[u64(pair + 1)])
    mask = u64(len(slots) - 1)
    if begin == stop:
        return _NO_ROOM
    key = stop - begin
    middle = (begin + stop) >> u64(1)
    end = stop - u64(1)
    key += u64(target[begin]) * GOLDEN + (u64(target[end]) << u64(32))
    key += bits[begin] + u64(3) * bits[middle] + u64(5) * bits[end]
    at = mix(key + u64(target[middle])) & mask
    for _ in range(64):  # rows may differ only where the key does not look
        if slots[at] < 0 or _same_row(given, pair, known, i64(sample[u32(slots[at])])):
            return i64(at)
        at = (at + u64(1)) & mask
    return _NO_ROOM


@kernel
def _enter(given: Given, pairs: Ints, slots: Ints, sample: Ints, found: int, row: Ints) -> int:
    """Number these pairs' rows, keeping a sample of each new one. Returns how many are known."""
    for pair in pairs:
        at = _slot(given, pair, slots, given, sample)
        if at == _NO_ROOM or (slots[at] < 0 and found == len(sample)):
            return _NO_ROOM
        if slots[at] < 0:
            slots[at], sample[found] = found, pair
            found += 1
        row[pair] = slots[at]
    return found


@kernel
def _look_up(
    begin: int, stop: int, given: Given, slots: Ints, known: Given, sample: Ints, row: Ints
) -> None:
    for pair in range(begin, stop):
        at = _slot(given, pair, slots, known, sample)
        row[u64(pair)] = -1 if at == _NO_ROOM else slots[u64(at)]


def _some(pairs: int, count: int) -> Ints:
    """Distinct pairs, spread evenly but in step with no pattern of the model."""
    stride = max(pairs // count, 1)
    starts = np.arange(0, pairs - stride + 1, stride)
    return starts + np.random.default_rng(0).integers(stride, size=len(starts))


def _shared(given: Given, row: Ints) -> Ints | None:
    pairs = len(row)
    most, trial = min(pairs // 8, _MOST_ROWS), _some(pairs, 4 * int(pairs**0.5))
    slots = np.full(2 << len(trial).bit_length(), -1, np.int32)
    sample = np.empty_like(trial, np.int32)
    if (seen := _enter(given, trial, slots, sample, 0, row)) == _NO_ROOM:
        return None
    _, once, twice = np.bincount(np.bincount(row[trial]), minlength=3)[:3].tolist()
    expected = seen + once * (once - 1) // (2 * twice + 2)  # Chao's estimate of how many kinds
    if expected > most:
        return None
    most = min(most, 16 * expected + 4096)
    slots, sample = np.full(2 << most.bit_length(), -1, np.int32), np.empty(most, np.int32)
    if (found := _enter(given, _some(pairs, 4 * expected), slots, sample, 0, row)) == _NO_ROOM:
        return None
    # Most rows are now known, and are quicker to compare with if they lie side by side.
    first, outcomes = spans(given[0], sample[:found])
    known = first, *(column[outcomes] if len(column) else column for column in given[1:])
    table = slots, tuple(map(read_only, known)), np.arange(found, dtype=np.int32)
    over_range(_look_up, pairs, pairs + len(given[1]), given, *table, row)
    found = _enter(given, np.flatnonzero(row < 0), slots, sample, found, row)
    return None if found == _NO_ROOM else sample[:found]


def distinct_rows(given: Given, may_share: bool = True) -> tuple[Ints, Ints]:
    """Each pair's row, and a pair for each row. Rows are shared if at most one in eight differs."""
    pairs = len(given[0]) - 1
    row = np.empty(pairs, np.int32)
    if may_share and pairs >= _FEWEST_PAIRS and (sample := _shared(given, row)) is not None:
        return row, sample
    row = np.arange(pairs, dtype=np.int32)
    return row, row
