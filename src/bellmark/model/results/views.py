"""Read-only tables that look results up by label: `v[state]` and `q[state, action]`."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, islice
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core.errors import UnknownLabelError
from bellmark.core.text import cell_text, label_text
from bellmark.model.labels.base import Labels
from bellmark.model.layout import Layout
from bellmark.model.results.plot_data import PlotData


def labelled_frame(labels: pl.DataFrame, columns: Mapping[str, Any]) -> pl.DataFrame:
    """Label columns, then result columns. A label column gives way if both have one name."""
    series = [pl.Series(name, values) for name, values in columns.items()]
    keys = [key.alias(f"state_{key.name}") if key.name in columns else key for key in labels]
    return pl.DataFrame(keys + series)


def preview(table: Mapping[Any, Any], keys: Iterable[Any]) -> str:
    shown = [f"{label_text(key)}: {cell_text(table[key])}" for key in islice(keys, 6)]
    return "{" + ", ".join(shown + ["..."] * (len(table) > 6)) + "}"


class _Table(Mapping[Any, Any]):
    def __init__(self, values: Any, name: str) -> None:
        self._values = values
        self.name = name

    def _entry(self, position: int) -> Any:
        values = self._values
        return values.item(position) if values.ndim == 1 else tuple(values[position].tolist())

    def _columns(self) -> dict[str, Any]:
        if self._values.ndim == 1:
            return {self.name: self._values}
        return {"low": self._values[:, 0], "high": self._values[:, 1]}

    def to_numpy(self) -> Any:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.to_numpy(), dtype)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        is_empty = np.isnan(self._values.reshape(len(self), -1)[:, 0])
        known, unknown = compress(self, ~is_empty), compress(self, is_empty)
        return preview(self, chain(known, unknown))


class StateTable(_Table):
    """A read-only mapping from each state to a number or an interval.

    Attributes
    ----------
    states
        The states, in the order of every array.
    name
        What the numbers are.

    Examples
    --------
    >>> v = bm.evaluate(bm.examples.random_walk()).v
    >>> round(v[3], 6), v.to_numpy().shape
    (0.5, (7,))
    """

    def __init__(self, states: Labels, values: Any, name: str = "value") -> None:
        super().__init__(values, name)
        self.states = states

    def __getitem__(self, state: Any) -> Any:
        return self._entry(self.states.index(state))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.states)

    def to_numpy(self) -> Any:
        """A copy, in state order."""
        return self._values.copy()

    def in_order_of(self, states: Labels) -> Any:
        """The numbers in the order of another model's states.

        Parameters
        ----------
        states
            The `states` of a model, a log or a result.

        Returns
        -------
        numpy.ndarray
            The numbers, with NaN for states that are not here.
        """
        return np.append(self._values, np.nan)[self.states.positions_of(states)]

    def to_frame(self) -> pl.DataFrame:
        """One row for each state."""
        return labelled_frame(self.states.frame(), self._columns())

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        return PlotData(self.states, None, self.to_numpy() * 1.0, "", self.name)


class StepTable:
    """A read-only table by step and state: `table[step, state]`, or `table[step]` for all states.

    Parameters
    ----------
    states
        The states.
    values
        An array, [step, state].
    name
        What the numbers are.

    Attributes
    ----------
    states
        The states, in the order of every array.
    name
        What the numbers are.

    Raises
    ------
    UnknownLabelError
        If there is no such state or action.

    Examples
    --------
    >>> bm.analyze(bm.examples.random_walk(), horizon=2).distribution[2, 3]
    0.5
    """

    def __init__(self, states: Labels, values: Any, name: str = "probability") -> None:
        self.states = states
        self.name = name
        self._values = values

    def __getitem__(self, key: Any) -> Any:
        step, *state = key if isinstance(key, tuple) else (key,)
        if not (isinstance(step, int | np.integer) and -len(self) <= step < len(self)):
            raise UnknownLabelError(f"the steps are 0 to {len(self) - 1}, not {step!r}")
        table = StateTable(self.states, self._values[step], self.name)
        return table[state[0] if len(state) == 1 else tuple(state)] if state else table

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[StateTable]:
        return (self[step] for step in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.to_numpy(), dtype)

    def __repr__(self) -> str:
        return f"<StepTable: steps 0 to {len(self) - 1}, states {len(self.states):,}>"

    def to_numpy(self) -> Any:
        """A copy, as [step, state]."""
        return self._values.copy()

    def to_frame(self) -> pl.DataFrame:
        """One row for each step and state."""
        step, state = np.divmod(np.arange(self._values.size), len(self.states))
        return labelled_frame(
            self.states.rows(state), {"step": step, self.name: self._values.ravel()}
        )


class PairTable(_Table):
    """A read-only mapping from each state and action to a number or an interval.

    Attributes
    ----------
    name
        What the numbers are.

    Examples
    --------
    >>> q = bm.solve(bm.examples.gridworld(), discount=0.9).q
    >>> round(q[(0, 0), "east"], 4), q.to_numpy().shape
    (21.9775, (25, 4))
    """

    def __init__(self, layout: Layout, values: Any, name: str = "value") -> None:
        super().__init__(values, name)
        self.layout = layout

    def __getitem__(self, key: Any) -> Any:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise UnknownLabelError(f"look up [state, action], not {key!r}")
        return self._entry(self.layout.pair(*key))

    def __iter__(self) -> Iterator[Any]:
        for position, state in enumerate(self.layout.states):
            for pair in self.layout.pairs_in(position):
                yield state, self.layout.action_label(pair)

    def in_layout(self, layout: Layout) -> Any:
        """For bellmark's own use: the numbers of another layout's pairs; NaN if not here."""
        if layout is self.layout:
            return self._values
        mine = self.layout
        states = mine.states.positions_of(layout.states)[layout.pair_state]
        actions = mine.actions.positions_of(layout.actions)[layout.pair_action]
        return np.append(self._values, np.nan)[mine.pairs_of(states, actions)]

    def to_numpy(self) -> Any:
        """[state, action], with NaN where a state lacks the action."""
        tables = [self.layout.dense(column, np.nan) for column in self._columns().values()]
        return tables[0] if len(tables) == 1 else np.stack(tables, axis=-1)

    def to_frame(self) -> pl.DataFrame:
        """One row for each pair."""
        return pair_frame(self.layout, np.arange(len(self)), self._columns())


def pair_frame(layout: Layout, pairs: Any, columns: Mapping[str, Any]) -> pl.DataFrame:
    labels = layout.states.rows(layout.pair_state[pairs])
    return labelled_frame(labels, {"action": layout.action_column(pairs), **columns})
