"""The model: p(s', r | s, a), where episodes start, and what follows from those."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import gymnasium as gym
lazy import polars as pl

from bellmark.core import checks, limits
from bellmark.core.arrays import Floats, Ints, run_sums, sums_by
from bellmark.core.errors import InputError
from bellmark.core.names import is_umb
from bellmark.core.progress import watched
from bellmark.core.words import is_compiled
from bellmark.model.alignment.policies import to_start_mapping
from bellmark.model.builders.arrays import Naming, array_parts, pair_parts
from bellmark.model.builders.choices import choice_parts
from bellmark.model.builders.compiled import compiled_parts
from bellmark.model.builders.function import Actions, Outcomes, explored_parts
from bellmark.model.builders.reward_arrays import with_own_rows, with_rewards
from bellmark.model.labels.base import Labels
from bellmark.model.labels.kinds import Grid, columns_at
from bellmark.model.policies.completion import model_policy
from bellmark.model.policies.forms import as_policy
from bellmark.model.results.pictures import named_policies
from bellmark.model.results.plot_data import MatrixData, PlotData
from bellmark.model.results.report import Report
from bellmark.model.results.views import StateTable
from bellmark.model.rewards import chosen
from bellmark.model.sets import StateSet, state_mask
from bellmark.model.start import start_vector
from bellmark.model.tabular import Tabular
from bellmark.model.types import (
    Environment,
    Label,
    Matrix,
    Path,
    PolicyLike,
    RewardChoice,
    RewardsLike,
    Start,
    States,
    TableLike,
)
lazy from bellmark.model.builders.table import Reading, table_parts
lazy from bellmark.model.gym.environment import ModelEnvironment
lazy from bellmark.model.gym.read import gymnasium_parts, own_start
lazy from bellmark.model.gym.spaces import make_environment, time_limit
lazy from bellmark.model.umb.read import read_umb
lazy from bellmark.model.umb.write import write_umb

_MAX_PLOTTED_PAIRS = 200_000


class MDP(Report):
    """An immutable finite Markov decision process. Build one with a `from_` method.

    A state with no actions is terminal and worth 0. The model holds no discount.

    Attributes
    ----------
    policies
        Policies that can be given by name wherever a policy is asked for.
    time_limit
        The step limit of the environment that the model came from. The model leaves it out.
    notes
        What was assumed or left out, in sentences.

    Examples
    --------
    >>> robot = bm.examples.recycling_robot()
    >>> list(robot.states), robot.actions_in("high")
    (['high', 'low'], ['search', 'wait'])
    """

    tabular: Tabular
    """For bellmark's own use: the model in numbers. Its form may change in any release."""
    policies: Mapping[str, Any]
    time_limit: int | None

    def __init__(
        self,
        parts: Tabular,
        start: Any = None,
        policies: Mapping[str, Any] | None = None,
        time_limit: int | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        vector = None if start is None else start_vector(parts.layout, start)
        is_same = vector is None and parts.start is None and notes == parts.notes
        vars(self).update(
            tabular=parts if is_same else parts.but(start=vector, notes=notes),
            policies=MappingProxyType(dict(policies or {})),
            time_limit=time_limit,
            notes=notes,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("an MDP is immutable; with_start() and with_policies() make new ones")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (
            self.tabular,
            self.tabular.start,
            dict(self.policies),
            self.time_limit,
            self.notes,
        )

    @classmethod
    def from_table(
        cls,
        source: TableLike,
        *,
        start: Start | None = None,
        terminal: Iterable[Any] | None = None,
        reward: str | Sequence[str] = "reward",
        rescale: bool = False,
        lookalikes: str = "refuse",
        encoding: str = "utf-8",
    ) -> Self:
        """Read a table with the columns state, action, next_state, probability and reward.

        A column `terminated` may mark endings, and a column `step` makes a model that changes by
        step. A chain needs no action and no reward, and may be a square table with a column for
        each state. Columns such as `reward_cost` are named rewards. A column `duration` or `rate`
        is an error unless `reward` names it.

        Parameters
        ----------
        source
            A CSV, Parquet, Arrow, JSON lines or xlsx file, a stream or a data frame.
        start
            Where episodes start: a state, `{state: probability}` or an array.
        terminal
            States in which episodes end. Their rows are ignored, and any other state without rows
            is then an error.
        reward
            The column of the reward, or a list of columns for several named ones.
        rescale
            Scale rows that were rounded in print, and so sum to within 5% of 1 or of 100.
        lookalikes
            For labels that differ only in case, outer spaces, a full stop or Unicode form:
            `"refuse"`, `"merge"` or `"keep"`.
        encoding
            The encoding of text files.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> bm.examples.recycling_robot().save("robot.csv")
        >>> bm.MDP.from_table("robot.csv", start="high").probability("high", "search", "high")
        0.8
        """
        parts = table_parts(source, Reading(terminal, reward, rescale), lookalikes, encoding)
        return cls(parts, start, notes=parts.notes)

    @classmethod
    def from_file(cls, path: Path, *, start: Start | None = None, **options: Any) -> Self:
        """Read a UMB archive from bellmark, PRISM, Storm or Modest, or else a table.

        Parameters
        ----------
        path
            A file whose name ends in `.umb`, or one that `from_table` reads.
        start
            Another start than the file's.
        options
            For a table, the options of `from_table`.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> bm.examples.random_walk().with_sets({"right": [6]}).save("walk.umb")
        >>> round(bm.solve(bm.MDP.from_file("walk.umb"), reach="right").start_value, 6)
        0.5
        """
        if not is_umb(path):
            return cls.from_table(path, start=start, **options)
        if options:
            raise InputError(f"{next(iter(options))}= is for tables, and this is a UMB file")
        model, time_limit = read_umb(path)
        start = model.start if start is None else start
        return cls(model, start, named_policies(model.layout), time_limit, model.notes)

    @classmethod
    def from_arrays(
        cls,
        P: Matrix | Sequence[Matrix],
        R: RewardsLike | None = None,
        *,
        start: Start | None = None,
        terminal: Iterable[Any] | None = None,
        available: ArrayLike | None = None,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        state_names: Sequence[str] = (),
        by_step: bool = False,
        rescale: bool = False,
    ) -> Self:
        """Build a model from arrays.

        Parameters
        ----------
        P
            `P[state, action, next state]`; `P[state, next state]` for a chain; or a list with a
            sparse matrix for each action, as pymdptoolbox takes. Data frames are aligned by label,
            here and in every other argument, and a chain's frame gives the default `states`.
        R
            `R[state]`, `R[state, action]` or an array of the shape of `P`; or `{name: array}` for
            several rewards. By default nothing is paid.
        start
            Where episodes start: a state, `{state: probability}` or an array.
        terminal
            States in which episodes end. Their rows are ignored.
        available
            `available[state, action]` is false where the action is not allowed. A state that is
            left with none must be listed in `terminal`.
        states
            Labels for the states, in place of 0, 1, 2 and so on.
        actions
            Labels for the actions.
        state_names
            Names for the parts of tuple states, in tables and pictures.
        by_step
            The arrays have a first axis of steps, whose length is the horizon. One of length 1
            holds for every step, as does a reward without that axis. If a reward's shape fits both
            with and without it, pass `R[None]` for no steps or `R[..., None]` for steps.
        rescale
            Scale rows that were rounded in print, and so sum to within 5% of 1 or of 100.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> P = [[(0.5, 0.5), (0, 1)], [(0, 1), (1, 0)]]
        >>> bm.MDP.from_arrays(P, [[5, 10], [-1, -3]], actions=["stay", "move"]).reward(0, "move")
        10.0
        """
        naming = Naming(states, actions, state_names)
        return cls(array_parts(P, R, naming, terminal, available, by_step, rescale), start)

    @classmethod
    def from_pairs(
        cls,
        transitions: Matrix,
        rewards: RewardsLike,
        state_of: ArrayLike,
        action_of: ArrayLike,
        *,
        start: Start | None = None,
        terminal: Iterable[Any] | None = None,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        state_names: Sequence[str] = (),
    ) -> Self:
        """Build a model from a matrix with a row for each state and action, in any order.

        Parameters
        ----------
        transitions
            A sparse or dense matrix of probabilities, `[row, next state]`.
        rewards
            Each row's expected reward, or `{name: array}` for several rewards.
        state_of
            The number of each row's state.
        action_of
            The number of each row's action.
        start
            Where episodes start: a state, `{state: probability}` or an array.
        terminal
            States in which episodes end. Their rows are ignored.
        states
            Labels for the states, in place of 0, 1, 2 and so on.
        actions
            Labels for the actions.
        state_names
            Names for the parts of tuple states, in tables and pictures.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> bm.MDP.from_pairs([[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1], [0, 0, 1], [0, 1, 0])
        <MDP: states 2, actions 2, pairs 3, transitions 4>
        """
        naming = Naming(states, actions, state_names)
        parts = pair_parts(transitions, rewards, state_of, action_of, terminal, naming)
        return cls(parts, start)

    @classmethod
    @watched
    def from_function(
        cls,
        outcomes: Outcomes,
        actions: Actions,
        *,
        start: Start | None = None,
        states: Iterable[Label] | Grid = (),
        state_names: Sequence[str] = (),
        max_states: int | None = None,
        picture: object | None = None,
        store: bool | None = None,
    ) -> Self:
        """Build a model from a function that lists what each action may lead to.

        All that can be reached from `start` and `states` is explored. A function under
        `@numba.njit`, with numbers or tuples of them for states, runs in compiled code on all
        cores.

        Parameters
        ----------
        outcomes
            `outcomes(state, action)` lists or yields `(probability, next_state, reward)`, with
            `terminated` as an optional fourth item. States are any hashable values. For several
            rewards, pay `{name: amount}`.
        actions
            A list, or a function of the state that gives none for a terminal state.
        start
            Where episodes start: a state, `{state: probability}` or an array.
        states
            Further states to explore from, or a `Grid` of all the states.
        state_names
            Names for the parts of tuple states, in tables and pictures.
        max_states
            Refuse a model that proves larger than this.
        picture
            How to draw the states, as the examples give it.
        store
            Whether to hold a compiled function's transitions in memory; by default, if they fit.
            If not, they are made again for each backup.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> def toss(heads, action):
        ...     return [(0.5, heads + 1, -1, heads == 2), (0.5, 0, -1)]
        >>> round(bm.evaluate(bm.MDP.from_function(toss, ["toss"], start=0)).start_value, 6)
        -14.0
        """
        starts = [] if start is None else [start]
        if not isinstance(states, Grid):  # whose states are known, and align the start themselves
            start = to_start_mapping(start, state_names)
            starts = list(start) if isinstance(start, Mapping) else starts
        limit = limits.STATES // 10 if is_compiled(outcomes) else limits.EXPLORED_STATES
        limit = limit if max_states is None else checks.count("max_states", max_states)
        seeds: Grid | list[Any]
        if isinstance(states, Grid):
            seeds = states
        elif not (
            seeds := starts + limits.listed_within(states, limit, "states", "raise max_states=")
        ):
            raise InputError("from_function needs start= or states= to explore from")
        if isinstance(actions, Iterator):
            actions = limits.listed_within(actions, limits.ACTIONS, "actions")
        given = outcomes, actions, seeds, state_names, limit, picture
        if not isinstance(store, bool | np.bool_ | None):
            raise InputError(f"store must be True, False or None, not {store!r}")
        if (parts := compiled_parts(*given, store)) is None and not (store is None or store):
            raise InputError(
                "store=False needs a function under @numba.njit that pays one reward, whose states "
                "are numbers or tuples of them, and whose actions are numbers"
            )
        return cls(parts or explored_parts(*given), start)

    @classmethod
    def from_choices(
        cls,
        R: RewardsLike,
        Q: ArrayLike,
        *,
        start: Start | None = None,
        state_names: Sequence[str] = ("x", "z"),
    ) -> Self:
        """Build a model whose action is the next state x, while a shock z follows a chain.

        States are `(x, z)`, by position. Pairs that lead to the same distribution share one row.

        Parameters
        ----------
        R
            `R[x, z, next x]`: the reward, or `-inf` where that choice is not open; or `{name: R}`.
        Q
            `Q[z, next z]`: the shock's transition matrix.
        start
            Where episodes start: a state, `{state: probability}` or an array.
        state_names
            Names for the parts of tuple states, in tables and pictures.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        LimitError
            If the input is past a stated limit.

        Examples
        --------
        >>> R = [[[1, 0], [2, 1]], [[2, 1], [4, 3]]]
        >>> bm.solve(bm.MDP.from_choices(R, [[0.5, 0.5], [0.5, 0.5]]), discount=0.9).policy[0, 0]
        1
        """
        return cls(choice_parts(R, Q, state_names), start)

    @classmethod
    def from_gymnasium(
        cls, env: Environment | str, *, start: Start | None = None, **options: Any
    ) -> Self:
        """Read the transition table `P` of a Gymnasium environment.

        Parameters
        ----------
        env
            An environment, or its id.
        start
            Another start than the environment's.
        options
            Passed to `gymnasium.make` with the id.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If the environment has no table, or does something that its table leaves out.

        Examples
        --------
        >>> len(bm.MDP.from_gymnasium("FrozenLake-v1", map_name="8x8").states)
        64
        """
        env = make_environment(env, **options)
        parts = gymnasium_parts(env)
        start = own_start(env) if start is None else start
        limit = time_limit(env)
        note = (
            f"The environment's time limit of {limit} steps is left out of the model; "
            f"horizon={limit} includes it."
        )
        return cls(parts, start, None, limit, (note,) if limit else ())

    def paying(self, reward: RewardChoice | None) -> Tabular:
        """For bellmark's own use: the model in numbers, with one reward."""
        return chosen(self.tabular, reward)

    def _with(self, model: Tabular) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), tabular=model)
        return other

    def choosing(self, reward: RewardChoice | None) -> Self:
        """For bellmark's own use: the same model with one reward."""
        model = self.paying(reward)
        return self if model is self.tabular else self._with(model)

    def with_rewards(self, R: RewardsLike) -> Self:
        """The same model with other rewards, sharing its transitions.

        Parameters
        ----------
        R
            An array as for `from_arrays`, or a function of the state and the action; or `{name:
            either}`.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        return self._with(with_rewards(self.tabular, R))

    @property
    def rewards(self) -> tuple[str, ...]:
        """The names of the rewards, for `reward=`; empty if there is just one, with no name."""
        return tuple(self.tabular.named)

    @property
    def horizon(self) -> int | None:
        """The number of steps, if the model changes by step."""
        return self.tabular.horizon or None

    def at(self, step: int) -> Self:
        """The model of one step, for a model that changes by step.

        Parameters
        ----------
        step
            The decision, counted from 0.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        if checks.count("step", step, least=0) >= (self.horizon or step + 1):
            raise InputError(f"the model has steps 0 to {self.tabular.horizon - 1}, not {step}")
        model = self.tabular.at(step)
        return self._with(with_own_rows(model) if self.horizon else model)

    def with_sets(self, sets: Mapping[str, States]) -> Self:
        """The same model with more named sets of states.

        Parameters
        ----------
        sets
            `{name: states}`, where each is a list of states, a flag for each, or a test of one.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        masks = {str(name): state_mask(self, str(name), given) for name, given in sets.items()}
        return self._with(replace(self.tabular, sets={**self.tabular.sets, **masks}))

    @property
    def sets(self) -> Mapping[str, StateSet]:
        """Named sets of states, for `reach=`, `avoid=` and `until=`."""
        return {name: StateSet(self.states, mask) for name, mask in self.tabular.sets.items()}

    def save(self, path: Path) -> None:
        """Write the model to a file, whole or not at all.

        Parameters
        ----------
        path
            A `.umb` file keeps everything but the named policies and the picture. A `.csv`, `.tsv`,
            `.csv.gz` or `.parquet` file holds `to_frame()`.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        if not os.fspath(path).lower().endswith(".umb"):
            return super().save(path)
        return write_umb(self.tabular.stationary(), self.time_limit, path)

    def with_start(self, start: Start) -> Self:
        """The same model with another start.

        Parameters
        ----------
        start
            Where episodes start: a state, `{state: probability}` or an array.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        return type(self)(self.tabular, start, self.policies, self.time_limit, self.notes)

    def with_policies(self, policies: Mapping[str, PolicyLike]) -> Self:
        """The same model with more named policies.

        Parameters
        ----------
        policies
            `{name: policy}`.

        Returns
        -------
        MDP
            The model.
        """
        return type(self)(
            self.tabular,
            self.tabular.start,
            {**self.policies, **policies},
            self.time_limit,
            self.notes,
        )

    def to_gymnasium(self) -> gym.Env[int, int]:
        """An environment whose observations and actions are positions in `states` and `actions`."""
        self.paying(None).stationary().live_start()  # refuses a start that is all terminal
        return ModelEnvironment(self.tabular, self.tabular.start_or_uniform(), dict(self.policies))

    @property
    def states(self) -> Labels:
        """The states, in the order of every array."""
        return self.tabular.layout.states

    @property
    def actions(self) -> Labels:
        """All actions, in the order of every array."""
        return self.tabular.layout.actions

    @property
    def start(self) -> StateTable | None:
        """The chance of starting in each state, if the model has a start."""
        return (
            None
            if self.tabular.start is None
            else StateTable(self.states, self.tabular.start, "probability")
        )

    @property
    def terminal(self) -> list[Any]:
        """The states that have no actions."""
        return [self.states[at] for at in np.flatnonzero(self.tabular.layout.terminal).tolist()]

    def actions_in(self, state: Label) -> list[Any]:
        """The actions of one state.

        Parameters
        ----------
        state
            A state.

        Returns
        -------
        list
            The actions; none if the state is terminal.

        Raises
        ------
        UnknownLabelError
            If there is no such state or action.
        """
        layout = self.tabular.layout
        return [layout.action_label(pair) for pair in layout.pairs_in(self.states.index(state))]

    def outcomes(self, state: Label, action: Label) -> list[tuple[float, Any, Any, bool]]:
        """What an action may lead to: p(s', r | s, a).

        Parameters
        ----------
        state
            A state.
        action
            One of its actions.

        Returns
        -------
        list
            Tuples of probability, next state, reward and whether the episode ends.

        Raises
        ------
        UnknownLabelError
            If there is no such state or action.
        """
        merged: dict[tuple[Any, ...], float] = {}
        pairs = np.array([self.tabular.layout.pair(state, action)])
        _, arrivals, chances, _, endings = self.tabular.outcome_columns(pairs)
        paid = self._paid(pairs)
        columns = arrivals, endings, *paid.values()
        for chance, *key in zip(*(c.tolist() for c in (chances, *columns)), strict=True):
            merged[tuple(key)] = merged.get(tuple(key), 0.0) + chance
        return [
            (
                chance,
                self.states[at],
                dict(zip(paid, amounts, strict=True)) if len(paid) > 1 else amounts[0],
                ended,
            )
            for (at, ended, *amounts), chance in merged.items()
        ]

    def _paid(self, pairs: Ints) -> dict[str, Floats]:
        """Each reward, for every outcome of some pairs."""
        names = self.rewards or ("reward",)
        return {name: self.paying(name).outcome_columns(pairs).reward for name in names}

    def probability(self, state: Label, action: Label, next_state: Label) -> float:
        """The chance of a next state: p(s' | s, a).

        Parameters
        ----------
        state
            A state.
        action
            One of its actions.
        next_state
            A state that may follow.

        Returns
        -------
        float
            The probability.

        Raises
        ------
        UnknownLabelError
            If there is no such state or action.
        """
        next_state = self.states[self.states.index(next_state)]
        return float(
            sum(p for p, target, _, _ in self.outcomes(state, action) if target == next_state)
        )

    def reward(
        self, state: Label, action: Label, *next_state: Label, reward: RewardChoice | None = None
    ) -> float:
        """The expected reward of an action: r(s, a), or with a next state r(s, a, s').

        Parameters
        ----------
        state
            A state.
        action
            One of its actions.
        next_state
            At most one state that may follow.
        reward
            Which of several named rewards to use, or `{name: weight}` for a weighted sum.

        Returns
        -------
        float
            The reward; NaN if that step cannot happen.

        Raises
        ------
        UnknownLabelError
            If there is no such state or action.
        """
        paying = self.choosing(reward)
        model = paying.tabular.stationary()
        if not (next_state or model.is_stored):
            return float(sum(p * r for p, _, r, _ in paying.outcomes(state, action)))
        if not next_state:
            return float(model.dynamics.reward[model.layout.pair(state, action)])
        chance = self.probability(state, action, *next_state)
        there = self.states[self.states.index(next_state[0])]
        paid: float = sum(
            p * r for p, target, r, _ in paying.outcomes(state, action) if target == there
        )
        return paid / chance if chance else float("nan")

    def expected_reward(
        self, policy: PolicyLike, *, reward: RewardChoice | None = None
    ) -> StateTable:
        """The expected reward of the next step from each state, under a policy.

        Parameters
        ----------
        policy
            A `Policy`; `{state: action}` or `{state: {action: probability}}`; a function of the
            state that returns either; an array; a file; `"uniform"`; or a name in `mdp.policies`. A
            model with one action in each state needs none.
        reward
            Which of several named rewards to use, or `{name: weight}` for a weighted sum.

        Returns
        -------
        StateTable
            The rewards.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        layout = self.tabular.layout
        dynamics = self.paying(reward).stationary().dynamics
        weights = as_policy(policy, layout, self.policies).weights
        return StateTable(
            self.states, run_sums(layout.first_pair, weights * dynamics.reward), "reward"
        )

    @property
    def _all_pairs(self) -> int:
        return self.tabular.layout.n_pairs * (self.horizon or 1)

    def _frame_of(self, pairs: int) -> pl.DataFrame:
        layout = self.tabular.layout
        if self.horizon:
            steps = range(-(-pairs // layout.n_pairs))
            frames = [self.at(step)._frame_of(layout.n_pairs) for step in steps]
            return pl.concat(
                f.insert_column(0, pl.lit(t).alias("step")) for t, f in enumerate(frames)
            )
        listed = np.arange(pairs, dtype=np.int32)
        pair, arrival, probability, reward, ended = self.tabular.outcome_columns(listed)
        paid = self._paid(listed) if self.rewards else {}
        rewards = {f"reward_{name}": amounts for name, amounts in paid.items()} or {
            "reward": reward
        }
        return pl.DataFrame(
            [
                *columns_at(self.states, layout.states_of(pair), "state"),
                layout.action_column(pair),
                *columns_at(self.states, arrival, "next_state"),
                pl.Series("probability", probability),
                *starmap(pl.Series, rewards.items()),
                pl.Series("terminated", ended),
            ]
        )

    def to_frame(self) -> pl.DataFrame:
        """The model as a table that `from_table` reads, one outcome a row."""
        return self._frame_of(self._all_pairs)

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
        return self._frame_of(min(max(rows, 1), self._all_pairs)).head(rows)

    def summary(self) -> dict[str, Any]:
        """The model's size."""
        layout = self.tabular.layout
        d = self.tabular.dynamics
        if self.tabular.is_stored:
            size: dict[str, Any] = {"transitions": int(np.diff(d.first_outcome)[d.row].sum())}
        else:
            size = {"transitions": None, "estimated_transitions": d.size, "stored": False}
        return {
            "states": len(self.states),
            "terminal_states": int(layout.terminal.sum()) or None,
            "actions": len(self.actions),
            "pairs": layout.n_pairs,
            "horizon": self.horizon,
            "rewards": ", ".join(self.rewards) or None,
            **size,
        }

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        return PlotData(self.states, self.tabular.layout.picture, None, "States")

    def to_matrix_data(self, policy: PolicyLike | None, max_bins: int) -> MatrixData:
        """For bellmark's own use: the probabilities that `bellmark.plot.matrix` draws."""
        weights = model_policy(self, "uniform" if policy is None else policy).weights
        pairs = np.flatnonzero(weights)
        if len(pairs) > _MAX_PLOTTED_PAIRS:
            pairs = np.sort(np.random.default_rng(0).choice(pairs, _MAX_PLOTTED_PAIRS))
        pair, arrival, probability, _, _ = self.tabular.outcome_columns(pairs)
        bins = min(state_count := len(self.states), max_bins)
        origin = self.tabular.layout.pair_state[pair]
        row, column = (x.astype(np.int64) * bins // state_count for x in (origin, arrival))
        total = sums_by(row * bins + column, probability * weights[pair], bins * bins)
        is_averaged = policy is None and len(self.actions) > 1
        quantity = "probability" + ", averaged over actions" * is_averaged
        return MatrixData(total.reshape(bins, bins), self.states, self.states, quantity)
