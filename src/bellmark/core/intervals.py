"""The interval engine: every confidence interval comes from `compute_intervals`.

An estimator describes its error as an `Uncertainty`. Two functions change such a description, from
the estimate's influence by independent unit: one allows for clusters, and one subtracts estimates.

A t interval fails for rare events, since a sample with none has no spread. So two
pseudo-observations are added at each end of the range of returns, as in the Agresti-Coull interval
for a proportion. Their weight fades as 1 / units, faster than the standard error does.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from bellmark.core.arrays import Floats, Ints

_PSEUDO_FREEDOM = 3  # the degrees of freedom that four pseudo-observations add to a mean's
_FREEDOM_GRID = 2.0 ** np.arange(0, 24, 0.125)


class Uncertainty(NamedTuple):
    """What is known of the errors of some estimates. A field is an array, or one number for all."""

    value: Any  # NaN where there is no interval
    variance: Any
    leverage: Any  # the weight of one unit in the value: 1 / units, for a plain mean
    freedom: Any  # the number of equal units on which the variance rests
    low: Any  # the range of the returns that one more unit may bring
    high: Any
    floor: Any = -np.inf  # the range that no value can pass
    ceiling: Any = np.inf
    slack_low: Any = 0.0  # further margins for sampling error, added in quadrature
    slack_high: Any = 0.0
    bias_low: Any = 0.0  # margins for what was never observed, added as they are
    bias_high: Any = 0.0
    borrowed: Any = 0.0  # the margin of other estimates that stand in the value, added as it is

    def to_array(self) -> Floats:
        """As [field, estimate]."""
        return np.array(np.broadcast_arrays(*self), float)


class GroupSums(NamedTuple):
    """An influence, as [group, estimate]. A group is one unit, or a signed sum of units."""

    residual: Floats  # the error that the group causes, to first order
    share: Floats | None = None  # its fraction of the data on which the estimate rests

    def select(self, indices: Ints) -> GroupSums:
        return GroupSums(
            self.residual[:, indices], None if self.share is None else self.share[:, indices]
        )


@cache
def _tabulate_quantiles(confidence: float) -> Floats:
    return np.asarray(stdtrit(_FREEDOM_GRID, (1 + confidence) / 2))


def _compute_quantiles(freedom: Floats, confidence: float) -> Floats:
    """Student's quantiles are slow to compute, and nearly linear in 1 / freedom."""
    return np.asarray(np.interp(-1 / freedom, -1 / _FREEDOM_GRID, _tabulate_quantiles(confidence)))


@np.errstate(all="ignore")
def compute_intervals(u: Uncertainty, confidence: float, is_proportion: bool = False) -> Floats:
    """As [estimate, low or high]. A proportion's variance follows from its value (Wilson)."""
    if is_proportion:
        z_squared = ndtri((1 + confidence) / 2) ** 2
        pull = z_squared * u.leverage
        centre = (u.value + pull / 2) / (1 + pull)
        margin = np.sqrt(z_squared * u.variance + pull**2 / 4) / (1 + pull)
    else:
        weight = u.leverage / (1 + 4 * u.leverage)
        centre = u.value + 2 * weight * (u.low + u.high - 2 * u.value)
        variance = (1 - 4 * weight) ** 2 * (
            np.nan_to_num(u.variance) + u.leverage * (u.value - centre) ** 2
        )
        variance += 2 * weight**2 * ((u.low - centre) ** 2 + (u.high - centre) ** 2)
        margin = _compute_quantiles(u.freedom + _PSEUDO_FREEDOM, confidence) * np.sqrt(variance)
    is_unbounded = ~np.isfinite(u.high - u.low)
    bounds = np.empty((len(u.value), 2))
    for column, sign, slack, bias in (
        (0, -1, u.slack_low, u.bias_low),
        (1, 1, u.slack_high, u.bias_high),
    ):
        distance = np.maximum(margin + sign * (centre - u.value), 0.0)
        distance = (np.hypot(distance, slack) if np.any(slack) else distance) + bias + u.borrowed
        bounds[:, column] = np.clip(
            u.value + sign * np.where(is_unbounded, np.inf, distance), u.floor, u.ceiling
        )
    return bounds


@np.errstate(all="ignore")
def adjust_for_clusters(
    u: Uncertainty, sums: GroupSums, confidence: float
) -> tuple[Uncertainty, Floats]:
    """The uncertainty when the groups of `sums` are the units, and the standard errors.

    The variance is the jackknife's. Its degrees of freedom fall as the clusters' shares grow
    unequal. Pseudo-observations grow by the design effect (Korn and Graubard), and no interval
    narrows.
    """
    assert sums.share is not None
    share = np.abs(sums.share).clip(0, 1)
    concentration = (share**2).sum(axis=0).clip(0, 1)
    is_single = ~(concentration < 1 - 1e-6)
    variance = ((sums.residual / (1 - share).clip(1e-3)) ** 2).sum(axis=0) * (1 - concentration)
    # The geometric mean of Kish's number of clusters and Satterthwaite's, which is lower.
    count = np.sqrt(concentration / (share**4).sum(axis=0))
    widening = _compute_quantiles((count - 1).clip(1), confidence) / ndtri((1 + confidence) / 2)
    has_spread = u.variance > 1e-20 * (u.high - u.low) ** 2
    effect = np.where(has_spread & ~is_single, variance / u.variance, np.inf).clip(1)
    leverage = np.maximum(u.leverage, np.fmin(u.leverage * effect, concentration))
    growth = np.nan_to_num(leverage / u.leverage, nan=1.0)
    # Undo the part of the pseudo-observations' shrinkage that the widening has no share in.
    shrinkage = (1 + 4 * leverage) / (1 + 4 * u.leverage)
    adjusted = u._replace(
        variance=np.fmax(u.variance, np.where(is_single, 0.0, variance * widening**2)) * shrinkage,
        leverage=leverage,
        freedom=np.where(is_single, 1.0, u.freedom),
        slack_low=u.slack_low * growth,
        slack_high=u.slack_high * growth,
    )
    return adjusted, np.sqrt(np.where(is_single, np.nan, variance))


