"""The distinct outcomes of some steps, with their counts: for `fit`, `transitions` and plots."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Floats, Ints, sums_by
from bellmark.core.indexing import gather, stable_order
from bellmark.experience.logs.source import LogSource
from bellmark.experience.steps import ENDED, UNSEEN, Steps, concatenated
from bellmark.model.layout import Layout
lazy from bellmark.tables.encoding import distinct


class OutcomeCounts(NamedTuple):
    state: Ints
    action: Ints
    following: Ints
    final: Ints  # at an ending, the place where it was, if the log says; otherwise -1
    reward: Floats
    times: Floats

    def at(self, rows: Ints) -> OutcomeCounts:
        return OutcomeCounts(*(gather(column, rows) for column in self))


def number_pairs(state: Ints, action: Ints) -> Ints:
    return np.cumsum(np.diff(state, prepend=-1) | np.diff(action, prepend=-1) != 0)


def _merge_counts(parts: list[OutcomeCounts]) -> OutcomeCounts:
    whole = concatenated(parts)
    codes, found = distinct(pl.DataFrame(whole._asdict()).drop("times"))
    return OutcomeCounts._make(
        [*map(pl.Series.to_numpy, found), sums_by(codes, whole.times, len(found))]
    )


def count_outcomes(layout: Layout, blocks: Iterable[Steps]) -> tuple[OutcomeCounts, Floats]:
    """The distinct outcomes in order, and how often episodes began in each state."""
    parts = []
    pending_count = 0
    starts = np.zeros(len(layout.states))
    for steps in blocks:
        action = steps.actions()
        weight = steps.weights()
        heads = steps.bounds()[:-1]
        np.add.at(starts, steps.state[heads], weight[heads])
        arrival = steps.arrival if len(steps.arrival) else -1
        final = np.where(steps.following == ENDED, arrival, -1).astype(np.int32)
        parts.append(
            OutcomeCounts(steps.state, action, steps.following, final, steps.reward, weight)
        )
        if (pending_count := pending_count + len(action)) > max(8 * len(parts[0].state), 2**20):
            parts = [_merge_counts(parts)]
            pending_count = 0
    seen = _merge_counts(parts)
    n = len(starts)
    order = stable_order(seen.state, n, seen.action.astype(np.int64) * (n + 2) + seen.following)
    return seen.at(order), starts


class Transitions(NamedTuple):
    """The transitions that a log saw, in order, with their maximum-likelihood probabilities."""

    state: Ints
    action: Ints
    arrival: Ints  # among the log's places; -1 for a termination in an unknown state
    observed: Floats
    probability: Floats
    pair_total: Floats  # the steps from its pair, those with an unknown next state included
    variance: Floats  # of the probability


def count_transitions(log: LogSource) -> Transitions:
    """A truncated step with no next state is spread over the outcomes that it could have had."""

    def mark_unknown_outcomes(steps: Steps) -> Steps:
        return steps._replace(reward=1.0 * (np.isnan(steps.reward) & (steps.following == UNSEEN)))

    seen, _ = count_outcomes(log.layout, map(mark_unknown_outcomes, log.as_written()))
    pair = number_pairs(seen.state, seen.action)
    arrival = log.find_arrivals(
        Steps(seen.state, seen.reward, seen.following, seen.state < 0, arrival=seen.final)
    )
    is_unseen = seen.following == UNSEEN

    def sum_by_pair(values: Floats) -> Floats:
        return np.bincount(pair, values)[pair]

    count = seen.times * ~is_unseen
    # Those with a reward went on. Those without one may also have entered a terminal state.
    for is_missing, is_donor in (
        (is_unseen & (seen.reward == 0), seen.following >= 0),
        (is_unseen & (seen.reward > 0), arrival >= 0),
    ):
        count = count + count * is_donor * sum_by_pair(seen.times * is_missing) / sum_by_pair(
            count * is_donor
        ).clip(1e-300)
    total = sum_by_pair(seen.times)
    rows = pl.DataFrame(
        {
            "state": seen.state,
            "action": seen.action,
            "arrival": arrival,
            "observed": seen.times,
            "count": count,
            "total": total,
        }
    )
    rows = (
        rows.filter(~is_unseen & (seen.times > 0))
        .group_by("state", "action", "arrival")
        .agg(pl.sum("observed", "count"), pl.first("total"))
        .sort("state", "action", "arrival")
    )
    state, action, arrival, observed, count, total = (column.to_numpy() for column in rows)
    probability = (count / total).clip(0, 1)
    # With imputed counts, the probability is that of going on times a fraction of the known steps.
    is_spread = count > observed
    keys = number_pairs(state, action)
    spread_count, spread_observed = (
        np.bincount(keys, x * is_spread)[keys] for x in (count, observed)
    )
    with np.errstate(all="ignore"):
        onward, fraction = spread_count / total, observed / spread_observed
        spread = (
            fraction**2 * onward * (1 - onward) / total
            + onward**2 * fraction * (1 - fraction) / spread_observed
        )
    variance = np.where(is_spread, spread, probability * (1 - probability) / total)
    return Transitions(state, action, arrival, observed, probability, total, variance.clip(0))
