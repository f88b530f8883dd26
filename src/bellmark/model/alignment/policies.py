"""Aligns labelled policies and start distributions."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bellmark.core.arrays import as_floats
from bellmark.core.errors import InputError
from bellmark.core.names import part_order, squeezed
from bellmark.core.text import some
from bellmark.model.alignment.keys import (
    Axis,
    count_components,
    create_duplicate_error,
    get_role,
    locate_keys,
    read_argument,
    require_unique,
)
from bellmark.model.labels.base import Labels
from bellmark.model.labels.keyed import (
    KeyColumn,
    is_frame,
    is_keyed,
    is_pandas,
    join_keys,
    read_keyed,
)


def _to_mapping(name: str, columns: list[KeyColumn], values: Iterable[Any]) -> dict[Any, Any]:
    mapping = {}
    for key, value in zip(join_keys(columns), values, strict=True):
        if key in mapping:
            raise create_duplicate_error(name, key)
        mapping[key] = value
    return mapping


def to_start_mapping(start: Any, state_names: Sequence[str]) -> Any:
    """A labelled start as `{state: probability}`, for states that are yet to be explored."""
    if not is_keyed(start) or (isinstance(start, Mapping) and not hasattr(start, "to_numpy")):
        return start
    keyed = read_keyed("start", start, lambda c: c in state_names or get_role(c, None) == "state")
    if keyed.values.size != len(keyed.values):
        raise InputError("start needs one probability for each state")
    columns = keyed.rows
    if isinstance(labels := columns[0].keys, Labels) and len(labels.names) > 1:
        columns = list(map(KeyColumn, labels.names, zip(*labels, strict=True), strict=True))
    names = [column.name for column in columns if column.name is not None]
    if len(names) > 1 and (order := part_order(state_names, names)) is not None:
        columns = [columns[index] for index in order]
    return _to_mapping("start", columns, keyed.values.ravel().tolist())


def is_labelled_policy(argument: Any) -> bool:
    """Whether it is a Series, or a frame with a column for each action and none named `action`."""
    if not is_frame(argument):
        return is_pandas(argument)
    if is_pandas(argument):
        return "action" not in map(squeezed, [*argument.columns, *argument.index.names])
    return "action" not in map(squeezed, getattr(argument, "column_names", argument.columns))


def _list_answers(
    argument: Any, states: Labels | None, actions: Labels | None
) -> tuple[list[KeyColumn], list[Any], bool]:
    """The state keys, each row's action or `{action: probability}`, and whether rows are pairs."""
    name = "the policy"
    rows, values, header = read_argument(name, argument, states, actions)
    if header is not None:
        keys = join_keys(header)
        if actions is not None:
            if header[0].is_default and len(keys) == len(actions):
                keys = [
                    actions[index] for index in locate_keys(name, header, actions, True).tolist()
                ]
            if all(actions.match(key) < 0 for key in keys):
                raise InputError(
                    f"{name} has no column 'action', and its columns {some(keys)} are not among "
                    f"the actions {some(actions)}"
                )
        to_answer = partial(_to_mapping, name, [KeyColumn(None, keys)])
        probabilities = as_floats(name, values)  # NaN where a pivot had no row
        return rows, list(map(to_answer, np.nan_to_num(probabilities).tolist())), False
    roles = [get_role(column.name, states) for column in rows]
    if "action" in roles:
        level = roles.index("action")
    elif states is not None and len(rows) == count_components(Axis("state", states)) + 1:
        level = len(rows) - 1
    else:
        return rows, values.tolist(), False
    if len(rows) == 1:
        raise InputError(f"{name} is indexed by action only; index it by state")
    _to_mapping(name, rows, values)  # rejects duplicates
    answers = [{a: p} for a, p in zip(rows[level].keys, values.tolist(), strict=True)]
    return rows[:level] + rows[level + 1 :], answers, True


def align_policy(argument: Any, states: Labels, actions: Labels) -> tuple[list[int], list[Any]]:
    """Each row's state index, or -1, and its action or `{action: probability}`."""
    columns, answers, is_by_pair = _list_answers(argument, states, actions)
    indices = locate_keys("the policy", columns, states, allows_extra=True)
    if not is_by_pair:
        require_unique("the policy", columns, indices)
    return indices.tolist(), answers


def to_policy_mapping(argument: Any) -> dict[Any, Any]:
    """A labelled policy as a mapping, for a source whose states are not known beforehand."""
    columns, answers, is_by_pair = _list_answers(argument, None, None)
    if columns[0].is_positional:
        raise InputError("the policy has no column for the state")
    if not is_by_pair:
        return _to_mapping("the policy", columns, answers)
    mapping: dict[Any, Any] = {}
    for state, answer in zip(join_keys(columns), answers, strict=True):
        mapping.setdefault(state, {}).update(answer)
    return mapping
