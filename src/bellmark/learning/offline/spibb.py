"""A better policy from a log, and an honest estimate of what it earns.

The policy is found on one part of the episodes. It moves probability only among actions that were
seen often enough (SPIBB: Laroche, Trichelair and Tachet des Combes). The other part, which the
search never saw, must confirm that it beats the logged policy, and gives its value and interval.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from bellmark.core import checks, progress
from bellmark.core.arrays import Flags, Floats, sorted_distinct, sums_by
from bellmark.core.errors import InputError
from bellmark.core.intervals import Uncertainty, adjust_for_clusters, compute_intervals
from bellmark.core.randomness import chosen_seed
from bellmark.core.threads import in_order
from bellmark.experience.episodes import Episodes, with_one_reward
from bellmark.experience.grouping import Grouping, create_cluster_grouping
from bellmark.experience.logs.source import refuse_unused_duration
from bellmark.experience.steps import UNSEEN
from bellmark.learning.inference.cells import PAIRS_END, Cells
from bellmark.learning.inference.delta_method import MOST_UNKNOWN, ROUGH, Scope
from bellmark.learning.inference.finalization import finalize_cells
from bellmark.learning.inference.moments import KEY
from bellmark.learning.offline.cross_fitting import Folds, assign_cluster_folds, count_folds
from bellmark.learning.prediction.batch_td import Counts, FittedChain
from bellmark.model.layout import Layout
from bellmark.model.policies.policy import Policy
from bellmark.model.results.plot_data import PlotData
from bellmark.model.results.report import Report
from bellmark.model.results.views import StateTable
from bellmark.model.types import RewardChoice

_FOLDS = 10
_HELD_OUT = 3
_ROUNDS = 10
_FINE = 1e-8  # the residuals of the values that are reported
_CAUTION = 0.5  # standard errors by which an action must beat the logged mixture
_CONVINCING = 1.96  # standard errors by which the held-out episodes must confirm the gain
_SETTLED = 1e-3  # the share of the pairs that may still be moving when the search stops
_FEWEST_LOOPS = 10  # visits that must all stay put before an action is taken never to leave
_CHANGED = "The policy was chosen on 7 episodes in 10, and valued on the others."
_KEPT = "The log does not show any other policy to be better, so the logged one is kept."
_MOST_UNKNOWN = 0.05  # of what follows an action, for it to be chosen


@dataclass(frozen=True, repr=False, eq=False)
class Improvement(Report):
    """The result of `improve`. Its values come from episodes that did not choose the policy.

    Attributes
    ----------
    policy
        The new policy, or the logged one.
    v
        Its value in each state.
    start_value
        Its value for a whole episode.
    start_interval
        The confidence interval of that.
    logged_value
        What the logged behaviour earns.
    changed_states
        In how many states the policy departs from the logged behaviour.
    confidence
        The level of the intervals.
    notes
        What was assumed or left out, in sentences.

    Examples
    --------
    >>> few = bm.simulate(bm.examples.blackjack(), "uniform", episodes=30, seed=0)
    >>> bm.improve(few).changed_states
    0
    """

    policy: Policy
    v: StateTable
    start_value: float
    start_interval: tuple[float, float]
    logged_value: float
    changed_states: int
    confidence: float
    notes: tuple[str, ...] = field()

    def summary(self) -> dict[str, Any]:
        """The new policy's value beside the logged one's."""
        names = "start_value", "start_interval", "confidence", "logged_value", "changed_states"
        return {name: getattr(self, name) for name in names}

    def to_frame(self) -> pl.DataFrame:
        """The policy, as a table that reads back."""
        return self.policy.to_frame()

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        return replace(
            self.policy.to_plot_data(), values=self.v.to_numpy(), title="The improved policy"
        )


def _pair_visits(counts: Counts, n: int) -> Floats:
    return counts.averages.visits[n:PAIRS_END]


def _by_state(layout: Layout, per_pair: Floats) -> Floats:
    """Each pair's state's total."""
    return sums_by(layout.pair_state, per_pair, len(layout.states))[layout.pair_state]


def _shares(layout: Layout, visits: Floats) -> Floats:
    return visits / np.maximum(_by_state(layout, visits), 1e-300)


def _logged_policy(folds: Folds, layout: Layout, visits: Floats) -> Floats:
    """The log's own probabilities where each pair has just one, and else the shares seen."""
    if not folds.most.any() or (folds.least < folds.most).any():  # they differ by rounding
        return _shares(layout, visits)
    stated = folds.most * (visits > 0)
    left = (1 - _by_state(layout, stated)).clip(0)
    unseen = left * _shares(layout, 1.0 * (visits == 0))
    even = _shares(layout, np.ones(layout.n_pairs))
    stated += np.where(np.abs(unseen - even) < 1e-12, even, unseen)  # so that uniform stays exact
    is_whole = np.abs(_by_state(layout, stated) - 1) < 1e-12
    return np.where(is_whole, stated, _shares(layout, stated))


