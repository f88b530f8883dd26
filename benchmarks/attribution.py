"""Removal effects beside ChannelAttribution's simulation: python benchmarks/attribution.py"""

import contextlib
import io
import time
from functools import partial

import numpy as np
import pandas as pd
from ChannelAttribution import markov_model
from timing import header, row, seconds

import bellmark as bm


def journeys(channels, paths):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, channels + 1)
    lengths = rng.geometric(0.2, paths)
    stops = rng.choice(channels, lengths.sum(), p=shares / shares.sum())
    text = [" > ".join(f"c{c}" for c in part) for part in np.split(stops, lengths.cumsum()[:-1])]
    return pd.DataFrame(
        {"path": text, "bought": rng.poisson(2, paths), "left": rng.poisson(7, paths)}
    )


def ours(frame):
    return bm.removal_effects(bm.Episodes.from_paths(frame, endings={"bought": 1, "left": 0}))


def theirs(frame):
    with contextlib.redirect_stdout(io.StringIO()):
        found = markov_model(frame, "path", "bought", var_null="left", out_more=True)
    return dict(found["removal_effects"].to_numpy()[:, :2])


def main():
    header(
        "Channels",
        "Paths",
        "From a log, s",
        "From the frame, s",
        "ChannelAttribution, s",
        "Ratio",
        "Largest gap",
    )
    for channels, paths in (12, 10_000), (1000, 10_000):
        frame = journeys(channels, paths)
        began = time.perf_counter()
        simulated = theirs(frame)
        took, exact = time.perf_counter() - began, ours(frame)
        gap = max(abs(exact[name] - effect) for name, effect in simulated.items())
        times = seconds(partial(ours, frame)), took
        log = bm.Episodes.from_paths(frame, endings={"bought": 1, "left": 0})
        alone = seconds(partial(bm.removal_effects, log))
        row(f"{channels:,}", f"{paths:,}", alone, *times, times[1] / times[0], gap)


if __name__ == "__main__":
    main()
