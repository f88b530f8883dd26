"""An environment's own score: an episode's total reward, whether it ended or ran out of time."""

from typing import Self

import numpy as np

from bellmark.core.arrays import Ints
from bellmark.core.intervals import compute_intervals
from bellmark.experience.steps import ENDED, Steps
from bellmark.learning.inference.means import Means
from bellmark.learning.inference.ranges import Range
from bellmark.learning.prediction.setting import Setting


class Score:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self._means = Means(1)
        self._span = Range(1.0, None)

    def add(self, steps: Steps, first_episode: int) -> None:
        totals = np.add.reduceat(steps.reward, steps.bounds()[:-1])
        same = np.zeros(len(totals), np.int32)
        episodes = Steps(same, totals, same + np.int32(ENDED), same == 0)
        self._means.add(episodes, self._span.returns_of(episodes))

    def move(self, cells: Ints, setting: Setting) -> None:
        self.setting = setting

    def merge(self, other: Self) -> None:
        self._means.merge(other._means)
        self._span.merge(other._span)

    def found(self) -> tuple[float, tuple[float, float]]:
        mean, variance, count = self._means.moments()
        span = self._span.around(mean)
        uncertainty = span.describe_errors(mean, variance, 1 / count, count)
        low, high = compute_intervals(uncertainty, self.setting.confidence)[0]
        return float(mean[0]), (float(low), float(high))
