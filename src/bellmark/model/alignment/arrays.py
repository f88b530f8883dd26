"""Aligns numbers over any axes of states, actions and steps."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from bellmark.core import memory
from bellmark.core.arrays import Floats, Ints, as_floats
from bellmark.core.errors import InputError, UnknownLabelError
from bellmark.core.text import some
from bellmark.model.alignment.keys import (
    POSITIONAL_REMEDY,
    Axis,
    assign_columns,
    get_role,
    has_labels,
    index_axis,
    match_keys,
    read_argument,
    require_unique,
)
from bellmark.model.labels.base import Labels
from bellmark.model.labels.keyed import (
    KeyColumn,
    Keyed,
    is_frame,
    is_pandas,
)


def _is_transposed(
    rows: list[KeyColumn], header: list[KeyColumn], axes: Sequence[Axis], states: Labels
) -> bool:
    """Whether the names of a frame's index and header put its two axes in the other order."""
    row_roles, header_roles = ({get_role(c.name, states) for c in part} for part in (rows, header))
    first, second = ({axis.name} for axis in axes)
    if row_roles == second:
        return header_roles != second
    # A header named "state" may well hold the next states of a square matrix.
    return header_roles == first and row_roles == {None} and second != {"next_state"}


def _scatter(
    name: str, keyed: Keyed, axes: Sequence[Axis], states: Labels, fill: float
) -> Floats | None:
    rows, values, header = keyed
    if header is not None and len(axes) == 2 and _is_transposed(rows, header, axes, states):
        rows, values, header = header, values.T, rows
    if header is not None and values.shape[1] == 1:
        is_vector = assign_columns(rows, axes, states) is not None
        if is_vector or (header[0].is_default and len(axes[-1].labels or ()) > 1):
            values, header = values[:, 0], None
    row_axes = axes if header is None else axes[:-1]
    if not row_axes or (groups := assign_columns(rows, row_axes, states)) is None:
        return None
    if header is not None:
        if assign_columns(header, axes[-1:], states) is None:
            return None
        groups.append(header)
    values = as_floats(name, values)
    if values.ndim != 1 + (header is not None):
        raise InputError(f"{name} needs one number for each label")
    indexed = [index_axis(name, *pair) for pair in zip(groups, axes, strict=True)]
    indices, shape = [index for index, _ in indexed], [length for _, length in indexed]
    memory.require(8 * prod(shape), f"{name} as an array of shape {tuple(shape)}")
    count = len(row_axes)
    require_unique(name, rows, np.ravel_multi_index(indices[:count], shape[:count]))
    if header is not None:
        require_unique(name, header, indices[-1])
        is_square = len(axes) == 2 and axes[0].labels is axes[1].labels
        if is_square and rows[0].is_default != header[0].is_default:
            _require_one_order(name, rows if rows[0].is_default else header, indices, states)
        indices[:count] = [index[:, None] for index in indices[:count]]
    array = np.full(shape, fill)
    array[tuple(indices)] = values
    return array


def _require_one_order(
    name: str, default: list[KeyColumn], indices: list[Ints], states: Labels
) -> None:
    """An unlabelled axis of a square frame may follow the states, or the frame's other axis."""
    is_by_label = not default[0].is_positional and (match_keys(default, states) >= 0).all()
    if not (is_by_label or np.array_equal(indices[0], indices[1])):
        raise InputError(
            f"{name} has labels on one axis only, and the other may be in that order or in the "
            f"order of the states, {some(states)}; label both axes"
        )


def fit_array(
    name: str, argument: Any, axes: Sequence[Axis], states: Labels, fill: float
) -> Floats | None:
    """The array over `axes`, or None if the argument has other dimensions."""

    def has_length(axis: Axis, length: int) -> bool:
        return length > 0 if axis.labels is None else length == len(axis.labels)

    if not has_labels(argument):
        array = as_floats(name, argument)
        fits = array.ndim == len(axes) and all(map(has_length, axes, array.shape, strict=True))
        return array if fits else None
    if not isinstance(argument, list | tuple):
        is_plain_mapping = isinstance(argument, Mapping) and not hasattr(argument, "to_numpy")
        if is_plain_mapping and not argument:
            return np.zeros([len(axis.labels or [0]) for axis in axes])
        try:
            keyed = read_argument(name, argument, states, axes[-1].labels)
            return _scatter(name, keyed, axes, states, 0.0 if is_plain_mapping else fill)
        except UnknownLabelError as error:
            if is_plain_mapping:
                raise
            raise UnknownLabelError(
                f"{error}. It is aligned by label: give the model its labels with states= and "
                f"actions= or, {POSITIONAL_REMEDY}"
            ) from None
    if len(axes) < 2 or not has_length(axes[0], len(argument)):
        return None
    parts = [fit_array(name, part, axes[1:], states, fill) for part in argument]
    return None if any(part is None for part in parts) else np.array(parts)


def describe_shape(argument: Any) -> str:
    if not has_labels(argument):
        return f"the shape {np.shape(argument)}"
    is_pandas_frame = is_pandas(argument) and is_frame(argument)
    columns = f" with the columns {some(argument.columns)}" if is_pandas_frame else ""
    return f"the labels of this {type(argument).__name__}{columns}"


def align_array(name: str, argument: Any, axes: Sequence[Axis], fill: float) -> Floats:
    """An array over `axes`. A label that is absent gets `fill`, or 0 if absent from a mapping."""
    labels = {axis.name: axis.labels for axis in axes if axis.labels is not None}
    states = labels.get("state") or next(iter(labels.values()))
    if (array := fit_array(name, argument, axes, states, fill)) is None:
        lengths = ", ".join("steps" if a.labels is None else str(len(a.labels)) for a in axes)
        raise InputError(
            f"{name} must have the axes [{', '.join(axis.name for axis in axes)}] and the shape "
            f"({lengths}), not {describe_shape(argument)}"
        )
    return array


def align_numbers(name: str, argument: Any, states: Labels) -> Floats:
    """A finite number for each state. A state that a labelled argument omits gets 0."""
    if callable(argument):
        argument = list(map(states.asking(argument), states))
    values = align_array(name, argument, [Axis("state", states)], 0.0).copy()
    if not (is_finite := np.isfinite(values)).all():
        raise InputError(f"{name} is not finite at state {states.text(int(is_finite.argmin()))}")
    return values
