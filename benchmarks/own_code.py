"""Users' own functions beside hand-written rivals: python benchmarks/own_code.py [part...]"""

import resource
import sys
from contextlib import suppress
from functools import partial

import numpy as np
import user_code as user
from numba import njit
from timing import header, row, seconds

import bellmark as bm

EPISODES = 10_000_000
RESET, STEP = user.easy21_reset, user.easy21_step
EASY21 = bm.Simulator(RESET, STEP, [0, 1])


def stick_17(state):
    return int(state[1] < 17)


@njit()
def handwritten_td(episodes, rng):
    v = np.zeros((11, 22))
    for _ in range(episodes):
        state, is_over = RESET(rng), False
        while not is_over:
            after, reward, is_over = STEP(state, int(state[1] < 17), rng)
            v[state] += 0.01 * (reward + (0.0 if is_over else v[after]) - v[state])
            state = after
    return v


@njit()
def handwritten_q(steps, rng):
    q, state = np.zeros((11, 22, 2)), RESET(rng)
    for _ in range(steps):
        here = q[state]
        action = int(2 * rng.random()) if rng.random() < 0.1 else int(here[1] > here[0])
        after, reward, is_over = STEP(state, action, rng)
        ahead = 0.0 if is_over else max(q[after][0], q[after][1])
        here[action] += 0.01 * (reward + ahead - here[action])
        state = RESET(rng) if is_over else after
    return q


def plain_reset(rng):
    return int(rng.integers(1, 11)), int(rng.integers(1, 11))


def plain_card(rng):
    return int(rng.integers(1, 11)) * (1 if rng.random() < 2 / 3 else -1)


def plain_step(state, action, rng):
    dealer, player = state
    if action == 1:
        player += plain_card(rng)
        return (dealer, player), -1.0 * (not 1 <= player <= 21), not 1 <= player <= 21
    while 1 <= dealer < 17:
        dealer += plain_card(rng)
    return state, (player > dealer) - (player < dealer) if 1 <= dealer <= 21 else 1, True


def bare_calls(episodes, rng):
    for _ in range(episodes):
        state, is_over = plain_reset(rng), False
        while not is_over:
            state, _, is_over = plain_step(state, stick_17(state), rng)


def simulators():
    header("Easy21", "First call, s", "bellmark, s", "By hand, s", "Ratio")
    rng = np.random.default_rng(0)
    estimate = partial(bm.estimate, EASY21, stick_17, episodes=EPISODES)
    learner = bm.QLearning(step_size=0.01, exploration=0.1)
    plain = bm.Simulator(plain_reset, plain_step, [0, 1])
    jobs = {
        "Monte Carlo": (estimate, partial(user.handwritten_easy21, EPISODES, 17, rng)),
        "Online TD": (
            partial(estimate, method=bm.TD(0.01)),
            partial(handwritten_td, EPISODES, rng),
        ),
        "Q-learning": (
            partial(bm.learn, EASY21, method=learner, steps=2 * EPISODES),
            partial(handwritten_q, 2 * EPISODES, rng),
        ),
        "Plain Python, beside bare calls": (
            partial(bm.estimate, plain, stick_17, episodes=50_000),
            partial(bare_calls, 50_000, rng),
        ),
    }
    for name, (job, rival) in jobs.items():
        first, ours, theirs = seconds(job, 1), seconds(job, 2), seconds(rival)
        row(name, first, ours, theirs, theirs / ours)


@njit()
def only_call_5(firsts):
    """Calls the function for every outcome of the states whose first part is among `firsts`."""
    total = 0.0
    for first in firsts:
        for a, b, c, d, e, order in np.ndindex((11, 11, 11, 11, 11, 11)):
            for chance, after, reward in user.perishable_5((first, a, b, c, d, e), order):
                total += chance * (reward + after[2] + after[3] + after[4] + after[5])
    return total


def perishable():
    """Run it alone, for the peak memory to be its own."""
    header("perishable_5", "Build, s", "Solve, s", "Calls only, s", "Times that", "Peak, GB")
    only_call_5(np.arange(0))
    calls = seconds(partial(only_call_5, np.arange(11)), 1)
    grid = bm.Grid(transit=11, a=11, b=11, c=11, d=11, e=11)
    make = partial(bm.MDP.from_function, user.perishable_5, range(11), states=grid)
    with suppress(bm.InputError):  # compiles, and then finds this grid too small
        make(states=bm.Grid(transit=1, a=1, b=1, c=1, d=1, e=1))
    made = []
    built = seconds(lambda: made.append(make()), 1)
    solved = seconds(partial(bm.solve, made[0], discount=0.99), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    row("1,771,561 states", built, solved, calls, (built + solved) / calls, peak)


def choices():
    header("Household", "bellmark, s", "By hand, s", "Ratio")
    for shape in (1200, 31), (1500, 25), (500, 7):
        arrays = user.household(*shape)
        ours = seconds(lambda a=arrays: bm.solve(bm.MDP.from_choices(*a), discount=0.96))
        theirs = seconds(partial(user.handwritten_household, *arrays), 2)
        row("{:,} by {} states".format(*shape), ours, theirs, theirs / ours)


PARTS = {
    "perishable": perishable,
    "simulators": simulators,
    "choices": choices,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
