"""Values over the next few steps only, from recorded episodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

import numpy as np
from scipy import sparse

from bellmark.core import limits, progress
from bellmark.core.arrays import Flags, Floats, sums_by
from bellmark.core.errors import InputError
from bellmark.core.intervals import GroupSums, Uncertainty
from bellmark.core.randomness import random_signs
from bellmark.core.text import counted
from bellmark.experience.grouping import Grouping, Influence, Terms, create_mean_influence
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import ENDED, EVERY_STEP, Steps
from bellmark.learning.inference.cells import Cells
from bellmark.learning.inference.delta_method import MOST_UNKNOWN
from bellmark.learning.inference.means import Means
from bellmark.learning.inference.ranges import Range, Span, extend_range, returns_in
from bellmark.learning.inference.return_kernels import MASS
from bellmark.learning.prediction.batch_td import Counts
from bellmark.learning.prediction.driver import counts_of
from bellmark.learning.prediction.methods import BatchTD, Method, MonteCarlo
from bellmark.learning.prediction.on_policy import stretch_for
from bellmark.learning.prediction.result import Estimate, create_estimate

_MIN_PROBE_COUNT, _MAX_PROBE_COUNT = 64, 1000
_ROUGH_PROBE_COUNT = 16
_PROBE_WORK = 2e9
_PROBE_CELLS = 10_000_000
_MARKOV = "The values are those of the chain fitted to the log, which assumes that it is Markov."


def _find_common_length(log: TransitionTable) -> int | None:
    """The length at which episodes were truncated, unless that varies."""
    if log.horizon:
        return log.horizon
    steps = log.steps
    lengths = np.diff(steps.bounds())
    truncated = lengths[steps.following[steps.last] != ENDED]
    if not len(truncated):  # a return that stops at a goal may hide its episode's truncation
        return int(lengths.max()) if log.cut else EVERY_STEP
    return int(truncated[0]) if truncated.min() == lengths.max() else None


def _compute_span(seen: Range, values: Floats) -> Span:
    span = seen.around(values)
    low, high = (span.floor, span.ceiling) if seen.is_known else span.clip(np.array(span[:2]))
    return span._replace(low=low, high=high)


def _estimate_by_windows(
    log: TransitionTable,
    horizon: int,
    length: int,
    discount: float,
    confidence: float,
    stretch: int,
) -> Cells:
    """Each visit's return over its next steps. Late visits are left out, however they end."""

    def compute_windows(steps: Steps) -> tuple[Floats, Floats]:
        returns = returns_in(steps, discount)
        since_stop = steps._replace(last=steps.get_stops()).ages()
        goes_on = np.flatnonzero(since_stop[horizon:] == since_stop[:-horizon] + horizon)
        returns[goes_on] -= discount**horizon * returns[goes_on + horizon]
        age = steps.ages()
        return returns, ((age + horizon <= length) & (age < log.counted)).astype(float)

    def list_terms(steps: Steps) -> Iterator[Terms]:
        yield Terms(steps.state, *compute_windows(steps), True)

    seen = Range(discount, log.rewards, horizon)
    seen.returns_of(log.steps)
    returns, mass = compute_windows(log.steps)
    seen.low, seen.high = returns[mass > 0].min(), returns[mass > 0].max()
    means = Means(len(log.states) + 1)
    means.add(log.steps, returns, mass, stretch)
    value, variance, effective = means.moments()
    visits = means.table[:, MASS].copy()
    uncertainty = _compute_span(seen, value).describe_errors(
        value, variance * log.inflation, 1 / effective, effective
    )
    influence = create_mean_influence(list_terms, value, (visits > 0) / visits.clip(1))
    return Cells(value, np.sqrt(uncertainty.variance), visits, uncertainty, confidence, influence)


