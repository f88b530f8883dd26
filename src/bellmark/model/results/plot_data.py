"""Plain data that results hand to `bellmark.plot`, which imports no result class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.errors import InputError
from bellmark.model.labels.base import Labels


@dataclass(frozen=True)
class PlotData:
    """A result's states, with a number, an interval and the best actions for each."""

    states: Labels
    picture: Any
    values: Floats | None
    title: str
    quantity: str = "value"
    bounds: Floats | None = None
    actions: Callable[[int], list[Any]] | None = None  # the best ones, by state index
    exact: Floats | None = None
    others: Mapping[str, PlotData] = field(default_factory=dict)  # to draw side by side
    scale: Floats | None = None  # other values to take the colour scale from

    def get_colour_values(self) -> Floats:
        return self.get_values() if self.scale is None else self.scale

    def get_values(self) -> Floats:
        return np.full(len(self.states), np.nan) if self.values is None else self.values

    def to_plot_data(self) -> PlotData:
        return self


class MatrixData(NamedTuple):
    """Transition weights from `rows` to `columns`, summed into bins if the states are many."""

    weights: Floats
    rows: Labels
    columns: Labels
    quantity: str


class PathData(NamedTuple):
    """One episode's states, as indices into `states`."""

    states: Labels
    picture: Any
    path: Ints
    title: str


type PlotKind = Literal["curves", "trace"]


@runtime_checkable
class Drawable(Protocol):
    """A model, log, policy, table or result."""

    def to_plot_data(self) -> PlotData: ...


def get_plot_data(result: object, exact: Any = None) -> PlotData:
    """The result's plot data, with the values of `exact` beside it."""
    if not isinstance(result, Drawable):
        raise InputError(f"there is no picture of a {type(result).__name__}")
    data = result.to_plot_data()
    if exact is None:
        return data
    if not hasattr(table := getattr(exact, "v", exact), "in_order_of"):
        raise InputError("exact must be the result of evaluate or solve")
    return replace(data, exact=table.in_order_of(data.states))
