"""Queues, stocks and maintenance."""

import numpy as np
from scipy import stats
from workloads import Workload, all_pairs, assemble


def admission(scale: float = 1, seed: int = 0) -> Workload:
    """One long queue with three service rates: a birth-and-death chain."""
    n = int(200_000 * scale)
    s, a = all_pairs(n, 3)
    arrival, service = 0.3 + 0.01 * np.random.default_rng(seed).random(), 0.25 + 0.08 * a
    successors = np.stack([np.minimum(s + 1, n - 1), np.maximum(s - 1, 0), s], axis=1)
    chances = np.column_stack([np.full(s.size, arrival), service, 1 - arrival - service])
    return assemble(successors, chances, -1e-4 * s - 0.5 * a**2, s, a, 0.9999)


def machines(scale=1, seed=0):
    """Repair one of 15 machines that fail one at a time: the states form a hypercube."""
    rng, k = np.random.default_rng(seed), 15 + round(np.log2(scale))
    s, a = all_pairs(2**k, k)
    bits, failing = 1 << np.arange(k), 0.5 * rng.dirichlet(np.full(k, 3))
    successors = np.column_stack([s[:, None] & ~bits, s | bits[a], s])
    output = (s[:, None] & bits > 0) @ rng.random(k)
    return assemble(successors, [*failing, 0.4, 0.1], output, s, a, 0.995)


def reservoir(scale=1, seed=0):
    """Releasing water over twelve months of random inflow."""
    levels = int(1_500 * scale)
    s, a = all_pairs(12 * levels, 20)
    month, level = np.divmod(s, levels)
    release = np.minimum(level, a * levels // 100)
    wet = 0.5 + (0.3 + 0.01 * np.random.default_rng(seed).random()) * np.sin(month * np.pi / 6)
    inflow = np.arange(15) * (levels // 100)
    successors = ((month + 1) % 12 * levels)[:, None] + np.minimum(
        (level - release)[:, None] + inflow, levels - 1
    )
    return assemble(
        successors,
        stats.binom.pmf(np.arange(15), 14, wet[:, None]),
        np.sqrt(release) * (1.5 - wet),
        s,
        a,
        0.995,
    )


def jobs(scale=1, seed=0):
    """Job search with persistent offers: accept, reject, or be laid off."""
    rng, n = np.random.default_rng(seed), int(3_000 * scale)
    s, a = all_pairs(2 * n, 2)
    employed, offer = np.divmod(s, n)
    works = (employed == 1) | (a == 1)
    drift = np.clip(
        (0.9 * offer + 0.05 * n).astype(int)[:, None] + 4 * np.arange(-50, 51), 0, n - 1
    )
    chances = stats.norm.pdf(np.arange(-50, 51), rng.random(), 20)
    chances = np.where(works, 0.03, 1)[:, None] * chances / chances.sum()
    successors = np.column_stack([drift, n + offer])
    wage = np.where(works, np.exp(2 * offer / n), 2)
    return assemble(successors, np.column_stack([chances, 0.97 * works]), wage, s, a, 0.99)


def perishable(scale=1, seed=0):
    """Ordering goods that keep for four days."""
    most = int(14 * scale**0.25)
    s, a = all_pairs(most**4, most)
    stock = s[:, None] // most ** np.arange(4) % most
    demand = np.arange(16)
    mass = stats.poisson.pmf(demand, 6 + np.random.default_rng(seed).random())
    total = np.maximum(stock.cumsum(axis=1)[:, None] - demand[:, None], 0)
    left = np.diff(total, axis=2)
    successors = left @ most ** np.arange(3) + a[:, None] * most**3
    profit = (
        5 * np.minimum(stock.sum(axis=1)[:, None], demand) - 2 * total[:, :, 0]
    ) @ mass - 3 * a
    return assemble(successors, mass / mass.sum(), profit, s, a, 0.99)


def battery(scale: float = 1, seed: int = 0) -> Workload:
    """Charging and selling against a price that reverts to its mean."""
    levels, prices = int(400 * scale), 100
    s, a = all_pairs(levels * prices, 21)
    level, price = np.divmod(s, prices)
    after = np.clip(level + a - 10, 0, levels - 1)
    ahead = np.clip((0.95 * price + 3).astype(int)[:, None] + np.arange(-6, 7, 2), 0, prices - 1)
    chances = stats.binom.pmf(np.arange(7), 6, 0.5 + 0.02 * np.random.default_rng(seed).random())
    profit = (level - after) * (1 + price / 20) - 0.02 * (level - after) ** 2
    return assemble(after[:, None] * prices + ahead, chances, profit, s, a, 0.998)


def buses(scale: float = 1, seed: int = 0) -> Workload:
    """Replacing an engine whose mileage grows by one of thirty amounts."""
    rng, n = np.random.default_rng(seed), int(60_000 * scale)
    s, a = all_pairs(n, 2)
    successors = np.minimum(np.where(a == 0, s, 0)[:, None] + 20 * np.arange(30) + 1, n - 1)
    cost = np.where(a == 0, s / n, 11 + rng.random())
    return assemble(successors, rng.dirichlet(np.full(30, 5)), -cost, s, a, 0.9999)


def fleet(scale: float = 1, seed: int = 0) -> Workload:
    """Moving cars between two depots, each with its own rentals and returns."""
    side = int(70 * scale**0.5)
    s, a = all_pairs(side * side, 11)
    first, second = np.divmod(s, side)
    moved = np.clip(a - 5, -second, first)
    change = np.arange(-5, 6)
    tilt = 0.45 + 0.02 * np.random.default_rng(seed).random()
    chances = np.outer(stats.binom.pmf(change + 5, 10, tilt), stats.binom.pmf(change + 5, 10, 0.55))
    here, there = (
        np.clip(x[:, None] + change, 0, side - 1) for x in (first - moved, second + moved)
    )
    successors = (here[:, :, None] * side + there[:, None]).reshape(s.size, -1)
    profit = 10 * (np.minimum(first - moved, 8) + np.minimum(second + moved, 4)) - 2 * np.abs(a - 5)
    return assemble(successors, chances.ravel(), profit, s, a, 0.98)


def projects(scale: float = 1, seed: int = 0) -> Workload:
    """Work on one of two projects, which wears it while the other recovers."""
    rng, side = np.random.default_rng(seed), int(350 * scale**0.5)
    s, a = all_pairs(side * side, 2)
    wear = np.column_stack(np.divmod(s, side))
    sign = np.column_stack([1 - 2 * a, 2 * a - 1])
    moves = np.array([[0, 1], [1, 1], [3, 1], [5, 2]])  # of the worked one, and of the other
    steps = np.where(sign[:, None] > 0, moves[:, :1], -moves[:, 1:])
    successors = np.clip(wear[:, None] + steps, 0, side - 1) @ [side, 1]
    pay = np.exp(-3 * wear[np.arange(s.size), a] / side) * (1 + 0.2 * rng.random() * a)
    return assemble(successors, [0.2, 0.4, 0.3, 0.1], pay, s, a, 0.995)


FAMILIES = admission, machines, reservoir, jobs, perishable, battery, buses, fleet, projects
