"""`reach=` and `until=` as other rewards on the same states and actions.

Solvers and samplers share this transform. A state in the goal has already reached it: its value is
1 under `reach=` and 0 under `until=`, at any discount and horizon, and also if it is terminal.
Steppers and logs take only the goal mask, and give it the same meaning.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints, run_sums
from bellmark.core.compile import kernel, u32, u64
from bellmark.core.threads import over_range
from bellmark.model.dynamics import Dynamics
from bellmark.model.mdp import MDP
from bellmark.model.tabular import Tabular

_GOAL = 1
_AVOIDED = 2


class GoalModel(NamedTuple):
    """A model that terminates on entering the goal, and the masks that its rewards omit."""

    model: Tabular
    goal: Flags
    lost: Flags  # states that will never arrive: the avoided ones, and other terminal ones
    risky: Flags  # the pairs that may end the episode in another way


@kernel
def _redirect_outcomes(
    begin: int,
    stop: int,
    old: Dynamics,
    arrival: Ints,
    kind: Ints,
    target: Ints,
    goal_mass: Floats,
    fails: Flags,
) -> None:
    """By row, the probability of entering the goal, and whether it may terminate elsewhere."""
    n = len(kind)
    for row in range(u64(begin), u64(stop)):
        arriving = 0.0
        failing = False
        for k in range(u64(old.first_outcome[row]), u64(old.first_outcome[row + u64(1)])):
            next_kind = kind[u32(arrival[k])]
            target[k] = n if next_kind else old.target[k]
            arriving += old.probability[k] if next_kind == _GOAL else 0.0
            failing |= next_kind != _GOAL and target[k] == n
        goal_mass[row] = arriving
        fails[row] = failing


def _terminate_on_entry(
    model: Tabular, goal: Flags, avoided: Flags
) -> tuple[Tabular, Floats, Flags, Flags]:
    """Every pair of a goal or avoided state stops at once, through one more row."""
    d = model.dynamics
    rows = len(d.first_outcome) - 1
    kind = np.where(goal, np.int8(_GOAL), np.int8(_AVOIDED) * avoided)
    target = np.empty(len(d.target) + 1, np.int32)
    target[-1] = d.n_states
    goal_mass = np.ones(rows + 1)
    fails = np.zeros(rows + 1, bool)
    over_range(
        _redirect_outcomes, rows, len(target), d, model.arrival, kind, target, goal_mass, fails
    )
    stops = np.tile(np.repeat(kind, np.diff(d.first_pair)), model.horizon or 1)
    row = np.where(stops, np.int32(rows), d.row)
    first = np.append(d.first_outcome, d.first_outcome[-1] + np.int32(1))
    dynamics = Dynamics(d.first_pair, row, d.reward, first, target, np.append(d.probability, 1.0))
    stopped = replace(model, dynamics=dynamics, ends=True)
    return (
        stopped,
        np.where(stops == _AVOIDED, 0.0, goal_mass[row]),
        fails[row] | (stops == _AVOIDED),
        stops > 0,
    )


def build_reach_model(model: Tabular, goal: Flags, avoided: Flags, discount: float) -> GoalModel:
    """The reward is 1 on arrival, discounted by the step that it took."""
    stopped, goal_mass, fails, stops = _terminate_on_entry(model, goal, avoided)
    reward = goal_mass if discount == 1 else np.where(stops, goal_mass, discount * goal_mass)
    # Pairs that stop share a row and differ in reward, so its outcome defers to theirs.
    outcome_reward = np.append(goal.take(model.arrival) * discount, np.nan)
    changed = replace(
        stopped,
        dynamics=stopped.dynamics._replace(reward=reward),
        outcome_reward=outcome_reward,
        largest_reward=1.0,
        cancelled=NO_FLOATS,
    )
    return GoalModel(changed, goal, ~goal & (avoided | model.layout.terminal), fails)


def build_reach_mdp(mdp: MDP, goal: Flags, discount: float) -> MDP:
    """The result of `build_reach_model`, with the rewards and next states that a sampler reads."""
    original = mdp.tabular
    model = build_reach_model(original, goal, np.zeros_like(goal), discount).model
    model = model.but(
        arrival=np.append(original.arrival, np.int32(0)),
        outcome_reward=np.nan_to_num(model.outcome_reward, nan=1.0),
        function=None,
        named={},
    )
    return MDP(model, model.start, mdp.policies, mdp.time_limit, mdp.notes)


def build_until_model(model: Tabular, goal: Flags, avoided: Flags) -> GoalModel:
    """The model's own rewards, until arrival."""
    stopped, _, fails, stops = _terminate_on_entry(model, goal, avoided)
    by_outcome = model.outcome_reward
    changed = replace(
        stopped,
        dynamics=stopped.dynamics._replace(reward=np.where(stops, 0.0, model.dynamics.reward)),
        outcome_reward=np.append(by_outcome, 0.0) if len(by_outcome) else by_outcome,
        cancelled=np.where(stops, 0.0, model.cancelled) if len(model.cancelled) else NO_FLOATS,
    )
    lost = ~goal & (avoided | model.layout.terminal)
    return GoalModel(changed, goal, lost, fails)


def add_certain_states(model: Tabular, sure: Flags) -> Tabular:
    """A `build_reach_model` result at discount 1, with the `sure` states added to its goal."""
    d = model.dynamics
    stop_row = len(d.first_outcome) - 2
    arrives = np.append(sure, False)[d.target]
    outcome_reward = np.where(arrives, 1.0, model.outcome_reward)
    goal_mass = run_sums(d.first_outcome, outcome_reward * d.probability)
    stops = np.repeat(sure, np.diff(d.first_pair))
    dynamics = d._replace(
        row=np.where(stops, np.int32(stop_row), d.row),
        reward=np.where(stops, 1.0, np.where(d.row == stop_row, d.reward, goal_mass[d.row])),
        target=np.where(arrives, np.int32(d.n_states), d.target),
    )
    return replace(model, dynamics=dynamics, outcome_reward=outcome_reward)
