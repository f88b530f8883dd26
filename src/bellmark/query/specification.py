"""The parsed options of one call, grouped into independent choices."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

from bellmark.model.types import Numbers, Path, RewardChoice, States


class Criterion(NamedTuple):
    """What a `Solution` optimised or evaluated.

    Attributes
    ----------
    discount
        The discount of the values.
    horizon
        The number of decisions, or None.
    average
        Whether values are rewards per step.
    minimize
        Whether rewards were read as costs.

    Examples
    --------
    >>> bm.solve(bm.examples.inventory(), horizon=3).criterion.horizon
    3
    """

    discount: float
    horizon: int | None
    average: bool
    minimize: bool


class Transform(NamedTuple):
    """How the rewards and the states of the query derive from those of the source."""

    reward: RewardChoice | None
    terminal_reward: Numbers | None
    reach: States | None
    avoid: States | None
    until: States | None
    memory: int | None


class Operator(NamedTuple):
    """How an action is selected: by the maximum if both fields are None."""

    temperature: float | None
    subject_to: Mapping[str, float] | None


class Settings(NamedTuple):
    """How the answer is computed. `method` is a solver's name, or an estimator."""

    method: Any
    tol: float | None
    initial: Any
    record: bool
    executor: Executor | None
    checkpoint: Path | None


class Sampling(NamedTuple):
    """Which episodes an estimate uses, and what it reports about them."""

    episodes: int | None
    seed: int | None
    max_steps: int | None
    precision: float | None
    confidence: float
    runs: int | None
    truth: Any
    snapshots: int | None
    by: tuple[str, ...] | None
    target: str | None


class Specification(NamedTuple):
    """A combination of options that the support table accepts.

    `source_kind` is one of `support.SOURCE_KINDS`. `criterion.horizon` includes the horizon of a
    model or policy that changes by step. `notes` name the accepted options that have no effect.
    """

    source_kind: str
    policy: Any
    transform: Transform
    criterion: Criterion
    operator: Operator
    settings: Settings
    sampling: Sampling
    notes: tuple[str, ...]
