"""Q-learning beside a hand-written loop and two libraries: python benchmarks/control.py

bettermdptools pins an old Gymnasium, so install it with `pip install --no-deps bettermdptools`.
"""

import contextlib
import io
from functools import partial

import gymnasium as gym
import numpy as np
from numba import njit
from timing import header, row, seconds

import bellmark as bm

STEPS = 20_000_000


@njit()
def handwritten_lake(tiles, side, steps):
    """Q-learning as an expert would write it for the slippery lake alone."""
    q, state = np.zeros((side * side, 4)), 0
    for _ in range(steps):
        action = np.random.randint(4) if np.random.random() < 0.1 else q[state].argmax()
        heading, (row, column) = (action + np.random.randint(3) + 3) % 4, divmod(state, side)
        row = min(max(row + (heading == 1) - (heading == 3), 0), side - 1)
        column = min(max(column + (heading == 2) - (heading == 0), 0), side - 1)
        after = row * side + column
        target = 1.0 * (tiles[after] == 2) if tiles[after] else 0.99 * q[after].max()
        q[state, action] += 0.1 * (target - q[state, action])
        state = 0 if tiles[after] else after
    return q


def toolbox_rate(mdp, steps=100_000):
    from mdptoolbox.mdp import QLearning

    n = len(mdp.states)
    chances = np.array(
        [[[mdp.probability(s, a, t) for t in range(n)] for s in range(n)] for a in range(4)]
    )
    rewards = np.array([[mdp.reward(s, a) for a in range(4)] for s in range(n)])
    return steps / seconds(
        QLearning(chances / chances.sum(axis=2, keepdims=True), rewards, 0.99, steps).run, 1
    )


def better_rate(name):
    from bettermdptools.algorithms.rl import RL

    env = gym.wrappers.RecordEpisodeStatistics(gym.make(name), buffer_length=2000)
    with contextlib.redirect_stderr(io.StringIO()):
        took = seconds(partial(RL(env).q_learning, n_episodes=2000), 1)
    return sum(env.length_queue) / took


def main():
    name = "FrozenLake8x8-v1"
    lake, letters = bm.MDP.from_gymnasium(name), gym.make(name).unwrapped.desc.ravel()
    tiles = (letters == b"H") + 2 * (letters == b"G")
    learn = partial(bm.learn, steps=STEPS, discount=0.99, seed=0)
    rates = {
        "bellmark, on the model": STEPS / seconds(partial(learn, lake)),
        "Hand-written Numba": STEPS / seconds(partial(handwritten_lake, tiles, 8, STEPS)),
        "pymdptoolbox": toolbox_rate(lake),
        "bellmark, on the environment": 200_000 / seconds(partial(learn, name, steps=200_000), 2),
    }
    with contextlib.suppress(ImportError):
        rates["bettermdptools, on the environment"] = better_rate(name)
    header("Q-learning on FrozenLake 8x8", "Steps a second", "Times slower than the first")
    for title, rate in rates.items():
        row(title, rate, rates["bellmark, on the model"] / rate)

    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    models = {
        "FrozenLake 4x4": ("FrozenLake-v1", {}),
        "FrozenLake 8x8": (name, {}),
        "rainy Taxi": ("Taxi-v4", {"is_rainy": True}),
    }
    models |= {
        f"random lake {n}x{n}": ("FrozenLake-v1", {"desc": generate_random_map(n, seed=100 + n)})
        for n in (6, 8, 10)
    }
    header("After 20 million steps", "Optimum", "Earned, worst of 3 seeds")
    for title, (name, options) in models.items():
        mdp = bm.MDP.from_gymnasium(name, **options)
        earned = [
            bm.evaluate(mdp, learn(mdp, seed=seed).policy, discount=0.99).start_value
            for seed in range(3)
        ]
        row(title, best := bm.solve(mdp, discount=0.99).start_value, f"{min(earned) / best:.1%}")


if __name__ == "__main__":
    main()