class _Sample:
    """Some episodes' counts, on which policies are valued one after another."""

    def __init__(self, counts: Counts, layout: Layout, accuracy: float) -> None:
        n = len(layout.states)
        self.layout = layout
        self.visits = _pair_visits(counts, n)
        self._counts = counts
        self._accuracy = accuracy
        self._usual = _shares(layout, self.visits)
        self._last: FittedChain | None = None
        first, table = counts.sums.totals()
        targets = np.diff(first)[n:PAIRS_END]
        only = table[first[n : PAIRS_END - 1][targets == 1], KEY] + UNSEEN
        self._is_seen = (targets > 1) | (self.visits >= _FEWEST_LOOPS)
        self._is_seen[targets == 1] |= only != layout.pair_state[targets == 1]

    def chain(self, weights: Floats) -> FittedChain:
        """The usual actions stand in for those never seen to lead anywhere."""
        kept = np.where(self._is_seen, weights, np.minimum(weights, self._usual))
        kept += (1 - _by_state(self.layout, kept)).round(12) * self._usual
        self._last = FittedChain(self._counts, kept, self._accuracy, self._last)
        return self._last


def _search(sample: _Sample, logged: Floats, trusted: Flags, sign: float) -> list[Floats]:
    """The first and the last policy of a cautious policy iteration.

    Later steps can earn more, but can also chain lucky actions into loops that gain only by luck.
    """
    layout = sample.layout
    n = len(layout.states)
    visits = sample.visits
    state_visits = np.maximum(_by_state(layout, visits), 1)
    mixture = _shares(layout, logged * trusted)
    free = _by_state(layout, logged * trusted)
    found = [logged]
    chain = sample.chain(logged)
    for _ in range(_ROUNDS):
        q = sign * chain.value[n:PAIRS_END]
        # A pair's own scatter is too often 0 by luck, so its state's serves each of its actions.
        variance = _by_state(layout, chain.scatter[n:PAIRS_END]) / state_visits
        noise = np.sqrt(variance / np.maximum(visits, 1))
        usable = trusted & (chain.equations.unknown[n:PAIRS_END] < _MOST_UNKNOWN)
        score = np.where(usable, q - _CAUTION * noise, -np.inf)
        usual = _by_state(layout, mixture * q)
        best = layout.best_pairs(score, visits)
        best = best[score[best] > usual[best] + 1e-9 * np.abs(usual[best])]
        moved = np.bincount(layout.pair_state[best], minlength=n)[layout.pair_state] > 0
        better = np.where(moved & trusted, 0.0, logged)
        better[best] = free[best]
        # A choice that is barely worth making can come and go for ever.
        moving = min(np.count_nonzero(better != old) for old in found[-2:])
        if moving <= _SETTLED * np.count_nonzero(trusted) * (len(found) > 1):
            break
        unknown = chain.equations.unknown[-1]
        chain = sample.chain(better)
        if chain.equations.unknown[-1] > unknown + 0.01:  # it would circle for ever
            break
        found = [*found[:2], *found[2:][-1:], better]
    return found[1:2] + found[2:][-1:]


class _Confirmed(NamedTuple):
    weights: Floats
    chain: FittedChain
    luck: float  # how far a narrow pass of the test may have flattered the value


def _confirmed(
    held_out: _Sample,
    logged: Floats,
    candidates: list[Floats],
    sign: float,
    clusters: Grouping | None,
) -> _Confirmed | None:
    """The candidate whose gain over the logged policy is surely the largest, if any is sure."""
    baseline = held_out.chain(logged)
    best = None
    most = 0.0
    for weights in candidates:
        chain = held_out.chain(weights)
        gain, stderr = chain.gain_over(baseline)
        if clusters is not None:
            own, other = (
                one.create_influence().compute(clusters).select(np.array([-1]))
                for one in (chain, baseline)
            )
            u = Uncertainty(np.array([gain]), np.array([stderr**2]), 0.0, np.inf, 0.0, 0.0)
            u, _ = adjust_for_clusters(
                u, own._replace(residual=own.residual - other.residual), 0.95
            )
            stderr = float(np.sqrt(u.variance[0])) if u.freedom[0] > 1 else np.inf
        if (sure := sign * gain - _CONVINCING * stderr) > most:
            best = _Confirmed(weights, chain, max(2 * stderr - sure, 0.0))
            most = sure
    return best


