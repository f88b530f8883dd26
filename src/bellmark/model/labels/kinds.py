"""Labels held as ranges of integers, as Python objects, or as the rows of a data frame."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core import checks, limits
from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.model.labels.base import Labels, ListLabels, part_names
from bellmark.model.labels.numerals import NUMERAL, taking_numerals


class GridLabels(Labels):
    """Every combination of some ranges of integers; plain integers if `is_tuple` is false."""

    def __init__(
        self, kind: str, axes: Sequence[range], is_tuple: bool, names: Sequence[str] = ()
    ) -> None:
        self.kind = kind
        self.axes = tuple(axes)
        self.is_tuple = is_tuple
        self.names = tuple(names) or (part_names(kind, len(axes)) if is_tuple else (kind,))
        self._size = math.prod(map(len, axes))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return product(*self.axes) if self.is_tuple else iter(self.axes[0])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, GridLabels):
            return (self.axes, self.is_tuple) == (other.axes, other.is_tuple)
        return super().__eq__(other)

    def label(self, position: int) -> Any:
        parts = []
        for axis in reversed(self.axes):
            position, digit = divmod(position, len(axis))
            parts.append(axis[digit])
        return tuple(reversed(parts)) if self.is_tuple else parts[0]

    def find(self, label: Any) -> int:
        parts = label if self.is_tuple else (label,)
        if not isinstance(parts, tuple) or len(parts) != len(self.axes):
            return -1
        position = 0
        for part, axis in zip(parts, self.axes, strict=True):
            if type(part) is not int:
                if not isinstance(part, Real | np.bool_) or not float(part).is_integer():
                    return -1
                part = int(float(part))
            if part not in axis:
                return -1
            position = position * len(axis) + part - axis.start
        return position

    def frame(self) -> pl.DataFrame:
        return self.rows(np.arange(len(self)))

    def rows(self, positions: Ints) -> pl.DataFrame:
        digits = np.unravel_index(positions, [len(axis) for axis in self.axes])
        parts = [digit + axis.start for digit, axis in zip(digits, self.axes, strict=True)]
        return pl.DataFrame(dict(zip(self.names, parts, strict=True)))


class Grid(GridLabels):
    """Every tuple of some whole numbers, as the states of `MDP.from_function`.

    Parameters
    ----------
    parts
        For each part of a state, `name=size` or `name=range(low, high)`.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> list(bm.Grid(stock=2, day=range(1, 3)))
    [(0, 1), (0, 2), (1, 1), (1, 2)]
    """

    def __init__(self, **parts: int | range) -> None:
        axes = [
            part if isinstance(part, range) else range(checks.count(name, part))
            for name, part in parts.items()
        ]
        if not axes or any(axis.step != 1 or axis.start >= axis.stop for axis in axes):
            raise InputError("a Grid needs name=size, or name=range(low, high), for each part")
        limits.require_within(math.prod(a.stop - a.start for a in axes), limits.STATES, "states")
        super().__init__("state", axes, True, tuple(parts))


def numbered(kind: str, size: int) -> GridLabels:
    return GridLabels(kind, (range(size),), False)


class FrameLabels(Labels):
    """The rows of a data frame: tuples if it has several columns."""

    is_tabular = True

    def __init__(self, kind: str, frame: pl.DataFrame) -> None:
        short = [name.removeprefix("state_") for name in frame.columns]
        if frame.width > 1 and len(set(short)) == frame.width and not short[0].isdigit():
            frame = frame.rename(dict(zip(frame.columns, short, strict=True)))
        self.kind = kind
        self._frame = frame
        self.names = tuple(frame.columns)

    def __len__(self) -> int:
        return self._frame.height

    def __iter__(self) -> Iterator[Any]:
        return (
            self._frame.iter_rows() if self._frame.width > 1 else iter(self._frame[:, 0].to_list())
        )

    def label(self, position: int) -> Any:
        row = self._frame.row(position)
        return row if len(row) > 1 else row[0]

    def frame(self) -> pl.DataFrame:
        return self._frame.clone()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, FrameLabels) and self._frame.schema == other._frame.schema:
            return self._frame.equals(other._frame)
        return super().__eq__(other)

    def reordered(self, order: Sequence[int]) -> Labels:
        return FrameLabels(self.kind, self._frame[:, list(order)])

    def asking(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        texts = (column for column in self._frame if column.dtype == pl.String)
        has_numerals = any(column.str.contains(NUMERAL).any() for column in texts)
        return taking_numerals(function) if has_numerals else function


def given_labels(
    kind: str, labels: Sequence[Any] | None, size: int, names: Sequence[str] = ()
) -> Labels:
    if labels is None:
        return GridLabels(kind, (range(size),), False, names[:1])
    if len(labels) != size:
        raise InputError(f"there are {len(labels)} {kind} labels for {size} {kind}s")
    if isinstance(labels, Labels) and labels.kind == kind and tuple(names) in ((), labels.names):
        return labels
    level_names = getattr(labels, "names", ()) if getattr(labels, "nlevels", 1) > 1 else ()
    if kind == "state" and not names and all(isinstance(name, str) for name in level_names):
        names = level_names  # of a pandas MultiIndex
    return ListLabels(kind, labels, names)


def columns_at(labels: Labels, positions: Ints, prefix: str) -> list[pl.Series]:
    """Labels as the readers expect them: `state`, or `state_row` and `state_column`; null for -1.

    An action always takes one column.
    """
    if labels.kind == "action" and len(labels.names) > 1:
        labels = ListLabels("action", labels)
    frame = labels.rows(positions.clip(0))
    names = [prefix]
    if (positions < 0).any():
        frame = frame.select(pl.when(pl.Series(positions >= 0)).then(pl.all()).name.keep())
    if frame.width > 1:
        names = [f"{prefix}_{name.removeprefix('state_')}" for name in frame.columns]
    return [column.alias(name) for column, name in zip(frame, names, strict=True)]