class Pairing(NamedTuple):
    """How the errors of two estimates go together."""

    correlation: Any
    freedom: Any = np.inf  # of the correlation
    event_size: Any = np.inf  # how far a unit on which they disagree moves the difference
    event_count: Any = 0.0  # of the groups in which they disagree
    fraction: float = 1.0  # of the units, on which all this was measured


@np.errstate(all="ignore")
def compute_pairing(a: Floats, b: Floats, overlap: float = 1.0) -> Pairing:
    """From residuals by the same groups, which hold the fraction `overlap` of the covariance."""
    own, other, shared = (np.einsum("ij,ij->j", x, y) for x, y in ((a, a), (b, b), (a, b)))
    correlation = np.nan_to_num(shared / np.sqrt(own * other)).clip(-1, 1) * overlap
    squares = np.square(a - b)
    second, fourth = squares.sum(axis=0), np.einsum("ij,ij->j", squares, squares)
    disagree = second > 1e-12 * (own + other)
    size, count = (
        np.where(disagree, x, 0.0) for x in (np.sqrt(fourth / second), second**2 / fourth)
    )
    # Satterthwaite's degrees of freedom, which are the number of groups if their sums are normal.
    freedom = (2 / (1 / count - 1 / len(a)).clip(1e-9)).clip(_PSEUDO_FREEDOM, len(a))
    return Pairing(correlation, np.where(disagree, freedom, len(a)) - _PSEUDO_FREEDOM, size, count)


@np.errstate(all="ignore")
def subtract_estimates(a: Uncertainty, b: Uncertainty, pairing: Pairing) -> Uncertainty:
    """The uncertainty of a - b.

    Its pseudo-observations move both estimates at once. Where the two agree closely those shrink,
    to the size of the disagreements seen, but only once several were seen (Bonett and Price).
    """
    value = a.value - b.value
    leverage = np.maximum(a.leverage, b.leverage)
    # Each estimate's own interval shrinks its errors, by 1 / (1 + 4 * its leverage).
    factor_a, factor_b = ((1 + 4 * leverage) / (1 + 4 * u.leverage) for u in (a, b))
    stderr_a, stderr_b = (
        factor_a * np.sqrt(np.nan_to_num(a.variance)),
        factor_b * np.sqrt(np.nan_to_num(b.variance)),
    )
    independence = 1 - pairing.correlation
    variance = (stderr_a - stderr_b) ** 2 + 2 * independence * stderr_a * stderr_b

    def combine_shifts(own: Floats, other: Floats) -> Floats:
        own, other = own * a.leverage * factor_a, other * b.leverage * factor_b
        full = np.hypot(own, other)
        scaled = full * np.sqrt(independence)
        seen = np.minimum(full, pairing.event_size + full * 2.0**-pairing.event_count)
        return np.where(
            np.isinf(full),
            np.inf,
            np.nan_to_num(np.maximum(scaled, seen / pairing.fraction**0.5) / leverage),
        )

    weight_a, weight_b = (
        stderr**2 + (factor * u.leverage * (u.high - u.low)) ** 2
        for stderr, factor, u in ((stderr_a, factor_a, a), (stderr_b, factor_b, b))
    )
    freedom = (weight_a + weight_b) ** 2 / (
        weight_a**2 / (a.freedom + _PSEUDO_FREEDOM) + weight_b**2 / (b.freedom + _PSEUDO_FREEDOM)
    )
    freedom = np.where(
        np.abs(pairing.correlation) > 0, np.minimum(a.freedom, b.freedom), freedom - _PSEUDO_FREEDOM
    )
    borrowed = a.borrowed + b.borrowed
    unshared = np.sqrt(np.minimum(2 * independence, 1))
    return Uncertainty(
        value=value,
        variance=variance,
        leverage=leverage,
        freedom=np.fmin(np.nan_to_num(freedom, nan=np.inf), pairing.freedom),
        low=value - combine_shifts(a.value - a.low, b.high - b.value),
        high=value + combine_shifts(a.high - a.value, b.value - b.low),
        floor=a.floor - b.ceiling,
        ceiling=a.ceiling - b.floor,
        slack_low=np.hypot(unshared * np.hypot(a.slack_low, b.slack_high), borrowed),
        slack_high=np.hypot(unshared * np.hypot(a.slack_high, b.slack_low), borrowed),
        bias_low=a.bias_low + b.bias_high,
        bias_high=a.bias_high + b.bias_low,
    )