@progress.watched
def improve(
    log: Episodes,
    *,
    reward: RewardChoice | None = None,
    discount: float = 1.0,
    minimize: bool = False,
    min_count: int = 10,
    confidence: float = 0.95,
    seed: int = 0,
    executor: Executor | None = None,
) -> Improvement:
    """Find a better policy than the one that made a log, and an honest estimate of what it earns.

    The logged policy is kept unless held-out episodes confirm a gain.

    Parameters
    ----------
    log
        Episodes with actions.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    discount
        From 0 to 1: what a reward is worth if it comes one step later. At 1, values are totals.
    minimize
        Read the rewards as costs.
    min_count
        An action seen fewer times than this in a state keeps its logged share.
    confidence
        The level of the intervals.
    seed
        Deals the episodes into those that choose the policy and those that test it.
    executor
        Any `concurrent.futures.Executor`, to spread the work over. The result does not depend on
        it.

    Returns
    -------
    Improvement
        The policy and its value.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> log = bm.simulate(bm.examples.blackjack(), "uniform", episodes=20_000, seed=0)
    >>> better = bm.improve(log)
    >>> better.start_interval[0] > better.logged_value
    True
    """
    log = with_one_reward(log, reward)
    if not isinstance(log, Episodes):
        raise InputError(
            f"improve needs Episodes, not {type(log).__name__}; solve() finds a model's best policy"
        )
    source = log.opened(executor)
    discount = checks.fraction("discount", discount)
    confidence = checks.confidence(confidence)
    clusters = source.metadata.clusters
    unit_count, unit = (
        (source.copies, "episodes") if clusters is None else (len(clusters), "clusters")
    )
    if unit_count < _FOLDS:
        raise InputError(f"improve needs at least {_FOLDS} {unit}, and the log has {unit_count}")
    refuse_unused_duration(source, discount, None)
    folds = count_folds(source, discount, confidence, _FOLDS, seed := chosen_seed(seed), executor)
    if len(varying := folds.find_varying_pairs()):
        pair = varying[0]
        raise InputError(
            f"the logged probability of {source.layout.place(pair)} varies from "
            f"{folds.least[pair]:.3g} to "
            f"{folds.most[pair]:.3g}, so the choices depended on more than the state, and improve "
            "would be misled. Add what they depended on to state=; or if it cannot affect the "
            "outcomes, as with a falling rate of exploration, read the log with ignore= that column"
        )
    layout = source.layout
    n = len(source.states)
    sign = -1.0 if minimize else 1.0
    parts = range(_FOLDS), range(_HELD_OUT, _FOLDS), range(_HELD_OUT)
    everything, chosen_on, held_out = in_order(folds.together, parts)
    logged = _logged_policy(folds, layout, _pair_visits(everything, n))
    learning = _Sample(chosen_on, layout, ROUGH)
    trusted = learning.visits >= checks.count("min_count", min_count)
    candidates = _search(learning, logged, trusted, sign)
    is_held_out = grouping = None
    if clusters is not None:
        is_held_out = assign_cluster_folds(np.arange(len(clusters)), _FOLDS, seed) < _HELD_OUT
        grouping = create_cluster_grouping(source, 0, held_out.size, is_held_out)
    confirmed = _confirmed(_Sample(held_out, layout, _FINE), logged, candidates, sign, grouping)
    whole = FittedChain(everything, accuracy=_FINE)
    weights, chain, luck = confirmed or _Confirmed(logged, whole, 0.0)
    note = _CHANGED if confirmed else _KEPT
    moved = weights != logged
    cells = finalize_cells(chain.cells(Scope.START), source, is_held_out if confirmed else None)
    if source.metadata.layout is not None:  # no episode went there, so any action will do
        anything = _shares(layout, np.ones(len(weights)))
        weights = np.where(_by_state(layout, weights) > 0, weights, anything)
    changed = len(sorted_distinct(layout.pair_state[moved]))
    u = cells.select_uncertainty(np.array([len(cells.value) - 1]))
    u = (
        u._replace(bias_high=u.bias_high + luck)
        if minimize
        else u._replace(bias_low=u.bias_low + luck)
    )
    low, high = compute_intervals(u, confidence)[0].tolist()
    logged_values = np.where(whole.equations.unknown <= MOST_UNKNOWN, whole.value, np.nan)
    logged_value = float(finalize_cells(Cells.bare(logged_values, whole.visits), source).value[-1])
    notes = (*source.notes, note, *cells.notes)
    if source.cut and discount == 1 and np.isnan(cells.value[-1]):
        notes += ("If the episodes have no end, give a discount below 1.",)
    values = StateTable(source.states, cells.value[:n])
    return Improvement(
        Policy(layout, weights=weights),
        values,
        float(cells.value[-1]),
        (low, high),
        logged_value,
        changed,
        confidence,
        notes,
    )
