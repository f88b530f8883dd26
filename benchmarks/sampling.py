"""Monte Carlo and TD beside hand-written loops: python benchmarks/sampling.py"""

import random
import tracemalloc
from collections import defaultdict
from functools import partial

import gymnasium as gym
import numpy as np
from peers import handwritten_blackjack
from timing import header, row, seconds

import bellmark as bm

EPISODES = 20_000_000


def python_loop(episodes):
    """Every-visit Monte Carlo as tutorials write it."""
    env, sums, counts = gym.make("Blackjack-v1"), defaultdict(float), defaultdict(int)
    for _ in range(episodes):
        (state, _), path, over = env.reset(), [], False
        while not over:
            path.append(state)
            state, reward, over, _, _ = env.step(int(state[0] < 20))
        for state in path:
            sums[state] += reward
            counts[state] += 1


def bare_stepping(env, policy, steps):
    """The environment's own cost, with the policy's actions to hand."""
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        state, _, ended, cut, _ = env.step(policy(state))
        if ended or cut:
            state, _ = env.reset()


def long_episodes(n=1_000_000):
    from scipy import sparse

    rng = np.random.default_rng(0)
    targets = np.column_stack([rng.integers(n, size=(n, 4)), np.full(n, n)]).ravel()
    rows = sparse.csr_array(
        (np.tile([0.24975] * 4 + [0.001], n), targets, np.arange(0, 5 * n + 1, 5)), (n, n + 1)
    )
    return bm.MDP.from_pairs(rows, rng.random(n), np.arange(n), np.zeros(n, int))


def main():
    blackjack = partial(bm.estimate, bm.examples.blackjack(), "stick-20", seed=0)
    by_hand = seconds(partial(handwritten_blackjack, EPISODES, 20)) / EPISODES
    header("Blackjack", "Episodes a second", "Ratio to hand-written Numba")
    each = {
        "Python loop over Gymnasium": seconds(partial(python_loop, 10_000)) / 10_000,
        "Hand-written Numba": by_hand,
        "Monte Carlo with intervals": seconds(partial(blackjack, episodes=EPISODES)) / EPISODES,
        "Online TD": seconds(partial(blackjack, episodes=EPISODES, method=bm.TD())) / EPISODES,
    }
    for name, took in each.items():
        row(name, 1 / took, by_hand / took)

    header("A million states, 1,000 steps an episode", "Steps a second, set-up included")
    for method in (bm.MonteCarlo(), bm.TD()):
        job = partial(bm.estimate, long_episodes(), method=method, episodes=100_000, seed=0)
        row(method, job().steps / seconds(job, 1))

    header("Environment", "Bare step, µs", "With estimate, µs", "Added")
    for name, policy, episodes in (
        ("Blackjack-v1", "stick-20", 30_000),
        ("FrozenLake-v1", "uniform", 15_000),
        ("Taxi-v4", "uniform", 800),
    ):
        env = gym.make(name)
        job = partial(bm.estimate, env, policy, episodes=episodes, seed=0)
        steps, draws = job().steps, [random.randrange(env.action_space.n) for _ in range(10**6)]
        act = (
            (lambda state: int(state[0] < 20))
            if policy == "stick-20"
            else lambda _, draws=draws: draws.pop()
        )
        times = [
            (seconds(partial(bare_stepping, env, act, steps), 1), seconds(job, 1)) for _ in range(4)
        ]
        bare, ours = np.min(times, axis=0) / steps * 1e6
        row(name, bare, ours, f"{ours / bare - 1:.0%}")

    header("Blackjack episodes", "Peak memory, MB")
    for episodes in (10**7, 10**8):
        tracemalloc.start()
        blackjack(episodes=episodes)
        row(f"{episodes:,}", tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()


if __name__ == "__main__":
    main()
