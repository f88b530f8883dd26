"""Labels <-> integers, with no Python object per label unless the user supplied one."""

import unicodedata
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, permutations
from operator import itemgetter
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError, UnknownLabelError
from bellmark.core.names import are_numbered, part_order, squeezed
from bellmark.core.text import label_text, some
lazy from bellmark.model.labels.matching import joined_positions

_MATCHED_ONE_BY_ONE = 5000
_MOST_UNNAMED_PARTS = 4  # whose every order is tried before their own is trusted


class Labels(Sequence[Any]):
    """The states or the actions, as a read-only sequence in the order of every array.

    Attributes
    ----------
    kind
        "state" or "action".
    names
        A name for each part of a tuple.

    Examples
    --------
    >>> states = bm.examples.gridworld().states
    >>> states[7], states.index((1, 2)), states.names
    ((1, 2), 7, ('row', 'column'))
    """

    kind: str
    names: tuple[str, ...]
    is_tabular = False  # whether a tuple's order is only that of some table's columns

    @abstractmethod
    def label(self, position: int) -> Any:
        """The label at a position."""

    @abstractmethod
    def frame(self) -> pl.DataFrame:
        """One column for each name."""

    def rows(self, positions: Ints) -> pl.DataFrame:
        """The rows of `frame` at some positions."""
        return self.frame()[positions]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return dict(zip(self, range(len(self)), strict=True))

    @cached_property
    def _positions_by_text(self) -> dict[Any, int]:
        positions: dict[Any, int] = {}
        for position, label in enumerate(self):
            for text in {_as_text(label), str(label)}:
                positions[text] = -1 if text in positions else position
        return positions

    def find(self, label: Any) -> int:
        """The position of a label, or -1."""
        try:
            return self._positions.get(label, -1)
        except TypeError:  # not hashable, so not a label
            return -1

    def match(self, label: Any) -> int:
        """Like `find`, but 3 and "3" are one label, as they must be between a file and a model."""
        position = self.find(label)
        return position if position >= 0 else self._positions_by_text.get(_as_text(label), -1)

    def positions_of(self, other: Labels) -> Ints:
        """Where each of the other labels stands among these, or -1. Parts match by name."""
        names = other.names
        if len(names) != len(self.names) or len(names) < 2 or names == self.names:
            return self._positions_as_given(other)
        if (order := part_order(self.names, names)) is not None:
            return self._positions_as_given(other.reordered(order))
        if are_numbered(names) or (are_numbered(self.names) and not other.is_tabular):
            return self._positions_as_given(other)  # plain tuples, whose order is their meaning
        return self._positions_despite_names(other)

    def _positions_despite_names(self, other: Labels) -> Ints:
        """The given order, if the labels fit in it and in no other."""
        positions = self._positions_as_given(other)
        places = tuple(range(len(self.names)))
        matched = np.count_nonzero(positions >= 0)
        clashes = any(
            squeezed(self.names[i]) == squeezed(other.names[j]) for i, j in permutations(places, 2)
        )
        rivals = (other.reordered(order) for order in islice(permutations(places), 1, None))
        if (
            clashes
            or len(places) > _MOST_UNNAMED_PARTS
            or matched < min(len(self), len(other))
            or any(np.count_nonzero(self._positions_as_given(r) >= 0) >= matched for r in rivals)
        ):
            raise InputError(
                f"cannot tell which of the parts {some(other.names, 20)} is which of the source's "
                f"{some(self.names, 20)}; give the columns those names"
            )
        return positions

    def reordered(self, order: Sequence[int]) -> Labels:
        """With the parts of each tuple in another order."""
        if list(order) == sorted(order):
            return self
        names = [self.names[place] for place in order]
        return ListLabels(self.kind, list(map(itemgetter(*order), self)), names)

    def positions_of_keys(self, table: Mapping[Any, Any]) -> list[int]:
        """Where each key stands, or -1. A result's table and named tuples match by name."""
        if isinstance(labels := getattr(table, "states", None), Labels):
            return list(self.positions_of(labels))
        if hasattr(next(iter(table), None), "_fields"):
            return list(self.positions_of(ListLabels(self.kind, list(table))))
        return [self.match(label) for label in table]

    def asking(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A user's function, made safe to call on these labels."""
        return function

    def _positions_as_given(self, other: Labels) -> Ints:
        if other is self or (type(other) is type(self) and other == self):
            return np.arange(len(self), dtype=np.int32)
        is_large = len(other) > _MATCHED_ONE_BY_ONE
        if is_large and (positions := joined_positions(self.frame(), other.frame())) is not None:
            return positions
        return np.fromiter(map(self.match, other), np.int32, len(other))

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        if (position := (self.match if self.is_tabular else self.find)(value)) < 0:
            raise self.unknown(value)
        return position

    def unknown(self, label: Any) -> UnknownLabelError:
        """The error to raise for a label that is not here."""
        examples = ", ".join(map(repr, self[:4])) + ", ..." * (len(self) > 4)
        return UnknownLabelError(
            f"there is no {self.kind} {label!r}; the {self.kind}s are {examples}"
        )

    def text(self, position: int) -> str:
        """The label at a position, as messages write it."""
        return label_text(self.label(int(position)))

    def __getitem__(self, position: Any) -> Any:
        chosen = range(len(self))[position]
        return [self.label(i) for i in chosen] if isinstance(chosen, range) else self.label(chosen)

    def __contains__(self, label: object) -> bool:
        return self.find(label) >= 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or len(self) != len(other):
            return False
        return all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"<{len(self):,} {self.kind}s: {some(self[:7])}>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in vars(self).items()
            if not key.startswith(("_positions", "_columns"))
        }


