"""Kernels of the sparse elimination.

Elimination never subtracts (Grassmann, Taksar and Heyman): a pivot is the sum of what leaves its
state, so it stays accurate when nearly nothing does.
"""

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import i64, inline, kernel, prefetch, u32, u64
from bellmark.core.sparse import Sparse, row_times
from bellmark.linalg.system import Outflows

# Why `factorise` returned.
PAUSED, NO_ROOM, NEVER_ENDS = range(3)


@kernel
def arrange(
    old: Outflows, hint: Ints, component: Ints, filled: Ints, order: Ints, rank: Ints, new: Outflows
) -> None:
    """Renumber by component, and by `hint` within each, and leave out the zeros on the diagonal."""
    for state in hint:
        place = filled[u32(component[u32(state)])]
        rank[u32(state)] = place
        order[u32(place)] = state
        filled[u32(component[u32(state)])] = place + 1
    n = len(order)
    at = u64(0)
    for i in range(n):
        far = i64(order[min(i + 16, n - 1)])
        near = u32(order[min(i + 8, n - 1)])
        prefetch(old.onward.first, far)
        prefetch(old.leak, far)
        prefetch(old.onward.column, i64(old.onward.first[near]))
        prefetch(old.onward.value, i64(old.onward.first[near]))
        state = u64(u32(order[i]))
        moving = 0.0
        for k in range(u64(old.onward.first[state]), u64(old.onward.first[state + u64(1)])):
            target = u32(old.onward.column[k])
            new.onward.column[at] = rank[target]
            new.onward.value[at] = old.onward.value[k]
            moving += old.onward.value[k]
            at += u64(target != state)
        new.onward.first[i + 1] = at
        new.leak[i] = old.leak[state]
        new.leaving[i] = old.leak[state] + moving


@inline
def _push(heap: Ints, size: int, item: int) -> None:
    while size and heap[(size - 1) >> 1] > item:
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size] = item


@inline
def _pop(heap: Ints, size: int) -> int:
    """Take the least item from a heap that is left with `size` items."""
    least = heap[0]
    item = heap[size]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= item:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = item
    return int(least)


@kernel
def factorise(
    flows: Outflows,
    blocks: Ints,
    first_row: int,
    first_block: int,
    drop: float,
    kept_share: float,
    work_limit: int,
    lower: Sparse,
    upper: Sparse,
    inverse_pivot: Floats,
    numbers: Floats,
    integers: Ints,
) -> tuple[int, int, int]:
    """Eliminate within each block from `first_row` on, with no new entry below `drop`.

    Returns the status, the first row that is not finished, and the work.

    Entries that point to earlier blocks join `lower` unchanged. Where little flow is dropped,
    `kept_share` of it is taken to stay in the state; the rest leaks.
    """
    matrix, leak, diagonal = flows
    flow, escape = numbers[0], numbers[1]
    stamp, heap = integers[0], integers[1]
    in_lower, in_upper = i64(lower.first[first_row]), i64(upper.first[first_row])
    work = 0
    for block in range(first_block, len(blocks) - 1):
        begin, stop = i64(blocks[block]), i64(blocks[block + 1])
        for i in range(max(begin, first_row), stop):
            if work > work_limit:
                return PAUSED, i, work
            out = leak[i]
            dropped = 0.0
            behind = 0
            row_start = in_upper
            source = matrix
            row = i
            weight = 1.0
            least = 0.0
            while row >= 0:
                length = source.first[row + 1] - source.first[row]
                if max(in_lower + behind, in_upper) + length > len(lower.column):
                    return NO_ROOM, i, work
                for k in range(u64(source.first[row]), u64(source.first[row + 1])):
                    j = u32(source.column[k])
                    amount = weight * source.value[k]
                    if stamp[j] == i:
                        flow[j] += amount
                    elif j < begin:
                        lower.column[in_lower] = j
                        lower.value[in_lower] = amount
                        in_lower += 1
                        out += amount
                    elif j == i:
                        continue
                    elif amount < least:
                        dropped += amount
                    else:
                        stamp[j] = i
                        flow[j] = amount
                        if j < i:
                            _push(heap, behind, j)
                            behind += 1
                        else:
                            upper.column[in_upper] = j
                            in_upper += 1
                work += 1 + length
                row = -1
                source = upper
                least = drop * diagonal[i]
                while behind and row < 0:
                    behind -= 1
                    row = _pop(heap, behind)
                    weight = flow[row]
                    lower.column[in_lower] = row
                    lower.value[in_lower] = weight
                    in_lower += 1
                    out += weight * escape[row]
                    if weight < least:
                        dropped += weight * (1 - escape[row])
                        row = -1
            onward = 0.0
            for k in range(row_start, in_upper):
                upper.value[k] = flow[upper.column[k]]
                onward += upper.value[k]
            out += dropped - kept_share * min(dropped, 0.1 * (out + onward))
            if not out + onward > 0:
                return NEVER_ENDS, i, work
            inverse = 1 / (out + onward)
            for k in range(row_start, in_upper):
                upper.value[k] *= inverse
            inverse_pivot[i] = inverse
            escape[i] = out * inverse
            lower.first[i + 1] = in_lower
            upper.first[i + 1] = in_upper
    return PAUSED, len(leak), work


@kernel
def precondition(
    blocks: Ints, lower: Sparse, upper: Sparse, inverse_pivot: Floats, b: Floats, x: Floats
) -> None:
    for block in range(len(blocks) - 1):
        for i in range(u64(blocks[block]), u64(blocks[block + 1])):
            x[i] = (b[i] + row_times(lower, i, x)) * inverse_pivot[i]
        for i in range(blocks[block + 1] - 2, blocks[block] - 1, -1):
            x[u64(i)] += row_times(upper, i, x)
