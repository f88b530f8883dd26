"""Counts, means and sums of squared deviations, by row and key, in a table too sparse to hold.

Entries wait until there are enough of them, are dealt to their rows, and are pooled in each row.
"""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, owners
from bellmark.core.compile import i64, kernel, prefetch, u32, u64
from bellmark.core.randomness import GOLDEN, mix
from bellmark.core.threads import interruptibly

KEY, TIMES, MEAN, SCATTER, _COLUMNS = range(5)
PART_BITS = 7  # the low bits of a key may say which part of the data it came from

_FEWEST_WAITING = 2**16
_EVERY_PART = np.empty(0, bool)


class Pooled(NamedTuple):
    """Each row holds a key once."""

    first: Ints
    table: Floats  # [entry, column]

    @property
    def keys(self) -> Ints:
        return self.table[:, KEY].astype(np.int64)


@kernel
def _count(rows: Ints, counts: Ints) -> None:
    for row in rows:
        counts[u32(row)] += 1


@kernel
def _deal(rows: Ints, table: Floats, cursor: Ints, out: Floats) -> None:
    for i in range(len(rows)):
        prefetch(out, _COLUMNS * i64(cursor[u32(rows[min(i + 12, len(rows) - 1)])]))
        at = u64(cursor[u32(rows[i])])
        cursor[u32(rows[i])] += 1
        for column in range(_COLUMNS):
            out[at, column] = table[i, column]


@kernel
def _pool(old: Pooled, is_kept: Flags, slots: Ints, new: Pooled) -> int:
    """`new` may be `old`. With `is_kept`, only those parts count, and keys lose their part."""
    at = begin = 0
    for row in range(len(old.first) - 1):
        stop = i64(old.first[row + 1])
        start = at  # so that the slots of earlier rows read as empty
        mask = u64(15)
        while mask < u64(2 * (stop - begin)):
            mask = mask + mask + u64(1)
        for k in range(u64(begin), u64(stop)):
            key = i64(old.table[k, KEY])
            times, mean, scatter = old.table[k, TIMES], old.table[k, MEAN], old.table[k, SCATTER]
            if len(is_kept):
                times *= is_kept[u64(key & (2**PART_BITS - 1))]
                key >>= PART_BITS
            if times == 0:
                continue
            slot = (u64(key) * GOLDEN >> u64(32)) & mask
            while slots[slot] >= start and new.table[u32(slots[slot]), KEY] != key:
                slot = (slot + u64(1)) & mask
            if slots[slot] < start:
                slots[slot] = at
                entry = u64(at)
                at += 1
                new.table[entry, KEY] = key
            else:
                entry = u64(slots[slot])
                before = new.table[entry, TIMES]
                gap = mean - new.table[entry, MEAN]
                share = times / (before + times)
                mean = new.table[entry, MEAN] + gap * share
                scatter += new.table[entry, SCATTER] + gap * gap * before * share
                times += before
            new.table[entry, TIMES] = times
            new.table[entry, MEAN] = mean
            new.table[entry, SCATTER] = scatter
        new.first[row + 1] = at
        begin = stop
    return at


@kernel
def _thin(pooled: Pooled, most: int) -> int:
    """Systematic resampling of the light entries in each long row, which keeps the row's total."""
    first, table = pooled
    at = begin = 0
    salt = u64(first[-1])
    for row in range(len(first) - 1):
        stop = i64(first[row + 1])
        heavy = light = 0.0
        if stop - begin > most:
            heavy = table[begin:stop, TIMES].sum() / most
            for k in range(begin, stop):
                light += table[k, TIMES] * (table[k, TIMES] < heavy)
        share = light / np.ceil(light / heavy)
        running = 0.001 + 0.998 * (mix(salt + u64(row) * GOLDEN) >> u64(11)) * 2.0**-53
        for k in range(begin, stop):
            times = table[k, TIMES]
            if times < heavy:
                running += times / share
                times = np.floor(running) * share
                running -= np.floor(running)
            for column in range(_COLUMNS):
                table[at, column] = table[k, column]
            table[at, TIMES] = times
            at += times > 0
        first[row + 1] = at
        begin = stop
    return at


def _pooled(old: Pooled, is_kept: Flags, new: Pooled) -> Pooled:
    longest = int(np.diff(old.first).max())
    slots = np.full(max(4 * longest, 16), -1, np.int32)
    size = interruptibly(_pool, len(old.table), old, is_kept, slots, new)
    return Pooled(new.first, new.table[:size])


class Moments:
    """With `most`, it holds about that many entries at most: past that, long rows are thinned."""

    def __init__(self, rows: int, most: int | None = None) -> None:
        self.rows = rows
        self.is_thinned = False
        self._most = most
        self._pooled = Pooled(np.zeros(rows + 1, np.int32), np.empty((0, _COLUMNS)))
        self._parts: list[tuple[Ints, Floats]] = []
        self._waiting = 0

    def __len__(self) -> int:
        return len(self.totals().table)

    def __getstate__(self) -> dict[str, object]:
        self.totals()
        return vars(self)

    def add(self, rows: Ints, keys: Ints, times: Floats | float, mean: Floats | float) -> None:
        table = np.zeros((len(rows), _COLUMNS))
        table[:, KEY] = keys
        table[:, TIMES] = times
        table[:, MEAN] = mean
        self._queue(rows, table)

    def _queue(self, rows: Ints, table: Floats) -> None:
        self._parts.append((rows.astype(np.int32), table))
        self._waiting += len(rows)
        room = max(2 * len(self._pooled.table), 16 * self.rows, _FEWEST_WAITING)
        if self._waiting > min(room, self._most or room):
            self.totals()

    def merge(self, other: Moments) -> None:
        first, table = other.totals()
        self.is_thinned |= other.is_thinned
        if len(table):
            self._queue(owners(first), table)

    def totals(self) -> Pooled:
        if not self._parts:
            return self._pooled
        parts = [(owners(self._pooled.first), self._pooled.table), *self._parts]
        first = np.zeros(self.rows + 1, np.int32)
        for rows, _ in parts:
            _count(rows, first[1:])
        np.cumsum(first, out=first)
        dealt = Pooled(first, np.empty((first[-1], _COLUMNS)))
        cursor = first.copy()
        for rows, table in parts:
            interruptibly(_deal, len(rows), rows, table, cursor, dealt.table)
        del parts
        self._parts = []
        self._waiting = 0
        self._pooled = _pooled(dealt, _EVERY_PART, dealt)
        size = len(self._pooled.table)
        if self._most is not None and size > self._most:
            self.is_thinned = True
            size = _thin(self._pooled, self._most // self.rows)
        table = dealt.table[:size]
        self._pooled = Pooled(first, table.copy() if 2 * size < len(dealt.table) else table)
        return self._pooled

    def of_parts(self, is_kept: Flags) -> Moments:
        """Some parts of the data, pooled. Its keys say nothing of parts."""
        old = self.totals()
        other = Moments(self.rows)
        room = Pooled(other.totals().first, np.empty(old.table.shape))
        other._pooled = _pooled(old, is_kept, room)
        return other

    def moved(self, rows: Ints, keys: Ints, count: int, most: int | None = None) -> Moments:
        """With each row's new number among `count`, and each entry's new key."""
        first, table = self.totals()
        table = table.copy()
        table[:, KEY] = keys
        other = Moments(count, most)
        other.is_thinned = self.is_thinned
        other._queue(rows[owners(first)], table)
        return other
