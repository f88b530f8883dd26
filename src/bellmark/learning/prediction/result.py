"""The result of `estimate`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError, UnknownLabelError
from bellmark.core.text import counted, some
from bellmark.experience.episodes import load_table
from bellmark.experience.fitting import fitted_model
from bellmark.experience.logs.source import LogSource
from bellmark.experience.steps import EVERY_STEP, Source
from bellmark.learning.inference.cells import PAIRS_END, Cells
from bellmark.learning.inference.finalization import finalize_cells
from bellmark.learning.snapshots import Snapshot
from bellmark.model.labels.base import Labels
from bellmark.model.mdp import MDP
from bellmark.model.results.plot_data import PlotData, PlotKind
from bellmark.model.results.report import Animation, Report, animated
from bellmark.model.results.views import PairTable, StateTable, labelled_frame, pair_frame
from bellmark.model.types import Label, Path
lazy from bellmark.learning.experiments.curves import Curves
lazy from bellmark.learning.questions.value_added import compute_value_added


def _counts(visits: Any) -> Any:
    return visits.astype(np.int64) if (visits == visits.round()).all() else visits


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Report):
    """The result of `estimate`. A state that was never visited is NaN, as is an invalid interval.

    Attributes
    ----------
    method
        What was used to find the values.
    discount
        The discount of the values.
    confidence
        The level of the intervals.
    episodes
        How many episodes were used.
    steps
        How many steps those had.
    cut
        How many episodes were cut rather than ended.
    seed
        The seed of the simulation, which is drawn if none is given.
    notes
        What was assumed or left out, in sentences.
    effective_sample_size
        For another policy than the log's, how many of its own episodes the log is worth.
    unsupported
        For another policy than the log's, its chance of a step that the log cannot speak for.
    curves
        With `runs`, the learning curves.
    snapshots
        With `snapshots`, the tables along the way.
    score
        On an environment with a time limit, the mean total reward within that limit.
    score_interval
        Its confidence interval.
    segments
        With `by`, each segment's estimate, which `estimate[segment]` gives too.

    Examples
    --------
    >>> found = bm.estimate(bm.examples.random_walk(), seed=0)
    >>> round(found.v[3], 1), found.to_frame().columns
    (0.5, ['state', 'value', 'stderr', 'low', 'high', 'visits'])
    """

    method: str
    discount: float
    confidence: float
    episodes: int
    steps: int
    cut: int
    seed: int | None
    notes: tuple[str, ...] = field()
    _source: Source = field()
    _cells: Cells = field()
    _pair_cells: Callable[[], Cells] = field()
    effective_sample_size: float | None = None
    unsupported: float | None = None
    curves: Curves | None = None
    snapshots: tuple[Snapshot, ...] = ()
    score: float | None = None
    score_interval: tuple[float, float] | None = None
    segments: Mapping[Any, Estimate] = field(default_factory=dict)
    _segment_names: tuple[str, ...] = ()
    _about: str | None = None  # what the values are, if not plain returns
    _stretch: int = (
        EVERY_STEP  # the length of the parts of an episode that are taken as independent
    )
    _is_own_policy: bool = False  # whether the values are a log's own, with no horizon or memory
    _all_states: tuple[Labels, Ints] | None = (
        None  # of a segment's log, with the indices of its own
    )

    def __getitem__(self, segment: Label) -> Estimate:
        if segment not in self.segments and str(segment) not in self.segments:
            raise UnknownLabelError(
                f"there is no segment {segment!r}; by= made {some(self.segments, 20) or 'none'}"
            )
        return self.segments[segment if segment in self.segments else str(segment)]

    def value_added(self, by: str | Sequence[str]) -> pl.DataFrame:
        """What rows added, reward + discount * v(next state) - v(state), summed by other columns.

        The intervals allow for sampling error in each group's rows, and in the values.

        Parameters
        ----------
        by
            One or more columns of the log's table.

        Returns
        -------
        polars.DataFrame
            A row for each group, the best first. `unvalued` counts the rows that were left out
            because a state has no value. Rows with a blank label form a group of their own.

        Raises
        ------
        InputError
            If the estimate is not of a log's own values.
        """
        if not (self._is_own_policy and isinstance(self._source, LogSource)):
            raise InputError(
                "value_added needs the values of a log's own policy, with no horizon= or memory="
            )
        return compute_value_added(
            load_table(self._source), self._cells, self.discount, self._stretch, by
        )

    def animate(self, path: Path | None = None, *, fps: float = 4.0) -> Animation:
        """Play the snapshots, on one scale of colours.

        Parameters
        ----------
        path
            Also write them to this GIF.
        fps
            Frames a second.

        Returns
        -------
        Animation
            The film, which a notebook plays.

        Raises
        ------
        InputError
            If the result was made without `snapshots`.
        """
        return animated(self, path, fps)

    def __getstate__(self) -> dict[str, Any]:
        """The way to the action values cannot be pickled, so take it now."""
        pairs = {}
        with suppress(InputError):
            pairs = {"_pairs": self._pairs}
        return vars(self) | pairs | {"_pair_cells": None}

    @property
    def states(self) -> Labels:
        """The states, in the order of every array."""
        return self._source.states if self._all_states is None else self._all_states[0]

    def _by_state(self, values: Any, name: str, absent: float = np.nan) -> StateTable:
        values = values[: len(self._source.states)].copy()
        if self._all_states is not None:
            own, values = (
                values,
                np.full((len(self.states), *values.shape[1:]), absent, values.dtype),
            )
            values[self._all_states[1]] = own
        return StateTable(self.states, values, name)

    @cached_property
    def v(self) -> StateTable:
        """Each state's value."""
        return self._by_state(self._cells.value, "value")

    @cached_property
    def stderr(self) -> StateTable:
        """Each value's standard error, allowing for visits within an episode being alike."""
        return self._by_state(self._cells.stderr, "stderr")

    @cached_property
    def interval(self) -> StateTable:
        """Each value's confidence interval, as (low, high)."""
        return self._by_state(self._cells.interval, "interval")

    @cached_property
    def visits(self) -> StateTable:
        """How many visits each value rests on."""
        return self._by_state(_counts(self._cells.visits), "visits", 0)

    @property
    def start_value(self) -> float:
        """The value of a whole episode."""
        return float(self._cells.value[-1])

    @property
    def start_stderr(self) -> float:
        """The standard error of `start_value`."""
        return float(self._cells.stderr[-1])

    @property
    def start_interval(self) -> tuple[float, float]:
        """The confidence interval of `start_value`."""
        low, high = self._cells.interval[-1].tolist()
        return low, high

    @cached_property
    def _pairs(self) -> list[Any]:
        if not self._source.has_actions:
            raise InputError(
                "action values need a log with actions; name their column with action="
            )
        cells = finalize_cells(self._pair_cells(), self._source)
        columns = cells.value, cells.stderr, cells.interval, cells.visits
        value, stderr, bounds, visits = (
            column[len(self._source.states) : PAIRS_END] for column in columns
        )
        return [value, stderr, bounds, _counts(visits)]

    @property
    def q(self) -> PairTable:
        """Each action's value. Except on an environment, first use takes a second pass."""
        return PairTable(self._source.layout, self._pairs[0])

    @property
    def q_stderr(self) -> PairTable:
        """The standard errors of `q`."""
        return PairTable(self._source.layout, self._pairs[1], "stderr")

    @property
    def q_interval(self) -> PairTable:
        """The confidence intervals of `q`."""
        return PairTable(self._source.layout, self._pairs[2])

    @property
    def q_visits(self) -> PairTable:
        """How many visits each entry of `q` rests on."""
        return PairTable(self._source.layout, self._pairs[3], "visits")

    @cached_property
    def mdp(self) -> MDP:
        """The model fitted to the same episodes."""
        if not self._source.is_replayable:
            raise InputError("an environment's episodes are not kept; use simulate(...).fit()")
        return fitted_model(self._source, self._source.stream(0, self.episodes, True))

    def summary(self) -> dict[str, Any]:
        """The method, what it was given, and the start value."""
        has_interval = not np.isnan(self.start_interval[0])
        return {
            "method": self.method,
            "criterion": self._about,
            "discount": self.discount,
            "episodes": self.episodes,
            "steps": self.steps,
            "cut": self.cut,
            "seed": self.seed,
            "start_value": self.start_value,
            "start_interval": self.start_interval if has_interval else None,
            "confidence": self.confidence if has_interval else None,
            "score": self.score,
            "score_interval": self.score_interval,
            "effective_sample_size": self.effective_sample_size,
            "unsupported": self.unsupported,
        }

    def to_frame(self, actions: bool = False) -> pl.DataFrame:
        """Value, standard error, interval and visits, as a table.

        Parameters
        ----------
        actions
            Give a row for each state and action, and not for each state.

        Returns
        -------
        polars.DataFrame
            The table.
        """
        if self.segments:
            parts = [
                replace(found, _all_states=None).to_frame(actions)
                for found in self.segments.values()
            ]
            keys = [key if isinstance(key, tuple) else (key,) for key in self.segments]
            names = [name + "_segment" * (name in parts[0].columns) for name in self._segment_names]
            labels = pl.DataFrame(keys, names, orient="row")
            return labels[np.repeat(np.arange(len(keys)), list(map(len, parts)))].hstack(
                pl.concat(parts)
            )
        tables = self.v, self.stderr, self.interval, self.visits
        value, stderr, bounds, visits = (
            self._pairs if actions else [table.to_numpy() for table in tables]
        )
        columns = {
            "value": value,
            "stderr": stderr,
            "low": bounds[:, 0],
            "high": bounds[:, 1],
            "visits": visits,
        }
        if actions:
            return pair_frame(self._source.layout, np.arange(len(value)), columns)
        return labelled_frame(self.states.frame(), columns)

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        if self.segments:
            others = {str(key): part.to_plot_data() for key, part in self.segments.items()}
            return replace(next(iter(others.values())), title="By segment", others=others)
        bounds = self.interval.to_numpy()
        unit = "row" if self.episodes == self.steps else "episode"
        has_bounds = not np.isnan(bounds[self.visits.to_numpy() > 0]).all()
        return PlotData(
            self.states,
            self._source.picture,
            self.v.to_numpy(),
            f"{self.method[0].upper()}{self.method[1:]}, {counted(self.episodes, unit)}",
            self._about or "value",
            bounds=bounds if has_bounds else None,
        )

    @property
    def plot_kind(self) -> PlotKind | None:
        """For bellmark's own use: the default plot, if it is not one of values by state."""
        return None if self.curves is None else "curves"


def source_of(found: Estimate) -> Source:
    return found._source


def create_estimate(
    source: Source,
    cells: Cells,
    pair_cells: Callable[[], Cells],
    counts: tuple[int, int, int] = (0, 0, 0),
    notes: tuple[str, ...] = (),
    seed: int | None = None,
    **fields: Any,
) -> Estimate:
    """From a rule's cells. `counts` are of episodes, steps and truncations; a log has its own."""
    if isinstance(source, LogSource):
        counts = source.episodes, source.size, 0 if source.metadata.is_loose else source.cut
    episodes, steps, cut = counts
    return Estimate(
        episodes=episodes,
        steps=steps,
        cut=cut,
        seed=seed,
        notes=notes + cells.notes,
        _source=source,
        _cells=finalize_cells(cells, source),
        _pair_cells=pair_cells,
        **fields,
    )


def get_cells(estimate: Estimate) -> Cells:
    return estimate._cells


def get_stretch(estimate: Estimate) -> int:
    return estimate._stretch
