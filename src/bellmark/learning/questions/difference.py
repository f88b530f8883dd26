"""How much better one thing is than another, with an interval."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.core.intervals import compute_intervals, subtract_estimates
from bellmark.learning.prediction.result import Estimate, get_cells, source_of
from bellmark.learning.questions.pairing import pair_estimates
from bellmark.model.labels.base import Labels
from bellmark.model.results.plot_data import PlotData
from bellmark.model.results.report import Report
from bellmark.model.results.views import StateTable, labelled_frame
from bellmark.model.types import Label


class Difference(Report):
    """The result of `difference` and `removal_effects`. Index it by state.

    Attributes
    ----------
    states
        The states, in the order of every array.
    method
        What the numbers are.
    confidence
        The level of the intervals.
    notes
        What was assumed or left out, in sentences.

    Examples
    --------
    >>> log = bm.simulate(bm.examples.blackjack(), "uniform", episodes=20_000, seed=0)
    >>> gain = bm.difference(bm.estimate(log, "stick-20"), bm.estimate(log))
    >>> gain.method
    'paired difference'
    """

    def __init__(
        self,
        states: Labels,
        values: Floats,
        bounds: Callable[[], Floats],
        method: str,
        confidence: float,
        notes: tuple[str, ...] = (),
    ) -> None:
        self.states = states
        self.method = method
        self.confidence = confidence
        self.notes = notes
        self._values = values  # the start last
        self._find_bounds: Callable[[], Floats] | None = bounds

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bounds": self._bounds, "_find_bounds": None}

    def __getitem__(self, state: Label) -> float:
        return float(self.v[state])

    @cached_property
    def _bounds(self) -> Floats:
        assert self._find_bounds is not None
        return self._find_bounds()

    @cached_property
    def v(self) -> StateTable:
        """The difference in each state."""
        return StateTable(self.states, self._values[:-1])

    @cached_property
    def interval(self) -> StateTable:
        """Its confidence interval, as (low, high)."""
        return StateTable(self.states, self._bounds[:-1], "interval")

    @property
    def start_value(self) -> float:
        """The difference for a whole episode; NaN for removal effects."""
        return float(self._values[-1])

    @property
    def start_interval(self) -> tuple[float, float]:
        """The confidence interval of `start_value`."""
        low, high = self._bounds[-1].tolist()
        return low, high

    def summary(self) -> dict[str, Any]:
        """The method, and the difference at the start."""
        has_start = not np.isnan(self.start_value)
        return {
            "method": self.method,
            "start_value": self.start_value if has_start else None,
            "start_interval": self.start_interval if has_start else None,
            "confidence": self.confidence,
        }

    def to_frame(self) -> pl.DataFrame:
        """A row for each state: the difference and its interval."""
        low, high = self._bounds[:-1].T
        return labelled_frame(
            self.states.frame(), {"value": self._values[:-1], "low": low, "high": high}
        )

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        quantity = "share lost without it" if "removal" in self.method else "difference"
        title = self.method.capitalize()
        return PlotData(
            self.states, None, self.v.to_numpy(), title, quantity, self.interval.to_numpy()
        )


def difference(a: Estimate, b: Estimate) -> Difference:
    """One estimate less another, with confidence intervals.

    Estimates that share episodes, clusters or a seed are paired, so that the sampling error which
    they share cancels. Any others are taken to be independent.

    Parameters
    ----------
    a
        An estimate.
    b
        The one to take from it.

    Returns
    -------
    Difference
        By state of `a`, and for the start.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> log = bm.simulate(bm.examples.blackjack(), "uniform", episodes=20_000, seed=0)
    >>> gain = bm.difference(bm.estimate(log, "stick-20"), bm.estimate(log))
    >>> gain.method
    'paired difference'
    """
    if not (isinstance(a, Estimate) and isinstance(b, Estimate)):
        raise InputError("difference takes two results of estimate")
    if a.confidence != b.confidence:
        raise InputError(f"the confidences differ: {a.confidence} and {b.confidence}")
    indices = [
        np.append(source_of(x).states.positions_of(a.states), len(get_cells(x).value) - 1)
        for x in (a, b)
    ]
    cells = get_cells(a), get_cells(b)
    own, other = (
        np.where(index < 0, np.nan, x.value[index]) for x, index in zip(cells, indices, strict=True)
    )
    pairing, is_paired, notes = pair_estimates(a, b, indices)
    uncertainty = subtract_estimates(
        cells[0].select_uncertainty(indices[0]), cells[1].select_uncertainty(indices[1]), pairing
    )
    method = "paired difference" if is_paired else "difference of independent estimates"
    return Difference(
        a.states,
        own - other,
        compute_intervals(uncertainty, a.confidence).copy,
        method,
        a.confidence,
        notes,
    )
