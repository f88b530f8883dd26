"""A policy in an environment's own terms: from an observation to what may be passed to `step`."""

from collections.abc import Callable, Hashable, Mapping
from itertools import accumulate
from typing import Any

import gymnasium as gym
import numpy as np

from bellmark.core.errors import InputError
from bellmark.experience.simulation.gym_codec import ActionValues, Positions
from bellmark.model.builders.row_kernels import NEGATIVE_TOLERANCE, SUM_TOLERANCE
from bellmark.model.layout import Layout
from bellmark.model.policies.forms import answer_chances
from bellmark.model.policies.policy import Policy, StepPolicy

_WHOLE = (int, np.integer)

Option = tuple[Any, int, float]  # what to pass to `step`, its pair's key, and its chance
Menu = tuple[list[float], list[Option]]  # running totals but the last, and the options
Lookup = Callable[[Any], Menu]


class _Menus(dict[Any, Menu]):
    """What a policy's table offers at each observation, worked out when that is first met."""

    def __init__(self, player: Player, policy: Policy) -> None:
        self.player = player
        self.policy = policy

    def __missing__(self, observation: Any) -> Menu:
        layout = self.policy.layout
        weights = self.policy.weights
        state = self.player.states.of(observation)
        if layout.numbers and layout.numbers.terminal[state]:  # any action ends the episode
            return self.player.menu(state, [0], [1.0])
        if not (pairs := [pair for pair in layout.pairs_in(state) if weights[pair]]):
            raise InputError(f"the policy has no action for state {layout.states.text(state)}")
        menu = self.player.menu(state, layout.pair_action[pairs].tolist(), weights[pairs].tolist())
        self[self._key(observation)] = menu
        return menu

    def _key(self, observation: Any) -> Any:
        return self.player.states.labels[self.player.states.of(observation)]

    def lookup(self, example: Any) -> Lookup:
        """Straight into the dictionary, if observations are their own labels."""
        if self.player.states.key is None and isinstance(example, Hashable):
            return self.__getitem__
        by_state: dict[int, Menu] = {}
        return lambda seen: (
            by_state.get(state := self.player.states.of(seen))
            or by_state.setdefault(state, self.__missing__(seen))
        )


class Player:
    """Kept from shard to shard for what it has worked out."""

    def __init__(self, env: gym.Env[Any, Any], layout: Layout, policy: Any, is_model: bool) -> None:
        self.states = Positions(env.observation_space, "state")
        self._values = ActionValues(env.action_space)
        self._spelled = Positions(env.action_space, "action")
        self._layout = layout
        self._function = policy
        self._is_model = is_model
        self._certain = dict[tuple[int, Any], Menu]()
        self._lookups: list[Lookup] = []

    def menu(self, state: int, actions: list[int], chances: list[float]) -> Menu:
        width = len(self._layout.actions)
        options = [
            (self._values[a], state * width + a, p) for a, p in zip(actions, chances, strict=True)
        ]
        return list(accumulate(chances))[:-1], options

    def lookups(self, example: Any) -> list[Lookup]:
        """One for each step of a policy that has steps, or else the only one."""
        if not self._lookups:
            policy = self._function
            tables = (
                map(policy.at, range(policy.horizon))
                if isinstance(policy, StepPolicy)
                else [policy]
            )
            self._lookups = (
                [self._ask]
                if callable(policy)
                else [_Menus(self, t).lookup(example) for t in tables]
            )
        return self._lookups

    def _position(self, action: Any) -> int:
        actions = self._layout.actions
        if (found := actions.match(action)) < 0 and (
            self._is_model or (found := self._spelled.find(action)) < 0
        ):
            raise InputError(f"the policy's answer is not an action: {actions.unknown(action)}")
        return found

    def _ask(self, observation: Any) -> Menu:
        state = self.states.of(observation)
        answer = self._function(self._layout.states[state] if self._is_model else observation)
        if isinstance(answer, _WHOLE):
            known = self._certain.get((state, answer))
            return known or self._certain.setdefault(
                (state, answer), self.menu(state, [self._position(answer)], [1.0])
            )
        is_action = self._spelled.labels.is_tuple and (
            not isinstance(answer, Mapping) or self._spelled.find(answer) >= 0
        )
        entries = (
            [(answer, 1.0)]
            if is_action
            else [
                e
                for e in answer_chances(answer, self._layout.actions)
                if not -NEGATIVE_TOLERANCE <= e[1] <= 0
            ]
        )
        chances = [float(chance) for _, chance in entries]
        if not (abs(sum(chances) - 1) <= SUM_TOLERANCE and min(chances) > 0):
            raise InputError(
                f"the policy's answer {answer!r} at {observation!r} is not a distribution"
            )
        return self.menu(state, [self._position(action) for action, _ in entries], chances)
