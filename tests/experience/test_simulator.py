"""Users' own simulators, plain and compiled, beside the exact answers of the same game."""

import random
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import own_code
import pytest
from numba import njit

import bellmark as bm
from bellmark.cli.main import run

PLAIN = bm.Simulator(own_code.plain_reset, own_code.plain_step, [0, 1])
BOTH = pytest.mark.parametrize("simulator", [PLAIN, own_code.EASY21], ids=["plain", "compiled"])


@pytest.fixture(scope="module")
def truth():
    return bm.evaluate(bm.examples.easy21(), own_code.stick_17)


@BOTH
@pytest.mark.parametrize("method", [bm.MonteCarlo(), bm.BatchTD()], ids=str)
@pytest.mark.parametrize("max_steps", [None, 3])
def test_intervals_cover_the_exact_values(simulator, method, max_steps, truth):
    options = {"episodes": 30_000, "seed": 0, "max_steps": max_steps}
    found = bm.estimate(simulator, own_code.stick_17, method=method, **options)
    low, high = found.interval.to_numpy().T
    exact = truth.v.in_order_of(found.states)
    assert len(exact) == 210
    assert 0.91 <= np.mean((low <= exact) & (exact <= high)) <= 0.995
    assert found.q[(3, 18), 0] == pytest.approx(found.v[3, 18])


@BOTH
@pytest.mark.parametrize(
    "method", [bm.MonteCarlo(first_visit=True), bm.TD(lam=0.5), bm.BatchTD()], ids=str
)
def test_a_seed_gives_one_result_however_the_work_is_shared(simulator, method):
    options = {"method": method, "episodes": 4000 if simulator is PLAIN else 100_000, "seed": 1}
    options["max_steps"] = 4
    try:
        bm.set_threads(1)
        alone = bm.estimate(simulator, "uniform", **options).to_frame()
        bm.set_threads(3)
        assert bm.estimate(simulator, "uniform", **options).to_frame().equals(alone)
    finally:
        bm.set_threads(None)
    with ThreadPoolExecutor(3) as pool:
        assert bm.estimate(simulator, "uniform", executor=pool, **options).to_frame().equals(alone)


@BOTH
def test_every_verb_takes_one(simulator, truth):
    log = bm.simulate(simulator, "uniform", episodes=3000, seed=2)
    direct = bm.estimate(simulator, "uniform", episodes=3000, seed=2)
    assert dict(bm.estimate(log).v) == pytest.approx(dict(direct.v))
    assert set(log.to_frame()["probability"]) == {0.5}
    assert len(bm.compare(simulator, "uniform", episodes=500, seed=0).estimates) == 5
    precise = bm.estimate(simulator, "uniform", precision=0.6, seed=0)
    assert np.diff(precise.interval.to_numpy()).max() <= 1.2
    curves = bm.estimate(
        simulator, own_code.stick_17, episodes=500, runs=3, truth=truth, seed=0
    ).curves
    assert curves.error[-1] < curves.error[0]
    learned = bm.learn(simulator, steps=200_000, seed=0)
    policy = dict.fromkeys(truth.mdp.states, 0) | dict(learned.policy)
    assert bm.evaluate(truth.mdp, policy).start_value > 0.03


def test_any_hashable_states_and_actions_that_depend_on_them():
    def step(held, card, rng):
        return held | {card}, rng.choice([0, 2]), False

    cards = bm.Simulator(lambda rng: frozenset(), step, lambda held: sorted(set("abc") - held))
    found = bm.estimate(cards, "uniform", episodes=2000, seed=0)
    assert found.v[frozenset("a")] == pytest.approx(2, abs=0.2)
    assert found.v[frozenset("abc")] == 0
    assert bm.learn(cards, steps=2000, seed=0).policy[frozenset("ab")] == "c"


def test_a_policy_that_draws_is_asked_at_every_step():
    coin = bm.Simulator(lambda rng: 0, lambda state, action, rng: (0, action, True), [0, 1])
    one, other = (bm.estimate(coin, lambda _: random.randrange(2), seed=0) for _ in range(2))
    assert one.start_value == other.start_value == pytest.approx(0.5, abs=0.02)


@njit()
def from_zero(rng):
    return 0


@njit()
def breaks_late(state, action, rng):
    if state == 70:
        raise ValueError("too far")
    return state + 1, 1.0, False


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("verb", [bm.estimate, bm.learn])
def test_an_error_names_the_state_and_the_action(is_compiled, verb):
    functions = [f if is_compiled else f.py_func for f in (from_zero, breaks_late)]
    with pytest.raises(bm.SimulatorError, match=r"state 70, action 5.*too far"):
        verb(bm.Simulator(*functions, [5]))


class Counter(gym.Env):
    observation_space = gym.spaces.Box(0, 10**12, (2,), np.int64)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.array([0, 10**11]), {}

    def step(self, action):
        self.count += 1
        return np.array([self.count, 10**11]), action, self.np_random.random() < 0.5, False, {}


def test_environments_with_huge_or_continuous_spaces():
    env = gym.wrappers.TimeLimit(Counter(), 30)
    found = bm.estimate(env, lambda seen: int(seen.shape == (2,)), episodes=3000, seed=0)
    assert found.v[0, 10**11] == pytest.approx(2, abs=0.1)
    assert bm.learn(env, steps=5000, seed=0).policy[0, 10**11] == 1
    with pytest.raises(bm.InputError, match="DiscretizeObservation"):
        bm.estimate("MountainCar-v0", "uniform")
    binned = gym.wrappers.DiscretizeObservation(
        gym.make("MountainCar-v0"), bins=10, multidiscrete=True
    )
    assert bm.estimate(binned, "uniform", episodes=2, discount=0.5).steps > 0


def test_the_command_line_runs_a_file(tmp_path, capsys):
    (path := tmp_path / "mine.py").write_text(
        "import bellmark as bm\n"
        "coin = bm.Simulator(lambda rng: 0, lambda s, a, rng: (0, 7, True))\n"
        "def walk(states=5): return bm.examples.random_walk(states)\n"
    )
    assert run(["estimate", f"{path}:coin", "--format", "csv"]) == 0
    assert "0,7.0" in capsys.readouterr().out
    assert run(["solve", f"{path}:walk", "-o", "states=3", "--format", "csv"]) == 0
    assert "1,0.25" in capsys.readouterr().out
    assert run(["solve", f"{path}:coin"]) == run(["solve", f"{path}:nothing"]) == 1
