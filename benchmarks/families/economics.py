"""Resources, investment and risk."""

import numpy as np
from scipy import stats
from workloads import Workload, all_pairs, assemble


def fishery(scale: float = 1, seed: int = 0) -> Workload:
    """Harvesting a noisy stock: few states, and long rows that are all different."""
    rng, n = np.random.default_rng(seed), int(4_000 * scale)
    s, a = all_pairs(n, 30)
    left = s * (1 - a / 60)
    mean = left + 0.3 * left * (1 - left / n) + 2
    successors = np.clip(mean.astype(int)[:, None] + np.arange(-30, 31), 0, n - 1)
    chances = stats.norm.pdf(np.arange(-30, 31), (mean % 1)[:, None], 10 + rng.random())
    chances /= chances.sum(axis=1, keepdims=True)
    return assemble(successors, chances, np.sqrt(s * a / 60), s, a, 0.99)


def forest(scale=1, seed=0):
    """Wait or cut a stand that fire may set back to age 0: one hub, and a mild discount."""
    n = int(500_000 * scale)
    s, a = all_pairs(n, 2)
    fire = 0.05 + 0.01 * np.random.default_rng(seed).random()
    successors = np.column_stack([np.zeros_like(s), np.where(a == 0, np.minimum(s + 1, n - 1), 0)])
    return assemble(successors, [fire, 1 - fire], a * np.sqrt(s) + 4 * (s == n - 1), s, a, 0.96)


def growth(scale=1, seed=0):
    """Optimal growth on a grid of capital: a thousand actions, and no chance."""
    n = int(2_000 * scale**0.5)
    capital = np.linspace(1e-3, 2, n)
    s, a = all_pairs(n, n)
    consumption = capital[s] ** (0.65 + 0.01 * np.random.default_rng(seed).random()) - capital[a]
    s, a, consumption = s[consumption > 0], a[consumption > 0], consumption[consumption > 0]
    return assemble(a[:, None], [1.0], np.log(consumption), s, a, 0.95)


def gambler(scale=1, seed=0):
    """Stakes on a biased coin: many actions, two outcomes, many near ties."""
    n = int(2_500 * scale**0.5)
    s, a = all_pairs(n + 1, n // 2)
    stake = np.minimum(a + 1, np.minimum(s, n - s))
    keep = (a == 0) | (stake == a + 1)
    s, a, stake = s[keep], a[keep], stake[keep]
    heads = 0.4 + 0.01 * np.random.default_rng(seed).random()
    prize = heads * ((s + stake == n) & (stake > 0))
    return assemble(np.column_stack([s + stake, s - stake]), [heads, 1 - heads], prize, s, a, 0.999)


def epidemic(scale=1, seed=0):
    """Distancing in a population of susceptible and infected people who lose immunity."""
    side = int(400 * scale**0.5)
    s, a = all_pairs(side * side, 3)
    well, ill = np.divmod(s, side)
    contact = (0.5 + 0.01 * np.random.default_rng(seed).random()) * (1 - 0.3 * a)
    rates = np.column_stack(
        [contact * well * (ill + 1) / side**2, 0.2 * ill / side, 0.05 * (1 - well / side)]
    )
    successors = np.column_stack(
        [
            np.where((well > 0) & (ill < side - 1), s - side + 1, s),
            np.where(ill > 0, s - 1, s),
            np.where(well < side - 1, s + side, s),
            s,
        ]
    )
    return assemble(
        successors,
        np.column_stack([rates, 1 - rates.sum(axis=1)]),
        -ill / side - 0.03 * a**2,
        s,
        a,
        0.999,
    )


def option(scale=1, seed=0):
    """When to exercise a perpetual option on a price with random volatility."""
    n = int(5_000 * scale)
    s, a = all_pairs(20 * n + 1, 2)
    level, price = np.divmod(s, n)
    move = (
        np.clip(price[:, None] + (1 + level[:, None]) * np.arange(-2, 3), 0, n - 1)
        + level[:, None] * n
    )
    turn = np.clip(level[:, None] + [-1, 1], 0, 19) * n + price[:, None]
    successors = np.where(((a == 1) | (s == 20 * n))[:, None], 20 * n, np.hstack([move, turn]))
    payoff = a * (s < 20 * n) * np.maximum(1 - np.exp(4 * price / n - 2), 0)
    return assemble(successors, [0.1, 0.2, 0.3, 0.2, 0.1, 0.05, 0.05], payoff, s, a, 0.999)


def beliefs(scale: float = 1, seed: int = 0) -> Workload:
    """Running, testing or repairing a machine whose fault is hidden, on a grid of beliefs."""
    n = int(150_000 * scale)
    s, a = all_pairs(n, 3)
    prior = np.where(a == 2, 0.01, 0.01 + 0.99 * s / (n - 1))
    skill = np.array([0.6, 0.9, 0.5])[a] + 0.01 * np.random.default_rng(seed).random()
    joint = prior[:, None] * np.column_stack([skill, 1 - skill])
    signal = joint + (1 - prior)[:, None] * np.column_stack([1 - skill, skill])
    below, share = np.divmod(joint / signal * (n - 1.001), 1)
    successors = np.hstack([below, below + 1]).astype(int)
    chances = np.hstack([signal * (1 - share), signal * share])
    return assemble(successors, chances, -s / n - np.array([0, 0.05, 3])[a], s, a, 0.99)


def customers(scale: float = 1, seed: int = 0) -> Workload:
    """Offers to a customer known by recency and frequency; a purchase resets the recency."""
    side = int(300 * scale**0.5)
    s, a = all_pairs(side * side, 4)
    recency, frequency = np.divmod(s, side)
    keenness = 0.1 + 0.02 * np.random.default_rng(seed).random() + 0.04 * a
    buys = keenness * np.exp(-recency / 40) * (1 + frequency / side)
    idle = np.minimum(recency + 1, side - 1) * side
    successors = np.column_stack(
        [np.minimum(frequency + 1, side - 1), idle + frequency, idle + np.maximum(frequency - 1, 0)]
    )
    chances = np.column_stack([buys, 0.9 * (1 - buys), 0.1 * (1 - buys)])
    return assemble(successors, chances, buys * (10 - 1.5 * a) - 0.02 * a, s, a, 0.995)


def firms(scale: float = 1, seed: int = 0) -> Workload:
    """Investing in small steps under a persistent demand shock."""
    levels, shocks = int(1_500 * scale), 25
    s, a = all_pairs(levels * shocks, 15)
    capital, shock = np.divmod(s, shocks)
    after = np.clip(capital + (a - 7) * 3, 0, levels - 1)
    ahead = np.clip(shock[:, None] + np.arange(-2, 3), 0, shocks - 1)
    chances = np.exp(-((ahead - 0.9 * shock[:, None] - 1.2) ** 2))
    size = capital / levels
    fixed = 0.02 + 0.01 * np.random.default_rng(seed).random()
    profit = (1 + shock / shocks) * size**0.6 - size - 1e-3 * (a - 7) ** 2 - fixed * (a != 7)
    chances /= chances.sum(axis=1, keepdims=True)
    return assemble(after[:, None] * shocks + ahead, chances, profit, s, a, 0.97)


FAMILIES = fishery, forest, growth, gambler, epidemic, option, beliefs, customers, firms
