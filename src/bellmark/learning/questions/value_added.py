"""The value that rows of a log added, summed by other columns."""

import numpy as np
import polars as pl
from scipy import sparse

from bellmark.core.arrays import Floats, Ints, sums_by
from bellmark.core.intervals import GroupSums, Uncertainty, adjust_for_clusters, compute_intervals
from bellmark.experience.episodes import Names
from bellmark.experience.grouping import Grouping, choose_group_count
from bellmark.experience.logs.saving import encode_columns
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import Steps
from bellmark.learning.inference.cells import Cells
from bellmark.model.results.views import labelled_frame

_MIN_EXPECTED_EVENTS = 20


@np.errstate(all="ignore")
def _compute_tail(added: Floats, weight: Floats, codes: Ints, labels: pl.DataFrame) -> Floats:
    """By group, the typical size of a large positive row: its own or its peers', if larger.

    Its peers are all rows, or those that share one of its labels, if they are so many that they
    would have shown the large rows of the whole log.
    """
    squares = np.square(added.clip(0))
    rows, second, fourth = (
        sums_by(codes, weight * x, labels.height) for x in (1.0, squares, squares**2)
    )
    peers = np.full(labels.height, fourth.sum() / second.sum())
    event_rate = second.sum() ** 2 / fourth.sum() / rows.sum()
    for column in labels:
        stratum = column.rank("dense").fill_null(0).to_numpy()
        own_rows, own_second, own_fourth = (
            np.bincount(stratum, x)[stratum] for x in (rows, second, fourth)
        )
        is_large = own_rows * event_rate >= _MIN_EXPECTED_EVENTS
        peers = np.where(is_large, np.fmin(peers, own_fourth / own_second), peers)
    return np.sqrt(np.fmax(np.fmax(fourth / second, peers), 0.0))


def _sum_by_unit(
    grouping: Grouping, steps: Steps, codes: Ints, size: int, *terms: Floats
) -> list[Floats]:
    group, factor = grouping.assign_groups(steps, 0)
    keys = group.astype(np.int64) * size + codes
    return [sums_by(keys, factor * term, grouping.count * size).reshape(-1, size) for term in terms]


@np.errstate(all="ignore")
def compute_value_added(
    log: TransitionTable, cells: Cells, discount: float, stretch: int, by: Names
) -> pl.DataFrame:
    steps = log.steps
    state_count = len(log.states)
    values = np.append(cells.value[:state_count], [np.nan, 0.0])
    added = steps.reward + discount * values[steps.following] - values[steps.state]
    codes, labels = encode_columns(log, by, steps)
    size = labels.height
    is_known = np.isfinite(added)
    weight = steps.weights() * is_known
    added[~is_known] = 0.0
    rows, total = (sums_by(codes, x, size) for x in (weight, weight * added))
    mean = total / rows
    deviation = np.where(is_known, added - mean[codes], 0.0)
    variance = (
        sums_by(codes, weight * deviation**2, size) * log.inflation / rows / (rows - 1).clip(1)
    )
    # Pseudo-observations are large rows of a group's peers, since a small group may have had none.
    drop, rise = (_compute_tail(sign * added, weight, codes, labels) for sign in (-1, 1))
    spread = np.where(drop + rise > 0, 0.0, np.inf)
    u = Uncertainty(
        mean, variance, 1 / rows, rows, np.minimum(-drop, mean) - spread, np.maximum(rise, mean)
    )
    if cells.influence is not None:
        grouping = Grouping(
            log,
            log.episodes,
            choose_group_count(max(cells.influence.size, size) // 64),
            stretch=stretch,
        )
        own, share = (
            x / rows for x in _sum_by_unit(grouping, steps, codes, size, deviation, 1.0 * is_known)
        )
        goes_on = steps.following >= 0
        indices = np.append(steps.state, steps.following[goes_on]), np.append(codes, codes[goes_on])
        slope = sparse.csr_array(
            (np.append(-weight, discount * weight[goes_on]), indices), (state_count, size)
        )
        residual = cells.influence.compute(grouping).residual[:, :state_count]
        if cells.known is not None:
            residual = residual * np.isnan(cells.known[:state_count])
        from_values = residual @ slope / rows
        # The rows' own variance is exact, so the groups' sums need give only the change in it.
        own_square, full_square = (np.square(x).sum(axis=0) for x in (own, own + from_values))
        u = u._replace(
            variance=np.where(own_square > 0, variance * full_square / own_square, full_square)
        )
        if log.has_clusters:
            u, _ = adjust_for_clusters(
                u, GroupSums((own + from_values) * log.inflation**0.5, share), cells.confidence
            )
    low, high = (compute_intervals(u, cells.confidence) * rows[:, None]).T
    columns = {
        "value_added": total,
        "low": low,
        "high": high,
        "rows": rows.astype(np.int64),
        "unvalued": sums_by(codes, steps.weights() - weight, size).astype(np.int64),
    }
    table = labelled_frame(labels, columns).filter(pl.col("rows") + pl.col("unvalued") > 0)
    return table.sort("value_added", descending=True, maintain_order=True)
