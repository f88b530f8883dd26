"""The product of a chain with sixteen vectors at once, which read one cache line between them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bellmark.core.compile import i64, kernel, prefetch, u32, u64
from bellmark.core.threads import over_range
from bellmark.linalg.system import Outflows

LANES = 16
_LOOKAHEAD = 16


def empty_lanes(*shape: int) -> Any:
    """Single precision, as [..., state * LANES + lane], and aligned with the cache's lines."""
    size = int(np.prod(shape)) * LANES
    room = np.empty(size + LANES, np.float32)
    skip = -room.ctypes.data % (4 * LANES) // 4
    return room[skip : skip + size].reshape(*shape[:-1], -1)


@intrinsic
def _add_scaled(_: Any, out: Any, i: Any, x: Any, j: Any, factor: Any) -> Any:
    """out[i:][:LANES] += factor * x[j:][:LANES]. Numba does not vectorise so short a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)

        def address(place: int) -> Any:
            array = context.make_array(signature.args[place])(context, builder, arguments[place])
            start = builder.gep(array.data, [arguments[place + 1]])
            return builder.bitcast(start, vector.as_pointer())

        one = builder.insert_element(vector(None), arguments[4], ir.IntType(32)(0))
        every = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))
        scaled = builder.fmul(every, builder.load(address(2), align=4))
        builder.store(builder.fadd(builder.load(address(0), align=4), scaled), address(0), align=4)

    return types.void(out, types.intp, x, types.intp, types.float32), generate


@kernel
def _multiply(begin: int, stop: int, flows: Outflows, x: Any, out: Any) -> None:
    first, column, value = flows.onward
    last = i64(first[-1]) - 1
    for i in range(begin, stop):
        for lane in range(u64(LANES * i), u64(LANES * (i + 1))):
            out[lane] = x[lane]
        inverse = -1 / flows.leaving[i]
        for k in range(u64(first[i]), u64(first[i + 1])):
            prefetch(x, LANES * i64(column[u64(min(i64(k) + _LOOKAHEAD, last))]))
            _add_scaled(out, LANES * i, x, LANES * i64(u32(column[k])), inverse * value[k])


def multiply_lanes(flows: Outflows, x: Any, out: Any) -> None:
    """(I - discount * P) x, with each row divided by its diagonal."""
    n = len(flows.leak)
    over_range(_multiply, n, 4 * (n + int(flows.onward.first[-1])), flows, x, out)
