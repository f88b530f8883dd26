"""Step sizes and exploration rates that change with a count."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from bellmark.core import checks
from bellmark.core.compile import inline
from bellmark.core.errors import InputError


@dataclass(frozen=True)
class Decay:
    """A rate of max(floor, initial * (scale / (scale + n - 1)) ** power), for n = 1, 2, 3...

    As a step size, n counts the updates of the value in hand. As an exploration rate, it counts all
    steps. The defaults give 1/n.

    Parameters
    ----------
    initial
        The first rate.
    scale
        The count by which the rate has about halved.
    power
        From 0, for a constant, to 1.
    floor
        The least rate.
    per
        `"state"` makes n count the visits to the present state.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> bm.QLearning(exploration=bm.Decay(scale=1000, floor=0.05)).exploration.scale
    1000
    """

    initial: float = 1.0
    scale: float = 1.0
    power: float = 1.0
    floor: float = 0.0
    per: str | None = None

    def __post_init__(self) -> None:
        checks.positive("scale", self.scale)
        if self.per is not None:
            object.__setattr__(self, "per", checks.one_of("per", self.per, ["state"]))
        for name in ("initial", "power", "floor"):
            checks.fraction(name, getattr(self, name))


Rate = float | str | Decay


class Schedule(NamedTuple):
    """A Decay for kernels. A scale of 0 stands for the horizon that the data show."""

    initial: float
    scale: float
    power: float
    floor: float


HORIZON_SCALED = Schedule(1.0, 0.0, 1.0, 0.0)
ONE_OVER_N = Schedule(1.0, 1.0, 1.0, 0.0)


def schedule(name: str, given: Rate, may_be_zero: bool = False) -> Schedule:
    if isinstance(given, str):
        if not (spelled := re.fullmatch(r"1/n(?:(?:\^|\*\*)(0?\.\d+|1))?", given.replace(" ", ""))):
            raise InputError(
                f"{name} must be a number, '1/n', a power such as '1/n^0.7', or a Decay; "
                f"not {given!r}"
            )
        given = Decay(power=float(spelled[1] or 1))
    if not isinstance(given, Decay):
        given = Decay(checks.fraction(name, given), power=0.0)
    if not (given.initial or may_be_zero):
        raise InputError(f"{name} must be above 0")
    return Schedule(
        float(given.initial), float(given.scale), float(given.power), float(given.floor)
    )


@inline
def rate(plan: Schedule, count: float, steps: float, endings: float) -> float:
    """`steps / endings` is the horizon: how many steps a value looks ahead."""
    if plan.scale == 0:
        return max(plan.floor, steps / (steps + (count - 1) * min(endings, steps)))
    if plan.power == 0:
        return max(plan.floor, plan.initial)
    share = plan.scale / (plan.scale + count - 1)
    return max(plan.floor, plan.initial * (share if plan.power == 1 else share**plan.power))
