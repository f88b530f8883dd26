"""Matches the keys of a labelled argument to a model's states and actions."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError, UnknownLabelError
from bellmark.core.names import plain_name, squeezed
from bellmark.core.text import some
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.keyed import (
    KeyColumn,
    Keyed,
    is_keyed,
    join_keys,
    read_keyed,
)

SCALAR = Real | np.bool_
POSITIONAL_REMEDY = "to read it by position, pass .to_numpy()"


class Axis(NamedTuple):
    name: str  # "step", "state", "action" or "next_state"
    labels: Labels | None  # None for steps, whose number the argument decides


def has_labels(argument: Any) -> bool:
    """Whether the argument, or an item of its nested lists, has labels."""
    if isinstance(argument, list | tuple):
        is_nested = len(argument) > 0 and not isinstance(argument[0], float | int)
        return is_nested and any(map(has_labels, argument))
    return not isinstance(argument, np.ndarray) and is_keyed(argument)


def get_role(column_name: str | None, states: Labels | None) -> str | None:
    """The axis that a column or an index level is named after."""
    name = squeezed(column_name)
    if states is not None and states.kind == "state" and name in map(squeezed, states.names):
        return "state"
    if name in ("action", "step"):
        return name
    prefixed = plain_name(column_name) + "_"
    if prefixed.startswith("next_state_") or name == "nextstate":
        return "next_state"
    return "state" if prefixed.startswith("state_") else None


def read_argument(
    name: str, argument: Any, states: Labels | None, actions: Labels | None = None
) -> Keyed:
    def is_key(column_name: str) -> bool:
        is_label = any(column_name in labels for labels in (states, actions) if labels is not None)
        return not is_label and get_role(column_name, states) is not None

    return read_keyed(name, argument, is_key)


def match_keys(columns: list[KeyColumn], labels: Labels) -> Ints:
    """Each row's index in `labels`, or -1. The components of tuples match by name."""
    first = columns[0]
    if isinstance(first.keys, Labels):
        indices = labels.positions_of(first.keys)
        return indices if first.codes is None else indices[first.codes]
    codes: dict[Any, int] = {}
    try:
        row_codes = [codes.setdefault(key, len(codes)) for key in join_keys(columns)]
    except TypeError as error:
        raise InputError(f"each {labels.kind} must be hashable, like a tuple: {error}") from error
    names = [column.name for column in columns if column.name is not None]
    if codes and labels.kind == "state" and len(set(names)) == len(columns) > 1:
        return labels.positions_of(ListLabels("state", list(codes), names))[row_codes]
    return np.array(labels.positions_of_keys(codes), np.intp)[row_codes]


def locate_keys(name: str, columns: list[KeyColumn], labels: Labels, allows_extra: bool) -> Ints:
    """Like `match_keys`, but a default index is read by position if it cannot hold labels."""
    first = columns[0]
    identity = np.arange(len(first.keys))
    if first.is_positional:
        if len(identity) != len(labels):
            raise InputError(f"{name} has {len(identity)} entries for {len(labels)} {labels.kind}s")
        return identity
    indices = match_keys(columns, labels)
    is_known = indices >= 0
    if first.is_default and len(indices) == len(labels) and (indices != identity).any():
        if is_known.all() or (allows_extra and is_known.any()):
            raise InputError(
                f"{name} has the default index 0, 1, 2..., which can be read by label or by "
                f"position, and the {labels.kind}s are {some(labels)}; name the index with "
                f".rename_axis({labels.kind!r}) to read it by label, or {POSITIONAL_REMEDY}"
            )
        return identity
    if not (allows_extra or is_known.all()):
        raise create_unknown_error(name, columns, labels, int(is_known.argmin()))
    return indices


def create_unknown_error(
    name: str, columns: list[KeyColumn], labels: Labels, row: int
) -> UnknownLabelError:
    return UnknownLabelError(f"{name}: {labels.unknown(join_keys(columns)[row])}")


def require_unique(name: str, columns: list[KeyColumn], indices: Ints) -> None:
    order = np.argsort(indices, kind="stable")
    is_repeated = (np.diff(indices[order]) == 0) & (indices[order[1:]] >= 0)
    if is_repeated.any():
        raise create_duplicate_error(name, join_keys(columns)[order[is_repeated.argmax()]])


def create_duplicate_error(name: str, key: Any) -> InputError:
    return InputError(f"{name} has the label {key!r} more than once; keep one or aggregate them")


def assign_columns(
    columns: list[KeyColumn], axes: Sequence[Axis], states: Labels
) -> list[list[KeyColumn]] | None:
    """The key columns of each axis, by name or else in order. None if they do not fit."""
    if len(columns) == 1 < len(axes):  # tuples such as (state, action)
        keys = columns[0].keys
        lengths = {len(key) if isinstance(key, tuple) else 0 for key in keys}
        if isinstance(keys, Labels) or len(lengths) != 1 or 0 in lengths:
            return None
        columns = [KeyColumn(None, list(part)) for part in zip(*keys, strict=True)]
    groups: dict[str, list[KeyColumn]] = {axis.name: [] for axis in axes}
    unnamed = []
    for column in columns:
        role = get_role(column.name, states)
        if role in groups:
            groups[role].append(column)
        elif role is None or (len(axes) == 1 and {role, *groups} == {"state", "next_state"}):
            unnamed.append(column)
        else:
            return None
    if len(axes) == 1:
        return [columns] if len(columns) in (1, count_components(axes[0])) else None
    remaining = [axis for axis in axes if not groups[axis.name]]
    widths = list(map(count_components, remaining))
    widths = widths if sum(widths) == len(unnamed) else [1] * len(remaining)
    if sum(widths) != len(unnamed):
        return None
    for axis, width in zip(remaining, widths, strict=True):
        groups[axis.name], unnamed = unnamed[:width], unnamed[width:]
    return list(groups.values())


def count_components(axis: Axis) -> int:
    first = () if axis.labels is None else axis.labels[0]
    return (isinstance(first, tuple) and len(first)) or 1


def index_axis(name: str, columns: list[KeyColumn], axis: Axis) -> tuple[Ints, int]:
    """Each row's index on the axis, and the length of the axis. Steps are in ascending order."""
    if axis.labels is not None:
        return locate_keys(name, columns, axis.labels, allows_extra=False), len(axis.labels)
    keys = columns[0].keys
    if isinstance(keys, Labels) or not all(isinstance(key, Real) for key in keys):
        raise InputError(f"{name} must label its steps with numbers, not {some(keys)}")
    steps, indices = np.unique(keys, return_inverse=True)
    return indices, len(steps)
