"""Reads a set of states from its members or from flags."""

from collections.abc import Iterable, Sequence, Set
from typing import Any

import numpy as np

from bellmark.core.arrays import Flags
from bellmark.core.errors import InputError, UnknownLabelError
from bellmark.core.text import some
from bellmark.model.alignment.keys import (
    SCALAR,
    create_unknown_error,
    locate_keys,
    read_argument,
    require_unique,
)
from bellmark.model.labels.base import Labels
from bellmark.model.labels.keyed import (
    KeyColumn,
    Keyed,
    is_default_index,
    is_frame,
    is_keyed,
    is_pandas,
    join_keys,
)

_BOOLEAN = bool | np.bool_


def _is_flag(value: Any) -> bool:
    return isinstance(value, SCALAR) and value in (0, 1)


def _is_boolean_label(label: Any) -> bool:
    return isinstance(label, _BOOLEAN) or str(label).lower() in ("true", "false")


def _read_keyed_flags(name: str, keyed: Keyed) -> Flags:
    """A flag for each row. Rows without a value column are all members."""
    if keyed.values.ndim == 2 and keyed.values.shape[1] > 1:
        raise InputError(f"{name} needs one column of flags, not {keyed.values.shape[1]}")
    values = keyed.values.ravel().tolist() or [True] * len(keyed.values)
    if not all(map(_is_flag, values)):
        is_member = [isinstance(v, str | SCALAR) and bool(v) and v == v for v in values]
        if not all(is_member):
            raise InputError(
                f"{name} can be read as its keys or as flags, and has the values {some(values)}; "
                "pass a list of the states, or True or False for each"
            )
    return np.array(list(map(bool, values)), bool)


def _scatter_flags(name: str, keyed: Keyed, states: Labels) -> Flags:
    flags = _read_keyed_flags(name, keyed)
    indices = locate_keys(name, keyed.rows, states, allows_extra=not keyed.rows[0].is_default)
    if (is_unknown := flags & (indices < 0)).any():
        raise create_unknown_error(name, keyed.rows, states, int(is_unknown.argmax()))
    if keyed.values.size:
        require_unique(name, keyed.rows, indices)
    mask = np.zeros(len(states), bool)
    mask[indices[flags]] = True
    return mask


def _mark_states(name: str, members: list[Any], states: Labels) -> Flags:
    mask = np.zeros(len(states), bool)
    try:
        if members and hasattr(members[0], "_fields"):
            mask[locate_keys(name, [KeyColumn(None, members)], states, allows_extra=False)] = True
        else:
            mask[[states.index(member) for member in members]] = True
    except UnknownLabelError as error:
        raise UnknownLabelError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    return mask


def align_flags(name: str, argument: Any, states: Labels) -> Flags:
    """A set of states, from a collection of its members or from a flag for each state."""
    if isinstance(argument, str) or not (isinstance(argument, Iterable) or is_keyed(argument)):
        raise InputError(f"{name} must be a list of states, not {argument!r}")
    if isinstance(argument, np.ndarray) and argument.dtype == bool:
        if argument.shape != (len(states),):
            raise InputError(f"{name} needs a flag for each of {len(states)} states")
        return argument.copy()
    is_series = is_pandas(argument) and not is_frame(argument)
    if is_keyed(argument) and not is_series:
        return _scatter_flags(name, read_argument(name, argument, states), states)
    is_vector = isinstance(argument, np.ndarray) and argument.ndim == 1
    items = argument.tolist() if is_vector else list(argument)
    if not items or not all(map(_is_flag, items)) or isinstance(argument, range):
        return _mark_states(name, items, states)
    is_boolean = any(isinstance(item, _BOOLEAN) for item in items)
    indices = [states.match(item) for item in set(items)]
    are_states = min(indices) >= 0
    if are_states and is_boolean:
        are_states = not is_series and all(_is_boolean_label(states[index]) for index in indices)
    flags = None
    if is_series and (len(items) == len(states) or not is_default_index(argument.index)):
        try:
            flags = _scatter_flags(name, read_argument(name, argument, states), states)
        except UnknownLabelError:
            if not are_states:
                raise
    elif len(items) == len(states) and not isinstance(argument, Set):
        flags = None if are_states and len(items) == 1 else np.array(items, bool)
    if flags is None:
        if is_boolean and not are_states:
            raise InputError(f"{name} has {len(items)} flags for {len(states)} states")
        return _mark_states(name, items, states)
    if are_states and set(np.flatnonzero(flags).tolist()) != set(indices):
        raise InputError(
            f"{name}=[{some(items)}] can be read as a flag for each state or as a list of states; "
            "for flags pass a NumPy array or a Series of dtype bool, and for states a set"
        )
    return flags


def list_states(name: str, argument: Iterable[Any]) -> list[Any]:
    """The members of a set of states, for a source whose states are not known beforehand."""
    if not is_keyed(argument):
        return list(argument)
    keyed = read_argument(name, argument, None)
    if is_pandas(argument) and not is_frame(argument):
        values = keyed.values.tolist()
        if keyed.rows[0].is_default or not all(map(_is_flag, values)):
            return list(values)
    keys, flags = join_keys(keyed.rows), _read_keyed_flags(name, keyed)
    return [keys[row] for row in np.flatnonzero(flags).tolist()]


def reject_positional_flags(name: str, members: Sequence[Any]) -> None:
    """Flags without labels have no meaning where the states have no order."""
    is_boolean = any(isinstance(member, _BOOLEAN) for member in members)
    if len(members) > (1 if is_boolean else 2) and all(map(_is_flag, members)):
        raise InputError(
            f"{name}=[{some(members)}] can be read as flags, and the states of this source have no "
            "order; list each state once, or pass {state: flag}"
        )
