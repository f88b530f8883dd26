"""Random graphs and networks."""

import numpy as np
from workloads import Workload, all_pairs, assemble


def clusters(scale: float = 1, seed: int = 0) -> Workload:
    """Random graphs joined by rare jumps: mixes fast within each, and slowly between them."""
    rng, size = np.random.default_rng(seed), 2_000
    n = size * max(2, int(50 * scale))
    s, a = all_pairs(n, 4)
    successors = (s // size * size)[:, None] + rng.integers(size, size=(s.size, 6))
    successors[:, 0] = rng.integers(n, size=s.size)
    chances = np.column_stack([np.full(s.size, 1e-3), 0.999 * rng.dirichlet(np.ones(5), s.size)])
    return assemble(
        successors, chances, rng.random(s.size) * rng.random(n // size)[s // size], s, a, 0.999
    )


def routes(scale: float = 1, seed: int = 0) -> Workload:
    """Shortest paths on a ring road with short cuts: no chance at all."""
    rng, n = np.random.default_rng(seed), int(200_000 * scale)
    s, a = all_pairs(n, 4)
    jump = np.where(a < 2, 2 * a - 1, rng.integers(-300, 301, s.size))
    successors = np.where(s == 0, 0, (s + jump) % n)[:, None]
    return assemble(successors, [1.0], -(0.1 + rng.random(s.size)) * (s > 0), s, a, 0.9999)


def dense(scale=1, seed=0):
    """Every state can follow every pair."""
    rng, n = np.random.default_rng(seed), int(800 * scale**0.5)
    s, a = all_pairs(n, 12)
    successors = np.broadcast_to(np.arange(n), (s.size, n))
    return assemble(
        successors, rng.dirichlet(np.full(n, 0.3), s.size), rng.random(s.size), s, a, 0.95
    )


def web(scale=1, seed=0):
    """Links that favour a few popular pages."""
    rng, n = np.random.default_rng(seed), int(300_000 * scale)
    s, a = all_pairs(n, 3)
    successors = rng.permutation(n)[(n * rng.random((s.size, 4)) ** 4).astype(int)]
    return assemble(
        successors, rng.dirichlet(np.ones(4), s.size), rng.normal(size=s.size), s, a, 0.98
    )


def network(scale=1, seed=0):
    """One server for three queues."""
    side = int(50 * scale ** (1 / 3))
    s, a = all_pairs(side**3, 3)
    stride = side ** np.arange(3)
    length = s[:, None] // stride % side
    arrive = s[:, None] + stride * (length < side - 1)
    serve = s - stride[a] * (length[np.arange(s.size), a] > 0)
    speed = np.array([0.4, 0.5, 0.6])[a] + 0.01 * np.random.default_rng(seed).random()
    chances = np.column_stack([np.full((s.size, 3), 0.12), speed, 0.64 - speed])
    return assemble(
        np.column_stack([arrive, serve, s]), chances, -(length @ [3, 2, 1]) / side, s, a, 0.995
    )


def tree(scale=1, seed=0):
    """A random decision tree whose leaves start again."""
    rng, n = np.random.default_rng(seed), int(400_000 * scale)
    s, a = all_pairs(n, 2)
    children = (4 * s + 2 * a + 1)[:, None] + np.arange(2)
    return assemble(
        np.where(children < n, children, 0),
        rng.dirichlet([2, 2], s.size),
        rng.normal(size=s.size),
        s,
        a,
        0.99,
    )


def smallworld(scale=1, seed=0):
    """Steps along a ring, and now and then a jump."""
    rng, n = np.random.default_rng(seed), int(150_000 * scale)
    s, a = all_pairs(n, 4)
    successors = (s[:, None] + rng.integers(-10, 11, (s.size, 5))) % n
    jumps = rng.random(s.size) < 0.05
    successors[jumps, 0] = rng.integers(n, size=jumps.sum())
    return assemble(successors, rng.dirichlet(np.ones(5), s.size), rng.random(s.size), s, a, 0.99)


def forks(scale=1, seed=0):
    """Two random successors for each of ten actions."""
    rng, n = np.random.default_rng(seed), int(100_000 * scale)
    s, a = all_pairs(n, 10)
    return assemble(
        rng.integers(n, size=(s.size, 2)),
        rng.dirichlet(np.ones(2), s.size),
        rng.random(s.size),
        s,
        a,
        0.995,
    )


def wide(scale: float = 1, seed: int = 0) -> Workload:
    """Fifty actions with thirty random successors each."""
    rng, n = np.random.default_rng(seed), int(5_000 * scale)
    s, a = all_pairs(n, 50)
    successors = rng.integers(n, size=(s.size, 30))
    return assemble(successors, rng.dirichlet(np.ones(30), s.size), rng.random(s.size), s, a, 0.999)


def patients(scale: float = 1, seed: int = 0) -> Workload:
    """Treatments that shift a health score at random, until discharge or death."""
    rng, n = np.random.default_rng(seed), int(20_000 * scale)
    s, a = all_pairs(n, 12)
    successors = np.clip(s[:, None] + rng.normal(0, n / 12, (s.size, 16)).astype(int), 0, n - 1)
    is_over = (s == 0) | (s == n - 1)
    chances = rng.dirichlet(np.ones(16), s.size)
    survives = (chances * (successors == n - 1)).sum(axis=1) * ~is_over
    return assemble(
        np.where(is_over[:, None], s[:, None], successors), chances, survives, s, a, 0.999
    )


FAMILIES = clusters, routes, dense, web, network, tree, smallworld, forks, wide, patients
