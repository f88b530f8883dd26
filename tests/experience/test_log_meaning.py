"""Where a log could mean two things, it is read rightly or refused."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bellmark as bm
from bellmark.core import limits
from bellmark.experience.logs import streaming as log_files


def log_of(text, **options):
    return bm.Episodes.from_table(io.BytesIO(text.encode()), **options)


def ordered(times, **options):
    """The positions of the rows, in the order that the log gives them."""
    frame = {"episode": [0] * len(times), "state": ["s"] * len(times), "t": times}
    frame["reward"] = list(range(len(times)))
    log = bm.Episodes.from_table(pd.DataFrame(frame), order="t", **options)
    return log.to_frame()["reward"].to_list()


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["2024-02", "2023-12", "2024-01"], {}),
        (["02/2024", "12/2023", "01/2024"], {"order_format": "%m/%Y"}),
        (["2.2024", "12.2023", "1.2024"], {"order_format": "%m.%Y"}),
        (["02/01/00", "31/12/99", "01/01/00"], {"order_format": "%d/%m/%y"}),
        (["9999-12-31", "1500-01-01", "2024-01-01"], {}),
        (["2024Q2", "2023Q4", "2024Q1"], {}),
        (["10", "-1.5", "9"], {}),
        (pd.PeriodIndex(["2024-02", "2023-12", "2024-01"], freq="M"), {}),
        (pd.Categorical([1, 3, 2], [3, 2, 1], ordered=True), {}),
    ],
)
def test_times_sort_rightly(times, options):
    assert ordered(times, **options) == [1, 2, 0]


@pytest.mark.parametrize(
    "times",
    [
        ["02/2024", "12/2023", "01/2024"],
        ["2.2024", "12.2023", "1.2024"],
        ["02/01/00", "31/12/99", "01/01/00"],
        ["Feb", "Dec", "Jan"],
    ],
)
def test_unclear_times_sort_rightly_or_ask_for_a_format(times):
    try:
        assert ordered(times) == [1, 2, 0]
    except bm.InputError as error:
        assert "order_format" in str(error)


@pytest.mark.parametrize("twin", ["Home", "home ", "home.", "home\0", "home\N{NO-BREAK SPACE}"])
@pytest.mark.parametrize("column", ["state", "episode"])
def test_lookalike_labels_are_refused_unless_told(column, twin):
    frame = {"episode": ["x", "y"], "state": ["a", "a"], "reward": [1, 3], column: ["home", twin]}
    with pytest.raises(bm.InputError, match="lookalikes"):
        bm.Episodes.from_table(frame)
    counted = "states" if column == "state" else "episodes"
    assert bm.Episodes.from_table(frame, lookalikes="merge").summary()[counted] == 1
    assert bm.Episodes.from_table(frame, lookalikes="keep").summary()[counted] == 2


def test_one_number_is_one_label():
    log = log_of(
        "episode,state,reward,next_state,terminated\n7,1,1,2.0,0\n7.0,2,2,,1\n8,1.0,5,,1\n"
    )
    assert len(log) == 2
    assert bm.estimate(log).v.to_numpy().tolist() == [4, 2]


def test_only_its_own_cells_decide_a_columns_decimal_mark():
    with pytest.raises(bm.InputError, match="thousands"):
        log_of("episode;state;reward\n1;0.5;1.234\n")


def churn(months, seed=0):
    """Customers pay 1 a month and leave with chance 0.1, so each is worth 10."""
    stay = bm.MDP.from_function(lambda s, a: [(0.9, 0, 1), (0.1, 0, 1, True)], [0], start=0)
    return bm.simulate(stay, episodes=20_000, max_steps=months, seed=seed).to_frame()


@pytest.mark.parametrize("name", ["terminal", "censored", "done"])
def test_an_unused_column_about_endings_is_asked_about(name):
    frame = churn(6).select("episode", "state", "reward", pl.col("terminated").alias(name))
    with pytest.raises(bm.InputError, match=name):
        bm.Episodes.from_table(frame)


@pytest.mark.parametrize("method", [bm.MonteCarlo(), bm.BatchTD()], ids=str)
def test_cuts_without_a_next_state_keep_the_value(method):
    frame = churn(6).select("episode", "state", "reward", "terminated")
    low, high = bm.estimate(bm.Episodes.from_table(frame), method=method).start_interval
    assert 9.5 < low < 10 < high < 10.5


@pytest.mark.parametrize("method", [bm.MonteCarlo(), bm.BatchTD()], ids=str)
def test_a_cut_at_the_oldest_state_gives_no_false_value(method):
    frame = churn(6).select("episode", "reward", "terminated", state="step")
    found = bm.estimate(bm.Episodes.from_table(frame), method=method)
    assert np.isnan(found.start_value)


@pytest.mark.parametrize("method", [bm.MonteCarlo(), bm.BatchTD()], ids=str)
def test_intervals_cover_when_next_states_are_imputed(method):
    walk = bm.examples.random_walk().with_start(dict.fromkeys(range(1, 6), 0.2))
    covered = []
    for seed in range(150):
        frame = bm.simulate(walk, episodes=600, seed=seed, max_steps=2).to_frame()
        log = bm.Episodes.from_table(frame.drop("next_state", "truncated"))
        low, high = bm.estimate(log, method=method).interval.to_numpy().T
        covered.append((low <= np.arange(1, 6) / 6) & (np.arange(1, 6) / 6 <= high))
    assert 0.93 <= np.mean(covered) <= 0.99


def test_a_log_without_flags_that_stops_in_a_live_state_asks():
    text = "episode,state,reward,next_state\n0,a,1,b\n0,b,1,end\n1,a,1,b\n"
    with pytest.raises(bm.InputError, match="terminal"):
        log_of(text)
    log = log_of(text, terminal=["end"])
    assert log.summary()["cut"] == 1
    assert log.fit().probability("b", "act", "end") == 1


def test_a_fractional_weight_is_refused():
    with pytest.raises(bm.InputError, match="not a count"):
        log_of("episode,state,reward,w\n0,a,1,0.5\n", weight="w")


def test_a_blank_action_on_a_last_row():
    log = log_of("episode,state,action,reward\n0,a,x,1\n0,b,,2\n1,a,y,5\n1,b,,2\n")
    assert bm.estimate(log).start_value == 5
    assert bm.estimate(log, {"a": "y"}, method=bm.BatchTD()).start_value == pytest.approx(7)


def test_stray_quotes_stay_text():
    assert log_of('episode,state,reward\n0,5" disk,1\n1,tape,2\n').states == ['5" disk', "tape"]


def test_pandas_labels_may_be_tuples_or_mixed():
    frame = pd.DataFrame({"episode": [0, 1], "reward": [1, 2]}, index=[0, 0])
    pairs = bm.Episodes.from_table(frame.assign(state=[(0, 1), (1, 0)]))
    mixed = bm.Episodes.from_table(frame.assign(state=[1, "end"]))
    assert bm.estimate(pairs).v[1, 0] == bm.estimate(mixed).v["end"] == 2


def test_json_lines(tmp_path):
    rows = [{"episode": e, "state": "a", "reward": r} for e, r in [(0, 1), (1, 2.5)]]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert bm.estimate(bm.Episodes.from_table(tmp_path / "log.jsonl")).start_value == 1.75


def test_streamed_cuts_without_next_states_agree_with_loaded_ones(tmp_path, monkeypatch):
    frame = churn(6).select("episode", "reward", "terminated", state=pl.col("step") % 2)
    frame.write_parquet(tmp_path / "log.parquet")
    loaded = bm.estimate(bm.Episodes.from_table(frame), method=bm.BatchTD())
    monkeypatch.setattr(limits, "LOADED_ROWS", 10)
    monkeypatch.setattr(log_files, "_BATCH_ROWS", 5000)
    streamed = bm.estimate(bm.Episodes.from_table(tmp_path / "log.parquet"), method=bm.BatchTD())
    assert streamed.v.to_numpy() == pytest.approx(loaded.v.to_numpy())
