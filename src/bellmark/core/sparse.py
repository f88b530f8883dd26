"""Sparse rows, and the one product of a row with a vector."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import i64, inline, prefetch, u32, u64

_BEYOND_CACHE = 600_000  # entries of a vector
_LOOKAHEAD = 48


class Sparse(NamedTuple):
    first: Ints
    column: Ints
    value: Floats


def empty_sparse(rows: int, room: int) -> Sparse:
    return Sparse(np.zeros(rows + 1, np.int32), np.empty(room, np.int32), np.empty(room))


@inline
def _term(column: Ints, value: Floats, k: int, x: Floats) -> float:
    return float(value[u64(k)] * x[u32(column[u64(k)])])


@inline
def dot(first: Ints, column: Ints, value: Floats, row: int, x: Floats) -> float:
    """Unrolled by hand, because the compiler's own unrolling is slow to start on short rows."""
    k, stop = i64(u32(first[u64(row)])), i64(u32(first[u64(row) + u64(1)]))
    even = odd = 0.0
    while k + 4 <= stop:
        if len(x) > _BEYOND_CACHE:
            soon = min(k + _LOOKAHEAD, len(column) - 4)
            for ahead in range(4):
                prefetch(x, i64(column[u64(soon + ahead)]))
        even += _term(column, value, k, x) + _term(column, value, k + 1, x)
        odd += _term(column, value, k + 2, x) + _term(column, value, k + 3, x)
        k += 4
    if k < stop:
        even += _term(column, value, k, x)
        if k + 1 < stop:
            odd += _term(column, value, k + 1, x)
            if k + 2 < stop:
                even += _term(column, value, k + 2, x)
    return even + odd


@inline
def row_times(matrix: Sparse, row: int, x: Floats) -> float:
    return dot(matrix.first, matrix.column, matrix.value, row, x)
