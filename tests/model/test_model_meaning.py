"""Where a model or a policy could mean two things, it is read rightly or refused."""

import random

import gymnasium
import numpy as np
import polars as pl
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

import bellmark as bm


def test_a_dead_end_must_be_listed_as_terminal():
    transitions = [[(0, 1), (1, 0)], [(0, 1), (0, 1)]]
    rewards = np.array([[5, 1], [-np.inf, -np.inf]])
    with pytest.raises(bm.InputError, match="terminal"):
        bm.MDP.from_arrays(transitions, rewards, available=rewards > -np.inf)
    mdp = bm.MDP.from_arrays(transitions, rewards, available=rewards > -np.inf, terminal=[1])
    assert bm.solve(mdp, discount=0.5).v[0] == pytest.approx(5)


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (lambda s, a: [(1.0, random.randrange(3), 1)], "neither draw one"),
        (lambda s, a: [(1.0, 0, 1, {"note": 1})], "terminated"),
        (lambda s, a: [(0.5, min(s + 0.1, 1), 0), (0.5, min(s + 0.3, 1), 0)], "rounding"),
    ],
)
def test_model_functions_that_cannot_be_meant(outcomes, message):
    with pytest.raises(bm.InputError, match=message):
        bm.MDP.from_function(outcomes, [0], start=0)


@pytest.mark.parametrize("length", [15, 17])
def test_a_policy_array_of_the_wrong_length(lake, length):
    with pytest.raises(bm.InputError, match="16"):
        bm.evaluate(lake, np.zeros(length, int))


def test_a_subclass_whose_step_may_ignore_its_table():
    class Costly(FrozenLakeEnv):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, reward - 1, *rest

    with pytest.raises(bm.InputError, match="step"):
        bm.MDP.from_gymnasium(Costly())


def test_listed_terminal_states_catch_a_typo():
    rows = {"state": ["a", "a"], "action": ["x", "y"], "next_state": ["won", "wno"]}
    frame = pl.DataFrame(rows).with_columns(probability=1.0, reward=1.0)
    assert set(bm.MDP.from_table(frame).terminal) == {"won", "wno"}
    with pytest.raises(bm.InputError, match="wno"):
        bm.MDP.from_table(frame, terminal=["won"])


def test_parts_of_a_dict_space_match_by_name():
    class Pair(gymnasium.Env):
        parts = {name: gymnasium.spaces.Discrete(2) for name in "xy"}  # noqa: RUF012
        observation_space = gymnasium.spaces.Dict(parts)
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return {"y": 1, "x": 0}, {}

        def step(self, action):
            return {"y": 0, "x": 0}, float(action), True, False, {}

    policy = pl.DataFrame({"state_y": [1, 0], "state_x": [0, 1], "action": [1, 0]})
    assert bm.estimate(Pair(), policy, episodes=5, seed=0).start_value == 1
