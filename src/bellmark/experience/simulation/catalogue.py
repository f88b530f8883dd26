"""The states of a simulator as they are found, and what a policy does in each."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import Ints, offsets
from bellmark.core.errors import InputError
from bellmark.core.text import label_text, some
from bellmark.experience.simulator import Simulator
from bellmark.model.alignment.policies import is_labelled_policy, to_policy_mapping
from bellmark.model.builders.function import require_distinct
from bellmark.model.builders.row_kernels import NEGATIVE_TOLERANCE, SUM_TOLERANCE
from bellmark.model.labels.base import ListLabels
from bellmark.model.layout import Layout
from bellmark.model.policies.policy import require_stationary
lazy from bellmark.model.policies.files import read_policy

_ADVICE = "a simulator's states must repeat, so round or bin what is continuous"


class Option(NamedTuple):
    state: int
    action: Any
    chance: float


def policy_function(policy: Any) -> Callable[[Any], Any] | None:
    """None stands for the uniform policy."""
    policy = getattr(policy, "policy", policy)
    if callable(policy) or policy is None or (isinstance(policy, str) and policy == "uniform"):
        return policy if callable(policy) else None
    if is_labelled_policy(policy):
        policy = to_policy_mapping(policy)
    if not isinstance(policy, Mapping):
        if isinstance(policy, list | np.ndarray):
            raise InputError("a simulator's states have no order, so a policy cannot be an array")
        policy = read_policy(policy)
    states = getattr(getattr(policy, "layout", None), "states", None)
    if states is None:
        return lambda state: policy[state] if hasattr(policy, "__missing__") else policy.get(state)
    table = require_stationary(policy)
    return lambda state: table[states[at]] if (at := states.match(state)) >= 0 else None


class Catalogue:
    """Numbers states as threads come upon them. No result depends on that order."""

    def __init__(
        self,
        simulator: Simulator,
        policy: Callable[[Any], Any] | None,
        is_goal: Callable[[Any], bool] | None = None,
    ) -> None:
        self.is_goal = is_goal
        self.finals: dict[Any, int] = {}  # the states in which episodes terminated
        self.simulator = simulator
        self.policy = policy
        self.labels: list[Any] = []
        self._codes: dict[Any, int] = {}
        self.actions: dict[Any, int] = {}
        self._lock = threading.Lock()
        self.is_closed = False  # whether a new state would mean that a replay went differently

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {name: value for name, value in vars(self).items() if name != "_lock"}
        return Catalogue, (self.simulator, self.policy), kept

    def code(self, state: Any) -> int:
        with self._lock:
            if (code := self._codes.get(state)) is None:
                if self.is_closed:
                    raise InputError(
                        f"on the same seed the simulator came to a new state, {label_text(state)}; "
                        "it must draw only from the rng that it is given"
                    )
                code = self._codes[state] = len(self.labels)
                limits.require_within(code + 1, limits.DISCOVERED_STATES, "states", _ADVICE)
                if code >= limits.FRACTIONAL_STATES and _has_fraction(state):
                    what = "states that hold fractions"
                    limits.require_within(code + 1, limits.FRACTIONAL_STATES, what, _ADVICE)
                self.labels.append(state)
            return code

    def action_code(self, action: Any) -> int:
        with self._lock:
            return self.actions.setdefault(action, len(self.actions))

    def encode_final(self, state: Any) -> int:
        """-1 for a state that cannot be a label."""
        with self._lock, suppress(TypeError):
            return -1 if state is None else self.finals.setdefault(state, len(self.finals))
        return -1

    def actions_in(self, state: Any) -> list[Any]:
        actions = self.simulator.actions
        offered = actions(state) if callable(actions) else actions
        offered = () if offered is None else offered
        return list(dict.fromkeys(limits.listed_within(offered, limits.ACTIONS, "actions")))

    def options(self, state: Any) -> list[Option]:
        """None for a state in which episodes end."""
        code = self.code(state)
        if self.is_goal is not None and self.is_goal(state):
            return []
        if not (offered := self.actions_in(state)) or self.policy is None:
            return [Option(code, action, 1 / len(offered)) for action in offered]
        answer = self.policy(state)
        if isinstance(answer, list | np.ndarray) and np.ndim(answer) == 1:
            answer = dict(zip(offered, answer, strict=True))
        if answer is None and None not in offered:
            raise InputError(f"the policy has no action for state {label_text(state)}")
        answer = answer.item() if isinstance(answer, np.ndarray) else answer
        chances = answer if isinstance(answer, Mapping) else {answer: 1.0}
        total = sum(chances.values())
        if not (abs(total - 1) <= SUM_TOLERANCE and min(chances.values()) >= -NEGATIVE_TOLERANCE):
            raise InputError(f"the policy's answer at {label_text(state)} is not a distribution")
        return [
            Option(code, _among(offered, action, state), chance / total)
            for action, chance in chances.items()
            if chance > 0
        ]

    def sort(self) -> Ints:
        """Put the states in order, and return each one's new number."""
        try:
            order = sorted(range(len(self.labels)), key=self.labels.__getitem__)
            if any(isinstance(label, frozenset) for label in self.labels[:1]):
                raise TypeError  # sets compare, but are not ordered
        except TypeError:
            order = sorted(range(len(self.labels)), key=lambda code: _text(self.labels[code]))
        self.labels = [self.labels[code] for code in order]
        self._codes = dict(zip(self.labels, range(len(order)), strict=True))
        require_distinct(self.labels)
        return np.argsort(order).astype(np.int32)

    def layout(self) -> Layout:
        states = ListLabels("state", self.labels, self.simulator.state_names)
        if not callable(self.simulator.actions):
            return Layout.full(states, ListLabels("action", self.actions_in(None)))
        menus = list(map(self.actions_in, self.labels))
        actions = list(dict.fromkeys(action for menu in menus for action in menu))
        with suppress(TypeError):
            actions = sorted(actions)
        codes = dict(zip(actions, range(len(actions)), strict=True))
        listed = [code for menu in menus for code in sorted(map(codes.__getitem__, menu))]
        first = offsets(np.array(list(map(len, menus)), np.int32))
        return Layout(states, ListLabels("action", actions), first, np.array(listed, np.int32))


def _has_fraction(state: Any) -> bool:
    if isinstance(state, tuple):
        return any(map(_has_fraction, state))
    return isinstance(state, float | np.floating) and not float(state).is_integer()


def _text(label: Any) -> str:
    return repr(sorted(map(_text, label)) if isinstance(label, frozenset) else label)


def _among(offered: list[Any], action: Any, state: Any) -> Any:
    if action in offered:
        return offered[offered.index(action)]
    if (at := ListLabels("action", offered).match(action)) < 0:
        raise InputError(
            f"the policy takes {action!r} in state {label_text(state)}, "
            f"whose actions are {some(offered)}"
        )
    return offered[at]
