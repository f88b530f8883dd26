"""Gymnasium's Blackjack on one and two workers: python benchmarks/workers.py"""

import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

from distributed import Client, LocalCluster
from timing import header, row, seconds

import bellmark as bm

EPISODES = 200_000
run = partial(bm.estimate, "Blackjack-v1", "stick-20", episodes=EPISODES, seed=0)


class Weighing(ThreadPoolExecutor):
    """Notes the size of each task and of its result."""

    sizes: list = []  # noqa: RUF012

    def submit(self, function, *args):
        def weighed():
            self.sizes.append(
                (len(pickle.dumps(args)), len(pickle.dumps(result := function(*args))))
            )
            return result

        return super().submit(weighed)


def on_dask(workers):
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        took = seconds(partial(run, executor=client.get_executor(pure=False)), 2)
        return took, seconds(
            lambda: list(client.get_executor(pure=False).map(abs, range(500))), 2
        ) / 500


def on_processes(workers):
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        took = seconds(partial(run, executor=pool), 2)
        return took, seconds(lambda: list(pool.map(abs, range(500))), 2) / 500


if __name__ == "__main__":
    header(f"{EPISODES:,} episodes", "One worker, s", "Two, s", "Ratio", "An empty task, ms")
    for name, timed in (("Local processes", on_processes), ("Dask", on_dask)):
        (one, _), (two, task) = timed(1), timed(2)
        row(name, one, two, one / two, 1e3 * task)
    with Weighing(1) as weighing:
        took = seconds(partial(run, executor=weighing), 1)
    header("Shards", "Seconds each", "Sent, kB", "Summary, kB")
    row(
        len(weighing.sizes), took / len(weighing.sizes), *(size / 1e3 for size in weighing.sizes[0])
    )
