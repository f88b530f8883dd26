"""One seed, one answer: on threads, processes and a real Dask cluster."""

import os
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import gymnasium as gym
import polars as pl
import pytest
import user_code
from distributed import Client, LocalCluster

import bellmark as bm
from bellmark.cli.main import run


@pytest.fixture(scope="module")
def client():
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": loopback}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def tables(lake, files, executor):
    log = bm.Episodes.from_table(files)
    easy21 = bm.Simulator(user_code.easy21_reset, user_code.easy21_step, [0, 1])
    results = [
        bm.estimate(lake, "uniform", episodes=10**6, max_steps=12, seed=0, executor=executor),
        bm.estimate(
            lake, "uniform", episodes=10**6, method=bm.BatchTD(), seed=0, executor=executor
        ),
        bm.estimate(lake, "uniform", episodes=500_000, method=bm.TD(), seed=0, executor=executor),
        bm.estimate(lake, "uniform", episodes=50, runs=5, seed=0, executor=executor).curves,
        bm.estimate("Blackjack-v1", "uniform", episodes=500, seed=0, executor=executor),
        bm.estimate(
            gym.make("FrozenLake-v1"), lambda state: 1, episodes=200, seed=0, executor=executor
        ),
        bm.estimate(easy21, "uniform", episodes=2000, max_steps=2, seed=0, executor=executor),
        bm.learn(easy21, steps=2000, runs=3, seed=0, executor=executor),
        bm.simulate(lake, "uniform", episodes=100_000, seed=0, executor=executor),
        bm.estimate(log, executor=executor),
        bm.estimate(log, [1] * 16, executor=executor),
    ]
    return [result.to_frame() for result in results]


def test_everything_on_a_cluster(lake, tmp_path, client, capsys):
    frame = bm.simulate(lake, "uniform", episodes=3000, seed=1).to_frame()
    for part in range(3):
        frame.filter(pl.col("episode") // 1000 == part).write_parquet(tmp_path / f"{part}.parquet")
    files, executor = tmp_path / "*.parquet", client.get_executor(pure=False)
    expected = tables(lake, files, None)
    bm.set_threads(1)
    found = [tables(lake, files, None)]
    bm.set_threads(None)
    with (
        ProcessPoolExecutor(2, get_context("spawn")) as processes,
        ThreadPoolExecutor(3) as threads,
    ):
        found += [tables(lake, files, other) for other in (processes, threads, executor)]
    assert all(a.equals(b) for frames in found for a, b in zip(frames, expected, strict=True))

    command = [
        "estimate",
        "gym:FrozenLake-v1",
        "--policy",
        "uniform",
        "--seed",
        "0",
        "--episodes",
        "300",
    ]
    outputs = []
    for more in ([], ["--workers", "2"], ["--scheduler", client.scheduler.address]):
        assert run(command + more) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] == outputs[2]

    def broken():
        return gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: 1 / 0)

    with pytest.raises(bm.BellmarkError, match="ZeroDivisionError") as raised:
        bm.estimate(broken, "uniform", executor=executor)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)

    options, victim = {"episodes": 40_000, "seed": 0}, next(iter(client.run(os.getpid).values()))
    killer = threading.Timer(0.5, os.kill, (victim, signal.SIGKILL))
    killer.start()
    survived = bm.estimate("Blackjack-v1", "stick-20", executor=executor, **options)
    assert not killer.is_alive()
    assert survived.to_frame().equals(bm.estimate("Blackjack-v1", "stick-20", **options).to_frame())


def test_a_large_model_is_not_sent_with_each_shard():
    sizes = []

    class Weighing(ProcessPoolExecutor):
        def submit(self, function, *args):
            sizes.append(len(pickle.dumps(args)))
            return super().submit(function, *args)

    with Weighing(2, get_context("spawn")) as pool:
        bm.estimate(
            bm.examples.car_rental(), "never-move", discount=0.9, episodes=200_000, executor=pool
        )
    assert len(sizes) > 30
    assert 1 <= sum(size > 10**6 for size in sizes) <= 6


def test_an_unstored_model_on_a_cluster_that_loses_a_worker(client):
    grid = bm.Grid(transit=11, new=11, middle=11, old=11)
    mdp = bm.MDP.from_function(user_code.perishable_3, range(11), states=grid, store=False)
    client.wait_for_workers(2)
    victim = next(iter(client.run(os.getpid).values()))
    executor = client.get_executor(pure=False)
    sizes = []

    class Killing:
        def submit(self, function, *args):
            sizes.append(len(pickle.dumps(args)))
            if len(sizes) == 30:
                os.kill(victim, signal.SIGKILL)
            return executor.submit(function, *args)

    spread, alone = (bm.solve(mdp, discount=0.99, executor=e) for e in (Killing(), None))
    assert spread.to_frame().equals(alone.to_frame())
    assert len(sizes) > 30
    assert max(sizes) < 2 * 8 * len(mdp.states)  # the values, and no transitions


def test_a_shard_of_an_environment_sends_back_a_small_summary():
    sizes = []

    class Weighing(ThreadPoolExecutor):
        def submit(self, function, *args):
            def weighed():
                sizes.append(len(packed := pickle.dumps(function(*args))))
                return pickle.loads(packed)

            return super().submit(weighed)

    options = {"episodes": 4000, "max_steps": 2, "seed": 0}
    with Weighing(1) as pool:
        spread = bm.estimate("Blackjack-v1", "stick-20", executor=pool, **options)
    assert spread.to_frame().equals(bm.estimate("Blackjack-v1", "stick-20", **options).to_frame())
    assert max(sizes) < 150_000
