"""Users' compiled functions, and their states as rows of whole numbers in a hash table.

A table's line holds a state's words and then its number plus 1, so that an empty line is all 0.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import njit, typeof, types
from numba.core import cgutils
from numba.core.dispatcher import Dispatcher
from numba.extending import intrinsic, overload

from bellmark.core.arrays import Ints
from bellmark.core.compile import i64, inline, kernel, u64
from bellmark.core.randomness import GOLDEN

_NUMBERS = bool | int | float | np.bool_ | np.integer | np.floating


def is_compiled(*functions: object) -> bool:
    return all(isinstance(function, Dispatcher) for function in functions)


def is_plain(state: object) -> bool:
    """Whether compiled code can hold it: a number, or a flat tuple of numbers."""
    parts = state if isinstance(state, tuple) else (state,)
    return len(parts) > 0 and all(isinstance(part, _NUMBERS) for part in parts)


def calling_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that is handed users' functions. It is compiled for each, and cannot be cached."""
    return cast(Function, njit(nogil=True, error_model="numpy")(function))


def compiled_for[Function: Callable[..., Any]](
    function: Function, given: tuple[Any, ...]
) -> Function:
    """The kernel's code for arguments of these types. It does not look at their types again."""
    return cast(Function, cast(Dispatcher, function).compile(tuple(map(typeof, given))))


@intrinsic
def borrowed(typing_context, held):  # type: ignore[no-untyped-def]
    """A generator that the kernel's caller keeps alive, with no count of references.

    Numba counts one, atomically, at each call that is handed it, which costs as much as a draw.
    """

    def uncounted(context, builder, _, given):  # type: ignore[no-untyped-def]
        fields = cgutils.create_struct_proxy(held)(context, builder, value=given[0])
        fields.meminfo = cgutils.get_null_value(fields.meminfo.type)
        return fields._getvalue()

    return held(held), uncounted


def words(state: Any) -> tuple[int, ...]:
    """In compiled code only: a state's parts, with floats as their bits."""
    raise NotImplementedError


@overload(words)
def _words(state):  # type: ignore[no-untyped-def]
    if isinstance(state, types.BaseTuple):
        if len(state) == 1:
            return lambda state: words(state[0])
        return lambda state: words(state[0]) + words(state[1:])
    if isinstance(state, types.Float):
        return lambda state: (np.float64(state + 0.0).view(np.int64),)
    return lambda state: (np.int64(state),)


def like(example: Any, row: Any, at: int) -> Any:
    """In compiled code only: the state of the example's type whose words start at row[at]."""
    raise NotImplementedError


@overload(like)
def _like(example, row, at):  # type: ignore[no-untyped-def]
    if isinstance(example, types.BaseNamedTuple):
        kind = example.instance_class
        return lambda example, row, at: kind(*like(example[:], row, at))
    if isinstance(example, types.BaseTuple):
        if len(example) == 1:
            return lambda example, row, at: (like(example[0], row, at),)
        return lambda example, row, at: (
            (like(example[0], row, at),) + like(example[1:], row, at + 1)  # noqa: RUF005
        )
    if isinstance(example, types.Float):
        return lambda example, row, at: np.int64(row[at]).view(np.float64)
    if isinstance(example, types.Boolean):
        return lambda example, row, at: row[at] != 0
    return lambda example, row, at: row[at]


def converted(example: Any, state: Any) -> tuple[int, ...]:
    """In compiled code only: a state's words as if it had the example's type."""
    raise NotImplementedError


@overload(converted)
def _converted(example, state):  # type: ignore[no-untyped-def]
    if isinstance(example, types.BaseTuple):
        if not (isinstance(state, types.BaseTuple) and len(state) == len(example)):
            return None
        if len(example) == 1:
            return lambda example, state: converted(example[0], state[0])
        return lambda example, state: (
            converted(example[0], state[0]) + converted(example[1:], state[1:])
        )
    if isinstance(example, types.Float):
        return lambda example, state: words(np.float64(state))
    return None if isinstance(state, types.Float) else lambda example, state: words(state)


def states_of(example: Any, rows: Ints) -> list[Any]:
    parts = example if isinstance(example, tuple) else (example,)
    columns = [
        (
            column.copy().view(float) if isinstance(part, float) else column.astype(type(part))
        ).tolist()
        for part, column in zip(parts, rows.T, strict=True)
    ]
    if not isinstance(example, tuple):
        return list(columns[0])
    return list(map(getattr(example, "_make", tuple), zip(*columns, strict=True)))


def rows_of(example: Any, states: list[Any]) -> Ints:
    parts = example if isinstance(example, tuple) else (example,)
    columns = zip(*states, strict=True) if isinstance(example, tuple) else [states]
    return np.column_stack(
        [
            (np.array(column, float) + 0.0).view(np.int64)
            if isinstance(part, float)
            else np.array(column, np.int64)
            for part, column in zip(parts, columns, strict=True)
        ]
    )


@inline
def line_of(table: Ints, key: Any) -> int:
    """Where the words are, or would go."""
    mixed = u64(0)
    for word in key:
        mixed = (mixed + u64(word)) * GOLDEN
        mixed ^= mixed >> u64(32)
    mask = u64(len(table) - 1)
    line = (mixed * GOLDEN >> u64(32)) & mask
    while table[line, len(key)]:
        differs = 0
        for i in range(len(key)):
            differs |= table[line, i] ^ key[i]
        if not differs:
            break
        line = (line + u64(1)) & mask
    return line


@inline
def number_of(table: Ints, key: Any) -> int:
    """-1 for words that are not there."""
    return i64(table[line_of(table, key), len(key)] - 1)


@inline
def enter(table: Ints, key: Any, number: int) -> None:
    line = line_of(table, key)
    for i in range(len(key)):
        table[line, i] = key[i]
    table[line, len(key)] = number + 1


@kernel
def _enter_rows(table: Ints, rows: Ints) -> None:
    for number in range(len(rows)):
        enter(table, rows[number], number)


def table_of(rows: Ints, room: int = 0) -> Ints:
    """A table that numbers the rows in order, and is under half full until it holds `room`."""
    table = np.zeros((2 << max(room, len(rows), 1023).bit_length(), rows.shape[1] + 1), np.int64)
    _enter_rows(table, np.ascontiguousarray(rows))
    return table
