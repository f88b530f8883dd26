"""Applies a source's clusters, known values and empty episodes to an estimator's cells."""

from dataclasses import replace

import numpy as np

from bellmark.core.arrays import Flags, Floats, sums_by
from bellmark.core.intervals import GroupSums, Uncertainty, adjust_for_clusters
from bellmark.experience.grouping import Grouping, Influence, create_cluster_grouping
from bellmark.experience.steps import EmptyStarts, Source
from bellmark.learning.inference.cells import PAIRS_END, Cells

_MAX_UNKNOWN_FRACTION = 0.1  # of the starts, for the start to be given a value


def apply_clusters(cells: Cells, source: Source, is_included: Flags | None = None) -> Cells:
    """`is_included` marks the clusters on which the cells rest, if not on all."""
    if not source.has_clusters or cells.uncertainty is None or cells.influence is None:
        return cells
    sums = cells.influence.compute(
        create_cluster_grouping(source, 0, cells.influence.size, is_included)
    )
    sums = sums._replace(residual=sums.residual * source.inflation**0.5)
    uncertainty, stderr = adjust_for_clusters(cells.uncertainty, sums, cells.confidence)
    return replace(cells, uncertainty=uncertainty, stderr=stderr + 0 * cells.value)


def _apply_known_values(cells: Cells, source: Source) -> Cells:
    if source.goal is None and not source.has_terminal_states:
        return cells
    state_count = len(source.states)
    known = np.full(len(cells.value), np.nan)
    if source.has_terminal_states:
        known[:state_count][source.layout.terminal] = 0.0
    if source.goal is not None:
        known[:state_count][source.goal] = 1.0
        if len(known) > state_count - PAIRS_END:
            known[state_count:PAIRS_END][source.goal[source.layout.pair_state]] = 1.0
    is_free = np.isnan(known)
    return replace(
        cells,
        value=np.where(is_free, cells.value, known),
        stderr=np.where(is_free, cells.stderr, 0.0),
        known=known,
    )


def _replace_last(values: Floats, last: Floats | float) -> Floats:
    return np.append(values[:-1], last)


@np.errstate(all="ignore")
def mix_start(cells: Cells, starts: EmptyStarts) -> Cells:
    """With `starts` averaged into the start. Errors are added as if they all went together."""
    is_fixed = starts.state < 0
    weights = sums_by(starts.state[~is_fixed], starts.fraction[~is_fixed], len(cells.value))
    weights[-1] = max(1 - starts.fraction.sum(), 0.0)
    # The other starts stand in for a state with no value, and the interval allows for any return.
    is_unknown = np.isnan(cells.value) & (weights > 0) & (weights[-1] > 0)
    is_unknown[-1] = False
    unknown = weights[is_unknown].sum()
    weights[-1], weights[is_unknown] = weights[-1] + unknown, 0.0
    used = np.flatnonzero(weights)
    weight = weights[used]
    fixed_weight, fixed_value = starts.fraction[is_fixed], starts.value[is_fixed]
    offset = fixed_weight @ fixed_value
    value = weight @ cells.value[used] + offset
    squares = weight @ (cells.value[used] - value) ** 2 + fixed_weight @ (fixed_value - value) ** 2
    between = np.nan_to_num(squares / starts.episode_count)
    withheld = np.nan if unknown > _MAX_UNKNOWN_FRACTION else 0.0
    stderr = np.sqrt((weight @ cells.stderr[used]) ** 2 + between)
    cells = replace(
        cells,
        value=_replace_last(cells.value, value + withheld),
        stderr=_replace_last(cells.stderr, stderr + withheld),
    )
    if cells.uncertainty is None:
        return cells
    parts = cells.select_uncertainty(used)
    mean = Uncertainty(*(weight @ field for field in parts))
    leverage = (weight @ parts.leverage) / max(weight @ (parts.leverage > 0), 1e-300)
    low, high, floor, ceiling = (field + offset for field in mean[4:8])
    if starts.episode_count < np.inf:  # the fractions are estimates, so any start may be commoner
        low, floor = (np.append(field, fixed_value).min() for field in (parts.low, parts.floor))
        high, ceiling = (
            np.append(field, fixed_value).max() for field in (parts.high, parts.ceiling)
        )
        leverage = max(mean.leverage, 1 / starts.episode_count)
    start = mean._replace(
        value=mean.value + offset,
        variance=(weight @ np.sqrt(np.nan_to_num(parts.variance))) ** 2 + between,
        leverage=leverage,
        freedom=1 / (weight @ (1 / parts.freedom)),
        low=low,
        high=high,
        floor=floor,
        ceiling=ceiling,
        bias_low=mean.bias_low + (unknown and unknown * (value - low)),
        bias_high=mean.bias_high + (unknown and unknown * (high - value)),
    )
    fields = cells.uncertainty.to_array()
    fields[:, -1] = start
    influence = cells.influence
    if influence is not None:
        compute_unmixed = influence.compute

        def compute(grouping: Grouping) -> GroupSums:
            sums = compute_unmixed(grouping)
            sums.residual[:, -1] = sums.residual[:, used] @ weight
            return sums

        influence = Influence(compute, influence.size)
    return replace(cells, uncertainty=Uncertainty(*fields), influence=influence)


def finalize_cells(cells: Cells, source: Source, is_included: Flags | None = None) -> Cells:
    cells = _apply_known_values(apply_clusters(cells, source, is_included), source)
    return cells if source.empty_starts is None else mix_start(cells, source.empty_starts)