class _HorizonChain:
    """Backward induction on the fitted chain. Each flow's error is carried back with the values.

    The start takes one step more than the states, into its first state.
    """

    def __init__(self, counts: Counts, horizon: int) -> None:
        self.counts, self.horizon = counts, horizon
        self.flows = flows = counts.flows()
        self.matrix, _, reward, self.visits = counts.averages
        self.per_visit = (self.visits > 0) / self.visits.clip(1e-300)
        self.onward = (flows.target >= 0) * flows.discount
        self.values = np.zeros((horizon + 2, counts.size))
        for left in range(1, horizon + 2):
            self.values[left] = reward + self.matrix @ self.values[left - 1]

    def propagate(self, by_cell: Floats, by_flow: Floats | None = None) -> Floats:
        """The errors of the values, from errors in mean rewards and in the counts of flows."""
        flows, size = self.flows, self.counts.size
        indices = flows.origin, np.arange(len(flows.origin))
        earlier = errors = np.zeros(by_cell.shape)
        for left in range(1, self.horizon + 2):
            earlier, errors = errors, self.matrix @ errors + by_cell
            if by_flow is not None:
                surprise = (
                    flows.reward
                    + self.onward * self.values[left - 1, flows.target]
                    - self.values[left, flows.origin]
                )
                errors += (
                    sparse.coo_array(
                        (surprise * self.per_visit[flows.origin], indices), (size, len(surprise))
                    )
                    @ by_flow
                )
        return np.concatenate([earlier[:-1], errors[-1:]])

    def _compute_variance(self) -> Floats:
        flows, size = self.flows, self.counts.size
        source_count = len(flows.origin) + size
        probe_count = min(
            int(
                np.clip(
                    _PROBE_WORK / (self.horizon * source_count), _MIN_PROBE_COUNT, _MAX_PROBE_COUNT
                )
            ),
            source_count,
        )
        scale = np.append(
            np.sqrt(sums_by(flows.origin, flows.scatter, size)) * self.per_visit,
            np.sqrt(flows.times),
        )
        variance = np.zeros(size)
        for noise in _generate_probes(source_count, probe_count):
            variance += np.square(self.propagate(*np.split(noise * scale[:, None], [size]))).sum(
                axis=1
            )
        return variance * self.counts.setting.inflation

    def _compute_leverage(self) -> Floats:
        """How far one surprising step would move each value: a cell's own, or a later one."""
        size = self.counts.size
        probes = _generate_probes(size, size if size <= _MIN_PROBE_COUNT else _ROUGH_PROBE_COUNT)
        squares = sum(
            np.square(self.propagate(noise * np.sqrt(self.per_visit)[:, None])).sum(axis=1)
            for noise in probes
        )
        return np.maximum(self.per_visit, squares / self.propagate(np.sign(self.per_visit)).clip(1))

    def _compute_influence(self, grouping: Grouping) -> GroupSums:
        counts, rewards = self.counts.sum_flows_by_group(self.flows, grouping)
        to_cells = sparse.csr_array(
            (self.per_visit[self.flows.origin], (self.flows.origin, np.arange(len(counts)))),
            (self.counts.size, len(counts)),
        )
        residual = self.propagate(to_cells @ rewards, counts).T
        if not grouping.has_shares:
            return GroupSums(residual)
        return GroupSums(
            residual,
            self.propagate(to_cells @ counts).T / self.propagate(np.sign(self.per_visit)).clip(1),
        )

    def compute_cells(self) -> Cells:
        value = np.append(self.values[-2, :-1], self.values[-1, -1])
        unknown = self.propagate(1.0 * (self.visits == 0)).clip(0, 1)
        variance, leverage = self._compute_variance(), self._compute_leverage()
        seen = self.counts.span
        seen.horizon = self.horizon
        span = _compute_span(seen, value[self.visits > 0])
        with np.errstate(all="ignore"):
            u = span.describe_errors(
                np.where(self.visits > 0, value, np.nan), variance, leverage, 1 / leverage
            )
            bias_low, bias_high = (
                np.where(unknown > 0, unknown * limit, 0.0) for limit in (-span.floor, span.ceiling)
            )
        withheld = np.where(unknown > MOST_UNKNOWN, np.nan, 0.0)
        influence = Influence(self._compute_influence, len(self.flows.origin))
        u = extend_range(u)._replace(bias_low=bias_low, bias_high=bias_high)
        return Cells(
            value + withheld,
            np.sqrt(variance) + withheld,
            self.visits,
            u,
            self.counts.setting.confidence,
            influence,
            (_MARKOV,),
        )


