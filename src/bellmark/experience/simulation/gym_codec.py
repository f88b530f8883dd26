"""A Gymnasium environment in positions: its observations as states, and its actions in turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bellmark.core.errors import BellmarkError, InputError, SimulatorError
from bellmark.core.randomness import stream_key
from bellmark.model.gym.spaces import key_function, label_of, space_labels, value_of
from bellmark.model.layout import Layout


class Positions(dict[Any, int]):
    """A space's values by position, worked out when first met."""

    def __init__(self, space: Any, kind: str) -> None:
        self.space = space
        self.labels = space_labels(space, kind)
        self.key = key_function(space)

    def find(self, value: Any) -> int:
        try:
            return self[self.key(value) if self.key else value]
        except KeyError, TypeError, ValueError:
            pass
        try:
            position = self.labels.find(label_of(self.space, value))
        except TypeError, ValueError, LookupError:
            return -1
        if position >= 0:
            self[self.key(value) if self.key else self.labels[position]] = position
        return position

    def of(self, value: Any) -> int:
        if (position := self.find(value)) < 0:
            raise InputError(
                f"the environment's observation {value!r} is not in its space {self.space}"
            )
        return position


class ActionValues(dict[int, Any]):
    """What to pass to `step` for each position."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.labels = space_labels(space, "action")

    def __missing__(self, position: int) -> Any:
        value = self[position] = value_of(self.space, self.labels[position])
        if isinstance(
            value, np.ndarray
        ):  # it is used again, so an environment must not write into it
            value.flags.writeable = False
        return value


def environment_seed(seed: int, first_episode: int) -> int:
    """Under 2**31, as old generators need, and different for each of that many episodes."""
    return (int(stream_key(seed, 1)) + first_episode * 0x4F1BBCDD) % 2**31


@contextmanager
def reporting_errors() -> Iterator[None]:
    """An error of the user's environment or policy becomes ours, and keeps its cause."""
    try:
        yield
    except BellmarkError:
        raise
    except Exception as error:
        raise SimulatorError(
            f"the environment or the policy raised {type(error).__name__}: {error}"
        ) from error


def bad_reward(layout: Layout, state: int, reward: Any) -> InputError:
    return InputError(f"the environment paid {reward!r} in state {layout.states.text(state)}")
