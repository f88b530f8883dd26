"""Estimators side by side: beside the exact answer on a model, and beside each other on a log."""

import time
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
lazy import polars as pl

from bellmark.core import progress
from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.core.randomness import chosen_seed
from bellmark.core.text import counted, some
from bellmark.exact.solution import Solution
from bellmark.experience.episodes import Episodes, with_one_reward
from bellmark.experience.source_query import parse_source_query
from bellmark.experience.types import SourceLike
from bellmark.learning.experiments.repeated_runs import evaluate_source
from bellmark.learning.prediction.estimate import estimate
from bellmark.learning.prediction.methods import TD, BatchTD, Method, MonteCarlo
from bellmark.learning.prediction.result import Estimate
from bellmark.model.mdp import MDP
from bellmark.model.results.plot_data import PlotData
from bellmark.model.results.report import Report
from bellmark.model.results.views import labelled_frame
from bellmark.model.types import PolicyLike, RewardChoice, States

_DEFAULT_STEPS = 10_000_000  # on a model, the episodes are the power of ten that fits in these
FIVE_METHODS: Mapping[str, Method] = {
    "every-visit MC": MonteCarlo(),
    "incremental MC": MonteCarlo(step_size="1/n"),
    "running-mean MC": MonteCarlo(step_size=0.01),
    "offline TD(0)": TD(offline=True),
    "online TD(0)": TD(),
}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Report):
    """The result of `compare`.

    Attributes
    ----------
    estimates
        Each method's `Estimate`, by name.
    seconds
        The time that each took.
    exact
        The exact values, if there is a model.
    p_values
        On a log, by state: the chance of so large a gap if it is Markov, adjusted for all states.
    false_alarms
        The p-value below which a state is flagged.
    notes
        What was assumed or left out, in sentences.

    Examples
    --------
    >>> bm.compare(bm.simulate(bm.examples.random_walk(), episodes=1000, seed=0)).flagged
    []
    """

    estimates: Mapping[str, Estimate]
    seconds: Mapping[str, float]
    exact: Solution | None
    p_values: Floats | None
    false_alarms: float
    notes: tuple[str, ...] = field()

    @property
    def _first(self) -> Estimate:
        return next(iter(self.estimates.values()))

    @property
    def flagged(self) -> list[Any]:
        """On a log, the states where Monte Carlo and the chain differ by more than chance."""
        if self.p_values is None:
            return []
        return [self._first.states[i] for i in np.flatnonzero(self.p_values < self.false_alarms)]

    def summary(self) -> dict[str, Any]:
        """The methods' input, and the exact start value or the number of flagged states."""
        facts = {
            name: self._first.summary()[name]
            for name in ("discount", "episodes", "steps", "cut", "seed")
        }
        exact = None if self.exact is None else self.exact.start_value
        return facts | {
            "exact_start_value": exact,
            "flagged_states": None if self.p_values is None else len(self.flagged),
        }

    def scores(self) -> pl.DataFrame:
        """A row for each method: its start value, its error over visited states, and its speed."""
        rows = []
        for name, result in self.estimates.items():
            row = {"method": name, "start_value": result.start_value}
            if self.exact is not None:
                errors = (result.v.to_numpy() - self.exact.v.to_numpy())[
                    result.visits.to_numpy() > 0
                ]
                errors = (
                    errors[~np.isnan(errors)] if not np.isnan(errors).all() else np.array([np.nan])
                )
                row |= {
                    "rms_error": float(np.sqrt(np.mean(errors**2))),
                    "max_error": float(np.abs(errors).max()),
                }
            rows.append(
                row
                | {
                    "seconds": self.seconds[name],
                    "episodes_a_second": round(result.episodes / self.seconds[name]),
                }
            )
        return pl.DataFrame(rows)

    def to_frame(self) -> pl.DataFrame:
        """A row for each state, and a column for each method."""
        columns: dict[str, Any] = {} if self.exact is None else {"exact": self.exact.v.to_numpy()}
        columns |= {name: result.v.to_numpy() for name, result in self.estimates.items()}
        if self.p_values is not None:
            columns |= {
                "visits": self._first.visits.to_numpy(),
                "p_value": self.p_values,
                "flagged": self.p_values < self.false_alarms,
            }
        return labelled_frame(self._first.states.frame(), columns)

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        others = {name: estimate.to_plot_data() for name, estimate in self.estimates.items()}
        return replace(
            next(iter(others.values())),
            title=f"Estimates from {self.summary()['episodes']:,} episodes",
            others=others,
            exact=None if self.exact is None else self.exact.v.to_numpy(),
        )


