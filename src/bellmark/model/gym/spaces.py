"""Gymnasium's finite spaces as labels, and its environments from their ids."""

import math
import os
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from bellmark.core import limits
from bellmark.core.errors import InputError, LimitError
from bellmark.model.gym.toy_text import picture_of
from bellmark.model.labels.kinds import GridLabels
from bellmark.model.layout import Layout

_BINNING = (
    "; if it is a Box with finite bounds, put its observations in bins with "
    "gymnasium.wrappers.DiscretizeObservation(env, bins=10, multidiscrete=True), and otherwise "
    "clip them to such a Box first with gymnasium.wrappers.TransformObservation"
)


def make_environment(source: Any, **options: Any) -> gym.Env[Any, Any]:
    """An environment from an id, from a function that makes one, or itself."""
    if isinstance(source, str):
        if os.path.isfile(source):
            raise InputError(
                f"{source!r} is a file; read it with Episodes.from_table or MDP.from_table"
            )
        try:
            return gym.make(source.removeprefix("gym:"), **options)
        except (gym.error.Error, TypeError, ValueError, KeyError, ImportError) as error:
            raise InputError(f"cannot make the environment {source!r}: {error}") from error
    if options:
        raise InputError(f"options such as {next(iter(options))}= go with an environment's id")
    made = source() if callable(source) and not isinstance(source, gym.Env) else source
    if isinstance(made, gym.vector.VectorEnv):
        raise InputError(
            "pass one environment or its id, not a vector of them; executor= runs many"
        )
    if not isinstance(made, gym.Env):
        raise InputError(
            f"expected an MDP, a Gymnasium environment or Episodes, not {type(made).__name__}"
        )
    return made


def wrappers(env: gym.Env[Any, Any]) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    found = [w._max_episode_steps for w in wrappers(env) if isinstance(w, gym.wrappers.TimeLimit)]
    return min(found, default=None)


def _children(space: Any) -> list[Any]:
    return list(space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces)


def _axes(space: Any, kind: str) -> Iterator[range]:
    if isinstance(space, spaces.Discrete):
        yield range(int(space.start), int(space.start) + int(space.n))
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        yield from (axis for child in _children(space) for axis in _axes(child, kind))
    elif isinstance(space, spaces.MultiDiscrete):
        bounds = zip(space.start.flat, (space.start + space.nvec).flat, strict=True)
        yield from (range(int(low), int(high)) for low, high in bounds)
    elif isinstance(space, spaces.MultiBinary):
        yield from repeat(range(2), math.prod(space.shape))
    elif isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind in "iub":
        bounds = zip(space.low.flat, space.high.flat, strict=True)
        yield from (range(int(low), int(high) + 1) for low, high in bounds)
    else:
        raise InputError(f"the {kind} space {space} is not finite" + _BINNING * (kind == "state"))


def space_labels(space: Any, kind: str, names: tuple[str, ...] = ()) -> GridLabels:
    axes = []
    size = 1
    for axis in _axes(space, kind):
        axes.append(axis)
        size *= axis.stop - axis.start
        limits.require_within(size, limits.OBSERVATIONS, f"{kind}s in the space, at least")
    if isinstance(space, spaces.Dict) and len(space.spaces) == len(axes):
        names = tuple(map(str, space.spaces))
    return GridLabels(kind, axes, not isinstance(space, spaces.Discrete), names)


def _flat(space: Any, value: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return [part for key, child in space.spaces.items() for part in _flat(child, value[key])]
    if isinstance(space, spaces.Tuple):
        return [part for pair in zip(space.spaces, value, strict=True) for part in _flat(*pair)]
    if isinstance(space, spaces.Sequence):
        return [tuple([label_of(space.feature_space, item) for item in value])]
    return [value] if type(value) in (int, str) else list(np.ravel(value).tolist())


def label_of(space: Any, value: Any) -> Any:
    parts = _flat(space, value)
    return (
        parts[0]
        if isinstance(space, spaces.Discrete | spaces.Text | spaces.Sequence)
        else tuple(parts)
    )


def key_function(space: Any) -> Callable[[Any], Any] | None:
    """Makes values of the space hashable; None where they already are."""
    if isinstance(space, spaces.Discrete):
        return None
    if isinstance(space, spaces.Dict):
        keys = [(name, key_function(child)) for name, child in space.spaces.items()]
        return lambda value: tuple([key(value[name]) if key else value[name] for name, key in keys])
    if isinstance(space, spaces.Tuple):
        nested = any(key_function(child) for child in space.spaces)
        return (lambda value: label_of(space, value)) if nested else None
    return lambda value: np.asarray(value, space.dtype).tobytes()


def value_of(space: Any, label: Any) -> Any:
    """The member of the space that has this label."""

    def build(space: Any, parts: Iterator[int]) -> Any:
        if isinstance(space, spaces.Discrete):
            return next(parts)
        if isinstance(space, spaces.Dict):
            return {key: build(child, parts) for key, child in space.spaces.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(build(child, parts) for child in space.spaces)
        return np.array(list(islice(parts, math.prod(space.shape))), space.dtype).reshape(
            space.shape
        )

    return build(space, iter(label if isinstance(label, tuple) else (label,)))


def is_countable(space: Any) -> bool:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return all(map(is_countable, _children(space)))
    if isinstance(space, spaces.Sequence):
        return is_countable(space.feature_space)
    return isinstance(space, spaces.Text) or getattr(space.dtype, "kind", "f") in "iub"


def is_too_large_to_list(env: gym.Env[Any, Any]) -> bool:
    """Whether its observations are discrete, but must be found as they occur."""
    try:
        size = len(space_labels(env.observation_space, "state"))
    except InputError, LimitError:
        return is_countable(env.observation_space)
    return size * len(space_labels(env.action_space, "action")) > limits.DENSE_CELLS


def environment_layout(env: gym.Env[Any, Any]) -> Layout:
    picture = picture_of(env)
    names = getattr(picture, "NAMES", ())
    states = space_labels(env.observation_space, "state", names)
    actions = space_labels(env.action_space, "action")
    limits.require_within(len(states) * len(actions), limits.DENSE_CELLS, "state-action pairs")
    return Layout.full(states, actions, picture)
