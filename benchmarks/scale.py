"""Time and memory on very large random models: python benchmarks/scale.py"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from timing import header, row, seconds

import bellmark as bm

SIZES = [(100_000, 5, 20), (1_000_000, 5, 20), (10_000_000, 5, 4)]


def resident(field: str) -> int:
    line = next(
        line
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith(field)
    )
    return int(line.split()[1]) * 1024


def random_rows(states: int, actions: int, successors: int):
    rng, pairs = np.random.default_rng(0), states * actions
    chances = rng.random((pairs, successors))
    chances /= chances.sum(axis=1, keepdims=True)
    targets = rng.integers(states, size=pairs * successors, dtype=np.int32)
    first = np.arange(0, pairs * successors + 1, successors, dtype=np.int32)
    matrix = sparse.csr_array((chances.ravel(), targets, first), shape=(pairs, states))
    return matrix, rng.random(pairs), *np.divmod(np.arange(pairs), actions)


def measure(states: int, actions: int, successors: int) -> None:
    bm.solve(bm.MDP.from_pairs(*random_rows(3000, 5, 20)), discount=0.9, tol=1e-3)
    given, models = random_rows(states, actions, successors), []
    product = seconds(partial(given[0].dot, np.ones(states)))
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of making the input
    before = resident("VmRSS")
    built = seconds(lambda: models.append(bm.MDP.from_pairs(*given)), 1)
    solved = seconds(partial(bm.solve, models[0], discount=0.9, tol=1e-3), 1)
    size = given[0].nnz
    row(
        f"{states:,}",
        f"{size:,}",
        built,
        built / product,
        solved,
        solved / product,
        (resident("VmHWM") - before) / size,
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*map(int, sys.argv[1:]))
    else:
        header(
            "States",
            "Transitions",
            "Build, s",
            "Build, products",
            "Solve, s",
            "Solve, products",
            "Peak bytes a transition",
        )
        for size in SIZES:
            subprocess.run([sys.executable, __file__, *map(str, size)], check=True)
