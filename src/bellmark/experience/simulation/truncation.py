"""How long a simulated episode may run, so that a policy that never ends cannot hang."""

import math
from typing import NamedTuple

import numpy as np

from bellmark.core import checks, limits
from bellmark.core.arrays import Floats
from bellmark.core.errors import LimitError
from bellmark.experience.steps import ENDED, EVERY_STEP, Steps

_NEGLIGIBLE = 1e-9


class Cutoff(NamedTuple):
    steps: int
    counted: int = EVERY_STEP
    is_strict: bool = False  # whether getting there is an error
    is_asked_for: bool = False
    is_horizon: bool = False  # whether getting there ends the episode, and does not cut it

    def settle(self, steps: Steps, final: Floats) -> None:
        """At a horizon, end the cut episodes in place and pay `final`, which is by state."""
        if not self.is_horizon:
            return
        cut = np.flatnonzero(steps.last & (steps.following != ENDED))
        if len(final):
            steps.reward[cut] += final[steps.following[cut]]
        steps.following[cut] = ENDED

    def allowing(self, time_limit: int) -> Cutoff:
        """A stop of our own making must not come before an environment's own."""
        if self.is_asked_for or self.is_strict:
            return self
        return self._replace(steps=max(self.steps, time_limit))

    def error(self, state: str) -> LimitError:
        return LimitError(
            f"an episode had not ended after {self.steps:,} steps, at state {state}; "
            "the policy may "
            "never end, so give max_steps= (--max-steps) to cut episodes, or a lower discount"
        )


def checked_max_steps(max_steps: int) -> int:
    steps = checks.count("max_steps", max_steps)
    limits.require_within(steps, limits.EPISODE_STEPS, "steps in an episode")
    return steps


def cutoff(max_steps: int | None, discount: float, patience: int) -> Cutoff:
    """With a discount, run twice as far as rewards matter and count the first half's visits."""
    if max_steps is not None:
        return Cutoff(checked_max_steps(max_steps), is_asked_for=True)
    if discount < 1:
        reach = max(math.ceil(math.log(_NEGLIGIBLE) / math.log(discount)), 100) if discount else 100
        if 2 * reach <= patience:
            return Cutoff(2 * reach, reach)
    return Cutoff(patience, is_strict=True)
