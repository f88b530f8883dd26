"""Models from the transition table `P` of a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from bellmark.core import checks
from bellmark.core.arrays import as_floats
from bellmark.core.errors import InputError
from bellmark.model.builders.assemble import from_outcomes
from bellmark.model.gym.spaces import environment_layout, wrappers
from bellmark.model.tabular import Tabular

_WATCHERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    gym.wrappers.RenderCollection,
    gym.wrappers.HumanRendering,
)


def _overrider(env: gym.Env[Any, Any], method: str) -> str | None:
    """What replaces a method that the environment's base class wrote for its table."""
    authors = [kind for kind in type(env).__mro__ if method in vars(kind) and kind is not gym.Env]
    if method in vars(env) or len(authors) > 1:
        return (type(env) if method in vars(env) else authors[0]).__name__
    return None


def own_start(env: gym.Env[Any, Any]) -> Any:
    start = getattr(env.unwrapped, "initial_state_distrib", None)
    if start is not None and (overrider := _overrider(env.unwrapped, "reset")):
        raise InputError(
            f"{overrider} replaces reset(), and so may not start by initial_state_distrib; "
            "give start="
        )
    return start


def _require_true_table(env: gym.Env[Any, Any]) -> None:
    inner = env.unwrapped
    instead = "use estimate() on the environment instead"
    name = env.spec.id if env.spec else type(inner).__name__
    if not hasattr(inner, "P"):
        other = "bellmark.examples.blackjack(sab=True) is its model; or " * ("Blackjack" in name)
        raise InputError(f"{name} has no transition table P; {other}{instead}")
    if getattr(inner, "fickle_passenger", False):
        raise InputError(
            f"fickle_passenger is hidden state that {name}'s table leaves out; {instead}"
        )
    if overrider := _overrider(inner, "step"):
        raise InputError(
            f"{overrider} replaces step(), and so may not follow the table P; {instead}, or if it "
            "does follow it, MDP.from_function(lambda s, a: env.unwrapped.P[s][a], ...)"
        )
    for wrapper in wrappers(env):
        if type(wrapper) not in _WATCHERS:
            raise InputError(
                f"the wrapper {type(wrapper).__name__} may change what {name}'s table says; "
                f"pass env.unwrapped to ignore it, or {instead}"
            )


def gymnasium_parts(env: gym.Env[Any, Any]) -> Tabular:
    _require_true_table(env)
    layout, table = environment_layout(env), env.unwrapped.P  # type: ignore[attr-defined]
    codes, numbers = [], []
    for i, state in enumerate(layout.states):
        for j, action in enumerate(layout.actions):
            try:
                outcomes = [
                    (layout.states.index(target), probability, reward, checks.flag(ended))
                    for probability, target, reward, ended in table[state][action]
                ]
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"the table P is malformed at state {state}, action {action}: {error}"
                ) from error
            for target, *rest in outcomes or [(i, 0.0, 0.0, False)]:
                codes.append((i, j, target))
                numbers.append(rest)
    state_of, action_of, targets = np.array(codes, np.int32).T.copy()
    probability, reward, ended = as_floats("the table P", numbers).T.copy()
    return from_outcomes(
        layout.states,
        layout.actions,
        (state_of, action_of, targets),
        probability,
        reward,
        ended > 0,
        layout.picture,
    )
