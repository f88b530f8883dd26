"""Grids, queues and stiff chains of any size, from a seed."""

import numpy as np
from scipy import sparse

import bellmark as bm


def build(n, blocks, **options):
    """Each block is (states, action, reward, [(next states, probability), ...])."""
    rows, rewards, owners, actions = [], [], [], []
    for states, action, reward, outcomes in blocks:
        states = np.atleast_1d(states)
        count = len(states)
        targets, chances = (
            np.concatenate([np.broadcast_to(x, count) for x in column])
            for column in zip(*outcomes, strict=True)
        )
        places = np.tile(np.arange(count), len(outcomes)), targets
        rows.append(sparse.csr_array((chances, places), (count, n)))
        rewards.append(np.broadcast_to(reward, count))
        owners.append(states)
        actions.append(np.full(count, action))
    columns = map(np.concatenate, (rewards, owners, actions))
    return bm.MDP.from_pairs(sparse.vstack(rows), *columns, **options)


def moves(side, states, slip, step_reward=0.0, goal_reward=1.0):
    row, column = np.divmod(states, side)
    after = [
        (row + down).clip(0, side - 1) * side + (column + right).clip(0, side - 1)
        for down, right in [(0, 1), (1, 0), (0, -1), (-1, 0)]
    ]
    for a in range(4):
        outcomes = [(after[a], 1 - 2 * slip), (after[a - 3], slip), (after[a - 1], slip)]
        arrives = sum(chance * (target == side * side - 1) for target, chance in outcomes)
        yield states, a, step_reward + goal_reward * arrives, outcomes


def lake(side, holes, seed, step_reward=0.0, slip=0.1):
    is_ice = np.random.default_rng(seed).random(side * side) >= holes
    is_ice[[0, -1]] = True, False
    return build(side * side, moves(side, np.flatnonzero(is_ice), slip, step_reward), start=0)


def tandem(side, arrival):
    states = np.arange(side * side)
    first, second = np.divmod(states, side)
    blocks = []
    for action, (p, q) in enumerate([(0.45, 0.15), (0.15, 0.45), (0.3, 0.3)]):
        outcomes = [
            (np.where(first < side - 1, states + side, states), arrival),
            (np.where((first > 0) & (second < side - 1), states - side + 1, states), p),
            (np.where(second > 0, states - 1, states), q),
            (states, 1 - arrival - p - q),
        ]
        blocks.append((states, action, -(first**2 + 2.0 * second**2), outcomes))
    return build(side * side, blocks)


def ruin(levels, chances):
    """The chance of climbing from each level to the top before falling to 0."""
    states = np.arange(1, levels)
    blocks = [
        (states, a, p * (states == levels - 1), [(states + 1, p), (states - 1, 1 - p)])
        for a, p in enumerate(chances)
    ]
    return build(levels + 1, blocks)


def clusters(size, count, leak, seed):
    """Well-mixed clusters in a row, each left with a tiny chance; the last is left for the end."""
    rng = np.random.default_rng(seed)
    states = np.arange(size * count)
    base = states // size * size
    blocks = []
    for action in range(2):
        outcomes = [(base + rng.integers(size, size=len(states)), (1 - leak) / 3) for _ in range(3)]
        blocks.append((states, action, -rng.random(len(states)), [*outcomes, (base + size, leak)]))
    return build(size * count + 1, blocks)
