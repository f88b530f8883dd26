"""The settings of each control method."""

from dataclasses import dataclass, field
from typing import ClassVar

from bellmark.core import checks, limits
from bellmark.core.errors import InputError
from bellmark.learning.schedules import Rate, schedule

Q_LEARNING, DOUBLE_Q, SARSA, EXPECTED_SARSA, MONTE_CARLO, N_STEP, DYNA, PRIORITIZED = range(8)


@dataclass(frozen=True)
class Agent:
    """`step_size` and `exploration` (the epsilon of epsilon-greedy) are numbers, "1/n" or a Decay.

    By default the step size follows the horizon, and exploration falls over the run. Every action
    value starts at `initial`: by default a model's largest reward or 0, and 1 on an environment.
    With `exploring_starts`, each episode's first action is random.
    """

    step_size: Rate | None = None
    exploration: Rate | None = None
    initial: float | None = None
    exploring_starts: bool = False
    kind: ClassVar[int]
    title: ClassVar[str]
    # At the start and the end of a run. Without a least step, step sizes would be spent before
    # news of a distant reward arrives.
    default_exploration: ClassVar[tuple[float, float]] = 0.3, 0.02
    least_step: ClassVar[tuple[float, float]] = 0.2, 2e-4

    def __post_init__(self) -> None:
        if self.initial is not None:
            checks.finite("initial", self.initial)
        if self.step_size is not None:
            schedule("step_size", self.step_size)
        if self.exploration is not None:
            schedule("exploration", self.exploration, may_be_zero=True)

    def __str__(self) -> str:
        return self.title

    @property
    def rule(self) -> int:
        """For bellmark's own use: which of the kernel's rules these settings come to."""
        return self.kind


