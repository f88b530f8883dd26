"""The variance of a return, and its error, from approximate values v.

Shaping each reward to r + discount * v(s') - v(s) subtracts v from the return and keeps its
variance. If the shaped rewards have mean 0 in each state, they are uncorrelated, and the variance
is the total of their squares at the squared discount. docs/proofs.md bounds the means' effect.
"""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, Ints
from bellmark.core.compensated import two_product, two_sum
from bellmark.core.compile import inline, kernel
from bellmark.core.threads import interruptibly
from bellmark.exact.proof.reduction import ABSOLUTE_ERROR, RELATIVE_ERROR
from bellmark.model.outcome_rows import OutcomeColumns


class ShapedMoments(NamedTuple):
    """Of the shaped reward of one step, by state."""

    mean: Floats
    magnitude: Floats  # the mean absolute value
    square: Floats
    outcome_count: Floats

    def bound_mean(self) -> Floats:
        """An upper bound on the absolute value of the true mean."""
        return np.abs(self.mean) + (self.outcome_count + 8) * ROUNDOFF * self.magnitude


@inline
def _add_exactly(partials: Floats, count: int, term: float) -> int:
    """Shewchuk's summation: `partials[:count]` do not overlap. Returns their new count."""
    kept = 0
    for index in range(count):
        term, remainder = two_sum(term, partials[index])
        partials[kept] = remainder
        kept += remainder != 0
    partials[kept] = term
    return kept + 1


@kernel
def _accumulate_moments(
    state: Ints,
    outcomes: OutcomeColumns,
    discount: float,
    parts: Floats,
    partials: Floats,
    moments: ShapedMoments,
) -> None:
    for index in range(len(state)):
        origin = state[index]
        count = _add_exactly(partials, 0, outcomes.reward[index])
        for part in range(len(parts)):
            if not outcomes.ended[index]:
                product, remainder = two_product(discount, parts[part, outcomes.arrival[index]])
                count = _add_exactly(partials, _add_exactly(partials, count, product), remainder)
            count = _add_exactly(partials, count, -parts[part, origin])
        shaped = 0.0
        for position in range(count - 1, -1, -1):
            shaped += partials[position]
        term = outcomes.probability[index] * shaped
        moments.mean[origin] += term
        moments.magnitude[origin] += abs(term)
        moments.square[origin] += term * shaped
        moments.outcome_count[origin] += 1


def accumulate_moments(
    state: Ints, outcomes: OutcomeColumns, discount: float, parts: Floats, moments: ShapedMoments
) -> None:
    """Add some outcomes to `moments`. The values are the exact sum of the rows of `parts`."""
    partials = np.empty(3 * len(parts) + 2)
    work = 20 * len(state) * len(parts)
    interruptibly(_accumulate_moments, work, state, outcomes, discount, parts, partials, moments)


def certify_variance(squares: Floats, drift_moment: Floats) -> Floats:
    """The variance where it is accurate, and NaN elsewhere.

    `squares` is the total of the squared shaped rewards. `drift_moment` bounds the second moment of
    the sum of their means, so the standard deviation is within 2 sqrt(drift_moment) of the root.
    """
    is_accurate = drift_moment <= RELATIVE_ERROR**2 * squares
    is_zero = np.maximum(squares, drift_moment) <= ABSOLUTE_ERROR
    return np.where(is_zero, 0.0, np.where(is_accurate, squares, np.nan))


def certify_moment_difference(mean: Floats, second: Floats, magnitude: Floats) -> Floats:
    """second - mean**2 where few digits cancel, and NaN elsewhere.

    The moments come from state reduction, and `magnitude` is `second` for absolute rewards.
    """
    variance = second - mean**2
    return np.where(variance >= 1e-2 * magnitude, variance, np.nan)
