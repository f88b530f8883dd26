"""Cohorts, budgets and logit choice beside their usual tools: python benchmarks/modelling.py"""

from functools import partial

import numpy as np
from scipy import optimize, sparse, special
from timing import header, row, seconds

import bellmark as bm

CYCLES = 75
DRAWS = 4000  # a thousand draws of four strategies


def cohort_draws(rng):
    """Four states that die faster with age: P[draw, step, s, s'], and two rewards of that shape."""
    death = 1 - np.exp(-np.geomspace(1e-3, 0.4, CYCLES)[:, None] * [1, 3, 10])
    moves = rng.dirichlet([5, 2, 1], (DRAWS, 1, 3))
    P = np.zeros((DRAWS, CYCLES, 4, 4))
    P[..., :3, :3] = moves * (1 - death)[..., None]
    P[..., :3, 3] = death
    P[..., 3, 3] = 1
    weights = np.where(np.arange(CYCLES) % 2, 4 / 3, 2 / 3)[:, None, None]
    return P, {name: rng.random((DRAWS, 1, 4, 4)) * weights for name in ("cost", "qaly")}


def cohorts_by_hand(seed):
    P, rewards = cohort_draws(np.random.default_rng(seed))
    shares, totals = np.tile([1.0, 0, 0, 0], (DRAWS, 1)), np.zeros((2, DRAWS))
    for step in range(CYCLES):
        flow = shares[:, :, None] * P[:, step]
        totals += [0.97**step * (flow * R[:, step]).sum(axis=(1, 2)) for R in rewards.values()]
        shares = flow.sum(axis=1)
    return totals


def cohorts(seed):
    P, rewards = cohort_draws(np.random.default_rng(seed))
    totals = []
    for draw in range(DRAWS):
        own = {name: R[draw] for name, R in rewards.items()}
        model = bm.MDP.from_arrays(P[draw], own, by_step=True, start=0)
        totals.append([bm.evaluate(model, reward=name, discount=0.97).start_value for name in own])
    return np.transpose(totals)


def admission(side):
    """Two queues share a server, and arrivals may be turned away. Waiting has a budget."""
    x, y, action = np.indices((side, side, 4)).reshape(3, -1)
    admits, serves = action % 2, action // 2
    moves = [
        (0.25, np.minimum(x + admits, side - 1), y),
        (0.2, x, np.minimum(y + admits, side - 1)),
        (0.55, np.maximum(x - (serves == 0), 0), np.maximum(y - (serves == 1), 0)),
    ]
    pairs = np.arange(len(x))
    shape = len(x), side * side
    P = sum(
        sparse.csr_array((np.full(len(x), p), (pairs, a * side + b)), shape) for p, a, b in moves
    )
    rewards = {"gain": np.where(serves, 3.0 * (y > 0), 1.0 * (x > 0)), "wait": x + 2.0 * y}
    return P, rewards, x * side + y, action


def by_highs(P, rewards, state_of, budget, discount):
    n = P.shape[1]
    own = sparse.csr_array((np.ones(len(state_of)), (np.arange(len(state_of)), state_of)))
    flow = (own - discount * P).T
    limits = rewards["wait"][None], [budget]
    found = optimize.linprog(-rewards["gain"], *limits, flow, np.full(n, 1 / n))
    return -found.fun


def by_bellmark(P, rewards, state_of, action_of, budget, discount):
    n = P.shape[1]
    model = bm.MDP.from_pairs(P, rewards, state_of, action_of, start=np.full(n, 1 / n))
    best = bm.solve(model, reward="gain", subject_to={"wait": budget}, discount=discount)
    return best.start_value


def bus_engine(states=90):
    keep = sum(p * np.eye(states, k=k) for k, p in enumerate([0.39, 0.6, 0.01]))
    keep[:, -1] += 1 - keep.sum(axis=1)
    return np.stack([keep, np.tile(keep[0], (states, 1))], axis=1)


def bus_rewards(costs, states=90):
    return -np.column_stack([0.001 * costs[1] * np.arange(states), np.full(states, costs[0])])


def soft_policy_iteration(P, R, v, discount=0.9999):
    while True:
        q = R + discount * P @ v
        backed_up = special.logsumexp(q, axis=1)
        chances = np.exp(q - backed_up[:, None])
        if np.abs(backed_up - v).max() < 1e-10:
            return chances, v
        chain = np.einsum("sa,sat->st", chances, P)
        v = v + np.linalg.solve(np.eye(len(v)) - discount * chain, backed_up - v)


def fitted(choices, counts):
    def loss(costs):
        return -(counts * np.log(choices(bus_rewards(costs)))).sum()

    return optimize.minimize(loss, [5.0, 1.0], method="Nelder-Mead", tol=1e-6).x


def logit_by_hand(P, counts, is_warm):
    last = np.zeros(len(P))

    def choices(R):
        chances, last[:] = soft_policy_iteration(P, R, last * is_warm)
        return chances

    return fitted(choices, counts)


def logit(P, counts):
    model, last = bm.MDP.from_arrays(P), None

    def choices(R):
        nonlocal last
        last = bm.solve(model.with_rewards(R), discount=0.9999, temperature=1, initial=last)
        return last.policy.to_numpy()

    return fitted(choices, counts)


def race(name, ours, theirs, repeats=2):
    assert np.allclose(ours(), theirs(), rtol=1e-4)
    times = seconds(ours, repeats), seconds(theirs, repeats)
    row(name, *times, times[1] / times[0])


def main():
    header("Job, and rival", "bellmark, s", "Rival, s", "Ratio")
    race("4,000 cohorts; NumPy, all at once", partial(cohorts, 0), partial(cohorts_by_hand, 0))
    P, rewards, state_of, action_of = admission(100)
    ours = partial(by_bellmark, P, rewards, state_of, action_of, 11_900, 0.99)
    theirs = partial(by_highs, P, rewards, state_of, 11_900, 0.99)
    race("A budget, 10,000 states; HiGHS", ours, theirs, 1)
    P = bus_engine()
    counts = 50 * soft_policy_iteration(P, bus_rewards([10, 2.3]), np.zeros(len(P)))[0]
    for start, is_warm in ("0", False), ("the last values", True):
        rival = partial(logit_by_hand, P, counts, is_warm)
        race(f"A logit fit; NumPy, from {start}", partial(logit, P, counts), rival)


if __name__ == "__main__":
    main()
