"""Picks the source of episodes for a model or an environment, and a policy."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import NO_FLOATS
from bellmark.experience.simulation.sampler import Sampler
from bellmark.experience.simulation.truncation import Cutoff, cutoff
from bellmark.experience.simulator import Simulator
from bellmark.experience.steps import EmptyStarts, Source
from bellmark.model.mdp import MDP
from bellmark.model.policies.completion import horizon_of, model_policy
from bellmark.model.policies.entries import Needs
from bellmark.model.policies.forms import as_policy
from bellmark.model.policies.policy import StepPolicy
from bellmark.model.policies.randomness import RandomFunctionError
from bellmark.model.results.pictures import named_policies
from bellmark.model.tabular import Tabular
lazy from bellmark.experience.simulation.discovery import Discovering, FunctionSampler
lazy from bellmark.experience.simulation.gym_codec import reporting_errors
lazy from bellmark.experience.simulation.gym_simulator import EnvironmentSimulator
lazy from bellmark.experience.simulation.gym_source import Environment
lazy from bellmark.model.gym.environment import numbered_policy, offered_layout
lazy from bellmark.model.gym.spaces import (
    environment_layout,
    is_too_large_to_list,
    make_environment,
)

_PAID_AT_THE_END = "and the last step's reward includes the terminal one"


def simulator(
    source: Any,
    policy: Any,
    seed: int,
    discount: float,
    max_steps: int | None,
    horizon: int | None = None,
    terminal_reward: Any = None,
    is_goal: Callable[[Any], bool] | None = None,
) -> Source:
    """With `is_goal`, a `Simulator`'s episodes terminate in the states that pass that test.

    The support table allows `horizon` and `terminal_reward` only if `source` is a model.
    """
    if isinstance(source, Simulator):
        return Discovering(source, policy, seed, discount, max_steps, is_goal)
    if not isinstance(source, MDP):
        return _stepped(source, policy, seed, discount, max_steps, is_goal)
    model = source.paying(None)
    try:
        table = model_policy(source, policy)
    except RandomFunctionError:
        if model.horizon or horizon:
            raise
        return _add_terminal_starts(_stepped(source, policy, seed, discount, max_steps), model)
    stop = cutoff(max_steps, discount, limits.MODEL_PATIENCE)
    final = NO_FLOATS
    if steps := horizon_of(source, table, horizon):
        limits.require_within(steps, limits.SAMPLED_HORIZON, "steps in the horizon")
        stop = (stop if stop.is_asked_for else Cutoff(steps))._replace(counted=1)
        if model.horizon and not isinstance(table, StepPolicy):
            table = StepPolicy([table] * steps, model.layout)
        if not isinstance(table, StepPolicy) and stop.steps >= steps:
            stop = stop._replace(steps=steps, is_horizon=True)
    if terminal_reward is not None:
        final = discount * model.layout.per_state("terminal_reward", terminal_reward)
        final[model.layout.terminal] = 0.0
    if model.function is None:
        made: Source = Sampler(source, table, seed, stop, final)
    else:
        made = FunctionSampler(model, table, seed, stop, final)
    if steps:
        paid = _PAID_AT_THE_END if len(final) else "with no terminal reward"
        made.notes = (f"Episodes end after {steps} decisions, {paid}.",)
        made.horizon = steps
    return _add_terminal_starts(made, model)


def _add_terminal_starts(source: Source, model: Tabular) -> Source:
    start = model.start_or_uniform()
    if len(states := np.flatnonzero(start * model.layout.terminal)):
        source.empty_starts = EmptyStarts(
            states, states, np.zeros(len(states)), start[states], np.inf
        )
    return source


def _stepped(
    source: Any,
    policy: Any,
    seed: int,
    discount: float,
    max_steps: int | None,
    is_goal: Callable[[Any], bool] | None = None,
) -> Source:
    stop = cutoff(max_steps, discount, limits.ENVIRONMENT_PATIENCE)
    if isinstance(source, MDP):
        function = source.policies.get(policy, policy) if isinstance(policy, str) else policy
        function = function.__getitem__ if isinstance(function, Mapping) else function
        env = source.to_gymnasium()
        layout = source.tabular.layout
        made = Environment(env, env, layout, function, seed, stop, is_model=True)
        made.notes = source.tabular.notes_when_started()
        return made
    with reporting_errors():
        env = make_environment(source)
    if is_too_large_to_list(env):
        found = EnvironmentSimulator(env, policy)
        return simulator(found, found.policy, seed, discount, max_steps, is_goal=is_goal)
    layout = environment_layout(env)
    offered = offered_layout(env, layout)
    needs = Needs(every_state=False)
    if offered.numbers is not None:
        named = env.unwrapped.policies  # type: ignore[attr-defined]
        if not callable(policy) or any(policy is own for own in named.values()):
            table = numbered_policy(policy, offered, named)
            layout = replace(layout, numbers=offered.numbers)
            policy = as_policy(table, layout, {}, needs)
    elif not callable(policy):
        policy = as_policy(policy, layout, named_policies(layout), needs)
    return Environment(env, source, layout, policy, seed, stop)
