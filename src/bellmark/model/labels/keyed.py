"""Extracts the keys and values of pandas and Polars objects, mappings and result tables.

Objects are recognised by their attributes, so that neither library is imported for a NumPy input.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.model.labels.base import Labels


class KeyColumn(NamedTuple):
    """One level of an index, or one column of labels."""

    name: str | None
    keys: Sequence[Any]  # a range if the object has no labels on this axis
    is_default: bool = False  # whether the keys are 0, 1, 2... because the caller gave none
    codes: Ints | None = None  # if `keys` is a `Labels`: each row's index in it

    @property
    def is_positional(self) -> bool:
        return isinstance(self.keys, range)


class Keyed(NamedTuple):
    """`values[row]`, or `values[row, column]` if there is a header."""

    rows: list[KeyColumn]
    values: Any
    header: list[KeyColumn] | None = None


def is_pandas(argument: Any) -> bool:
    return hasattr(argument, "iloc")


def is_frame(argument: Any) -> bool:
    """Whether it is a pandas, Polars or Arrow table."""
    if is_pandas(argument):
        return bool(argument.ndim == 2)
    return hasattr(argument, "get_column") or hasattr(argument, "column_names")


def is_keyed(argument: Any) -> bool:
    if isinstance(argument, Mapping) or is_pandas(argument) or is_frame(argument):
        return True
    return _has_states(argument) or getattr(argument, "nlevels", 1) > 1


def _has_states(argument: Any) -> bool:
    return isinstance(getattr(argument, "states", None), Labels) and hasattr(argument, "to_numpy")


def is_default_index(index: Any) -> bool:
    is_range = type(index).__name__ == "RangeIndex"
    return is_range and (index.start, index.step, index.name) == (0, 1, None)


def read_index(index: Any) -> list[KeyColumn]:
    """The levels of a pandas index."""
    is_default = is_default_index(index)
    return [
        KeyColumn(
            name if isinstance(name, str) else None,
            index.get_level_values(level).tolist(),
            is_default,
        )
        for level, name in enumerate(index.names)
    ]


def join_keys(columns: Sequence[KeyColumn]) -> Sequence[Any]:
    """Each row's key, which is a tuple if there are several columns."""
    keys = [c.keys if c.codes is None else [c.keys[i] for i in c.codes.tolist()] for c in columns]
    return keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))


def read_keyed(name: str, argument: Any, is_key: Callable[[str], bool]) -> Keyed:
    """`is_key` tells by its name whether a frame's column holds labels."""
    if is_frame(argument):
        read_frame = _read_pandas if is_pandas(argument) else _read_polars
        return read_frame(argument, is_key)
    if is_pandas(argument):
        return Keyed(read_index(argument.index), argument.to_numpy())
    if hasattr(argument, "nlevels"):
        return Keyed(read_index(argument), np.empty((len(argument), 0)), [])
    if hasattr(argument, "in_layout"):  # a PairTable
        layout = argument.layout
        rows = [
            KeyColumn("state", layout.states, codes=layout.pair_state),
            KeyColumn("action", layout.actions, codes=layout.pair_action),
        ]
        return Keyed(rows, argument.in_layout(layout))
    if not _has_states(argument):
        return _read_mapping(name, argument)
    values, states = argument.to_numpy(), [KeyColumn("state", argument.states)]
    if isinstance(argument, Mapping) or values.ndim == 1:  # a StateTable or a StateSet
        return Keyed(states, values)
    return Keyed([KeyColumn("step", range(len(values)), True)], values, states)


def _read_mapping(name: str, mapping: Mapping[Any, Any]) -> Keyed:
    """Each level of nested mappings becomes a key column."""
    columns, values = [list(mapping)], list(mapping.values())
    while values and all(isinstance(value, Mapping) for value in values):
        counts = list(map(len, values))
        columns = [
            [key for key, count in zip(column, counts, strict=True) for _ in range(count)]
            for column in columns
        ]
        columns.append([key for inner in values for key in inner])
        values = [value for inner in values for value in inner.values()]
    if any(np.ndim(value) for value in values if not isinstance(value, float | int)):
        raise InputError(f"{name} needs one number for each key of a mapping")
    return Keyed([KeyColumn(None, column) for column in columns], np.array(values))


def _read_pandas(frame: Any, is_key: Callable[[str], bool]) -> Keyed:
    is_label = np.array([isinstance(name, str) and is_key(name) for name in frame.columns], bool)
    rows = read_index(frame.index)
    if rows[0].is_default and not is_label.any() and frame.size:
        is_label[0] = isinstance(frame.iat[0, 0], str)
    columns = [
        KeyColumn(str(frame.columns[index]), frame.iloc[:, index].tolist())
        for index in np.flatnonzero(is_label)
    ]
    has_only_actions = [column.name for column in columns] == ["action"]
    if columns and not (has_only_actions and not rows[0].is_default):
        rows = [level for level in rows if level.name is not None and is_key(level.name)]
    values = frame.iloc[:, ~is_label] if columns else frame
    return Keyed(rows + columns, values.to_numpy(), read_index(values.columns))


def _read_polars(table: Any, is_key: Callable[[str], bool]) -> Keyed:
    frame = pl.DataFrame(table)
    names = [name for name in frame.columns if is_key(name)]
    if not names and frame.width and frame.dtypes[0] in (pl.String, pl.Categorical, pl.Enum):
        names = frame.columns[:1]
    rows = [KeyColumn(name, frame[name].to_list()) for name in names]
    header = [name for name in frame.columns if name not in names]
    is_default = header == [f"column_{index}" for index in range(len(header))]
    return Keyed(
        rows or [KeyColumn(None, range(frame.height), True)],
        frame[header].to_numpy() if header else np.empty((frame.height, 0)),
        [KeyColumn(None, range(len(header)) if is_default else header, is_default)],
    )
