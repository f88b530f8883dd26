"""Turns functions of arrays and numbers into cached machine code.

A kernel allocates nothing and returns only numbers. That lets it run without reference counting,
and lets Ctrl-C surface as KeyboardInterrupt when it returns. Kernels do not check bounds.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from bellmark.core.kernel_cache import compute_cache_key

# Casts for kernels. An unsigned index spares the test for a negative one, but unsigned mixed with
# signed gives a float. To the type checker the results are just numbers.
Cast = Callable[[Any], int]
u64 = cast(Cast, np.uint64)
u32 = cast(Cast, np.uint32)
i64 = cast(Cast, np.int64)

CACHED = 100_000  # entries; a larger table is worth fetching ahead
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile on first call, and keep the code on disk."""
    function.__qualname__ += "_" + compute_cache_key(Path(inspect.getfile(function)))
    try:
        return cast(Function, njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # nowhere to write
        return cast(Function, njit(**_OPTIONS, **options)(function))


def summing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose sums the compiler may reorder. No proof may rest on one."""
    return kernel(function, fastmath={"reassoc"})


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that only kernels call."""
    return cast(Function, njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


@inline
def as_number(flags: Any, index: int) -> float:
    """A flag as 0.0 or 1.0. Arithmetic on a boolean compiles to a branch, which guesses wrong."""
    return np.float64(flags.view(np.uint8)[index])


@inline
def size_bits(value: float) -> int:
    """Integers ordered as magnitudes are, with NaN last. Their maximum can be vectorised."""
    return int(np.float64(abs(value)).view(np.int64))


def prefetch(array: Any, index: int) -> None:
    """Ask the processor to start loading array[index]. Any index is harmless."""


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # read, keep, data

    return types.void(array, types.intp), generate


@overload(prefetch, inline="always")
def _compiled_prefetch(array, index):  # type: ignore[no-untyped-def]
    return lambda array, index: _prefetch(array, index)
