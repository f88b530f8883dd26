"""Consecutive sweeps x = reward + discount * P x of a policy's chain, on all threads.

Waking a thread takes as long as a sweep of a medium chain, so the threads stay in one kernel for
several sweeps. They claim parts of a sweep in order, and wait only for parts that a running thread
has claimed. So no number of threads can deadlock, and every number gives the same result.
"""

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.atomics import increment_counter, read_counter
from bellmark.core.compile import inline, kernel, u32, u64
from bellmark.core.sparse import row_times
from bellmark.core.threads import run_pieces, thread_count
from bellmark.linalg.system import Outflows, System

_CLAIMED, _FINISHED = 0, 16  # counters, in different cache lines
_MIN_PART_WORK, _MAX_PART_WORK = 15_000, 1_000_000
_MAX_CALL_WORK = 8_000_000  # so that Ctrl-C is prompt


@inline
def _sweep_rows(
    begin: int, stop: int, width: int, flows: Outflows, b: Floats, x: Floats, out: Floats
) -> tuple[float, float]:
    """`width` is the length of every row, or 0 if that varies."""
    _, column, value = flows.onward
    low, high = np.inf, -np.inf
    for i in range(u64(begin), u64(stop)):
        change = b[i] - flows.leaving[i] * x[i]
        if not width:
            change += row_times(flows.onward, i, x)
        for offset in range(width):
            k = i * u64(width) + u64(offset)
            change += value[k] * x[u32(column[k])]
        out[i] = x[i] + change
        low, high = change if change < low else low, change if change > high else high
    return low, high


@kernel
def _sweep(
    begin: int, stop: int, width: int, flows: Outflows, b: Floats, x: Floats, out: Floats
) -> tuple[float, float]:
    """With a constant width the compiler unrolls each row, which is a fifth faster."""
    if width == 2:
        return _sweep_rows(begin, stop, 2, flows, b, x, out)
    if width == 3:
        return _sweep_rows(begin, stop, 3, flows, b, x, out)
    if width == 4:
        return _sweep_rows(begin, stop, 4, flows, b, x, out)
    if width == 5:
        return _sweep_rows(begin, stop, 5, flows, b, x, out)
    return _sweep_rows(begin, stop, 0, flows, b, x, out)


@kernel
def _run_tasks(
    begin: int,
    stop: int,
    counters: Ints,
    width: int,
    flows: Outflows,
    b: Floats,
    vectors: tuple[Floats, Floats],
    tolerance: float,
    changes: Floats,
) -> None:
    """Run `stop - begin` tasks. `changes[sweep, part]` gets the least and greatest change."""
    part_count, n = changes.shape[1] - 1, len(b)
    for _ in range(begin, stop):
        sweep, part = divmod(increment_counter(counters, _CLAIMED), part_count)
        while read_counter(counters, _FINISHED) < sweep * part_count:
            pass
        low, high = np.inf, -np.inf
        for other in range(part_count + 1 if sweep else 0):
            low = min(low, changes[sweep - 1, other, 0])
            high = max(high, changes[sweep - 1, other, 1])
        if not sweep or high - low > tolerance:
            x, out = vectors[sweep % 2], vectors[1 - sweep % 2]
            rows = n * part // part_count, n * (part + 1) // part_count
            changes[sweep, part, 0], changes[sweep, part, 1] = _sweep(
                *rows, width, flows, b, x, out
            )
        increment_counter(counters, _FINISHED)


def run_sweeps(
    system: System, x: Floats, spare: Floats, count: int, tolerance: float, has_end: bool
) -> list[float]:
    """Sweep from `x` to `spare` and back, `count` times or until the span is within `tolerance`.

    Returns the span of each sweep's changes, which includes 0 if `has_end`.
    """
    part_count = max(min(thread_count(), system.size // _MIN_PART_WORK), 1)
    part_count *= 1 + system.size // (part_count * _MAX_PART_WORK)
    changes = np.full((count, part_count + 1, 2), (np.inf, -np.inf))
    if has_end:
        changes[:, -1] = 0.0
    inputs = np.zeros(_FINISHED + 1, np.int64), system.row_width, system.flows, system.reward
    call_count = max(min(part_count, thread_count()), count * system.size // _MAX_CALL_WORK)
    run_pieces(_run_tasks, count * part_count, call_count, *inputs, (x, spare), tolerance, changes)
    spans = (changes[:, :, 1].max(axis=1) - changes[:, :, 0].min(axis=1)).tolist()
    return spans[: next((i + 1 for i, span in enumerate(spans) if not span > tolerance), count)]
