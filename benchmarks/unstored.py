"""Perishable stock with store=False: python benchmarks/unstored.py [PART]

Run one part at a time, for the peak memory to be its own: five, which is the default, six, workers
or mdpax, which needs that package.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import user_code as user
from own_code import only_call_5
from timing import header, row, seconds

import bellmark as bm


def stock(life):
    grid = bm.Grid(**dict.fromkeys(["transit", *(f"age_{age}" for age in range(life))], 11))
    function = getattr(user, f"perishable_{life}")
    return bm.MDP.from_function(function, range(11), states=grid, store=False)


def solved(mdp, **options):
    began = time.perf_counter()
    best = bm.solve(mdp, discount=0.99, **options)
    return best, time.perf_counter() - began


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def five():
    header("Shelf life", "Solve, s", "Backups", "Bound", "Calls only, s", "Times that", "Peak, GB")
    only_call_5(np.arange(0))
    calls = seconds(partial(only_call_5, np.arange(11)), 1)
    solved(stock(3))
    best, took = solved(stock(5))
    row(5, took, len(best.residuals), best.error_bound, calls, took / calls, peak())


def six():
    header("Shelf life", "Solve, s", "Backups", "Bound", "Peak, GB")
    best, took = solved(stock(6), tol=1e-4)
    row(6, took, len(best.residuals), best.error_bound, peak())


def workers():
    header("Workers", "Solve, s", "The caller's own share, s")
    mdp = stock(5)
    solved(stock(3))
    times = []
    for count in (1, 2):
        with ProcessPoolExecutor(count, get_context("spawn")) as pool:
            solved(mdp, executor=pool, horizon=1)  # the workers start and compile
            began = time.process_time()
            times.append(solved(mdp, executor=pool)[1])
            row(count, times[-1], time.process_time() - began)
    row("Ratio", times[0] / times[1], "")


def mdpax():
    from mdpax.problems import DeMoorSingleProductPerishable
    from mdpax.solvers import ValueIteration

    header("Shelf life", "bellmark, s", "mdpax, s", "Its sweeps", "Ratio", "Same orders")
    mdp = stock(3)
    best, ours = min((solved(mdp, tol=1e-4) for _ in range(3)), key=lambda both: both[1])
    problem = DeMoorSingleProductPerishable(max_useful_life=3, lead_time=2)
    solver = ValueIteration(problem=problem, gamma=0.99, epsilon=1e-4, verbose=0)
    solver.solve(max_iterations=1)  # compiles
    began = time.perf_counter()
    found = solver.solve(max_iterations=5000)
    theirs = time.perf_counter() - began
    same = np.mean(np.ravel(found.policy) == best.policy.to_numpy())
    row(3, ours, theirs, int(found.info.iteration), theirs / ours, f"{same:.2%}")


if __name__ == "__main__":
    parts = {"five": five, "six": six, "workers": workers, "mdpax": mdpax}
    parts[sys.argv[1] if sys.argv[1:] else "five"]()
