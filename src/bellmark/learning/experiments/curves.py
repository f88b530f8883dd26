"""Learning curves: the error of repeated runs against the exact values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit
lazy import polars as pl

from bellmark.core.arrays import Floats, Ints
from bellmark.model.results.plot_data import PlotKind
from bellmark.model.results.report import Report


@dataclass(frozen=True, repr=False, eq=False)
class Curves(Report):
    """The root-mean-square error over the states that were visited, as episodes go by.

    A state that has yet to be visited counts at the method's initial value.

    Attributes
    ----------
    method
        What was used to find the values.
    confidence
        The level of the intervals.
    episodes
        The number of episodes at each point.
    errors
        The error, as `[run, point]`.

    Examples
    --------
    >>> curves = bm.estimate(bm.examples.random_walk(), episodes=100, runs=20, seed=0).curves
    >>> bool(curves.error[-1] < curves.error[0])
    True
    """

    method: str
    confidence: float
    episodes: Ints
    errors: Floats

    @property
    def error(self) -> Floats:
        """The mean over runs."""
        return np.asarray(self.errors.mean(axis=0))

    @property
    def band(self) -> tuple[Floats, Floats]:
        """A confidence interval for that mean, at each point."""
        margin = stdtrit(len(self.errors) - 1, (1 + self.confidence) / 2) * compute_run_stderr(
            self.errors
        )
        return self.error - margin, self.error + margin

    def summary(self) -> dict[str, Any]:
        """The method, the runs and the final error."""
        return {
            "method": self.method,
            "runs": len(self.errors),
            "final_error": float(self.error[-1]),
        }

    def to_frame(self) -> pl.DataFrame:
        """A row for each point."""
        return pl.DataFrame(
            {
                "episodes": self.episodes,
                "error": self.error,
                "low": self.band[0],
                "high": self.band[1],
            }
        )

    @property
    def plot_kind(self) -> PlotKind | None:
        """For bellmark's own use: the default plot, if it is not one of values by state."""
        return "curves"


@np.errstate(all="ignore")
def compute_run_mean(samples: Floats) -> Floats:
    return np.asarray(np.nansum(samples, axis=0) / (~np.isnan(samples)).sum(axis=0))


@np.errstate(all="ignore")
def compute_run_stderr(samples: Floats) -> Floats:
    return np.sqrt(
        compute_run_mean((samples - compute_run_mean(samples)) ** 2)
        / ((~np.isnan(samples)).sum(axis=0) - 1)
    )
