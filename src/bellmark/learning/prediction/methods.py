"""The settings of each estimator. They hold no data, and can be used again."""

from dataclasses import dataclass
from typing import Any

from bellmark.core import checks
from bellmark.core.errors import InputError
from bellmark.learning.schedules import Rate, schedule
from bellmark.query import support

TRACES = ("accumulating", "replacing", "true_online")
WEIGHTINGS = ("ordinary", "weighted", "per_decision")


def _step_text(step_size: Rate | None) -> str:
    return "" if step_size is None else f", step {step_size}"


@dataclass(frozen=True)
class MonteCarlo:
    """The mean of the returns that follow a state.

    Parameters
    ----------
    first_visit
        Count only each episode's first visit to the state.
    step_size
        None divides a sum by a count, and `"1/n"` reaches the same mean step by step. A constant or
        a `Decay` gives a running mean, which has no interval.
    initial
        The value that every state starts with.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> method = bm.MonteCarlo(first_visit=True)
    >>> round(bm.estimate(bm.examples.random_walk(), method=method, seed=0).v[3], 1)
    0.5
    """

    first_visit: bool = False
    step_size: Rate | None = None
    initial: float = 0.0

    def __post_init__(self) -> None:
        checks.finite("initial", self.initial)
        if self.step_size is not None:
            schedule("step_size", self.step_size)

    def __str__(self) -> str:
        visits = "first" if self.first_visit else "every"
        return f"{visits}-visit Monte Carlo{_step_text(self.step_size)}"


@dataclass(frozen=True)
class TD:
    """Temporal-difference learning: v(s) moves toward r + discount * v(s'). It gives no interval.

    Parameters
    ----------
    step_size
        A number, `"1/n"`, a power such as `"1/n^0.7"`, or a `Decay`, where n counts the updates of
        the value in hand. By default it follows the length of the episodes.
    offline
        Hold an episode's updates back until it ends.
    n
        Look this many steps ahead.
    lam
        The lambda of TD(lambda).
    traces
        With `lam`: `"accumulating"`, `"replacing"` or `"true_online"`.
    initial
        The value that every state starts with.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> method = bm.TD(lam=0.5)
    >>> round(bm.estimate(bm.examples.random_walk(), method=method, seed=0).v[3], 1)
    0.5
    """

    step_size: Rate | None = None
    offline: bool = False
    n: int = 1
    lam: float = 0.0
    traces: str = "accumulating"
    initial: float = 0.0

    def __post_init__(self) -> None:
        checks.finite("initial", self.initial)
        if self.step_size is not None:
            schedule("step_size", self.step_size)
        object.__setattr__(self, "traces", checks.one_of("traces", self.traces, TRACES))
        if checks.count("n", self.n) > 1 and self.lam:
            raise InputError("give n or lam, not both")
        if checks.fraction("lam", self.lam) and self.offline and self.traces == "true_online":
            raise InputError("true-online traces cannot be offline")

    def __str__(self) -> str:
        rule = f"{self.n}-step TD" if self.n > 1 else f"TD({self.lam:g})"
        traces = f", {self.traces.replace('_', '-')} traces" if self.lam else ""
        return (
            f"{'offline' if self.offline else 'online'} {rule}{traces}{_step_text(self.step_size)}"
        )


@dataclass(frozen=True)
class BatchTD:
    """Certainty equivalence: the values of the chain fitted to the data.

    Repeated TD(0) on the same data would settle there. Its intervals assume that the state is
    Markov.

    Examples
    --------
    >>> method = bm.BatchTD()
    >>> round(bm.estimate(bm.examples.random_walk(), method=method, seed=0).v[3], 1)
    0.5
    """

    def __str__(self) -> str:
        return "batch TD"


@dataclass(frozen=True)
class ImportanceSampling:
    """A log's returns, reweighted to another policy.

    Parameters
    ----------
    kind
        `"weighted"`, `"ordinary"` or `"per_decision"`.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> log = bm.simulate(bm.examples.blackjack(), "uniform", episodes=50_000, seed=0)
    >>> round(bm.estimate(log, "stick-17", method=bm.ImportanceSampling()).start_value, 1)
    -0.1
    """

    kind: str = "weighted"

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", checks.one_of("kind", self.kind, WEIGHTINGS))

    def __str__(self) -> str:
        return f"{self.kind.replace('_', '-')} importance sampling"


@dataclass(frozen=True)
class DoublyRobust:
    """A fitted model's values for another policy, corrected by importance sampling of its errors.

    Parameters
    ----------
    folds
        Episodes are dealt into this many folds, and each is scored with the model fitted to the
        others.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> log = bm.simulate(bm.examples.blackjack(), "uniform", episodes=50_000, seed=0)
    >>> round(bm.estimate(log, "stick-17", method=bm.DoublyRobust()).start_value, 1)
    -0.1
    """

    folds: int = 5

    def __post_init__(self) -> None:
        if checks.count("folds", self.folds, least=2) > 100:
            raise InputError("folds must be at most 100")

    def __str__(self) -> str:
        return "doubly robust"


Method = MonteCarlo | TD | BatchTD | ImportanceSampling | DoublyRobust


def parse_estimator(method: Any) -> tuple[Method | None, str]:
    """The `method` argument of `estimate` as an instance, and its feature in the support table."""
    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    match method:
        case None:
            return None, "method=None"
        case MonteCarlo():
            is_default = method == MonteCarlo()
            return method, support.MONTE_CARLO if is_default else support.MONTE_CARLO_VARIANT
        case TD():
            return method, support.TD
        case BatchTD():
            return method, support.BATCH_TD
        case ImportanceSampling():
            return method, support.IMPORTANCE_SAMPLING
        case DoublyRobust():
            return method, support.DOUBLY_ROBUST
    raise InputError(f"method must be such as MonteCarlo(), TD() or BatchTD(), not {method!r}")
