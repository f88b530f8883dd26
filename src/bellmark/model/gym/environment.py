"""A model as a Gymnasium environment."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.model.layout import Layout
from bellmark.model.outcome_rows import OutcomeColumns
from bellmark.model.policies.entries import Needs
from bellmark.model.policies.forms import as_policy
from bellmark.model.policies.policy import Policy, StepPolicy
from bellmark.model.tabular import Tabular

_KEPT_ROWS = 20_000


class ModelEnvironment(gym.Env[Any, Any]):
    """Observations and actions are positions in the model's `states` and `actions`.

    `info["action_mask"]` marks the state's actions. Gymnasium lets agents take any action, so one
    that the state lacks acts as the state's first action, and sets `info["replaced_action"]`.
    """

    def __init__(self, parts: Tabular, start: Floats, policies: Mapping[str, Any]) -> None:
        self.policies = policies
        self.tabular = parts
        self._start = np.cumsum(start)
        self.observation_space = gym.spaces.Discrete(len(parts.layout.states))
        self.action_space = gym.spaces.Discrete(len(parts.layout.actions))
        self._state: int | None = None
        self._rows: dict[int, OutcomeColumns] = {}  # of the pairs met lately

    def _draw(self, cumulative: Floats) -> int:
        return int(cumulative[:-1].searchsorted(self.np_random.random() * cumulative[-1], "right"))

    def _info(self, state: int) -> dict[str, Any]:
        layout = self.tabular.layout
        mask = np.zeros(len(layout.actions), np.int8)
        mask[layout.pair_action[layout.first_pair[state] : layout.first_pair[state + 1]]] = 1
        return {"action_mask": mask}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._draw(self._start)
        return self._state, self._info(self._state)

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        layout = self.tabular.layout
        if self._state is None:
            raise InputError("call reset() before step()")
        if not self.action_space.contains(action):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        if not (pairs := layout.pairs_in(self._state)):
            return self._state, 0.0, True, False, self._info(self._state)
        offered = layout.pair_action[pairs.start : pairs.stop].tolist()
        pair = pairs[offered.index(action) if action in offered else 0]
        if pair not in self._rows:
            if len(self._rows) == _KEPT_ROWS:
                self._rows.clear()
            self._rows[pair] = self.tabular.outcome_columns(np.array([pair]))
        row = self._rows[pair]
        outcome = self._draw(row.probability.cumsum())
        self._state = int(row.arrival[outcome])
        info = self._info(self._state) | {"replaced_action": action not in offered}
        return self._state, float(row.reward[outcome]), bool(row.ended[outcome]), False, info


def offered_layout(env: gym.Env[Any, Any], full: Layout) -> Layout:
    """Gymnasium's spaces offer every action everywhere, but a model's environment knows better."""
    inner = env.unwrapped
    spaces = env.observation_space, env.action_space
    if isinstance(inner, ModelEnvironment) and spaces == (
        inner.observation_space,
        inner.action_space,
    ):
        own = inner.tabular.layout
        return replace(own, states=full.states, actions=full.actions, picture=None, numbers=own)
    return full


def numbered_policy(given: Any, offered: Layout, named: Mapping[str, Any]) -> Policy:
    """On a model's environment, a table may be in the model's labels or in their positions."""
    own = offered.numbers
    needs = Needs(every_state=False)
    assert own is not None
    given = getattr(given, "policy", given)
    if isinstance(given, StepPolicy):
        steps = [numbered_policy(given.at(t), offered, named) for t in range(given.horizon)]
        return StepPolicy(steps, offered)
    is_own = callable(given) or (isinstance(given, str) and given in named)
    if isinstance(given, Policy) and not given.layout.states.is_tabular:
        is_own = (given.layout.states, given.layout.actions) == (own.states, own.actions)
        if not is_own and given.layout.states == offered.states:
            return as_policy(given, offered, {}, needs)
    readings = list[Policy]()
    errors = []
    for layout in [own] if is_own else [offered, own]:
        try:
            readings.append(as_policy(given, layout, named, needs))
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    tables = [_on(offered, reading) for reading in readings]
    if not tables[0].to_frame().equals(tables[-1].to_frame()):
        raise InputError(
            "the policy could be in the model's labels or in the environment's positions, and the "
            "two differ; give evaluate(mdp, policy).policy for labels, or an array for positions"
        )
    return tables[0]


def _on(layout: Layout, policy: Policy) -> Policy:
    """The same choices, on a layout with the same pairs."""
    if isinstance(policy, StepPolicy):
        return StepPolicy([_on(layout, policy.at(t)) for t in range(policy.horizon)], layout)
    return Policy(layout, weights=policy.weights)
