"""Seeded models on which iterative methods tend to stall, each with a query.

A seed fixes the size, the shape, the parameters and the numbering of the states.
"""

from collections.abc import Callable
from typing import NamedTuple

import large_models
import numpy as np
from numba import njit

import bellmark as bm


class Case(NamedTuple):
    mdp: bm.MDP
    options: dict


def draw_log_uniform(rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_options(rng, criterion: str, goal: int) -> dict:
    return {
        "discount": {"discount": 1 - 10.0 ** -rng.integers(1, 6)},
        "total": {},
        "until": {"until": [goal]},
        "reach": {"reach": [goal]},
        "average": {"average": True},
        "horizon": {"horizon": int(rng.integers(20, 300))},
    }[criterion]


def build_case(rng, criterion: str, state_count: int, blocks: list, goal: int) -> Case:
    """A quarter of the models are numbered at random. Under total reward the goal is terminal."""
    rank = rng.permutation(state_count) if rng.random() < 0.25 else np.arange(state_count)
    renumbered = []
    for states, action, reward, outcomes in blocks:
        keep = (states != goal) | (criterion != "total")
        outcomes = [
            (rank[np.broadcast_to(target, keep.shape)[keep]], np.broadcast_to(p, keep.shape)[keep])
            for target, p in outcomes
        ]
        reward = np.broadcast_to(reward, keep.shape)[keep]
        renumbered.append((rank[states[keep]], action, reward, outcomes))
    mdp = large_models.build(state_count, renumbered)
    return Case(mdp, draw_options(rng, criterion, int(rank[goal])))


def create_grid(rng, criterion: str, max_states: int) -> Case:
    """Slippery moves past walls. Holes end the episode, or lead back to cell 0."""
    size = draw_log_uniform(rng, max_states / 10, max_states)
    height = max(int((size / draw_log_uniform(rng, 0.1, 10)) ** 0.5), 2)
    width = int(size / height)
    cells = np.arange(height * width)
    goal = int(rng.choice([cells[-1], 1, rng.integers(1, len(cells))]))
    is_wall = rng.random(len(cells)) < rng.choice([0, 0, 0.05, 0.15])
    has_holes = criterion == "reach" or rng.random() < 0.3
    is_hole = rng.random(len(cells)) < has_holes * rng.choice([0.001, 0.01, 0.05])
    is_wall[[0, goal]] = is_hole[[0, goal]] = False
    row, column = np.divmod(cells, width)
    moves = []
    for down, right in [(0, 1), (1, 0), (0, -1), (-1, 0)]:
        target = (row + down).clip(0, height - 1) * width + (column + right).clip(0, width - 1)
        target = np.where(is_wall[target], cells, target)
        restarts = (is_hole[target] & (criterion != "reach")) | (cells == goal)
        moves.append(np.where(restarts, 0, target))
    slip = rng.choice([0.02, 0.1, 0.1, 0.2, 1 / 3])
    cost = rng.uniform(0.5, 2, len(cells)) if rng.random() < 0.3 else np.ones(len(cells))
    if criterion in ("discount", "average"):
        cost = cost * (rng.random() < 0.5) - (cells == goal)
    active = cells[~is_hole] if criterion == "reach" else cells
    blocks = []
    for action in range(4):
        targets = moves[action][active], moves[action - 3][active], moves[action - 1][active]
        outcomes = list(zip(targets, (1 - 2 * slip, slip, slip), strict=True))
        blocks.append((active, action, -cost[active], outcomes))
    return build_case(rng, criterion, len(cells), blocks, goal)


def create_queue(rng, criterion: str, max_states: int) -> Case:
    """One server for one to three queues, in series or side by side. The goal is to empty them."""
    queue_count = int(rng.integers(1, 4))
    size = draw_log_uniform(rng, max_states / 20, max_states / 2) / (10 if queue_count == 1 else 1)
    capacity = max(int(size ** (1 / queue_count)), 3)
    lengths = np.indices([capacity] * queue_count).reshape(queue_count, -1)
    states = np.arange(lengths.shape[1])
    strides = capacity ** np.arange(queue_count)[::-1]
    is_series = rng.random() < 0.5
    arrival = 0.45 * rng.choice([0.5, 0.8, 0.95, 0.99]) / queue_count
    holding = rng.uniform(1, 3, queue_count) @ lengths ** rng.integers(1, 3)
    arrivals = [
        (np.where(lengths[i] < capacity - 1, states + strides[i], states), arrival)
        for i in range(1 if is_series else queue_count)
    ]
    blocks = []
    for action in range(2 * queue_count):
        served, is_fast = divmod(action, 2)
        target, can_serve = states - strides[served], lengths[served] > 0
        if is_series and served + 1 < queue_count:
            target = target + strides[served + 1]
            can_serve &= lengths[served + 1] < capacity - 1
        rate = 0.45 if is_fast else 0.3
        idle = 1 - rate - arrival * len(arrivals)
        outcomes = [*arrivals, (np.where(can_serve, target, states), rate), (states, idle)]
        blocks.append((states, action, -holding - 0.1 - 20.0 * is_fast, outcomes))
    if criterion == "reach":  # before an overflow, which is terminal
        keep = lengths.max(axis=0) < capacity - 1
        blocks = [
            (states[keep], action, 0.0, [(target[keep], p) for target, p in outcomes])
            for _, action, _, outcomes in blocks
        ]
    return build_case(rng, criterion, len(states), blocks, 0)


def list_switch_blocks(rng, size: float) -> tuple[int, list]:
    """A uniformized genetic toggle switch, in which an action may boost one production rate."""
    side = int(size**0.5)
    x, y = np.indices((side, side)).reshape(2, -1)
    production = min(0.6 * side, rng.uniform(20, 60))
    blocks = []
    for action in range(rng.integers(1, 3)):
        events = [
            ((1 + 0.2 * action) * production / (1 + (5 * y / production) ** 3), x + 1, y),
            (production / (1 + (5 * x / production) ** 3), x, y + 1),
            (x * 1.0, x - 1, y),
            (y * 1.0, x, y - 1),
        ]
        total = 2.5 * production + 2 * side
        outcomes = [
            (next_x.clip(0, side - 1) * side + next_y.clip(0, side - 1), rate / total)
            for rate, next_x, next_y in events
        ]
        outcomes.append((x * side + y, 1 - sum(p for _, p in outcomes)))
        blocks.append((x * side + y, action, -0.1 - (x < y) - 0.05 * action, outcomes))
    return int(production), blocks


def list_cluster_blocks(rng, size: float) -> tuple[int, list]:
    """Well-mixed clusters in a ring, each of which is left with a tiny probability."""
    cluster_size = int(draw_log_uniform(rng, 5, min(size / 3, 1000)))
    states = np.arange(int(size / cluster_size) * cluster_size)
    base = states // cluster_size * cluster_size
    escape = 10.0 ** -rng.integers(3, 10)
    level = rng.random(len(states))[base]
    blocks = []
    for action in range(2):
        targets = [base + rng.integers(cluster_size, size=len(states)) for _ in range(3)]
        targets[0] = base + (states + 1) % cluster_size
        outcomes = [(target, (1 - escape) / 3) for target in targets]
        outcomes.append(((base + cluster_size) % len(states), escape))
        blocks.append((states, action, -level - rng.random(len(states)), outcomes))
    return 0, blocks


def list_well_blocks(rng, size: float) -> tuple[int, list]:
    """A Metropolis walk on a line with several potential wells, which an action may tilt."""
    states = np.arange(max(int(size / 10), 20))
    phase = states / len(states) * 2 * np.pi * rng.integers(2, 6)
    potential = rng.uniform(2, 12) * np.cos(phase)
    blocks = []
    for action in range(rng.integers(1, 3)):
        tilted = potential - 3.0 * action * states / len(states)
        targets = np.maximum(states - 1, 0), np.minimum(states + 1, states[-1])
        outcomes = [(t, 0.4 * np.exp(np.minimum(tilted - tilted[t], 0))) for t in targets]
        outcomes.append((states, 1 - sum(p for _, p in outcomes)))
        blocks.append((states, action, states / len(states) - 1.1 - 0.1 * action, outcomes))
    return int(states[-1]), blocks


def create_metastable_chain(rng, criterion: str, max_states: int) -> Case:
    list_blocks = rng.choice([list_switch_blocks, list_cluster_blocks, list_well_blocks])
    goal, blocks = list_blocks(rng, draw_log_uniform(rng, max_states / 50, max_states / 5))
    return build_case(rng, criterion, len(blocks[0][0]), blocks, goal)


def create_implicit_model(rng, criterion: str, max_states: int) -> Case:
    """A shop with two products, whose last action may close it; or a walk on a torus."""
    side = int(draw_log_uniform(rng, max_states / 50, max_states / 10) ** 0.5)
    max_demand = int(rng.integers(2, 6))
    closing_action = 4 if criterion != "average" and rng.random() < 0.5 else -1
    slip = rng.choice([0.05, 0.2])

    def list_shop_outcomes(state, action):
        for first in range(max_demand):
            for second in range(max_demand):
                sold = min(first, state[0]), min(second, state[1])
                left = state[0] - sold[0] + 5 * (action & 1), state[1] - sold[1] + 5 * (action >> 1)
                reward = 3.0 * (sold[0] + sold[1]) - 0.02 * (state[0] + state[1]) - action
                next_state = min(left[0], side - 1), min(left[1], side - 1)
                yield 1 / max_demand**2, next_state, reward, action == closing_action

    def list_walk_outcomes(state, action):
        for turn in (-1, 0, 1):
            direction = (action + turn) % 4
            row = (state[0] + (direction == 1) - (direction == 3)) % side
            column = (state[1] + (direction == 0) - (direction == 2)) % side
            reward = 1.0 if row + column == 0 else 0.1 * (row == column)
            yield slip if turn else 1 - 2 * slip, (row, column), reward, action == closing_action

    outcomes = njit(list_shop_outcomes if rng.random() < 0.6 else list_walk_outcomes)
    grid = bm.Grid(x=side, y=side)
    mdp = bm.MDP.from_function(outcomes, range(5), states=grid, store=False)
    return Case(mdp, draw_options(rng, criterion, 0))


ALL_CRITERIA = "total", "discount", "average", "until", "reach", "horizon"
FAMILIES: dict[str, tuple[Callable[..., Case], tuple[str, ...]]] = {
    "grid": (create_grid, ALL_CRITERIA),
    "queue": (create_queue, ALL_CRITERIA),
    "metastable": (create_metastable_chain, ("total", "discount", "average", "until", "horizon")),
    "implicit": (create_implicit_model, ("discount", "average", "horizon")),
}


def create_case(family: str, criterion: str, seed: int, max_states: int = 100_000) -> Case:
    create, criteria = FAMILIES[family]
    return create(np.random.default_rng([seed, criteria.index(criterion)]), criterion, max_states)


def list_textbook_methods(case: Case) -> list[str]:
    if "horizon" in case.options or not case.mdp.tabular.is_stored:
        return ["value_iteration"]
    return [
        "value_iteration",
        "modified_policy_iteration",
        "gauss_seidel",
        "policy_iteration",
        "linear_programming",
    ]
