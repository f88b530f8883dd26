"""Environments give independent episodes of one problem, wherever they run."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import bellmark as bm
from bellmark.core import threads


class OwnGenerator(gymnasium.Env):
    """Pays a fresh draw, plus an amount that is drawn once for each instance."""

    observation_space = action_space = Discrete(1)

    def __init__(self, seed=7):
        self.rng = np.random.default_rng(seed)
        self.fixed = 1000 * int(self.rng.integers(10**6))

    def reset(self, *, seed=None, options=None):
        assert seed is None or 0 <= seed < 2**32
        return 0, {}

    def step(self, action):
        return 0, self.fixed + self.rng.random(), True, False, {}


@pytest.mark.parametrize("source", [OwnGenerator(), OwnGenerator, lambda: OwnGenerator(None)])
def test_shards_replay_no_draw_and_share_one_map(source):
    rewards = bm.simulate(source, "uniform", episodes=3000, seed=0).to_frame()["reward"]
    assert (rewards // 1000).n_unique() == 1
    assert rewards.n_unique() > 2980


def test_a_policy_with_its_own_generator_replays_no_draw():
    rng, drawn = np.random.default_rng(0), []

    def policy(state):
        drawn.append(rng.random())
        return int(drawn[-1] < 0.5)

    bm.estimate("Blackjack-v1", policy, episodes=3000, seed=0)
    assert len(set(drawn)) > 0.95 * len(drawn)


@pytest.mark.parametrize("example", [bm.examples.gambler, bm.examples.recycling_robot])
def test_a_models_policy_works_on_its_environment(example):
    mdp = example()
    mdp = mdp.with_start(mdp.states[len(mdp.states) // 2])
    best = bm.solve(mdp, discount=0.5)
    found = bm.estimate(mdp.to_gymnasium(), best.policy, episodes=2000, discount=0.5, seed=0)
    assert found.start_value == pytest.approx(best.start_value, rel=0.1)


def test_learning_keeps_to_the_action_mask():
    robot = bm.examples.recycling_robot()
    env = robot.to_gymnasium()
    for seed in range(5):
        policy = bm.learn(env, steps=2000, discount=0.9, seed=seed).policy
        for number, state in enumerate(robot.states):
            assert robot.actions[policy[number]] in robot.actions_in(state)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_pool_does_not_hang(lake):
    alone = bm.estimate(lake, "uniform", episodes=300_000, seed=0)
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        spread = bm.estimate(lake, "uniform", episodes=300_000, seed=0, executor=pool)
    assert spread.start_value == alone.start_value


def test_threads_keep_to_a_containers_quota(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "job" / "cpu.max").write_text("max 100000\n")
    (tmp_path / "membership").write_text("0::/job\n")
    assert threads._quota(tmp_path, tmp_path / "membership") == 2
