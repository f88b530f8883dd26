"""Every error that bellmark raises on purpose."""

from typing import Any


class BellmarkError(Exception):
    """The base of every error that bellmark raises on purpose.

    Examples
    --------
    >>> issubclass(bm.InputError, bm.BellmarkError)
    True
    """


class InputError(BellmarkError, ValueError):
    """A model, policy, log or option is not valid. The message names the place and the cause.

    Examples
    --------
    >>> try:
    ...     bm.MDP.from_arrays([[[0.9]]], [[0]])
    ... except bm.InputError as error:
    ...     print(error)
    the probabilities of state 0, action 0 sum to 0.9, not 1
    """


class UnknownLabelError(InputError, KeyError):
    """A look-up names a state or action that is not there. It is a `KeyError` too.

    Examples
    --------
    >>> try:
    ...     bm.examples.recycling_robot().actions_in("flat")
    ... except bm.UnknownLabelError as error:
    ...     print(error)
    there is no state 'flat'; the states are 'high', 'low'
    """

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes


class LimitError(BellmarkError):
    """The input is past one of the stated limits.

    Examples
    --------
    >>> try:
    ...     bm.solve(bm.examples.gambler(), horizon=10**9)
    ... except bm.LimitError as error:
    ...     print(error)
    too many steps in the horizon: ...
    """


class UndefinedValueError(BellmarkError):
    """The total reward from some state has no value, not even an infinite one.

    Examples
    --------
    >>> try:
    ...     bm.returns([], then=[1, -1])
    ... except bm.UndefinedValueError as error:
    ...     print(error)
    the partial sums swing for ever, so there is no total reward
    """


class ToleranceError(BellmarkError):
    """The tolerance could not be proven.

    Attributes
    ----------
    lower
        The best lower bound that was found for each state.
    upper
        The best upper bound.
    error_bound
        Half of the distance between them.

    Examples
    --------
    >>> try:
    ...     bm.solve(bm.examples.gridworld(), discount=0.9, tol=1e-30)
    ... except bm.ToleranceError as error:
    ...     print(round(error.lower[0, 1], 6))
    24.419428
    """

    def __init__(
        self, message: str, lower: Any = None, upper: Any = None, error_bound: float = float("inf")
    ) -> None:
        super().__init__(message)
        self.lower = lower
        self.upper = upper
        self.error_bound = error_bound


class SimulatorError(BellmarkError):
    """The user's simulator or policy raised an error, which is this one's cause.

    Examples
    --------
    >>> try:
    ...     bm.estimate("FrozenLake-v1", lambda cell: 1 // cell)
    ... except bm.SimulatorError as error:
    ...     print(type(error.__cause__).__name__)
    ZeroDivisionError
    """
