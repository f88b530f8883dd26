"""The answer does not depend on how the input was written.

Each rewriting takes a table and gives another source that means the same, with a map of its labels.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bellmark as bm

SEEDS = st.integers(0, 2**20)
QUICK = settings(max_examples=8)
LABELS = ["state", "next_state"]
NAMES = {
    "text": lambda s: f"s{9 - s}",
    "large": lambda s: 10**12 - 7 * s,
    "float": float,
    "awkward": lambda s: ["=1+1", "a,b", "é", "NA", 'say "x"', "01", "-", "x;y", "null", "z"][s],
}


def random_model(seed):
    rng = np.random.default_rng(seed)
    states = int(rng.integers(2, 7))
    rows = []
    for state in range(states):
        for action in ("stay", "go"):
            chances = rng.dirichlet(np.ones(3)) * 0.75
            for chance in chances:
                reward = rng.integers(-8, 9) / 4
                rows.append((state, action, int(rng.integers(states)), chance, reward, False))
            rows.append((state, action, 0, 0.25, float(rng.integers(-3, 4)), True))
    names = ["state", "action", "next_state", "probability", "reward", "terminated"]
    return pl.DataFrame(rows, schema=names, orient="row")


def random_log(seed, max_steps=None, episodes=120):
    mdp = bm.MDP.from_table(random_model(seed))
    log = bm.simulate(mdp, "uniform", episodes=episodes, seed=seed, max_steps=max_steps)
    return log.to_frame().drop("probability")


def renamed(frame, name):
    return frame.with_columns(
        pl.Series(column, [None if s is None else name(s) for s in frame[column]])
        for column in LABELS
    )


def saved(thing, folder, suffix):
    path = Path(folder) / f"table.{suffix}"
    thing.save(path)
    return path


def written(frame, folder, suffix):
    path = Path(folder) / f"table.{suffix}"
    writers = {
        "csv": frame.write_csv,
        "parquet": frame.write_parquet,
        "xlsx": frame.write_excel,
        "jsonl": frame.write_ndjson,
        "arrow": frame.write_ipc,
    }
    writers[suffix](path)
    return path


def in_parts(frame):
    """Each state as two columns, with those of the next state the other way round."""
    return frame.with_columns(
        state_row=pl.col("state") // 2,
        state_column=pl.col("state") % 2,
        next_state_column=pl.col("next_state") % 2,
        next_state_row=pl.col("next_state") // 2,
    ).drop(LABELS)


def rewritings(frame, folder, seed, read):
    """Pairs of a source and the label that it has for each original state."""

    def same(state):
        return state

    yield frame.select(reversed(frame.columns)), same
    yield frame.sample(fraction=1, shuffle=True, seed=seed), same
    yield frame.with_columns(pl.col("next_state").cast(pl.Float64)), same
    yield frame.to_pandas().set_axis([0] * len(frame)), same
    yield in_parts(frame), lambda state: divmod(state, 2)
    for name in NAMES.values():
        yield renamed(frame, name), name
    for suffix in ("csv", "parquet", "xlsx", "jsonl", "arrow"):
        yield written(frame.with_columns(pl.col("state").cast(pl.Float64)), folder, suffix), same
    for suffix in ("csv", "parquet"):
        yield saved(read(renamed(frame, NAMES["awkward"])), folder, suffix), NAMES["awkward"]


@QUICK
@given(SEEDS, st.sampled_from([{"discount": 0.9}, {}, {"horizon": 4}]))
def test_a_model_however_written(seed, task):
    frame = random_model(seed)
    expected = bm.solve(bm.MDP.from_table(frame), **task).v
    never_reached = frame.filter(pl.col("state") == 0).with_columns(state=pl.lit(9, pl.Int64))
    halved = frame.with_columns(pl.col("probability") / 2)
    with tempfile.TemporaryDirectory() as folder:
        for source, name in rewritings(frame, folder, seed, bm.MDP.from_table):
            found = bm.solve(bm.MDP.from_table(source), **task).v
            assert [found[name(s)] for s in expected] == pytest.approx(list(expected.values()))
    for source in (pl.concat([frame, never_reached]), pl.concat([halved, halved])):
        found = bm.solve(bm.MDP.from_table(source), **task).v
        assert [found[s] for s in expected] == pytest.approx(list(expected.values()))


def answers(found, states, name=lambda state: state):
    rows = [(found.v[name(state)], *found.interval[name(state)]) for state in states]
    return np.array([*rows, (found.start_value, *found.start_interval)])


METHODS = {
    "monte carlo": {"method": bm.MonteCarlo()},
    "first visit": {"method": bm.MonteCarlo(first_visit=True)},
    "batch td": {"method": bm.BatchTD()},
    "off-policy chain": {"method": bm.BatchTD(), "policy": lambda state: "go"},
    "importance sampling": {"method": bm.ImportanceSampling(), "policy": lambda state: "go"},
}


@pytest.mark.parametrize("options", METHODS.values(), ids=METHODS)
@settings(max_examples=4)
@given(seed=SEEDS, max_steps=st.sampled_from([None, 3]))
def test_a_log_however_written(options, seed, max_steps):
    frame = random_log(seed, max_steps)
    log = bm.Episodes.from_table(frame)
    expected = answers(bm.estimate(log, **options), log.states)
    # With cuts, errors come from groups of episodes, which change with the episodes' order.
    columns = slice(1) if max_steps and type(options["method"]) is bm.MonteCarlo else slice(3)
    with tempfile.TemporaryDirectory() as folder:
        for source, name in rewritings(frame, folder, seed, bm.Episodes.from_table):
            found = bm.estimate(bm.Episodes.from_table(source), **options)
            assert answers(found, log.states, name)[:, columns] == pytest.approx(
                expected[:, columns], nan_ok=True, abs=1e-6
            )


@pytest.mark.parametrize("options", METHODS.values(), ids=METHODS)
@settings(max_examples=4)
@given(seed=SEEDS)
def test_copies_files_and_executors(options, seed):
    frame = random_log(seed).with_columns(n=pl.col("episode") % 3 + 1)
    weighted = bm.Episodes.from_table(frame, weight="n")
    expected = answers(bm.estimate(weighted, **options), weighted.states)
    parts = [
        frame.filter(pl.col("n") > k).with_columns(pl.col("episode") + 1000 * k) for k in range(3)
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        for number, part in enumerate(parts):
            part.write_csv(Path(folder) / f"part{number}.csv")
        files = Path(folder) / "part*.csv"
        sources = [(pl.concat(parts), None), (files, None), (files, pool)]
        for source, executor in [*sources, (saved(weighted, folder, "csv"), None)]:
            found = bm.estimate(bm.Episodes.from_table(source), executor=executor, **options)
            assert answers(found, weighted.states) == pytest.approx(expected, nan_ok=True, abs=1e-6)


@pytest.mark.parametrize("method", [bm.MonteCarlo(), bm.BatchTD()], ids=str)
@QUICK
@given(seed=SEEDS, shift=st.sampled_from([-1.0, 0.25, 1e4]))
def test_a_constant_added_to_every_return_only_shifts_the_answer(method, seed, shift):
    frame = random_log(seed)
    log = bm.Episodes.from_table(frame)
    shifted = frame.with_columns(pl.col("reward") + shift * pl.col("terminated"))
    found = bm.estimate(bm.Episodes.from_table(shifted), method=method)
    expected = answers(bm.estimate(log, method=method), log.states)
    assert answers(found, log.states) - shift == pytest.approx(expected, abs=1e-6)


@QUICK
@given(SEEDS)
def test_random_folds_agree_statistically_after_sorting_and_weighting(seed):
    frame = random_log(seed, episodes=1500)
    by_return = frame.sort(pl.col("reward").sum().over("episode"), "episode", "step")
    forms = [
        bm.Episodes.from_table(by_return),
        bm.Episodes.from_table(frame.with_columns(n=2), weight="n"),
    ]
    plain = bm.estimate(bm.Episodes.from_table(frame), lambda state: "go")
    low, high = plain.start_interval
    for log in forms:
        found = bm.estimate(log, lambda state: "go").start_value
        assert abs(found - plain.start_value) < (high - low) / 4


@QUICK
@given(SEEDS, st.sampled_from(["csv", "parquet"]))
def test_a_policy_matches_parts_by_name(seed, suffix):
    mdp = bm.MDP.from_table(in_parts(random_model(seed)))
    best = bm.solve(mdp)
    frame = best.policy.to_frame()
    with tempfile.TemporaryDirectory() as folder:
        path = written(frame.select(reversed(frame.columns)), folder, suffix)
        assert bm.evaluate(mdp, path).v.to_numpy() == pytest.approx(best.v.to_numpy())
