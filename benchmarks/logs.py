"""Logs beside pandas and Polars: python benchmarks/logs.py [memory stream]"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import header, row, seconds

STEPS = 10_000_000


def journeys(steps, first_episode=0, states=1000):
    rng = np.random.default_rng(first_episode)
    last = rng.random(steps) < 0.1
    last[-1] = True
    episode = first_episode + np.cumsum(last) - last
    return pl.DataFrame(
        {
            "episode": episode,
            "state": rng.integers(states, size=steps),
            "reward": rng.integers(3, size=steps) / 2,
        }
    )


def pandas_means(frame, episode, state, order=None):
    frame = frame.sort_values([*episode, order]) if order else frame
    returns = frame.iloc[::-1].groupby(episode, sort=False)["reward"].cumsum().iloc[::-1]
    return returns.groupby([frame[name] for name in state]).mean()


def ours(source, episode, state, order=None):
    import bellmark as bm

    return bm.estimate(bm.Episodes.from_table(source, episode=episode, state=state, order=order))


def in_memory(folder):
    plain = journeys(STEPS)
    text = plain.with_columns(
        episode=pl.format("user_{}", "episode"), state=pl.format("page_{}", "state")
    )
    split = plain.select(
        "reward",
        a=pl.col("episode") // 9,
        b=pl.col("episode") % 9,
        x=pl.col("state") // 40,
        y=pl.col("state") % 40,
    )
    shuffled = plain.with_row_index("time").sample(fraction=1, shuffle=True, seed=0)
    categories = text.with_columns(pl.col("episode", "state").cast(pl.Categorical))
    fractions = plain.with_columns(pl.col("state") / 8)
    narrow = plain.with_columns(pl.col("episode", "state").cast(pl.Int32))
    usual = ["episode"], ["state"]
    header("Ten million steps", "bellmark, s", "Peer", "Peer, s", "Ratio")
    for name, frame, keys in (
        ("integer labels", plain, usual),
        ("32-bit integers", narrow, usual),
        ("fractions", fractions, usual),
        ("text labels", text, usual),
        ("categories", categories, usual),
        ("two-column keys and states", split, (["a", "b"], ["x", "y"])),
        ("shuffled rows", shuffled, (*usual, "time")),
    ):
        theirs = frame.to_pandas()
        assert np.allclose(
            sorted(ours(frame, *keys).v.values()), sorted(pandas_means(theirs, *keys))
        )
        mine = seconds(partial(ours, frame, *keys))
        peer = seconds(partial(pandas_means, theirs, *keys))
        row(name, mine, "pandas, bare means", peer, peer / mine)
    for name, frame in (("CSV, integer labels", plain), ("CSV, text labels", text)):
        frame.write_csv(path := folder / "log.csv")
        mine, peer = seconds(partial(ours, path, *usual)), seconds(partial(pl.read_csv, path))
        row(name, mine, "Polars, reading only", peer, peer / mine)


STREAM = """
import sys, time, bellmark as bm
began = time.perf_counter()
result = bm.estimate(bm.Episodes.from_table(sys.argv[1]), method=getattr(bm, sys.argv[2])())
assert result.steps == 100_000_000
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - began, int(peak.split()[1]) / 1e6)
"""


def streamed(folder):
    for part in range(10):
        journeys(STEPS, part * STEPS).write_parquet(folder / f"part{part}.parquet")
    pl.scan_parquet(folder / "part*.parquet").sink_parquet(folder / "whole.parquet")
    pl.scan_parquet(folder / "whole.parquet").sink_csv(folder / "whole.csv")
    header("100 million steps", "Method", "Seconds", "Peak memory, GB")
    for name in ("part*.parquet", "whole.parquet", "whole.csv"):
        for method in ("MonteCarlo", "BatchTD"):
            done = subprocess.run(
                [sys.executable, "-c", STREAM, folder / name, method],
                stdout=subprocess.PIPE,
                check=True,
            )
            row(f"`{name}`", method, *map(float, done.stdout.split()))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("memory", "stream"):
        with tempfile.TemporaryDirectory() as folder:
            {"memory": in_memory, "stream": streamed}[name](Path(folder))