def _as_text(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_as_text, label)) if len(label) != 1 else _as_text(label[0])
    if isinstance(label, bool | np.bool_) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    text = unicodedata.normalize("NFC", str(label)).strip()
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def part_names(kind: str, parts: int) -> tuple[str, ...]:
    return tuple(f"{kind}_{part}" for part in range(parts))


class ListLabels(Labels):
    """Any hashable objects. Tuples of one length are split into columns, if they are states."""

    def __init__(self, kind: str, labels: Sequence[Any], names: Sequence[str] = ()) -> None:
        self.kind = kind
        self._labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        try:
            if len(self._positions) < len(self._labels):
                repeated = next(x for i, x in enumerate(self._labels) if self._positions[x] != i)
                raise InputError(f"the {kind} {label_text(repeated)} is listed twice")
        except TypeError as error:
            raise InputError(f"each {kind} must be hashable, like a tuple: {error}") from error
        lengths = {len(label) if isinstance(label, tuple) else 0 for label in self._labels}
        parts = lengths.pop() if len(lengths) == 1 and kind == "state" else 0
        if names and len(set(names)) != max(parts, 1):
            raise InputError(f"the names {some(names)} do not fit {kind}s like {self.text(0)}")
        self._is_split = parts > 1
        fields = getattr(self._labels[0], "_fields", ()) if self._is_split else ()
        self.names = tuple(names or fields) or (part_names(kind, parts) if parts > 1 else (kind,))

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels)

    def label(self, position: int) -> Any:
        return self._labels[position]

    def frame(self) -> pl.DataFrame:
        return self._columns.clone()

    @cached_property
    def _columns(self) -> pl.DataFrame:
        parts = (list(map(itemgetter(place), self._labels)) for place in range(len(self.names)))
        columns = parts if self._is_split else [self._labels]
        return pl.DataFrame([_series(*named) for named in zip(self.names, columns, strict=True)])


def _series(name: str, values: Sequence[Any]) -> pl.Series:
    kinds = set(map(type, values))
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        array = np.array(values)
        if array.dtype != object and array.tolist() == list(values):
            return pl.Series(name, array)
    text = list(map(str, values))
    if len(set(text)) < len(set(values)):  # 1 and "1" must not become one label
        text = list(map(repr, values))
    return pl.Series(name, text, pl.String)
