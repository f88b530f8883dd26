"""Atomic counters, by which threads share the tasks of one kernel. Numba has none for the CPU."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def increment_counter(_: Any, counters: Any, index: Any) -> Any:
    """Add 1 to an int64 entry, and return its former value. Earlier writes become visible."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "acq_rel")

    return types.int64(counters, types.intp), generate


@intrinsic
def read_counter(_: Any, counters: Any, index: Any) -> Any:
    """Read an int64 entry, and see all writes that came before its increments."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(
            _get_address(context, builder, signature, arguments), "acquire", 8
        )

    return types.int64(counters, types.intp), generate
