"""Returns of reward sequences: G_t = R_{t+1} + discount * G_{t+1}."""

import math
from collections.abc import Sequence

import numpy as np

from bellmark.core import checks
from bellmark.core.arrays import Floats, as_floats
from bellmark.core.errors import InputError, UndefinedValueError


def returns(
    rewards: Sequence[float], discount: float = 1.0, *, then: float | Sequence[float] = 0.0
) -> Floats:
    """The returns of a sequence of rewards: G[t] = R[t + 1] + discount * G[t + 1].

    Parameters
    ----------
    rewards
        The rewards, in order.
    discount
        From 0 to 1: what a reward is worth if it comes one step later. At 1, values are totals.
    then
        A reward, or a cycle of them, that follows for ever.

    Returns
    -------
    numpy.ndarray
        The return from each step, and last that of `then`.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.
    UndefinedValueError
        If the total reward from some state has no value, not even an infinite one.

    Examples
    --------
    >>> bm.returns([2], discount=0.9, then=7).round(9).tolist()
    [65.0, 70.0]
    """
    discount = checks.fraction("discount", discount)
    head = as_floats("rewards", rewards)
    cycle = np.atleast_1d(as_floats("then", then))
    if head.ndim != 1 or cycle.ndim != 1 or not cycle.size:
        raise InputError("rewards and then must be flat sequences of numbers")
    if not (np.isfinite(head).all() and np.isfinite(cycle).all()):
        raise InputError("every reward must be finite")
    values = [_endless(cycle, discount)]
    for reward in reversed(head.tolist()):
        values.append(reward + discount * values[-1])
    return np.array(values[::-1])


def _endless(cycle: Floats, discount: float) -> float:
    if discount < 1:
        weights = discount ** np.arange(len(cycle))
        return float(cycle @ weights / weights.sum()) / (1 - discount)
    if not cycle.any():
        return 0.0
    total = math.fsum(cycle)
    if abs(total) <= 2**-52 * np.abs(cycle).sum():
        raise UndefinedValueError("the partial sums swing for ever, so there is no total reward")
    return math.copysign(math.inf, total)
