"""Logs of many states whose episodes are all cut: python benchmarks/cut_logs.py [SCALE [KIND...]]

At scale 1 there are five million steps over 100,000 states, in episodes of 50.
"""

import sys
from functools import partial

import numpy as np
import polars as pl
from logs import pandas_means
from timing import header, row, seconds

import bellmark as bm

LENGTH = 50
ACTIONS = 3
DISCOUNT = 0.98


def moves(kind, rng, n):
    """A function of the states and the actions, which draws the next states."""
    if kind == "scattered":
        return lambda state, action: rng.integers(n, size=len(state))
    if kind == "sparse":
        table = rng.integers(n, size=(n, ACTIONS, 4))
        return lambda state, action: table[state, action, rng.integers(4, size=len(state))]
    side = int(n**0.5) if kind == "grid" else 2
    steps = np.array([1, -1, side, -side, 1, side])
    return lambda state, action: (state + steps[action + rng.integers(4, size=len(state))]) % n


def cut_log(kind, scale):
    rng = np.random.default_rng(0)
    n = episodes = int(100_000 * scale)
    move = moves(kind, rng, n)
    pay = rng.random((n, ACTIONS))
    action = rng.integers(ACTIONS, size=(LENGTH, episodes))
    states = [rng.integers(n, size=episodes)]
    for step in range(LENGTH):
        states.append(move(states[-1], action[step]))
    state, after, action = (np.array(x).T.ravel() for x in (states[:-1], states[1:], action))
    columns = {"episode": np.arange(len(state)) // LENGTH, "state": state, "action": action}
    columns["reward"] = pay[state, action] + rng.normal(size=len(state))
    return pl.DataFrame(columns | {"next_state": after})


def jobs(frame):
    def ask(verb, *policy, **options):
        log = bm.Episodes.from_table(frame, terminated=False)
        return verb(log, *policy, discount=DISCOUNT, **options)

    target = np.tile([0.5, 0.25, 0.25], (frame["next_state"].append(frame["state"]).n_unique(), 1))
    return {
        "Monte Carlo": partial(ask, bm.estimate),
        "`BatchTD`": partial(ask, bm.estimate, method=bm.BatchTD()),
        "Another policy": partial(ask, bm.estimate, target),
        "`DoublyRobust`": partial(ask, bm.estimate, target, method=bm.DoublyRobust()),
        "`improve`": partial(ask, bm.improve),
    }


if __name__ == "__main__":
    scale = float(sys.argv[1]) if sys.argv[1:] else 1.0
    kinds = sys.argv[2:] or ["scattered", "sparse", "grid", "line"]
    for kind in ("sparse", "line"):
        for job in jobs(cut_log(kind, 0.3)).values():
            job()  # compiles
    header("Moves", "pandas, s", *jobs(cut_log("line", 0.01)))
    for kind in kinds:
        frame = cut_log(kind, scale)
        peer = seconds(partial(pandas_means, frame.to_pandas(), ["episode"], ["state"]))
        row(kind, peer, *(seconds(job, 1) / peer for job in jobs(frame).values()))
