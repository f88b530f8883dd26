"""A user's own simulator, as two functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.errors import InputError
from bellmark.model.types import Label


class Simulator:
    """Episodes from two functions, for `estimate`, `simulate`, `learn` and `compare`.

    States are any hashable values, found as they occur. If both functions are under `@numba.njit`,
    and states are whole numbers or tuples of them, they run in compiled code on all cores. Draw
    from `rng` alone, so that a seed fixes the result.

    Parameters
    ----------
    reset
        `reset(rng)` returns the first state. `rng` is a `numpy.random.Generator`.
    step
        `step(state, action, rng)` returns `(next_state, reward, terminated)`.
    actions
        A list, or a function of the state that gives none for a terminal state.
    state_names
        Names for the parts of tuple states, in tables and pictures.

    Attributes
    ----------
    reset
        As given.
    step
        As given.
    actions
        As given.
    state_names
        As given.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> coin = bm.Simulator(lambda rng: 0, lambda state, action, rng: (0, 1, rng.random() < 0.5))
    >>> round(bm.estimate(coin, seed=0).start_value)  # the tosses until heads
    2
    """

    def __init__(
        self,
        reset: Callable[[np.random.Generator], Any],
        step: Callable[[Any, Any, np.random.Generator], tuple[Any, float, bool]],
        actions: Iterable[Label] | Callable[[Any], Iterable[Label]] = (0,),
        *,
        state_names: Sequence[str] = (),
    ) -> None:
        if not (callable(reset) and callable(step)):
            raise InputError("reset and step must be functions")
        if not callable(actions):
            if not isinstance(actions, Iterable) or isinstance(actions, str):
                raise InputError("actions must be a list, or a function of the state")
            actions = tuple(limits.listed_within(actions, limits.ACTIONS, "actions"))
        self.reset = reset
        self.step = step
        self.actions = actions
        self.state_names = tuple(state_names)

    def __repr__(self) -> str:
        names = (getattr(part, "__name__", "a function") for part in (self.reset, self.step))
        return f"<Simulator: {', '.join(names)}>"
