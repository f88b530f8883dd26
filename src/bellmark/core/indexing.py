"""Gathering and sorting of long arrays, on all threads and without NumPy's index conversions."""

from typing import Any

import numpy as np

from bellmark.core.arrays import Ints, read_only
from bellmark.core.compile import kernel, u64
from bellmark.core.threads import interruptibly, over_range

_LONG = 100_000  # shorter arrays are left to NumPy, which needs no compiling


@kernel
def _gather(begin: int, stop: int, values: Any, positions: Ints, out: Any) -> None:
    for i in range(u64(begin), u64(stop)):
        out[i] = values[positions[i]]


def gather(values: Any, positions: Ints, out: Any = None) -> Any:
    """values[positions], for positions that are known to be in range. `out` may be overwritten."""
    out = np.empty(len(positions), values.dtype) if out is None else out
    if len(out) < _LONG:
        return values.take(positions)
    over_range(_gather, len(out), len(out), read_only(values), positions, out)
    return out


@kernel
def _deal(group: Ints, cursor: Ints, rows: Ints) -> None:
    """Count the rows of each group if `rows` is empty; otherwise place them."""
    for i in range(len(group)):
        if len(rows):
            rows[cursor[group[i]]] = i
        cursor[group[i]] += 1


@kernel
def _sort_runs(begin: int, stop: int, first: Ints, key: Any, rows: Ints, place: Ints) -> None:
    """Shell's sort of each run by key, and then by where each row stood."""
    for run in range(begin, stop):
        low = first[run]
        high = first[run + 1]
        gap = 1
        while 9 * gap < high - low:
            gap = gap * 9 // 4 + 1
        while gap:
            for i in range(low + gap, high):
                k = key[i]
                r = rows[i]
                p = place[i]
                j = i
                while j - gap >= low and (
                    key[j - gap] > k or (key[j - gap] == k and place[j - gap] > p)
                ):
                    key[j] = key[j - gap]
                    rows[j] = rows[j - gap]
                    place[j] = place[j - gap]
                    j -= gap
                key[j] = k
                rows[j] = r
                place[j] = p
            gap = gap * 4 // 9 if gap > 3 else int(gap > 1)


def sort_in_groups(group: Ints, groups: int, keys: list[Any]) -> tuple[Ints, Ints, list[Any]]:
    """A stable order by group and then by the keys; where each group starts; and the keys."""
    rows = np.empty(len(group), np.int32)
    first = np.zeros(groups + 1, np.int32)
    interruptibly(_deal, len(group), group, first[1:], rows[:0])
    np.cumsum(first, out=first)
    interruptibly(_deal, len(group), group, first.copy(), rows)
    leading = []
    for key in reversed(keys):
        leading = [gather(key, rows)]
        place = np.arange(len(rows), dtype=np.int32)
        over_range(_sort_runs, groups, 8 * len(rows), first, leading[0], rows, place)
    return rows, first, leading + [gather(key, rows) for key in keys[1:]]


def stable_order(group: Ints, groups: int, key: Ints) -> Ints:
    """By group, then by key."""
    if len(group) < _LONG or 1000 * groups < len(group):
        return interruptibly(np.lexsort, len(group), (key, group))
    return sort_in_groups(group, groups, [key])[0]
