"""Several small models in one compiled function, so that the tests compile it once."""

import numpy as np
from numba import njit

import bellmark as bm

KINDS = ["shop", "ending", "ring", "islands", "rare", "bets", "drawing", "leaky", "walk"]
SHOP, ENDING, RING, ISLANDS, RARE, BETS, DRAWING, LEAKY, WALK = range(len(KINDS))
SIZE = 150
LARGE = 40_000  # so that the sample misses the one faulty state
FAULTY = 31_337


@njit()
def outcomes(state, action):
    kind, x = state
    if kind in (SHOP, ENDING):
        held = min(x + 7 * action, SIZE - 1)
        for demand in range(12):
            reward = 2.0 * min(held, demand) - 6.1 * action - 0.05 * held
            yield 1 / 12, (kind, max(held - demand, 0)), reward, kind == ENDING and demand == 11
    elif kind == RING:  # periodic under every policy
        yield 1.0, (kind, (x + 1 + 2 * action) % SIZE), np.sin(x * x + action), False
    elif kind == ISLANDS:
        yield 1.0, (kind, x // 50 * 50 + (x + action) % 50), 1.0 * (x // 50 + action), False
    elif kind == RARE:  # values from 1 down to 1e-100, and a trap that is worth 0
        chance = 0.1 + 0.05 * action
        yield chance, (kind, min(x + 1, SIZE - 1) * (x > 0)), 1.0 * (x == SIZE - 1), False
        yield 1 - chance, (kind, 0), 0.0, False
    elif kind == BETS:  # huge rewards that nearly cancel
        yield 0.3, (kind, (x + action) % SIZE), 7e3, False
        yield 0.7, (kind, x // 2), -3e3 + 1e-3 + action * np.cos(x), False
    elif kind == WALK:  # mixes slowly
        yield 0.5 + 0.001 * action, (kind, min(x + 1, SIZE - 1)), x / SIZE - 0.01 * action, False
        yield 0.5 - 0.001 * action, (kind, max(x - 1, 0)), 0.0, False
    else:
        is_faulty = x == FAULTY
        reward = np.random.random() if is_faulty and kind == DRAWING else 1.0  # noqa: NPY002
        yield 1.0, (kind, (x + 1) % LARGE), reward, False
        yield 0.1 * (is_faulty and kind == LEAKY), state, 0.0, False


def model(kind, store=False, actions=range(3), **options):
    size = LARGE if kind in (DRAWING, LEAKY) else SIZE
    grid = bm.Grid(kind=range(kind, kind + 1), x=size)
    return bm.MDP.from_function(outcomes, actions, states=grid, store=store, **options)


def shop():
    return model(SHOP)
