"""An environment with too many observations to list, as a simulator that finds them."""

import copy
from typing import Any

import gymnasium as gym

from bellmark.experience.simulation.walking import CUT
from bellmark.experience.simulator import Simulator
from bellmark.model.gym.spaces import label_of, space_labels, time_limit, value_of


class _Stepper:
    def __init__(self, env: gym.Env[Any, Any], policy: Any) -> None:
        self._env = env
        self._policy = policy
        self._rng = None
        self._observations: dict[Any, Any] = {}

    def _label(self, observation: Any) -> Any:
        label = label_of(self._env.observation_space, observation)
        if callable(self._policy) and label not in self._observations:
            self._observations[label] = copy.deepcopy(observation)
        return label

    def reset(self, rng: Any) -> Any:
        seed = None if rng is self._rng else int(rng.integers(2**31))
        self._rng = rng
        return self._label(self._env.reset(seed=seed)[0])

    def step(self, _: Any, action: Any, rng: Any) -> tuple[Any, Any, Any]:
        value = value_of(self._env.action_space, action)
        observation, reward, ended, cut, _ = self._env.step(value)
        return self._label(observation), reward, ended or (cut and CUT)

    def ask(self, state: Any) -> Any:
        return self._policy(self._observations[state])


class EnvironmentSimulator(Simulator):
    def __init__(self, env: gym.Env[Any, Any], policy: Any = None) -> None:
        stepper = _Stepper(env, policy)
        super().__init__(stepper.reset, stepper.step, space_labels(env.action_space, "action"))
        self.time_limit = time_limit(env)
        self.policy = stepper.ask if callable(policy) else policy
