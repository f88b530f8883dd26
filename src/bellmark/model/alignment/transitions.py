"""Aligns labelled transition matrices, and the arguments that follow their rows."""

import re
from collections.abc import Sequence
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np

from bellmark.core.arrays import Floats, Ints, as_floats
from bellmark.core.errors import InputError
from bellmark.core.text import some
from bellmark.model.alignment.arrays import align_array
from bellmark.model.alignment.keys import (
    POSITIONAL_REMEDY,
    Axis,
    get_role,
    has_labels,
    locate_keys,
    match_keys,
    read_argument,
    require_unique,
)
from bellmark.model.alignment.rewards import align_rewards
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.keyed import (
    Keyed,
    is_default_index,
    is_frame,
    is_pandas,
    join_keys,
    read_index,
    read_keyed,
)
from bellmark.model.labels.kinds import given_labels

_INTEGER = re.compile(r"-?\d+(\.0)?")


def _infer_states(keyed: Keyed, names: Sequence[str], sorts_integers: bool) -> Labels:
    """The labels of a frame's rows, and then those that only its header has."""
    axes = [axis for axis in (keyed.rows, keyed.header) if axis and not axis[0].is_default]
    if not axes:
        return given_labels("state", None, keyed.values.shape[1], names)
    level_names = [column.name for column in axes[0] if column.name is not None]
    if not names and len(level_names) == len(axes[0]) > 1:
        names = level_names
    keys = list(dict.fromkeys(join_keys(axes[0])))
    if len(axes) == 2:
        is_new = match_keys(axes[1], ListLabels("state", keys, names)) < 0
        keys += dict.fromkeys(compress(join_keys(axes[1]), is_new))
    are_integers = all(isinstance(key, Integral) for key in keys)
    if are_integers and (sorted(keys) if sorts_integers else keys) == list(range(len(keys))):
        return given_labels("state", None, len(keys), names)
    return ListLabels("state", keys, names)


def align_transitions(
    name: str,
    argument: Any,
    states: Sequence[Any] | None,
    actions: Sequence[Any] | None,
    state_names: Sequence[str],
    by_step: bool = False,
    sorts_integers: bool = False,
) -> tuple[Floats, Labels]:
    """A labelled `P` as an array, and its states. Without `states`, a square frame gives them."""
    leaf, shape = argument, list[int]()
    while isinstance(leaf, list | tuple):
        shape.append(len(leaf))
        leaf = next(filter(has_labels, leaf))
    labels = None if states is None else given_labels("state", states, len(states), state_names)
    keyed = read_argument(name, leaf, labels)
    if not keyed.values.size:
        raise InputError(f"{name} has no probabilities")
    shape += keyed.values.shape
    is_chain = len(shape) == 2 + by_step
    if not (is_chain or len(shape) == 3 + by_step) or (
        is_chain and keyed.header and len(keyed.rows) > len(keyed.header)
    ):
        raise InputError(
            f"{name} must have the axes [{'step, ' * by_step}state, action, next state], or no "
            "action axis for a chain; read a table with one outcome in each row with MDP.from_table"
        )
    if labels is None and is_chain and keyed.header:
        labels = _infer_states(keyed, state_names, sorts_integers)
    elif labels is None:
        labels = given_labels("state", None, shape[by_step], state_names)
    axes = [Axis("step", None)] * by_step + [Axis("state", labels)]
    if not is_chain:
        width = shape[-2] if actions is None else len(actions)
        axes.append(Axis("action", given_labels("action", actions, width)))
    return align_array(name, argument, [*axes, Axis("next_state", labels)], 0.0), labels