@dataclass(frozen=True)
class _Traced(Agent):
    lam: float = field(default=0.0, kw_only=True)
    traces: str = field(default="accumulating", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.fraction("lam", self.lam)
        traces = checks.one_of("traces", self.traces, ["accumulating", "replacing"])
        object.__setattr__(self, "traces", traces)


class QLearning(_Traced):
    """Q-learning: q(s, a) moves toward r + discount * max q(s', .).

    With `lam` it is Watkins's Q(lambda), whose traces are cut by an action that is not greedy.

    With `lam` it is Watkins's Q(lambda), whose traces are cut by an action that is not greedy.

    Parameters
    ----------
    step_size
        A number, `"1/n"`, a power such as `"1/n^0.7"`, or a `Decay`, where n counts the updates of
        the value in hand. By default it follows the length of the episodes.
    exploration
        The epsilon of epsilon-greedy: a number or a `Decay`. By default it falls over the run.
    initial
        The value that every action starts with: by default a model's largest reward or 0, and 1
        elsewhere.
    exploring_starts
        Choose each episode's first action at random.
    lam
        The lambda of eligibility traces, from 0, for none, to 1.
    traces
        `"accumulating"` or `"replacing"`.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> robot = bm.examples.recycling_robot()
    >>> bm.learn(robot, method=bm.QLearning(), discount=0.9, seed=0).policy["high"]
    'search'
    """

    kind = Q_LEARNING
    title = "Q-learning"

    def __str__(self) -> str:
        return f"Watkins's Q({self.lam:g})" if self.lam else self.title


class DoubleQLearning(Agent):
    """Double Q-learning: one table picks the next action, and another values it.

    Parameters
    ----------
    step_size
        A number, `"1/n"`, a power such as `"1/n^0.7"`, or a `Decay`, where n counts the updates of
        the value in hand. By default it follows the length of the episodes.
    exploration
        The epsilon of epsilon-greedy: a number or a `Decay`. By default it falls over the run.
    initial
        The value that every action starts with: by default a model's largest reward or 0, and 1
        elsewhere.
    exploring_starts
        Choose each episode's first action at random.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> robot = bm.examples.recycling_robot()
    >>> bm.learn(robot, method=bm.DoubleQLearning(), discount=0.9, seed=0).policy["high"]
    'search'
    """

    kind = DOUBLE_Q
    title = "double Q-learning"
    default_exploration = 1.0, 0.1


@dataclass(frozen=True)
class Sarsa(_Traced):
    """Sarsa: q(s, a) moves toward r + discount * q(s', a'), for the action taken.

    Parameters
    ----------
    step_size
        A number, `"1/n"`, a power such as `"1/n^0.7"`, or a `Decay`, where n counts the updates of
        the value in hand. By default it follows the length of the episodes.
    exploration
        The epsilon of epsilon-greedy: a number or a `Decay`. By default it falls over the run.
    initial
        The value that every action starts with: by default a model's largest reward or 0, and 1
        elsewhere.
    exploring_starts
        Choose each episode's first action at random.
    lam
        The lambda of eligibility traces, from 0, for none, to 1.
    traces
        `"accumulating"` or `"replacing"`.
    n
        Look this many steps ahead. It does not go with `lam`.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> robot = bm.examples.recycling_robot()
    >>> bm.learn(robot, method=bm.Sarsa(), discount=0.9, seed=0).policy["high"]
    'search'
    """

    n: int = field(default=1, kw_only=True)
    kind = SARSA
    title = "SARSA"

    def __post_init__(self) -> None:
        super().__post_init__()
        if checks.count("n", self.n) > 1 and self.lam:
            raise InputError("give n or lam, not both")

    def __str__(self) -> str:
        if self.n > 1:
            return f"{self.n}-step SARSA"
        return f"SARSA({self.lam:g})" if self.lam else self.title

    @property
    def rule(self) -> int:
        """For bellmark's own use: which of the kernel's rules these settings come to."""
        return N_STEP if self.n > 1 else SARSA


class ExpectedSarsa(Agent):
    """Sarsa with the mean over the exploring policy's next actions.

    Parameters
    ----------
    step_size
        A number, `"1/n"`, a power such as `"1/n^0.7"`, or a `Decay`, where n counts the updates of
        the value in hand. By default it follows the length of the episodes.
    exploration
        The epsilon of epsilon-greedy: a number or a `Decay`. By default it falls over the run.
    initial
        The value that every action starts with: by default a model's largest reward or 0, and 1
        elsewhere.
    exploring_starts
        Choose each episode's first action at random.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> robot = bm.examples.recycling_robot()
    >>> bm.learn(robot, method=bm.ExpectedSarsa(), discount=0.9, seed=0).policy["high"]
    'search'
    """

    kind = EXPECTED_SARSA
    title = "expected SARSA"


class MonteCarloControl(Agent):
    """Monte Carlo control: q(s, a) moves toward the return, when the episode is over.

    Parameters
    ----------
    step_size
        A number, `"1/n"`, a power such as `"1/n^0.7"`, or a `Decay`, where n counts the updates of
        the value in hand. By default it follows the length of the episodes.
    exploration
        The epsilon of epsilon-greedy: a number or a `Decay`. By default it falls over the run.
    initial
        The value that every action starts with: by default a model's largest reward or 0, and 1
        elsewhere.
    exploring_starts
        Choose each episode's first action at random.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> robot = bm.examples.recycling_robot()
    >>> bm.learn(robot, method=bm.MonteCarloControl(), discount=0.9, seed=0).policy["high"]
    'search'
    """

    kind = MONTE_CARLO
    title = "Monte Carlo control"
    default_exploration, least_step = (1.0, 0.05), (0.01, 1e-4)


@dataclass(frozen=True)
class DynaQ(Agent):
    """Dyna-Q: Q-learning, and after each step more updates on steps that were seen before.

    Parameters
    ----------
    step_size
        A number, `"1/n"`, a power such as `"1/n^0.7"`, or a `Decay`, where n counts the updates of
        the value in hand. By default it follows the length of the episodes.
    exploration
        The epsilon of epsilon-greedy: a number or a `Decay`. By default it falls over the run.
    initial
        The value that every action starts with: by default a model's largest reward or 0, and 1
        elsewhere.
    exploring_starts
        Choose each episode's first action at random.
    planning
        How many such updates. With 0 it is Q-learning.
    prioritized
        Take the pairs with the largest errors first, working backward: prioritized sweeping.
    threshold
        With `prioritized`, smaller errors are not queued.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> robot = bm.examples.recycling_robot()
    >>> bm.learn(robot, method=bm.DynaQ(planning=2), discount=0.9, seed=0).policy["high"]
    'search'
    """

    planning: int = field(default=5, kw_only=True)
    prioritized: bool = field(default=False, kw_only=True)
    threshold: float = field(default=1e-4, kw_only=True)
    kind = DYNA
    title = "Dyna-Q"

    def __post_init__(self) -> None:
        super().__post_init__()
        planning = checks.count("planning", self.planning, least=0)
        limits.require_within(planning, limits.PLANNING, "planning steps")
        checks.positive("threshold", self.threshold)

    def __str__(self) -> str:
        name = "prioritized sweeping" if self.prioritized else self.title
        return f"{name}, {self.planning} planning steps"

    @property
    def rule(self) -> int:
        """For bellmark's own use: which of the kernel's rules these settings come to."""
        return PRIORITIZED if self.prioritized else DYNA
