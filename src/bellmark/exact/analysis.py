"""What a policy does, beyond what it is worth."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core import memory
from bellmark.core.arrays import Floats, Ints, sums_by
from bellmark.core.errors import InputError
from bellmark.exact.api import evaluate, require_model
from bellmark.exact.cohort import Cohort
from bellmark.exact.criteria.occupancy import compute_long_run, compute_visits, find_reachable
from bellmark.exact.criteria.returns import ChainTotals, ReturnMoments, VarianceSolver
from bellmark.exact.proof.end_components import end_components
from bellmark.exact.proof.problem import Problem, model_problem, policy_problem
from bellmark.model.mdp import MDP
from bellmark.model.outcome_rows import OutcomeColumns
from bellmark.model.policies.completion import model_policy
from bellmark.model.policies.policy import Policy
from bellmark.model.results.plot_data import PlotData, PlotKind
from bellmark.model.results.report import Report
from bellmark.model.results.views import StateTable, StepTable, labelled_frame
from bellmark.model.types import PolicyLike, RewardChoice, Start
from bellmark.query.parsing import parse_query

_PAIRS_AT_ONCE = 100_000


def analyze(
    mdp: MDP,
    policy: PolicyLike | None = None,
    *,
    discount: float = 1.0,
    start: Start | None = None,
    horizon: int | None = None,
    reward: RewardChoice | None = None,
) -> Behaviour:
    """Find what a policy does: how long episodes last, where they go and how their returns vary.

    Parameters
    ----------
    mdp
        The model.
    policy
        A `Policy`; `{state: action}` or `{state: {action: probability}}`; a function of the state
        that returns either; an array; a file; `"uniform"`; or a name in `mdp.policies`. A model
        with one action in each state needs none.
    discount
        The discount of `visits` and of the variance.
    start
        Another start than the model's.
    horizon
        Follow this many decisions, and give the distribution at each.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.

    Returns
    -------
    Behaviour
        The quantities, each of which is worked out when first asked for.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.
    UndefinedValueError
        If the total reward from some state has no value, not even an infinite one.
    ToleranceError
        If the tolerance cannot be proven. It carries the best bounds found.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> walk = bm.analyze(bm.examples.random_walk())
    >>> round(walk.start_episode_length, 6), round(walk.endings[6], 6)
    (9.0, 0.5)
    """
    started = require_model(mdp) if start is None else require_model(mdp).with_start(start)
    table = model_policy(started, policy)
    arguments = {"policy": table, "discount": discount, "horizon": horizon, "reward": reward}
    discount, horizon, *_ = parse_query("analyze", started, arguments).criterion
    started = started if reward is None else started.choosing(reward)
    if horizon:
        return _OverHorizon(started, table, discount, horizon)
    return Behaviour(started, table, discount)


class Behaviour(Report):
    """The result of `analyze`.

    Attributes
    ----------
    mdp
        The model.
    policy
        The policy that was analysed.
    discount
        The discount of the values.
    notes
        What was assumed or left out, in sentences.
    horizon
        The number of decisions, or None.

    Examples
    --------
    >>> robot = bm.analyze(bm.examples.recycling_robot(), "careful", discount=0.9)
    >>> round(robot.long_run["high"], 4)
    0.8333
    """

    def __init__(self, mdp: MDP, policy: Policy, discount: float) -> None:
        self.mdp = mdp
        self.policy = policy
        self.discount = discount
        self.horizon: int | None = None
        self.layout = policy.layout
        self._start = mdp.tabular.start_or_uniform()
        self._model = mdp.tabular
        self.notes = mdp.tabular.notes_when_started() + policy.notes

    @cached_property
    def _chain(self) -> Problem:
        return policy_problem(model_problem(self._model, 1.0), self.policy)

    @property
    def distribution(self) -> StepTable:
        """With a horizon, the chance of each state at each step, from the start at step 0.

        An ended episode stays in the state in which it ended.
        """
        raise InputError("the distribution at each step needs horizon=")

    def _table(self, values: Floats, name: str) -> StateTable:
        return StateTable(self.mdp.states, values, name)

    @cached_property
    def _totals(self) -> ChainTotals:
        return ChainTotals(self._chain, 1.0, self._classes >= 0)

    @cached_property
    def episode_length(self) -> StateTable:
        """The expected number of steps from each state; infinite if the episode may never end."""
        return self._table(self._totals.compute(1.0 * self.policy.covered), "episode_length")

    @property
    def start_episode_length(self) -> float:
        """The expected number of steps from the start."""
        used = self._start > 0
        return float((self._start[used] * self.episode_length.to_numpy()[used]).sum())

    @cached_property
    def _classes(self) -> Ints:
        return end_components(self._chain.graph)[0][:-1]

    @cached_property
    def _transient_visits(self) -> Floats:
        """Undiscounted visits to the states outside closed classes."""
        return compute_visits(self._chain, (self._classes < 0) & self.policy.covered, self._start)

    @cached_property
    def visits(self) -> StateTable:
        """The expected number of steps taken in each state, from the start."""
        if self.discount < 1:
            chain = replace(self._chain, discount=self.discount)
            return self._table(compute_visits(chain, self.policy.covered, self._start), "visits")
        is_endless = (self._classes >= 0) & find_reachable(self._chain.dynamics, self._start)
        return self._table(np.where(is_endless, np.inf, self._transient_visits), "visits")

    def _list_outcomes(self) -> Iterator[tuple[Ints, OutcomeColumns]]:
        """In batches: each outcome's state, and the outcomes with their probability from there."""
        used = np.flatnonzero(self.policy.weights)
        for pairs in np.array_split(used, 1 + len(used) // _PAIRS_AT_ONCE):
            outcomes = self._model.outcome_columns(pairs)
            probability = outcomes.probability * self.policy.weights[outcomes.pair]
            yield self.layout.pair_state[outcomes.pair], outcomes._replace(probability=probability)

    @cached_property
    def endings(self) -> StateTable:
        """The chance, from the start, that the episode ends on arriving in each state."""
        endings = self._start * self.layout.terminal
        for state, outcomes in self._list_outcomes():
            mass = self._transient_visits[state] * outcomes.probability * outcomes.ended
            endings += sums_by(outcomes.arrival, mass, len(endings))
        return self._table(endings, "ending")

    @cached_property
    def long_run(self) -> StateTable:
        """The long-run share of time in each state, from the start. An ended episode stays put."""
        shares = compute_long_run(self._chain, self._classes, self._start, self._transient_visits)
        return self._table(self.endings.to_numpy() + shares, "long_run")

    def _estimate_values(self, totals: ChainTotals) -> Floats:
        """Only where a closed class pays does it take `evaluate` to find the infinite values."""
        reward = np.zeros(len(self._start))
        reward[self.policy.covered] = policy_problem(
            model_problem(self._model, 1.0, 1.0), self.policy
        ).dynamics.reward
        if reward[totals.is_endless].any():
            return evaluate(self.mdp, self.policy, discount=self.discount).v.to_numpy()
        return totals.compute(reward)

    @cached_property
    def _moments(self) -> ReturnMoments:
        self.mdp.paying(None)  # refuses several rewards
        totals, squared_totals = (
            self._totals
            if discount == 1
            else ChainTotals(self._chain, discount, self._classes >= 0)
            for discount in (self.discount, self.discount**2)
        )
        solver = VarianceSolver(totals, squared_totals, self._list_outcomes)
        return solver.solve(self._estimate_values(totals), self.mdp.states.text)

    @property
    def variance(self) -> StateTable:
        """The variance of the return from each state; NaN where its mean is infinite."""
        return self._table(self._moments.variance, "variance")

    @property
    def start_variance(self) -> float:
        """The variance of the return from the start, the start's own chance included."""
        used = self._start > 0
        start, parts = self._start[used], self._moments.mean_parts[:, used]
        with np.errstate(invalid="ignore"):
            offset = (parts - parts[:, [start.argmax()]]).sum(axis=0)
            return float(start @ (self._moments.variance[used] + (offset - start @ offset) ** 2))

    def summary(self) -> dict[str, Any]:
        """The episode length and the variance from the start."""
        return {
            "states": len(self._start),
            "discount": self.discount,
            "horizon": self.horizon,
            "episode_length": self.start_episode_length,
            "variance": None if len(self.mdp.rewards) > 1 else self.start_variance,
        }

    def to_frame(self) -> pl.DataFrame:
        """All five quantities, a row for each state; or with a horizon, the distribution."""
        tables: tuple[StateTable, ...] = (
            self.episode_length,
            self.visits,
            self.endings,
            self.long_run,
        )
        tables += () if len(self.mdp.rewards) > 1 else (self.variance,)
        return labelled_frame(self.mdp.states.frame(), {t.name: t.to_numpy() for t in tables})

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        states, picture = self.visits.states, self.layout.picture
        if np.isfinite(visits := self.visits.to_numpy()).all():
            return PlotData(states, picture, visits, "Expected visits", "visits")
        return PlotData(
            states, picture, self.long_run.to_numpy(), "Long-run share of time", "share"
        )

    @property
    def plot_kind(self) -> PlotKind | None:
        """For bellmark's own use: the default plot, if it is not one of values by state."""
        return "trace" if self.horizon else None


class _OverHorizon(Behaviour):
    def __init__(self, mdp: MDP, policy: Policy, discount: float, horizon: int) -> None:
        super().__init__(mdp, policy, discount)
        self.horizon = horizon
        self._cohort = Cohort(mdp.tabular, policy, horizon, discount)

    @cached_property
    def _visits_and_endings(self) -> tuple[Floats, Floats]:
        return self._cohort.compute_visits_and_endings()

    @cached_property
    def distribution(self) -> StepTable:
        return StepTable(self.mdp.states, self._cohort.compute_distribution())

    @cached_property
    def episode_length(self) -> StateTable:
        return self._table(self._cohort.compute_lengths(), "episode_length")

    @cached_property
    def visits(self) -> StateTable:
        return self._table(self._visits_and_endings[0], "visits")

    @cached_property
    def endings(self) -> StateTable:
        return self._table(self._visits_and_endings[1], "ending")

    @cached_property
    def long_run(self) -> StateTable:
        raise InputError("there is no long run within a horizon; distribution[-1] is its last step")

    @cached_property
    def _moments(self) -> ReturnMoments:
        self.mdp.paying(None)  # refuses several rewards
        return ReturnMoments(*self._cohort.compute_moments())

    def to_frame(self) -> pl.DataFrame:
        cell_count = (self.horizon or 0) * len(self._start)
        column_count = len(self.mdp.states.names) + 2
        memory.require(24 * column_count * cell_count, "a table of the distribution at every step")
        return self.distribution.to_frame()