def align_pair_matrix(
    frame: Any, states: Sequence[Any] | None, state_names: Sequence[str]
) -> tuple[Floats, Labels]:
    """A labelled matrix `[row, next state]` as an array, and its states, which it may give."""
    name = "transitions"
    labels = None if states is None else given_labels("state", states, len(states), state_names)
    if not is_frame(frame):
        if not isinstance(frame, list | tuple):
            raise InputError(
                f"{name} must be a matrix [pair, next state], not {type(frame).__name__}"
            )
        labels = labels or given_labels("state", None, len(frame[0]), state_names)
        axes = [Axis("next_state", labels)]
        return np.array([align_array(name, row, axes, 0.0) for row in frame]), labels
    keyed = read_keyed(name, frame, lambda _: False)
    if labels is None:
        labels = _infer_states(keyed._replace(rows=[]), state_names, sorts_integers=True)
    assert keyed.header is not None
    indices = locate_keys(name, keyed.header, labels, allows_extra=False)
    require_unique(name, keyed.header, indices)
    matrix = np.zeros((len(keyed.values), len(labels)))
    matrix[:, indices] = as_floats(name, keyed.values)
    return matrix, labels


def find_row_index(*arguments: Any) -> Any:
    """The index of the first pandas object, which the others' rows follow; or None."""
    return next((argument.index for argument in arguments if is_pandas(argument)), None)


def align_rows(name: str, argument: Any, index: Any) -> Any:
    """A pandas object with its rows in the order of `index`. Anything else is unchanged."""
    if not is_pandas(argument) or argument.index.equals(index):
        return argument
    own = argument.index
    if own.is_unique and index.is_unique and len(own) == len(index) and own.isin(index).all():
        return argument.iloc[own.get_indexer(index)]
    if is_default_index(own) or is_default_index(index):
        return argument
    raise InputError(
        f"{name} has the index {some(own)}, and another argument has {some(index)}; give them the "
        f"same labels or, {POSITIONAL_REMEDY}"
    )


def align_row_rewards(
    name: str, argument: Any, index: Any, labels: tuple[Labels, Labels], codes: tuple[Ints, Ints]
) -> Floats:
    """A reward for each row of `from_pairs`, whose state and action indices are `codes`."""
    if is_pandas(argument) and not is_frame(argument):
        own = argument.index
        is_numeric = own.nlevels == 1 and own.dtype.kind in "iu"
        has_row_numbers = is_numeric and get_role(own.name, labels[0]) is None
        if has_row_numbers and index is None and not own.is_monotonic_increasing:
            raise InputError(
                f"{name} has the index {some(own)}, which can be read as row numbers or ignored; "
                f"pass .sort_index() for row numbers or, {POSITIONAL_REMEDY}"
            )
        if index is not None and (has_row_numbers or own.equals(index)):
            return as_floats(name, align_rows(name, argument, index))
        if has_row_numbers:
            return as_floats(name, argument)
    if not has_labels(argument):
        return as_floats(name, argument)
    rewards = align_rewards(name, argument, *labels)[0]
    if rewards.ndim > 2:
        raise InputError(f"{name} must hold a number for each row, not for each next state")
    return np.broadcast_to(rewards, [len(part) for part in labels])[codes]


def list_row_labels(frame: Any) -> list[str] | None:
    """The labels in the index of a square pandas table, or None if it only numbers the rows."""
    if not (is_pandas(frame) and is_frame(frame)):
        return None
    index = frame.index
    if index.names != [None] or index.dtype.kind not in "iu":
        return list(map(str, index))
    header = ListLabels("state", list(dict.fromkeys(map(str, frame.columns))))
    is_known = match_keys(read_index(index), header) >= 0
    if is_default_index(index) and not is_known.all():
        return None
    for column in (frame.iloc[:, 0], frame.iloc[:, -1]):
        cells = list(map(str, column))
        is_state = _INTEGER.fullmatch(str(column.name)) is not None
        if not is_state and len(set(cells) & set(header)) == len(cells) < len(header):
            return None  # this column has the labels
    if is_known.any() or all(map(_INTEGER.fullmatch, header)):
        locate_keys("the table", read_index(index), header, allows_extra=True)  # if it is ambiguous
        return list(map(str, index))
    if len(header) == len(index) and not index.is_monotonic_increasing:
        raise InputError(
            f"the index {some(index)} does not name the states {some(header)}, and is not in "
            "order; label the rows, or pass .reset_index(drop=True) to read them by position"
        )
    return None
