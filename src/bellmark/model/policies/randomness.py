"""Tells a function that states its answers from one that draws them."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from bellmark.core.errors import InputError
from bellmark.core.generators import fingerprint, own_generators, shared_generators
from bellmark.core.text import label_text

_REPEATS = 2500
_REPEAT_SECONDS = 0.02


class RandomFunctionError(InputError):
    """The function must be called at each step, and cannot be made a table."""


class Watch:
    """Notes the generators that some functions can reach, before those are called."""

    def __init__(self, *functions: Any) -> None:
        self._own = own_generators(*functions)
        self._shared = shared_generators()
        self._before = fingerprint(self._own), fingerprint(self._shared)

    def chance_in(
        self, ask: Callable[[Any], Any], questions: Sequence[Any], answers: Sequence[Any]
    ) -> str | None:
        """What shows that the answers are drawn at random, if anything does."""
        if fingerprint(self._own) != self._before[0]:
            return "draws random numbers"
        shared = fingerprint(self._shared)
        deadline = time.perf_counter() + _REPEAT_SECONDS
        stride = max(1, len(questions) // _REPEATS)
        for turn, place in enumerate(islice(cycle(range(0, len(questions), stride)), _REPEATS)):
            if not _same(ask(questions[place]), answers[place]):
                return f"gives different answers at {label_text(questions[place])}"
            if turn * stride >= len(questions) and time.perf_counter() > deadline:
                break
        # Moving only once proves nothing: another thread or a first import may have done that.
        if self._before[1] != shared != fingerprint(self._shared):
            return "draws random numbers"
        return None


def _same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def tabulate(function: Callable[[Any], Any], states: Sequence[Any], watch: Watch) -> list[Any]:
    """A policy's answer in each state, if it is the same every time."""

    def ask(state: Any) -> Any:
        answer = function(state)
        return dict(answer) if type(answer) is not int and isinstance(answer, Mapping) else answer

    answers = [ask(state) for state in states]
    if cause := watch.chance_in(ask, states, answers):
        raise RandomFunctionError(
            f"the policy function {cause}, so it cannot be made a table; "
            "have it return {action: probability} instead"
        )
    return answers
