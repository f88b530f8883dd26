"""A log of episodes, from a table or from `simulate`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, Self

import numpy as np
lazy import polars as pl

from bellmark.core import checks, limits
from bellmark.core.arrays import Floats, sums_by
from bellmark.core.errors import InputError
from bellmark.experience.fitting import fitted_model
from bellmark.experience.logs.source import LogSource
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import concatenated
from bellmark.model.alignment.state_sets import list_states, reject_positional_flags
from bellmark.model.labels.base import Labels
from bellmark.model.mdp import MDP
from bellmark.model.results.plot_data import MatrixData, PathData, PlotData
from bellmark.model.results.report import Report
from bellmark.model.rewards import weights_of
from bellmark.model.types import RewardChoice, TableLike
lazy from bellmark.experience.logs.columns import MISSING_OPTIONS, LogColumns, listed
lazy from bellmark.experience.logs.loading import list_reward_names, load_log
lazy from bellmark.experience.logs.paths import load_paths
lazy from bellmark.experience.logs.saving import build_frame, build_step_frame
lazy from bellmark.experience.logs.streaming import LogFiles, open_files
lazy from bellmark.experience.plot_data import build_matrix_data, build_path_data
lazy from bellmark.experience.transition_frame import build_transition_frame
lazy from bellmark.tables.read import Request, drained, estimated_rows, files_in, first_rows
lazy from bellmark.tables.spelling import LOOKALIKES

Names = str | Sequence[str]


class Episodes(Report):
    """A log of episodes, from a table or from `simulate`.

    A row is one step, and its reward follows that row's state and action.

    Attributes
    ----------
    notes
        What was assumed or left out, in sentences.

    Examples
    --------
    >>> bm.simulate(bm.examples.random_walk(), episodes=50, seed=0).summary()["episodes"]
    50
    """

    def __init__(
        self,
        source: LogSource | Callable[[Executor | None], LogSource],
        reward_names: tuple[str, ...] = (),
    ) -> None:
        """A function opens files on first use; `reward_names` then says what they will have."""
        self._source = source
        self._reward_names = (
            source.metadata.reward_names if isinstance(source, LogSource) else reward_names
        )

    @classmethod
    def from_table(
        cls,
        source: TableLike,
        *,
        episode: Names | None = None,
        state: Names | None = "state",
        reward: Names | None = "reward",
        action: Names | None = None,
        next_state: Names | None = None,
        terminated: str | bool | None = None,
        truncated: str | None = None,
        terminal: Iterable[Any] | None = None,
        order: Names | None = None,
        order_format: str | None = None,
        elapsed: str | None = None,
        weight: str | None = None,
        probability: str | None = None,
        sequence: Sequence[str] | None = None,
        cluster: Names | None = None,
        missing: str = "refuse",
        ignore: Names = (),
        lookalikes: str = "refuse",
        encoding: str = "utf-8",
    ) -> Self:
        """Read a log with a row for each step.

        Several files, or one of over 20 million rows, are not loaded. They are read in batches when
        they are used, and their faults are reported then.

        Parameters
        ----------
        source
            A file, a glob or list of files, a stream or a data frame.
        episode
            The column, or columns, that name an episode. By default `episode`; without one,
            episodes run up to each ending, and `terminated=False` makes one sequence.
        state
            The state's column, or several for a tuple.
        reward
            The column of the reward that follows the row's state, or a list of columns for several
            named rewards. A log need have none.
        action
            The action's column. By default `action`, if there is one.
        next_state
            The next state's columns. By default `next_state`, if there is one.
        terminated
            A column that is true where the episode ended; a test such as `"next_outs=3"`; True if
            every episode ended; or False if none did.
        truncated
            A column or test that is true where the episode was cut.
        terminal
            The states that end an episode; all other episodes are cut. With no next state, a step
            leads from each row to the next.
        order
            Numbers, times or ordered categories that order an episode's rows. By default `step`, or
            else the order of the file.
        order_format
            A `strptime` format for the first column of `order`, or `"number"`.
        elapsed
            Make time the reward, in `"seconds"`, `"minutes"`, `"hours"`, `"days"`, `"weeks"` or the
            column's own `"units"`: from each row's `order` to the next's, or from durations in
            `reward`.
        weight
            A column of the whole number of times that the episode happened.
        probability
            A column of the chance that the logged action had.
        sequence
            For a table with a row for each episode, the columns of its states in order.
        cluster
            The column, or columns, such as the customer, within which episodes may be alike. Every
            interval allows for that.
        missing
            For a blank reward: `"refuse"`; `"zero"`; or `"drop"`, which leaves it out of every
            mean.
        ignore
            Columns such as `count`, `done` or `duration` that do not have their usual meaning.
        lookalikes
            For labels that differ only in case, outer spaces, a full stop or Unicode form:
            `"refuse"`, `"merge"` or `"keep"`.
        encoding
            The encoding of text files.

        Returns
        -------
        Episodes
            The log.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> import polars as pl
        >>> visits = pl.DataFrame({"id": [1, 1, 2], "page": ["a", "b", "a"], "sale": [0, 9, 0]})
        >>> log = bm.Episodes.from_table(visits, episode="id", state="page", reward="sale")
        >>> bm.estimate(log).v["a"]
        4.5
        """
        columns = LogColumns(
            episode=episode,
            state=state,
            reward=reward,
            action=action,
            next_state=next_state,
            terminated=terminated,
            truncated=truncated,
            order=order,
            weight=weight,
            probability=probability,
            terminal=_list_terminal_states(terminal),
            missing=checks.one_of("missing", missing, MISSING_OPTIONS),
            ignore=tuple(listed(ignore)),
            order_format=order_format,
            lookalikes=checks.one_of("lookalikes", lookalikes, LOOKALIKES),
            encoding=encoding,
            elapsed=elapsed,
            sequence=sequence,
            cluster=cluster,
        )
        return cls._read(source, columns)

    @classmethod
    def from_transitions(
        cls,
        source: TableLike,
        *,
        state: Names = "state",
        reward: Names | None = "reward",
        action: Names | None = None,
        next_state: Names | None = None,
        terminated: str | bool | None = None,
        terminal: Iterable[Any] | None = None,
        weight: str | None = None,
        cluster: Names | None = None,
        missing: str = "refuse",
        ignore: Names = (),
        lookalikes: str = "refuse",
        encoding: str = "utf-8",
    ) -> Self:
        """Read loose steps that belong to no episodes. Their values are those of the fitted chain.

        Parameters
        ----------
        source
            A file, a glob or list of files, a stream or a data frame.
        state
            The state's column, or several for a tuple.
        reward
            The column of the reward, or several, or None.
        action
            The action's column. By default `action`, if there is one.
        next_state
            The next state's columns. By default `next_state`, if there is one.
        terminated
            The column that marks steps after which nothing follows; `COLUMN=VALUE`; or False
            if there are none.
        terminal
            The states after which nothing follows.
        weight
            The column that counts how often the row happened.
        cluster
            A column, such as the match or the customer, within which rows may be alike. Every
            interval allows for that.
        missing
            For a blank reward: `"refuse"`; `"zero"`; or `"drop"`, which leaves it out of every
            mean.
        ignore
            Columns such as `count`, `done` or `duration` that do not have their usual meaning.
        lookalikes
            For labels that differ only in case, outer spaces, a full stop or Unicode form:
            `"refuse"`, `"merge"` or `"keep"`.
        encoding
            The encoding of text files.

        Returns
        -------
        Episodes
            The log.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> rows = {"state": ["a", "a"], "next_state": ["a", "b"], "reward": [1, 3]}
        >>> bm.estimate(bm.Episodes.from_transitions(rows, terminal=["b"])).v["a"]
        4.0
        """
        columns = LogColumns(
            state=state,
            reward=reward,
            action=action,
            next_state=next_state,
            terminated=terminated,
            weight=weight,
            terminal=_list_terminal_states(terminal),
            missing=checks.one_of("missing", missing, MISSING_OPTIONS),
            ignore=tuple(listed(ignore)),
            lookalikes=checks.one_of("lookalikes", lookalikes, LOOKALIKES),
            encoding=encoding,
            is_loose=True,
            cluster=cluster,
        )
        return cls._read(source, columns)

    @classmethod
    def from_paths(
        cls,
        source: TableLike,
        *,
        endings: Mapping[str, float | str],
        path: str = "path",
        separator: str = ">",
        lookalikes: str = "refuse",
        encoding: str = "utf-8",
    ) -> Self:
        """Read journeys such as "mail > search", with counts of how they ended.

        Parameters
        ----------
        source
            A file or a data frame.
        endings
            `{column of counts: reward}`. Each name is also a final state. In place of a reward,
            name the column with the total value of a row's journeys that ended in that way.
        path
            The column of the paths.
        separator
            What stands between two stops.
        lookalikes
            For labels that differ only in case, outer spaces, a full stop or Unicode form:
            `"refuse"`, `"merge"` or `"keep"`.
        encoding
            The encoding of text files.

        Returns
        -------
        Episodes
            The log.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> rows = {"path": ["mail > ad", "ad"], "bought": [3, 1], "left": [1, 3]}
        >>> bm.estimate(bm.Episodes.from_paths(rows, endings={"bought": 1, "left": 0})).start_value
        0.5
        """
        lookalikes = checks.one_of("lookalikes", lookalikes, LOOKALIKES)
        request = Request([path], encoding=encoding, only=True, lookalikes=lookalikes)
        return cls(load_paths(source, request, separator, endings))

    @classmethod
    def _read(cls, source: Any, columns: LogColumns) -> Self:
        source = drained(source)
        paths = files_in(source)
        is_large = len(paths) > 1 or bool(paths and estimated_rows(paths[0]) > limits.LOADED_ROWS)
        head = first_rows(paths, columns.request()) if is_large and not columns.sequence else None
        if head is None or not (complete := columns.complete(head)).can_stream:
            return cls(load_log(source, columns))
        files = [path.absolute() for path in paths]
        return cls(partial(open_files, files, columns), list_reward_names(head, complete))

    @property
    def rewards(self) -> tuple[str, ...]:
        """The names of the rewards, for `reward=`; empty if there is just one."""
        return self._reward_names

    def choosing(self, reward: RewardChoice | None) -> Self:
        """For bellmark's own use: the same log with one reward."""
        weights = weights_of(self.rewards, reward)
        if self.rewards:
            vector = np.array([weights.get(name, 0.0) for name in self.rewards], float)
            return type(self)(partial(self._select_reward, vector))
        if weights not in ({}, {"reward": 1.0}):
            raise InputError("this log has one reward, so there is nothing to weigh")
        return self

    def _select_reward(self, weights: Floats, executor: Executor | None) -> LogSource:
        return self.opened(executor).select_reward(weights)

    def load_table(self, executor: Executor | None = None) -> TransitionTable:
        """For bellmark's own use: the whole log in memory."""
        return load_table(self.opened(executor))

    def transitions(self, confidence: float = 0.95) -> pl.DataFrame:
        """What followed each state and action: counts, probabilities and their intervals.

        A cut step with no next state counts as one that went on, so a probability can exceed its
        share of the counts. The intervals take the state to be Markov. `bm.plot.matrix` draws the
        probabilities.

        Parameters
        ----------
        confidence
            The level of the intervals.

        Returns
        -------
        polars.DataFrame
            A row for each transition that was seen.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        return build_transition_frame(self.opened(), checks.confidence(confidence))

    def opened(self, executor: Executor | None = None) -> LogSource:
        """For bellmark's own use: the steps. Files are surveyed on the first call."""
        if not isinstance(self._source, LogSource):
            self._source = self._source(executor)
        return self._source

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        """What was assumed in reading the log."""
        return self.opened().notes

    @property
    def states(self) -> Labels:
        """The states, in the order of every array."""
        return self.opened().states

    def __len__(self) -> int:
        return self.opened().episodes

    def summary(self) -> dict[str, Any]:
        """The numbers of episodes, steps, cut episodes, states and actions."""
        log = self.opened()
        actions = len(log.actions) if log.has_actions else None
        return {
            "episodes": log.episodes,
            "steps": log.size,
            "cut": log.cut,
            "states": len(log.states),
            "actions": actions,
        }

    def fit(self, *, reward: RewardChoice | None = None) -> MDP:
        """The model with the log's frequencies. Solving it flatters: see `improve`.

        Parameters
        ----------
        reward
            Which of several named rewards to use, or `{name: weight}` for a weighted sum.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        source = self.choosing(reward).opened()
        return fitted_model(source, source.stream(0, 0, True))

    def to_frame(self) -> pl.DataFrame:
        """A table that `from_table` reads back with no options. Episodes are numbered from 0."""
        return build_frame(self.load_table())

    def head(self, rows: int) -> pl.DataFrame:
        """The first rows of `to_frame()`.

        Parameters
        ----------
        rows
            How many rows.

        Returns
        -------
        polars.DataFrame
            Those rows.
        """
        log = self.opened()
        blocks, size = [], 0
        for steps in log.as_written():
            blocks.append(next(steps.pieces(max(rows - size, 1))))
            if (size := size + len(blocks[-1].state)) >= rows:
                break
        if not isinstance(log, TransitionTable):
            return build_step_frame(log, concatenated(blocks)).head(rows)
        return build_frame(log, concatenated(blocks) if size >= rows else None).head(rows)

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        log = self.opened()
        visits = sum(sums_by(s.state, s.weights(), len(log.states)) for s in log.as_written())
        return PlotData(log.states, log.picture, np.asarray(visits), "Visits in the log", "visits")

    def to_matrix_data(self, policy: None, max_bins: int) -> MatrixData:
        """For bellmark's own use: the transition counts that `bellmark.plot.matrix` draws."""
        if policy is not None:
            raise InputError("a log's transition matrix is that of its own policy; omit policy=")
        return build_matrix_data(self.opened(), max_bins)

    def to_path_data(self, number: int) -> PathData:
        """For bellmark's own use: the episode that `bellmark.plot.episode` draws."""
        return build_path_data(self.opened(), number)


def _list_terminal_states(terminal: Iterable[Any] | None) -> tuple[Any, ...] | None:
    if isinstance(terminal, str) or not isinstance(terminal, Iterable | None):
        raise InputError(f"terminal must be a list of states, not {terminal!r}")
    if terminal is None:
        return None
    states = list_states("terminal", terminal)
    reject_positional_flags("terminal", states)
    return tuple(states)


def load_table(log: LogSource) -> TransitionTable:
    """The log in memory, for a query that needs more than one pass over its batches."""
    if isinstance(log, TransitionTable):
        return log
    assert isinstance(log, LogFiles)
    return log.load()


def with_one_reward(source: Any, reward: RewardChoice | None) -> Any:
    if isinstance(source, MDP | Episodes):
        return source.choosing(reward)
    if reward is not None:
        raise InputError("reward= chooses among the named rewards of a model or a log")
    return source
