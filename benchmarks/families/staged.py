"""Models that seldom or never lead back."""

import numpy as np
from workloads import Workload, all_pairs, assemble


def stages(scale: float = 1, seed: int = 0) -> Workload:
    """A life cycle of 200 ages that starts again at its end: periodic, with wide layers."""
    rng, width = np.random.default_rng(seed), int(1_000 * scale)
    s, a = all_pairs(200 * width, 4)
    successors = ((s // width + 1) % 200 * width)[:, None] + rng.integers(width, size=(s.size, 5))
    return assemble(successors, rng.dirichlet(np.ones(5), s.size), rng.random(s.size), s, a, 0.999)


def seats(scale=1, seed=0):
    """Pricing the seats of a flight until it leaves: no cycle but the last state's."""
    periods, left = int(1_000 * scale), 200
    s, a = all_pairs(periods * left, 6)
    t, k = np.divmod(s, left)
    price = 1 + 0.4 * a + 0.1 * np.random.default_rng(seed).random()
    sale = np.exp(-price * (1 - 0.4 * t / periods)) * (k > 0) * (t < periods - 1)
    later = np.minimum(t + 1, periods - 1) * left
    successors = np.column_stack([later + np.maximum(k - 1, 0), later + k])
    return assemble(successors, np.column_stack([sale, 1 - sale]), sale * price, s, a, 0.9999)


def knapsack(scale: float = 1, seed: int = 0) -> Workload:
    """Taking or leaving items of uncertain weight, one after another."""
    rng, items, room = np.random.default_rng(seed), int(300 * scale), 1_000
    s, a = all_pairs(items * room, 2)
    item, left = np.divmod(s, room)
    weights = rng.integers(1, 40, (items, 4))[item] * a[:, None]
    fits = (weights <= left[:, None]).mean(axis=1) * (item < items - 1)
    later = np.minimum(item + 1, items - 1)[:, None] * room
    successors = later + np.maximum(left[:, None] - weights, 0)
    return assemble(successors, [0.25] * 4, a * fits * rng.random(items)[item], s, a, 0.999)


def dice(scale: float = 1, seed: int = 0) -> Workload:
    """Rolling on or banking, where a one loses the turn's points."""
    goal = int(600 * scale**0.5)
    s, a = all_pairs(goal * goal, 2)
    banked, held = np.divmod(s, goal)
    rolled = banked[:, None] * goal + np.minimum(held[:, None] + np.arange(1, 7), goal - 1)
    rolled[:, 0] = banked * goal
    kept = np.minimum(banked + held, goal - 1) * goal
    is_won = banked == goal - 1
    successors = np.where(((a == 1) | is_won)[:, None], kept[:, None], rolled)
    turns = np.where(a == 1, 1, 1 / 6) * ~is_won
    return assemble(
        successors, np.random.default_rng(seed).dirichlet([500] * 6), -turns, s, a, 0.999
    )


def cards(scale: float = 1, seed: int = 0) -> Workload:
    """Collecting a set of seventeen cards from one of three packs."""
    rng, kinds = np.random.default_rng(seed), 17 + round(np.log2(scale))
    s, a = all_pairs(2**kinds, 3)
    chances = rng.dirichlet(np.ones(kinds), 3)[a]
    cost = (1 + 0.1 * a) * (s < 2**kinds - 1)
    return assemble(s[:, None] | 1 << np.arange(kinds), chances, -cost, s, a, 0.999)


FAMILIES = stages, seats, knapsack, dice, cards
