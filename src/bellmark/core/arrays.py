"""Array types and the few array idioms used in every layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bellmark.core.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[Any]
Flags = NDArray[np.bool_]

ROUNDOFF = 2.0**-53
NO_FLOATS: Floats = np.empty(0)
NO_INTS: Ints = np.empty(0, np.int32)


def offsets(lengths: Ints) -> Ints:
    """Where each run starts, and where the last one stops."""
    first = np.zeros(len(lengths) + 1, np.int32)
    np.add.accumulate(lengths, out=first[1:], dtype=np.int32)
    return first


def owners(first: Ints) -> Ints:
    """The run to which each element belongs."""
    return np.repeat(np.arange(len(first) - 1, dtype=np.int32), first[1:] - first[:-1])


def spans(first: Ints, runs: Ints) -> tuple[Ints, Ints]:
    """The offsets and the elements of the chosen runs, laid end to end."""
    lengths = first[runs + 1] - first[runs]
    packed = offsets(lengths)
    shift = np.repeat(first[runs] - packed[:-1], lengths)
    return packed, shift + np.arange(packed[-1], dtype=np.int32)


def sorted_distinct(keys: Ints) -> Ints:
    """np.unique hashes, which is many times slower on millions of distinct keys."""
    if len(keys) > 1000 and keys.min() >= 0 and (top := int(keys.max())) < 4 * len(keys):
        is_there = np.zeros(top + 1, bool)
        is_there[keys] = True
        return np.flatnonzero(is_there).astype(keys.dtype, copy=False)
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


def sums_by(index: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(index, values, size).astype(float, copy=False)


def run_sums(first: Ints, values: Floats) -> Floats:
    return sums_by(owners(first), values, len(first) - 1)


def ranges(values: Floats, group: Ints, count: int) -> tuple[Floats, Floats]:
    """The least and the greatest value of each group."""
    if count == 1:
        return values.min(keepdims=True), values.max(keepdims=True)
    low, high = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(low, group, values)
    np.maximum.at(high, group, values)
    return low, high


def largest(values: Floats) -> float:
    """The largest finite magnitude."""
    if not values.size:
        return 0.0
    top = float(
        max(values.item(values.argmax()), -values.item(values.argmin()))
        if values.size < 2000
        else max(values.max(), -values.min())
    )
    return abs(top) if top < np.inf else largest(values[np.isfinite(values)])


def as_floats(name: str, values: Any) -> Floats:
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {array.dtype}")
        return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error


def read_only(values: NDArray[Any]) -> NDArray[Any]:
    view = values.view()
    view.setflags(write=False)
    return view
