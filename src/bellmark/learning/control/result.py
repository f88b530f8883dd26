"""The result of `learn`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Floats, Ints
from bellmark.core.errors import InputError, ToleranceError, UndefinedValueError
from bellmark.core.text import counted
from bellmark.exact.api import evaluate, solve
from bellmark.exact.solution import Solution
from bellmark.learning.control.training import Lesson, Record, Tables, rms_error
from bellmark.learning.experiments.curves import Curves
from bellmark.learning.snapshots import Snapshot
from bellmark.model.layout import joint_layout
from bellmark.model.mdp import MDP
from bellmark.model.policies.policy import Policy
from bellmark.model.results.plot_data import PlotData, PlotKind
from bellmark.model.results.report import Animation, Report, animated
from bellmark.model.results.views import PairTable, StateTable, labelled_frame
from bellmark.model.types import Path


@dataclass(frozen=True, repr=False, eq=False)
class Learned(Report):
    """The result of `learn`. Its values have no bound: evaluate or estimate its policy.

    Attributes
    ----------
    policy
        Greedy in `q`, among the actions that were tried.
    q
        The learned value of each action; NaN if it was never tried.
    v
        The learned value of each state.
    visits
        How often each state was visited.
    method
        What was used to find the values.
    discount
        The discount of the values.
    steps
        How many steps those had.
    episodes
        How many episodes were used.
    seed
        The seed of the simulation, which is drawn if none is given.
    returns
        The undiscounted return of each of the first 100,000 episodes, exploration included.
    curve
        Rows of steps so far, and the mean return of the episodes since the row before.
    notes
        What was assumed or left out, in sentences.
    lengths
        The steps of each of those episodes. With `runs`, it and `returns` have a row for each run.
    curves
        With `runs` and exact values, the error of `q` as the episodes pass.
    snapshots
        With `snapshots`, the tables along the way.
    lengths
        The steps of each of those episodes. With `runs`, it and `returns` have a row for each run.
    curves
        With `runs` and exact values, the error of `q` as the episodes pass.
    snapshots
        With `snapshots`, the tables along the way.

    Examples
    --------
    >>> bm.learn(bm.examples.windy_gridworld(), episodes=200, seed=0).returns.shape
    (200,)
    """

    policy: Policy
    q: PairTable
    v: StateTable
    visits: StateTable
    method: str
    discount: float
    steps: int
    episodes: int
    seed: int
    returns: Floats
    lengths: Ints
    curve: Floats
    curves: Curves | None
    snapshots: tuple[Snapshot, ...]
    notes: tuple[str, ...] = field()
    _model: MDP | None = field()
    _finals: list[Tables] = field()  # by run
    _lesson: Lesson = field()
    _tries: Floats = field()

    @cached_property
    def error(self) -> float | None:
        """The root-mean-square error of `q` against the exact one, averaged over runs.

        It is None unless the source is a model, or `truth` was given.
        """
        if self.curves is not None:
            return float(self.curves.error[-1])
        if (truth := exact_q(self._model, self._lesson)) is None:
            return None
        return float(np.mean([rms_error(tables, truth) for tables in self._finals]))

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

    @cached_property
    def start_value(self) -> float | None:
        """On a model, what the policy truly earns from the start, which `v` may overstate."""
        if self._model is None:
            return None
        started = self._model.with_start(self._model.tabular.start_or_uniform())
        try:
            return evaluate(started, self.policy, discount=self.discount).start_value
        except UndefinedValueError, ToleranceError, InputError:
            return None

    def summary(self) -> dict[str, Any]:
        """The method, its experience, its recent returns and what its policy earns."""
        facts = {
            name: getattr(self, name)
            for name in ("method", "discount", "steps", "episodes", "seed")
        }
        recent = float(self.curve[-1, 1]) if len(self.curve) else None
        return facts | {"recent_return": recent, "start_value": self.start_value}

    def to_frame(self) -> pl.DataFrame:
        """A row for each state: its learned value, its visits and its action."""
        assert self.policy.choice is not None
        action = self.policy.layout.action_column(self.policy.choice)
        return labelled_frame(
            self.v.states.frame(),
            {"value": self.v.to_numpy(), "visits": self.visits.to_numpy(), "action": action},
        )

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        title = f"Learned by {self.method} in {self.steps:,} steps"
        return replace(self.policy.to_plot_data(), values=self.v.to_numpy(), title=title)

    @property
    def plot_kind(self) -> PlotKind | None:
        """For bellmark's own use: the default plot, if it is not one of values by state."""
        return "curves" if self.returns.ndim > 1 else None


