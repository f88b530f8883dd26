"""Numbers the distinct values of an array of keys, in one pass."""

from collections.abc import Callable

import numpy as np

from bellmark.core.arrays import Ints, read_only
from bellmark.core.compile import CACHED, i64, inline, kernel, prefetch, u64
from bellmark.core.randomness import GOLDEN

_PIECE = 2**17


@kernel
def _number(keys: Ints, offset: int, slots: Ints, codes: Ints, first_seen: Ints, found: int) -> int:
    """Returns how many keys are known. A slot holds a key and its code + 1."""
    mask = u64(len(slots) - 1)
    for i in range(u64(len(keys))):
        if found > CACHED // 8:
            prefetch(slots, 2 * i64(_home(keys[min(i64(i) + 16, len(keys) - 1)], mask)))
        key = keys[i]
        at = _home(keys[i], mask)
        while slots[at, 0] != key and slots[at, 1] != 0:
            at = (at + u64(1)) & mask
        if slots[at, 1] == 0:
            first_seen[found] = offset + i64(i)
            found += 1
            slots[at, 0] = key
            slots[at, 1] = found
        codes[i] = i64(slots[at, 1]) - 1
    return found


@inline
def _home(key: int, mask: int) -> int:
    return ((key ^ key >> u64(32)) * GOLDEN >> u64(32)) & mask


@kernel
def _number_directly(
    keys: Ints, low: int, offset: int, table: Ints, codes: Ints, first_seen: Ints, found: int
) -> int:
    for i in range(len(keys)):
        at = u64(i64(keys[i]) - low)
        if table[at] < 0:
            table[at] = found
            first_seen[found] = offset + i
            found += 1
        codes[i] = table[at]
    return found


def factorize_within(
    size: int, keys_at: Callable[[int, int], Ints], low: int, high: int
) -> tuple[Ints, Ints]:
    """Like `factorize`, for whole numbers close enough together to need no hashing."""
    codes = np.empty(size, np.int32)
    table = np.full(high - low + 1, -1, np.int32)
    first_seen = np.empty(len(table), np.int64)
    found = 0
    for begin in range(0, size, _PIECE):
        keys = read_only(keys_at(begin, min(_PIECE, size - begin)))
        found = _number_directly(keys, low, begin, table, codes[begin:], first_seen, found)
    return codes, first_seen[:found]


def factorize(size: int, keys_at: Callable[[int, int], Ints]) -> tuple[Ints, Ints]:
    """Each key's code, and each code's first position. keys_at(begin, length) gives some keys."""
    codes = np.empty(size, np.int32)
    found = 0
    slots = np.zeros((1, 2), np.uint64)
    first_seen = np.empty(size, np.int64)
    for begin in range(0, size, _PIECE):
        keys = read_only(
            np.ascontiguousarray(keys_at(begin, min(_PIECE, size - begin))).view(np.uint64)
        )
        if 3 * (found + len(keys)) > 2 * len(slots):
            used = slots[slots[:, 1] > 0]
            known = np.empty(found, np.uint64)
            known[used[:, 1] - u64(1)] = used[:, 0]
            slots = np.zeros((1 << (3 * found + 3 * len(keys) // 2).bit_length(), 2), np.uint64)
            _number(
                read_only(known), 0, slots, np.empty(found, np.int32), np.empty(found, np.int64), 0
            )
        found = _number(keys, begin, slots, codes[begin:], first_seen, found)
    return codes, first_seen[:found]