@np.errstate(all="ignore")
def _markov_check(mean: Estimate, chain: Estimate) -> Floats:
    """Holm's adjustment of a test in each state.

    If the log is Markov the chain is efficient, so the gap's variance is the difference of the two
    variances (Hausman), and no more than Monte Carlo's. That larger one is used, as the interval
    gives it, since the difference is noisy and a false alarm costs more than a missed one.
    """
    gap = chain.v.to_numpy() - mean.v.to_numpy()
    bounds = mean.interval.to_numpy()
    reach = np.where(gap > 0, bounds[:, 1], bounds[:, 0]) - mean.v.to_numpy()
    scale = np.maximum(np.abs(reach), np.diff(bounds)[:, 0] / 2) / ndtri((1 + mean.confidence) / 2)
    raw = 2 * ndtr(-np.abs(gap) / scale)
    tested = np.flatnonzero(~np.isnan(raw))
    order = tested[np.argsort(raw[tested])]
    adjusted = np.full(len(raw), np.nan)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1)).clip(0, 1)
    return adjusted


@progress.watched
def compare(
    source: SourceLike,
    policy: PolicyLike | None = None,
    *,
    reward: RewardChoice | None = None,
    reach: States | None = None,
    memory: int | None = None,
    methods: Mapping[str, Method] | None = None,
    episodes: int | None = None,
    discount: float = 1.0,
    seed: int | None = None,
    max_steps: int | None = None,
    confidence: float = 0.95,
    executor: Executor | None = None,
) -> Comparison:
    """Run several estimators on the same episodes, beside the exact values if there is a model.

    On a log, set Monte Carlo beside the fitted chain, and flag the states where they differ by more
    than chance. That is a sign that the state leaves out something that matters.

    Parameters
    ----------
    source
        An `MDP`, a `Simulator`, or a Gymnasium environment: an instance, an id or a function that
        makes one; or `Episodes`.
    policy
        A `Policy`; `{state: action}` or `{state: {action: probability}}`; a function of the state
        that returns either; an array; a file; `"uniform"`; or a name in `mdp.policies`. A model
        with one action in each state needs none.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    reach
        Ask for the chance of arriving in these states, and ignore the rewards. Give states or a
        test of the state. It needs a log.
    memory
        For a log, make the last so many states the state.
    methods
        `{name: method}`; by default three forms of Monte Carlo and two of TD.
    episodes
        How many episodes to simulate.
    discount
        From 0 to 1: what a reward is worth if it comes one step later. At 1, values are totals.
    seed
        Fixes the result, whatever the threads or workers. By default one is drawn, and the result
        shows it.
    max_steps
        Cut episodes after this many steps. Without it, an episode that seems endless is an error.
    confidence
        The level of the intervals. A Markov log has any state flagged with a chance of at most 1
        less this.
    executor
        Any `concurrent.futures.Executor`, to spread the work over. The result does not depend on
        it.

    Returns
    -------
    Comparison
        The estimates, side by side.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.
    SimulatorError
        If the simulator or the policy raises an error.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> bm.compare(bm.examples.random_walk(), episodes=1000, seed=0).scores().height
    5
    """
    arguments = {
        "policy": policy,
        "reward": reward,
        "reach": reach,
        "memory": memory,
        "discount": discount,
        "confidence": confidence,
    }
    parse_source_query("compare", source, arguments)
    if reach is None:
        source = with_one_reward(source, reward)
    exact = None
    notes = tuple[str, ...]()
    is_log = isinstance(source, Episodes)
    checks_markov = is_log and methods is None
    if checks_markov and policy is not None:
        raise InputError(
            "compare checks a log against itself; to evaluate another policy, "
            "give methods= or use estimate"
        )
    if not is_log:
        try:
            exact = evaluate_source(source, policy, discount)
        except InputError as error:
            notes = (f"There are no exact values: {error}.",)
    if methods is None:
        methods = {"Monte Carlo": MonteCarlo(), "chain": BatchTD()} if is_log else FIVE_METHODS
    if not (isinstance(methods, Mapping) and methods):
        raise InputError("methods must be {name: method}")
    if episodes is None and isinstance(source, MDP):
        pilot = estimate(
            source, policy, episodes=100, discount=discount, seed=0, max_steps=max_steps
        )
        episodes = 10 ** max(2, int(np.log10(_DEFAULT_STEPS * pilot.episodes / pilot.steps)))
    options: dict[str, Any] = {
        "discount": discount,
        "seed": chosen_seed(seed),
        "max_steps": max_steps,
        "confidence": confidence,
        "reach": reach,
        "memory": memory,
    }
    estimates, seconds = {}, {}
    for name, method in methods.items():
        if not is_log:  # so that loading the code is not timed
            estimate(source, policy, method=method, episodes=1, **options)
        began = time.perf_counter()
        estimates[name] = estimate(
            source, policy, method=method, episodes=episodes, executor=executor, **options
        )
        seconds[name] = time.perf_counter() - began
    first = next(iter(estimates.values()))
    p_values = _markov_check(*estimates.values()) if checks_markov else None
    if p_values is not None and len(flagged := np.flatnonzero(p_values < 1 - confidence)):
        names = some(first.states[i] for i in flagged[:7])
        notes += (
            f"The log does not look Markov in {counted(len(flagged), 'state')} ({names}); "
            "trust Monte Carlo there, or enrich the state, as memory=2 (--memory) does.",
        )
    return Comparison(estimates, seconds, exact, p_values, 1 - confidence, first.notes + notes)