def exact_q(model: MDP | None, lesson: Lesson) -> PairTable | None:
    if model is not None:
        with suppress(UndefinedValueError, ToleranceError, InputError):
            return solve(model, discount=lesson.discount, minimize=lesson.sign < 0).q
    return None


def _averaged(runs: list[Tables]) -> Tables:
    """Each pair's mean over the runs that tried it. Simulators may have met different states."""
    if len(runs) == 1:
        return runs[0]
    layout = joint_layout([run.layout for run in runs])
    q = np.array([PairTable(run.layout, run.q).in_layout(layout) for run in runs])
    tries = np.nan_to_num([PairTable(run.layout, run.tries).in_layout(layout) for run in runs])
    mean = np.where(tries > 0, q, 0.0).sum(axis=0) / np.maximum((tries > 0).sum(axis=0), 1)
    steps, episodes = np.sum([run[3:] for run in runs], axis=0).tolist()
    return Tables(layout, mean, tries.sum(axis=0), steps, episodes)


def _snapshot(tables: Tables, sign: float) -> Snapshot:
    layout = tables.layout
    q = np.where(tables.tries > 0, tables.q, np.nan)
    choice = np.full(len(layout.states), -1, np.int32)
    choice[~layout.terminal] = layout.best_pairs(np.nan_to_num(sign * q, nan=-np.inf), tables.tries)
    v = StateTable(layout.states, np.append(q, 0.0)[choice])
    return Snapshot(tables.episodes, tables.steps, v, PairTable(layout, q), Policy(layout, choice))


def _curve(record: Record) -> Floats:
    marks = np.array(record.marks)
    finished, earned = np.diff(marks[:, 1:], axis=0).T
    return np.column_stack([marks[1:, 0], earned / np.maximum(finished, 1)])[finished > 0]


def learned_from(
    records: list[Record], lesson: Lesson, seed: int, model: MDP | None, has_runs: bool
) -> Learned:
    final = _averaged([record.tables[-1] for record in records])
    last = _snapshot(final, lesson.sign)
    assert last.q is not None and last.policy is not None
    kept = min(*(len(record.tables) for record in records), len(lesson.stops)) - 1
    earlier = [_averaged([record.tables[at] for record in records]) for at in range(kept)]
    episodes = min(len(record.history) for record in records)
    history = np.array([record.history[:episodes] for record in records])
    points = min(len(record.errors) for record in records)
    errors = np.array([record.errors[: points - 1] + record.errors[-1:] for record in records])
    curves = list(map(_curve, records))
    curve = np.mean([one[: min(map(len, curves))] for one in curves], axis=0)
    notes = tuple(dict.fromkeys(note for record in records for note in record.notes))
    if has_runs:
        notes += (f"Values are means over {counted(len(records), 'run')}.",)
    runs = slice(None) if has_runs else 0
    visits = np.bincount(final.layout.pair_state, final.tries, len(final.layout.states))
    marks = (
        np.mean([[*r.marks[1:points], r.marks[-1]] for r in records], axis=0) if points else None
    )
    return Learned(
        policy=last.policy,
        q=last.q,
        v=last.v,
        visits=StateTable(final.layout.states, visits.round().astype(np.int64), "visits"),
        method=str(records[0].method),
        discount=lesson.discount,
        steps=final.steps,
        episodes=final.episodes,
        seed=seed,
        returns=history[runs, :, 0],
        lengths=history[runs, :, 1].astype(np.int64),
        curve=curve,
        curves=None if marks is None else Curves(str(records[0].method), 0.95, marks[:, 1], errors),
        snapshots=(*(_snapshot(tables, lesson.sign) for tables in earlier), last)
        if lesson.stops
        else (),
        notes=notes,
        _model=model,
        _finals=[record.tables[-1] for record in records],
        _lesson=lesson,
        _tries=final.tries,
    )


def continuing_from(result: Learned | Solution) -> tuple[PairTable, Floats]:
    """Values to start from, and how often each was tried."""
    if isinstance(result, Learned):
        return result.q, result._tries / len(result._finals)
    if not isinstance(getattr(result, "q", None), PairTable):
        raise InputError("initial must be an earlier result with action values")
    return result.q, np.zeros(len(result.q))
