"""Small models, start-up, and all that surrounds the kernels.

python benchmarks/overheads.py [small] [start] [features]
"""

import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import header, row, seconds

import bellmark as bm


def small():
    from quantecon.markov import DiscreteDP

    header("Build and solve, 20 states", "bellmark, µs", "QuantEcon, µs", "Ratio")
    for actions in (2, 4, 10):
        rng = np.random.default_rng(actions)
        p, r = rng.dirichlet(np.ones(20), (20, actions)), rng.random((20, actions))
        ours = 1e6 * seconds(
            lambda p=p, r=r: bm.solve(bm.MDP.from_arrays(p, r), discount=0.95), 2000
        )
        theirs = 1e6 * seconds(lambda p=p, r=r: DiscreteDP(r, p, 0.95).solve(), 2000)
        row(f"{actions} actions", ours, theirs, theirs / ours)


def start():
    def run(*arguments, **variables):
        subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | variables,
            check=True,
            capture_output=True,
        )

    imports = seconds(partial(run, "-c", "import numba, scipy, polars"), 5)
    header("Command", "Warm, s", "Ratio to importing Numba, SciPy and Polars", "First run ever, s")
    for command in (
        "--help",
        "solve gridworld --discount 0.9",
        "solve blackjack",
        "estimate blackjack --policy stick-20",
        "compare blackjack",
    ):
        job = partial(run, "-m", "bellmark", *command.split())
        with tempfile.TemporaryDirectory() as empty:
            cold = seconds(partial(job, NUMBA_CACHE_DIR=empty), 1)
        row(f"`{command}`", warm := seconds(job, 5), warm / imports, cold)


def _features(side, folder):
    import matplotlib.pyplot as plt

    def walk(cell, move):
        there = (cell[0] + 1) % side, (cell[1] + move) % side
        return [(0.9, there, -abs(cell[1] - move) / side), (0.09, cell, 0), (0.01, cell, 0, True)]

    def draw(thing):
        thing.plot().savefig(io.BytesIO())
        plt.close("all")

    made, cells = {}, [(a, b) for a in range(side) for b in range(side)]
    yield "from_function", lambda: made.update(mdp=bm.MDP.from_function(walk, [0, 1], start=(0, 0)))
    mdp, as_dict = made["mdp"], dict.fromkeys(cells, 1)
    yield "model to CSV", lambda: mdp.save(folder / "model.csv")
    yield "from_table, CSV", lambda: made.update(read=bm.MDP.from_table(folder / "model.csv"))
    yield "solve", lambda: made.update(best=bm.solve(mdp, discount=0.9))
    best = made["best"]
    yield "policy from a function", lambda: mdp.expected_reward(lambda cell: cell[0] % 2)
    yield "policy from a dict", lambda: mdp.expected_reward(as_dict)
    yield (
        "policy to CSV and back",
        lambda: (
            best.policy.save(folder / "policy.csv"),
            mdp.expected_reward(folder / "policy.csv"),
        ),
    )
    yield "policy on a model read from text", lambda: made["read"].expected_reward(best.policy)
    yield "look up every value", lambda: [best.v[cell] for cell in cells]
    yield (
        "to_frame, repr and HTML",
        lambda: (best.to_frame(), repr(best), best._repr_html_(), mdp._repr_html_()),
    )
    yield "plot values", lambda: draw(best)
    yield "plot model", lambda: draw(mdp)
    yield "analyze", lambda: bm.analyze(mdp, best.policy).to_frame()
    everywhere = mdp.with_start(np.full(len(cells), 1 / len(cells)))
    yield (
        "simulate, 10 steps a state",
        lambda: made.update(
            log=bm.simulate(everywhere, "uniform", episodes=len(cells) // 10, seed=0)
        ),
    )
    log = made["log"]
    yield (
        "log to Parquet and back",
        lambda: (log.save(folder / "log.parquet"), bm.Episodes.from_table(folder / "log.parquet")),
    )
    yield "Monte Carlo, with q", lambda: bm.estimate(log).q
    yield "TD(0.8)", lambda: bm.estimate(log, method=bm.TD(lam=0.8))
    yield "BatchTD", lambda: bm.estimate(log, method=bm.BatchTD())
    yield "DoublyRobust", lambda: bm.estimate(log, best.policy)
    yield "improve", lambda: bm.improve(log)
    yield "fit", log.fit
    yield "learn, 10 steps a state", lambda: bm.learn(mdp, steps=10 * len(cells), seed=0)
    solve = [
        sys.executable,
        "-m",
        "bellmark",
        "solve",
        folder / "model.csv",
        "--discount",
        "0.9",
        "--format",
        "csv",
    ]
    yield "command line: CSV to CSV", lambda: subprocess.run(solve, check=True, capture_output=True)


def features():
    times = {}
    for side in (20, 100, 316, 1000):  # the first only loads the code
        with tempfile.TemporaryDirectory() as folder:
            for name, job in _features(side, Path(folder)):
                times.setdefault(name, []).append(seconds(job, 1))
    header("Seconds", "10,000 states", "100,000", "1,000,000")
    for name, took in times.items():
        row(name, *took[1:])


if __name__ == "__main__":
    os.environ["MPLBACKEND"] = "Agg"
    for name in sys.argv[1:] or ("small", "start", "features"):
        {"small": small, "start": start, "features": features}[name]()
