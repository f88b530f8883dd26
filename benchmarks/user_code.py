"""Models and simulators as users write them, and what an expert would write by hand instead.

Each function under `@njit` also runs as plain Python, through its `.py_func`.
"""

import numpy as np
from numba import njit
from scipy import stats

# Perishable stock (De Moor, Gijsbrechts and Boute, 2022), at discount 0.99. A state is the order
# in transit, then the stock from newest to oldest; each part and each order runs from 0 to 10.
DEMAND = np.diff(stats.gamma(4).cdf(np.r_[0, np.arange(0.5, 100), np.inf]))


@njit(inline="always")
def _sell(stock, demand):
    sold = min(stock, demand)
    return stock - sold, demand - sold


@njit()
def perishable_3(state, order):
    """14,641 states: a shelf life of 3, a lead time of 2, and the newest sold first."""
    for demand in range(len(DEMAND)):
        a, unmet = _sell(state[1], demand)
        b, unmet = _sell(state[2], unmet)
        spoiled, unmet = _sell(state[3], unmet)
        cost = 3 * order + 5 * unmet + 7 * spoiled + a + b
        yield DEMAND[demand], (order, state[0], a, b), -1.0 * cost


@njit()
def perishable_5(state, order):
    """1,771,561 states and 2 billion outcomes: the same with a shelf life of 5."""
    for demand in range(len(DEMAND)):
        a, unmet = _sell(state[1], demand)
        b, unmet = _sell(state[2], unmet)
        c, unmet = _sell(state[3], unmet)
        d, unmet = _sell(state[4], unmet)
        spoiled, unmet = _sell(state[5], unmet)
        cost = 3 * order + 5 * unmet + 7 * spoiled + a + b + c + d
        yield DEMAND[demand], (order, state[0], a, b, c, d), -1.0 * cost


@njit()
def perishable_6(state, order):
    """19,487,171 states and 22 billion outcomes: a shelf life of 6."""
    for demand in range(len(DEMAND)):
        a, unmet = _sell(state[1], demand)
        b, unmet = _sell(state[2], unmet)
        c, unmet = _sell(state[3], unmet)
        d, unmet = _sell(state[4], unmet)
        e, unmet = _sell(state[5], unmet)
        spoiled, unmet = _sell(state[6], unmet)
        cost = 3 * order + 5 * unmet + 7 * spoiled + a + b + c + d + e
        yield DEMAND[demand], (order, state[0], a, b, c, d, e), -1.0 * cost


def household(assets: int = 1500, incomes: int = 25):
    """Saving under Markov income, at discount 0.96: R[a, z, a'] and Q[z, z']."""
    a, z = np.linspace(0, 50, assets), np.linspace(-1.2, 1.2, incomes)
    chain = stats.norm.pdf(z, 0.9 * z[:, None], 0.2)
    consumption = np.exp(z)[:, None] + 1.03 * a[:, None, None] - a
    utility = np.where(consumption > 0, np.log(np.maximum(consumption, 1e-300)), -np.inf)
    return utility, chain / chain.sum(axis=1, keepdims=True)


def handwritten_household(utility, chain, discount=0.96, tol=1e-6):
    """Modified policy iteration on the factored arrays, with no bound on its error."""
    v, income = np.zeros(utility.shape[:2]), np.arange(len(chain))
    while True:
        saved = (utility + discount * (chain @ v.T)).argmax(axis=2)
        now = np.take_along_axis(utility, saved[..., None], axis=2)[..., 0]
        v, before = now + discount * (chain @ v.T)[income, saved], v
        if np.abs(v - before).max() < tol * (1 - discount):
            return v
        for _ in range(60):
            v = now + discount * (chain @ v.T)[income, saved]


# Easy21 (David Silver's course): a state is (dealer's card, player's sum); 0 sticks and 1 hits.
# The best policy earns 0.0630760641.
@njit(inline="always")
def _draw(rng):
    k = int(30 * rng.random())
    return k % 10 + 1 if k < 20 else -(k % 10 + 1)


@njit()
def easy21_reset(rng):
    return 1 + int(10 * rng.random()), 1 + int(10 * rng.random())


@njit()
def easy21_step(state, action, rng):
    dealer, player = state
    if action == 1:
        player += _draw(rng)
        is_bust = not 1 <= player <= 21
        return (dealer, player), -1.0 * is_bust, is_bust
    total = dealer
    while 1 <= total < 17:
        total += _draw(rng)
    reward = 1.0 if not 1 <= total <= 21 else float(np.sign(player - total))
    return state, reward, True


@njit()
def handwritten_easy21(episodes, stick_from, rng):
    """Every-visit Monte Carlo around the same two functions: no intervals, one thread."""
    visits, sums, seen = np.zeros((11, 22)), np.zeros((11, 22)), np.empty(10_000, np.int64)
    for _ in range(episodes):
        state, reward, is_over, steps = easy21_reset(rng), 0.0, False, 0
        dealer = state[0]
        while not is_over:
            seen[steps] = state[1]
            steps += 1
            state, reward, is_over = easy21_step(state, int(state[1] < stick_from), rng)
        for step in range(steps):
            visits[dealer, seen[step]] += 1
            sums[dealer, seen[step]] += reward
    return sums, visits
