"""The range of returns that an interval allows for, and the range that no value can pass."""

from typing import Any, NamedTuple

import numpy as np

from bellmark.core.arrays import Floats, largest
from bellmark.core.intervals import Uncertainty
from bellmark.experience.steps import ENDED, RewardRange, Steps
from bellmark.learning.inference.return_kernels import passes_extremes, passes_range, sum_backward

_EQUAL = 1e-11  # returns that differ by less than this share of their size differ by rounding
_DEVIATION_COUNT = 3  # standard deviations of a return, from its mean
_FEWEST_STEPS = 10  # with fewer, the mean may well lie outside the rewards that were seen


class Span(NamedTuple):
    """The returns that an interval allows for, and the bounds that no value can pass."""

    low: float
    high: float
    floor: float
    ceiling: float

    def after_a_cut(self) -> Span:
        """What was never seen to follow a cut may also earn nothing."""
        return Span(min(self.low, 0), max(self.high, 0), min(self.floor, 0), max(self.ceiling, 0))

    def describe_errors(
        self, value: Floats, variance: Floats, leverage: Floats, freedom: Any
    ) -> Uncertainty:
        return Uncertainty(value, variance, leverage, freedom, *self)

    def clip(self, bounds: Floats) -> Floats:
        return bounds.clip(self.floor, self.ceiling)


@np.errstate(all="ignore")
def extend_range(u: Uncertainty) -> Uncertainty:
    """For truncated episodes, whose whole returns may pass all that were seen."""
    reach = _DEVIATION_COUNT * np.nan_to_num(np.sqrt(u.variance / u.leverage), posinf=0.0)
    low, high = (np.clip(u.value + sign * reach, u.floor, u.ceiling) for sign in (-1, 1))
    return u._replace(low=np.fmin(u.low, low), high=np.fmax(u.high, high))


def returns_in(steps: Steps, discount: float) -> Floats:
    returns = np.empty(len(steps.reward))
    sum_backward(steps.reward, steps.get_stops(), np.array([discount, 0.0]), returns)
    return returns


class Range:
    """What is known of the size of returns: from a model's rewards, or from those seen so far."""

    def __init__(
        self, discount: float, known: RewardRange | None, horizon: int | None = None
    ) -> None:
        self.horizon = horizon
        self.discount = discount
        self.is_known = known is not None
        self.rewards = known or RewardRange()
        self.low, self.high = np.inf, -np.inf
        self.steps = 0.0

    def returns_of(self, steps: Steps) -> Floats:
        """Each step's return, which it takes note of."""
        returns = returns_in(steps, self.discount)
        if passes_range(returns, self.low, self.high):
            self.low = min(self.low, float(returns.min()))
            self.high = max(self.high, float(returns.max()))
        if not self.is_known:
            if passes_extremes(steps.reward, steps.following, tuple(self.rewards)):
                self.rewards = self.rewards.joined(
                    RewardRange.of(steps.reward, steps.following == ENDED)
                )
            self.steps += steps.weight.sum() if len(steps.weight) else len(returns)
        return returns

    def merge(self, other: Range) -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.rewards = self.rewards.joined(other.rewards)
        self.steps += other.steps

    def _possible(self) -> tuple[float, float]:
        least_final, most_final, least, most = self.rewards
        are_signs = all(reward in (-1, 0, 1) for reward in self.rewards if np.isfinite(reward))
        if not (self.is_known or are_signs or self.steps >= _FEWEST_STEPS):
            return -np.inf, np.inf
        if self.horizon is not None:
            return self.horizon * min(least, 0.0) + min(least_final, 0.0), self.horizon * max(
                most, 0.0
            ) + max(most_final, 0.0)
        if self.discount < 1:
            horizon = 1 / (1 - self.discount)
            return min(least_final, least * horizon), max(most_final, most * horizon)
        if least_final > most_final:
            least_final = most_final = 0.0
        return least_final if least >= 0 else -np.inf, most_final if most <= 0 else np.inf

    def around(self, values: Floats, deviation: Floats | None = None) -> Span:
        """`deviation` is that of each value's returns. Where none vary, data give no scale."""
        known = values[np.isfinite(values)]
        low, high = float(known.min(initial=self.low)), float(known.max(initial=self.high))
        noise = _EQUAL * max(abs(low), abs(high))
        if self.is_known:  # a reward that has not come up yet still may
            least_final, most_final, least, most = self.rewards
            low, high = min(low, least_final, high + least), max(high, most_final, low + most)
        elif high - low <= noise or (deviation is not None and largest(deviation) <= noise):
            return Span(-np.inf, np.inf, -np.inf, np.inf)
        floor, ceiling = self._possible()
        return Span(low, high, floor, ceiling)