def _generate_probes(size: int, count: int) -> Iterator[Floats]:
    """Batches of columns whose outer products sum to the identity, exactly if `count == size`."""
    rng = np.random.default_rng(0)
    for begin in range(0, count, width := max(_PROBE_CELLS // size, 1)):
        progress.report("Working out standard errors", begin / count)
        shape = size, min(width, count - begin)
        yield np.eye(*shape, -begin) if count == size else random_signs(rng, shape) / count**0.5


def _fill_cells(windows: Cells, chain: Cells, is_missing: Flags) -> Cells:
    """The cells of `windows`, with those of `chain` where `is_missing`."""
    assert windows.uncertainty and chain.uncertainty and windows.influence and chain.influence
    influences = chain.influence, windows.influence

    def compute_influence(grouping: Grouping) -> GroupSums:
        fallback, own = (influence.compute(grouping) for influence in influences)
        share = None if own.share is None else np.where(is_missing, fallback.share, own.share)  # type: ignore[arg-type]
        return GroupSums(np.where(is_missing, fallback.residual, own.residual), share)

    fields = {
        name: np.where(is_missing, getattr(chain, name), getattr(windows, name))
        for name in ("value", "stderr", "visits")
    }
    note = (
        f"For {counted(int(is_missing.sum()), 'state')} no visit has a whole horizon after it. "
        "The value "
        "there is that of the fitted chain, which assumes that the log is Markov."
    )
    return replace(
        windows,
        value=fields["value"],
        stderr=fields["stderr"],
        visits=fields["visits"],
        uncertainty=Uncertainty(
            *np.where(is_missing, chain.uncertainty.to_array(), windows.uncertainty.to_array())
        ),
        influence=Influence(compute_influence, chain.influence.size),
        notes=(note,),
    )


def _refuse_action_values() -> NoReturn:
    raise InputError("with horizon=, there are values for states only")


def estimate_over_horizon(
    log: TransitionTable, method: Method | None, horizon: int, discount: float, confidence: float
) -> Estimate:
    limits.require_within(
        horizon * (len(log.states) + 2), limits.HORIZON_CELLS // 4, "states times steps"
    )
    limits.require_within(horizon, limits.SAMPLED_HORIZON, "steps in the horizon")
    if log.horizon and (horizon > log.horizon or method == BatchTD() or log.cut):
        raise InputError(
            f"the log was simulated over a horizon of {log.horizon} steps, so horizon={horizon} "
            "needs "
            "MonteCarlo(), no more steps than that, and no episode that was cut earlier"
        )

    def estimate_by_chain() -> Cells:
        return _HorizonChain(counts_of(log, discount, confidence), horizon).compute_cells()

    length = None if log.metadata.is_loose else _find_common_length(log)
    stretch = stretch_for(log, log.episodes, discount, horizon)
    if length is not None and length >= horizon and method != BatchTD():
        cells = _estimate_by_windows(log, horizon, length, discount, confidence, stretch)
        is_missing = (cells.visits == 0) & (
            sums_by(log.steps.state, log.steps.weights(), len(cells.visits)) > 0
        )
        if is_missing.any() and method is None and not log.horizon:
            cells = _fill_cells(cells, estimate_by_chain(), is_missing)
        method = MonteCarlo()
    elif method == MonteCarlo():
        raise InputError("episodes were cut within the horizon, so it needs BatchTD()")
    else:
        method, cells = BatchTD(), estimate_by_chain()
    return create_estimate(
        log,
        cells,
        _refuse_action_values,
        notes=log.notes,
        method=str(method),
        discount=discount,
        confidence=confidence,
        _stretch=stretch,
    )
