"""Decides which axes a reward argument has, and aligns it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.model.alignment.arrays import describe_shape, fit_array
from bellmark.model.alignment.keys import SCALAR, Axis, has_labels
from bellmark.model.labels.base import Labels

_REWARD_AXES = (("state",), ("state", "action"), ("state", "action", "next_state"))


def are_named_rewards(argument: Any) -> bool:
    """Whether it is `{name: reward}`, and not a mapping from states or pairs to numbers."""
    if not isinstance(argument, Mapping) or hasattr(argument, "to_numpy"):
        return False
    return not argument or not all(
        isinstance(value, SCALAR) or (isinstance(value, Mapping) and not isinstance(key, str))
        for key, value in argument.items()
    )


def _list_reward_readings(
    name: str, argument: Any, states: Labels, actions: Labels, by_step: bool
) -> dict[tuple[str, ...], Floats]:
    """By its axes, each array that the argument can stand for."""
    forms = [*_REWARD_AXES, ("state", "next_state")] if len(actions) == 1 else [*_REWARD_AXES]
    forms += [("step", *form) for form in forms] if by_step else []
    n, width = len(states), len(actions)
    if isinstance(argument, np.ndarray):
        shape = argument.shape
        lengths = {"state": n, "action": width, "next_state": n, "step": (*shape, 0)[0] or 1}
        # A last axis of length 1 selects the reading that has steps.
        if by_step and argument.size and shape[1:] in ((n, 1), (n, width, 1)):
            return {("step", *_REWARD_AXES[len(shape) - 3]): argument[..., 0]}
        return {form: argument for form in forms if shape == tuple(map(lengths.get, form))}
    labels = {"state": states, "action": actions, "next_state": states, "step": None}
    readings, errors = {}, []
    for form in forms:
        try:
            array = fit_array(name, argument, [Axis(a, labels[a]) for a in form], states, np.nan)
        except InputError as error:
            errors.append(error)
            continue
        if array is not None:
            readings[form] = array
    if errors and not readings:
        raise errors[0]
    return readings


def align_rewards(
    name: str, argument: Any, states: Labels, actions: Labels, step_count: int | None = None
) -> Floats:
    """`R[step, state, action]` or `R[step, state, action, next state]`; NaN for absent labels.

    The axes of steps and of actions may have length 1. `argument` is an array of floats or has
    labels. `step_count` is None for a stationary model, and 0 if the rewards decide it.
    """
    by_step, n, width = step_count is not None, len(states), len(actions)
    readings = {}
    for form, array in _list_reward_readings(name, argument, states, actions, by_step).items():
        shape = len(array) if "step" in form else 1, n, width if "action" in form else 1
        readings[form] = array.reshape(*shape, n) if "next_state" in form else array.reshape(shape)
    if not readings:
        usual = f"{(n,)} or {(n, n)}" if width == 1 else f"{(n, width)} or {(n, width, n)}"
        after = ", after the axis of steps" * by_step
        raise InputError(
            f"{name} must have the shape {usual}{after}, not {describe_shape(argument)}"
        )
    if step_count:
        readings = {f: r for f, r in readings.items() if len(r) in (1, step_count)} or readings
    (form, rewards), *others = readings.items()
    for other_form, other in others:
        if not _are_equal_rewards(rewards, other) or (len(other) > 1 and not step_count):
            advice = (
                "name the levels of its index and columns after those axes"
                if has_labels(argument)
                else "with R as a NumPy array, pass R[None] for the first, or R[..., None] for "
                "the second"
            )
            raise InputError(
                f"{name} can be read as R[{', '.join(form)}] or as R[{', '.join(other_form)}]; "
                + advice
            )
    return rewards


def _are_equal_rewards(first: Floats, second: Floats) -> bool:
    padded = (array if array.ndim == 4 else array[..., None] for array in (first, second))
    first, second = np.broadcast_arrays(*padded)
    return np.array_equal(first, second, equal_nan=True)
