"""Moving over a grid or a map."""

import numpy as np
from workloads import Workload, all_pairs, assemble


def torus(scale: float = 1, seed: int = 0) -> Workload:
    """A noisy walk in three dimensions among scattered prizes: many goals and no one direction."""
    rng, side = np.random.default_rng(seed), int(45 * scale ** (1 / 3))
    s, a = all_pairs(side**3, 6)
    steps = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    cells = np.stack(np.unravel_index(s, (side,) * 3), axis=1)[:, None] + steps
    successors = np.ravel_multi_index(tuple(cells.transpose(2, 0, 1)), (side,) * 3, mode="wrap")
    prize = rng.random(side**3) * (rng.random(side**3) < 0.002)
    return assemble(successors, 0.1 + 0.4 * np.eye(6)[a], prize[s] - 0.01, s, a, 0.998)


def hill(scale=1, seed=0):
    """The mountain car on a grid, by interpolation: flow along spirals."""
    side = int(350 * scale**0.5)
    s, a = all_pairs(side * side, 3)
    x, v = -1.2 + 1.8 * (s // side) / (side - 1), 0.07 * (2 * (s % side) / (side - 1) - 1)
    home = x >= 0.5
    v = np.clip(v + 0.001 * (a - 1) - 0.0025 * np.cos(3 * x), -0.07, 0.07)
    x = np.clip(x + v, -1.2, 0.6)
    v = np.where(x == -1.2, 0, v)
    (i, f), (j, g) = (
        np.divmod(u * (side - 1.001), 1) for u in ((x + 1.2) / 1.8, (v + 0.07) / 0.14)
    )
    successors = (i * side + j).astype(int)[:, None] + np.array([0, 1, side, side + 1])
    chances = np.column_stack([(1 - f) * (1 - g), (1 - f) * g, f * (1 - g), f * g])
    return assemble(
        np.where(home[:, None], s[:, None], successors), chances, home - 1.0, s, a, 0.999
    )


def rooms(scale=1, seed=0):
    """A slippery grid with prizes and pits at a mild discount."""
    rng, side = np.random.default_rng(seed), int(450 * scale**0.5)
    s, a = all_pairs(side * side, 4)
    heading = (a[:, None] + np.array([0, 1, 3])) % 4
    row = np.clip(s[:, None] // side + np.array([-1, 0, 1, 0])[heading], 0, side - 1)
    column = np.clip(s[:, None] % side + np.array([0, 1, 0, -1])[heading], 0, side - 1)
    prize = rng.normal(size=side * side) * (rng.random(side * side) < 0.02)
    return assemble(row * side + column, [0.8, 0.1, 0.1], prize[s], s, a, 0.95)


def lake(scale=1, seed=0):
    """Frozen lake: holes that hold for ever, and a far goal."""
    rng, side = np.random.default_rng(seed), int(300 * scale**0.5)
    hole = rng.random(side * side) < 0.03
    hole[-1] = True
    s, a = all_pairs(side * side, 4)
    heading = (a[:, None] + np.array([0, 1, 3])) % 4
    row = np.clip(s[:, None] // side + np.array([-1, 0, 1, 0])[heading], 0, side - 1)
    column = np.clip(s[:, None] % side + np.array([0, 1, 0, -1])[heading], 0, side - 1)
    successors = np.where(hole[s][:, None], s[:, None], row * side + column)
    return assemble(successors, [1 / 3] * 3, (s == side * side - 1) * 1.0, s, a, 0.999)


def pursuit(scale: float = 1, seed: int = 0) -> Workload:
    """Chasing a wandering prey on a torus; once caught, it turns up far away."""
    side = int(300 * scale**0.5)
    steps = np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]])
    s, a = all_pairs(side * side, 5)
    apart = np.column_stack(np.divmod(s, side)) + steps[a] + (s == 0)[:, None] * (side // 3)
    still = 0.4 + 0.1 * np.random.default_rng(seed).random()
    successors = (apart[:, None] + steps) % side @ [side, 1]
    return assemble(successors, [still, *[(1 - still) / 4] * 4], 100.0 * (s == 0), s, a, 0.99)


def racetrack(scale: float = 1, seed: int = 0) -> Workload:
    """Accelerating among obstacles toward the far edge; a crash goes back to the start."""
    rng, side = np.random.default_rng(seed), int(60 * scale**0.5)
    blocked = rng.random((side, side)) < 0.1
    s, a = all_pairs(side * side * 49, 9)
    place = np.column_stack(np.divmod(s // 49, side))[:, None]
    push = (np.column_stack(np.divmod(a, 3)) - 1)[:, None] * np.array([1, 0])[:, None]
    speed = np.clip(np.column_stack(np.divmod(s % 49, 7))[:, None] - 3 + push, -3, 3)
    there = np.clip(place + speed, 0, side - 1)
    successors = there @ [side * 49, 49] + (speed + 3) @ [7, 1]
    successors[blocked[there[..., 0], there[..., 1]]] = 24
    is_home = place[:, 0, 0] == side - 1
    successors[is_home] = s[is_home, None]
    return assemble(successors, [0.9, 0.1], is_home - 1.0, s, a, 0.999)


def pendulum(scale: float = 1, seed: int = 0) -> Workload:
    """Swinging up a pendulum with a noisy torque."""
    side = int(250 * scale**0.5)
    s, a = all_pairs(side * side, 5)
    angle, speed = 2 * np.pi * (s // side) / side, 16 * (s % side) / side - 8
    torque = (a - 2)[:, None] + (0.5 + 0.1 * np.random.default_rng(seed).random()) * np.arange(
        -2, 3
    )
    after = np.clip(speed[:, None] + 0.05 * (15 * np.sin(angle)[:, None] + 3 * torque), -8, 7.9)
    turned = np.round((angle[:, None] + 0.05 * after) * side / (2 * np.pi)) % side
    successors = (turned * side + np.round((after + 8) * side / 16).clip(0, side - 1)).astype(int)
    cost = 1 - np.cos(angle) + 0.01 * speed**2 + 0.01 * (a - 2) ** 2
    return assemble(successors, [0.1, 0.2, 0.4, 0.2, 0.1], -cost, s, a, 0.99)


def delivery(scale: float = 1, seed: int = 0) -> Workload:
    """A van on a slippery grid that serves one of twenty addresses after another."""
    rng, side = np.random.default_rng(seed), int(70 * scale**0.5)
    s, a = all_pairs(20 * side * side, 4)
    job, cell = np.divmod(s, side * side)
    heading = (a[:, None] + np.array([0, 1, 3])) % 4
    row = np.clip(cell[:, None] // side + np.array([-1, 0, 1, 0])[heading], 0, side - 1)
    column = np.clip(cell[:, None] % side + np.array([0, 1, 0, -1])[heading], 0, side - 1)
    arrives = cell == rng.integers(side * side, size=20)[job]
    jobs = np.where(arrives[:, None], rng.integers(20, size=(20, 3))[job], job[:, None])
    successors = (jobs * side + row) * side + column
    return assemble(successors, [0.8, 0.1, 0.1], 50.0 * arrives - 1, s, a, 0.995)


FAMILIES = torus, hill, rooms, lake, pursuit, racetrack, pendulum, delivery
