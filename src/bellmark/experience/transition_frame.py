"""The table of `Episodes.transitions`: probabilities with their intervals."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from bellmark.core.arrays import Floats, owners
from bellmark.core.intervals import GroupSums, Uncertainty, adjust_for_clusters, compute_intervals
from bellmark.experience.grouping import FlowIndex, Terms, create_cluster_grouping
from bellmark.experience.logs.source import LogSource
from bellmark.experience.outcome_counts import Transitions, count_transitions
from bellmark.experience.steps import UNSEEN, Steps
from bellmark.model.labels.kinds import columns_at


def _sum_by_cluster(log: LogSource, seen: Transitions) -> GroupSums:
    pair = log.layout.pairs_of(seen.state, seen.action)
    index = FlowIndex(pair, seen.arrival)

    def list_terms(steps: Steps) -> Iterator[Terms]:
        own = log.layout.pairs_of(steps.state, steps.actions())
        yield Terms(
            index.find_indices(own, log.find_arrivals(steps)),
            steps.reward,
            1.0 * (steps.following != UNSEEN),
        )

    grouping = create_cluster_grouping(log, log.episodes, len(pair))
    counts = grouping.sum_terms(list_terms, np.zeros(len(pair)), True)[1]
    assert counts is not None
    offsets = np.flatnonzero(np.diff(pair, prepend=-1, append=-1))
    totals: Floats = np.add.reduceat(counts, offsets[:-1], axis=1)[:, owners(offsets)]
    return GroupSums(
        (counts - seen.probability * totals) / seen.pair_total, totals / seen.pair_total
    )


def build_transition_frame(log: LogSource, confidence: float) -> pl.DataFrame:
    seen = count_transitions(log)
    with np.errstate(all="ignore"):
        leverage = np.fmax(
            seen.variance / (seen.probability * (1 - seen.probability)), 1 / seen.pair_total
        )
    leverage = np.where(seen.probability < 1 - 1e-12, leverage, seen.probability / seen.observed)
    uncertainty = Uncertainty(seen.probability, seen.variance, leverage, np.inf, 0.0, 1.0, 0.0, 1.0)
    if log.has_clusters:
        uncertainty, _ = adjust_for_clusters(uncertainty, _sum_by_cluster(log, seen), confidence)
    low, high = compute_intervals(uncertainty, confidence, is_proportion=True).T
    return pl.DataFrame(
        [
            *columns_at(log.states, seen.state, "state"),
            *(columns_at(log.actions, seen.action, "action") if log.has_actions else ()),
            *columns_at(log.places, seen.arrival, "next_state"),
            pl.Series("count", seen.observed.astype(np.int64)),
            pl.Series("probability", seen.probability),
            pl.Series("low", low),
            pl.Series("high", high),
        ]
    )
