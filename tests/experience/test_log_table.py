"""The transition table keeps what a log says, and readers refuse what they would have to guess."""

import io
import tracemalloc
from concurrent.futures import InterpreterPoolExecutor
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import bellmark as bm

read = bm.Episodes.from_table


def create_events(*journeys):
    rows = [(episode, page) for episode, path in enumerate(journeys) for page in path.split()]
    return pl.DataFrame(rows, ["episode", "state"], orient="row")


def test_last_visit_of_terminated_episode_counts():
    table = create_events(*["home"] * 6, *["home cart"] * 3, "home cart bought")
    estimate = bm.estimate(read(table, terminal=["bought"], terminated=True), reach="bought")
    assert (estimate.v["home"], estimate.v["cart"]) == pytest.approx((0.1, 0.25))


def test_remaining_time_counts_last_events():
    table = create_events("a b", "a b b").with_columns(t=pl.Series([0, 2, 0, 1, 7]))
    estimate = bm.estimate(read(table, order="t", elapsed="units"))
    assert (estimate.v["a"], estimate.v["b"]) == pytest.approx((4.5, 2))


def test_transitions_count_truncated_steps():
    table = {"episode": [0, 0, 1, 1, 2], "state": ["a"] * 5, "terminated": [0, 1, 0, 0, 0]}
    rows = read(table).transitions().select("next_state", "count", "probability").rows()
    assert rows == [(None, 1, pytest.approx(0.2)), ("a", 2, pytest.approx(0.8))]


def test_published_sequences_load_as_they_are(data):
    rain = read(data / "alofi_rain.csv", state="rain", terminated=False)
    stationary = bm.analyze(rain.fit()).long_run
    assert [stationary[x] for x in ("0", "1-5", "6+")] == pytest.approx(
        [0.500887, 0.269366, 0.229747], abs=1e-6
    )
    assert bm.estimate(rain, reach="6+", horizon=3).steps == 1095
    names = [f"time{index}" for index in range(1, 12)]
    wide = read(data / "holson.csv", episode="id", sequence=names, terminated=False)
    assert wide.transitions()["count"].to_list() == [6562, 379, 9, 289, 1020, 219, 6, 174, 1342]


def test_simulated_horizon_survives_saving(tmp_path):
    model = bm.MDP.from_function(lambda s, a: [(1.0, 0, 1.0)], [0], start=0)
    bm.simulate(model, horizon=10, episodes=20, seed=0).save(tmp_path / "log.csv")
    log = read(tmp_path / "log.csv")
    assert [bm.estimate(log, horizon=h).v[0] for h in (None, 10, 4)] == [10, 10, 4]
    assert bm.evaluate(log.fit(), discount=0.5).v[0] == pytest.approx(2)


@pytest.mark.parametrize("form", ["csv", "parquet", "pandas"])
def test_other_columns_outlive_their_source(form, tmp_path):
    source = table = pd.DataFrame(
        {"episode": [1, 2], "state": "s", "reward": [1.0, 5.0], "plan": ["a", "b"]}
    )
    if form != "pandas":
        getattr(table, f"to_{form}")(source := tmp_path / f"log.{form}", index=False)
    log = read(source)
    table.loc[:, "plan"] = "c"
    for path in tmp_path.iterdir():
        path.unlink()
    assert bm.estimate(log, by="plan")["b"].start_value == 5


def test_segments_take_memory_for_their_rows_only():
    rng = np.random.default_rng(0)
    episode = np.arange(20_000) // 10
    table = {
        "episode": episode,
        "state": rng.integers(8000, size=20_000),
        "reward": rng.random(20_000),
        "store": episode % 200,
    }
    log = read(table, terminated=True)
    bm.estimate(log)
    tracemalloc.start()
    estimate = bm.estimate(log, by="store")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # one array over all states for each segment takes 12 MB
    assert np.isnan(estimate[0].v.to_numpy()).sum() == len(log.states) - len(
        set(table["state"][episode % 200 == 0])
    )


def test_difference_pairs_logs_that_were_read_apart():
    rng = np.random.default_rng(0)
    old = rng.normal(size=4000)
    table = pl.DataFrame(
        {
            "episode": np.arange(4000),
            "state": "s",
            "old": old,
            "new": old + rng.normal(0, 0.1, 4000),
            "half": np.arange(4000) % 2,
        }
    )
    new, whole = (
        bm.estimate(read(table.reverse(), reward="new")),
        bm.estimate(read(table, reward="old"), by="half"),
    )
    widths = [
        np.ptp(bm.difference(*pair).start_interval)
        for pair in ((new, whole), (whole[0], whole), (whole[0], whole[1]))
    ]
    assert widths == pytest.approx(3.92 * np.array([0.1, 1, 2]) / 4000**0.5, rel=0.2)


@pytest.mark.parametrize(
    ("pattern", "times"),
    [
        ("%Y-%m-%d %H", ["2024-03-01 01", "2024-03-01 05"]),
        ("%M:%S", ["01:10", "45:30"]),
        ("%Y-%W-%w", ["2024-03-1", "2024-10-1"]),
        ("%Y-%m-%dT%H:%M%z", ["2024-03-31T01:30Z", "2024-03-31T04:30+01:00"]),
        ("%d/%m/%y %H:%M:%S,%f", ["01/02/24 10:00:00,25", "01/02/24 10:00:01,750"]),
        ("%b %d %Y %I%p", ["Mar 01 2024 11AM", "Mar 02 2024 12AM"]),
    ],
)
def test_order_format_matches_strptime(pattern, times):
    table = {"episode": [1, 1], "state": ["open", "closed"], "time": times}
    log = read(table, order="time", order_format=pattern, elapsed="seconds", terminal=["closed"])
    begin, end = (datetime.strptime(time, pattern) for time in times)
    assert bm.estimate(log).start_value == (end - begin).total_seconds()


def test_header_that_resembles_zlib_is_text():
    assert (
        bm.estimate(read(io.StringIO("x^2,episode,state,reward\n1,1,a,1\n4,1,b,2\n"))).start_value
        == 3
    )


def read_paths(*paths):
    return bm.Episodes.from_paths(
        {"path": paths, "won": [9, 2, 3, 4][: len(paths)]}, endings={"won": 1}
    )


def read_clock(times, **options):
    return read({"episode": [1, 1], "state": ["a", "b"], "t": times}, order="t", **options)


LOOSE = {"state": ["a", "a"], "next_state": ["a", "b"]}
AMBIGUOUS_INPUTS = {
    "terminated=": lambda: read(create_events("a b " * 20)),
    "row 3, column state: the state is missing": lambda: read(
        io.StringIO("episode,state\n1,1\n1,NA\n1,2\n")
    ),
    "row 2, column state.*spreadsheet": lambda: read(io.StringIO("episode,state\n1,#REF!\n")),
    "row 2, column arm.*total": lambda: read(
        {"arm": ["a", "a", "TOTAL"], "reward": [1, 2, 1.5]}, action="arm", terminated=True
    ),
    "row 0, column path.*total": lambda: read_paths("All", "a > b", "a", "b"),
    "arrow.*separator=": lambda: read_paths("a -> b", "a"),
    "midnight": lambda: read_clock(["23:58", "00:02"]),
    "time zone names": lambda: read_clock(["01:30 CET", "03:30 CEST"], order_format="%H:%M %Z"),
    "weight='count'": lambda: bm.Episodes.from_transitions(
        LOOSE | {"count": [80, 2]}, terminal=["b"]
    ),
    "b has no rows": lambda: bm.Episodes.from_transitions(LOOSE),
    "next state is blank": lambda: bm.Episodes.from_transitions(
        LOOSE | {"next_state": [None, "b"]}, terminal=["b"]
    ),
    "missing='zero'": lambda: read({"episode": [1, 2], "state": ["a", "a"], "reward": [1, None]}),
    "row 0, column y.*missing": lambda: read(
        {"x": ["a"], "y": [None], "z": ["b"]}, sequence=["x", "y", "z"], terminated=False
    ),
    "InterpreterPoolExecutor": lambda: bm.estimate(
        bm.examples.random_walk(), executor=InterpreterPoolExecutor(1)
    ),
}


@pytest.mark.parametrize("message", AMBIGUOUS_INPUTS)
def test_ambiguous_input_names_its_cause(message):
    with pytest.raises(bm.InputError, match=message):
        AMBIGUOUS_INPUTS[message]()


def test_workbook_error_cell_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["episode", "state", "reward", "terminated"])
        sheet.write_row(1, 0, [1, "a", 1])
        sheet.write_formula(1, 3, "=NA()", None, "#N/A")
    with pytest.raises(bm.InputError, match="row 2, column terminated"):
        read(tmp_path / "log.xlsx")


def test_event_files_that_restart_their_keys_are_refused(tmp_path):
    create_events("a won", "a won").write_csv(tmp_path / "1.csv")
    create_events("a lost", "a lost").filter(episode=1).write_csv(tmp_path / "2.csv")
    with pytest.raises(bm.InputError, match="numbered its own"):
        read(tmp_path / "*.csv", terminal=["won", "lost"])


def test_simulator_reach_sees_final_states_and_discount():
    def step(state, _, rng):
        state += 1 if rng.random() < 0.5 else -1
        return state, 0.0, state in (0, 4)

    walk = bm.Simulator(lambda rng: 2, step)
    assert bm.estimate(walk, reach=(0, 4), episodes=100, seed=0).start_value == 1
    stuck = bm.Simulator(
        lambda rng: 0, lambda s, _, rng: (s or 1 + int(rng.random() < 0.5), 0.0, False)
    )
    low, high = bm.estimate(stuck, reach=1, discount=0.9, episodes=500, seed=0).start_interval
    assert low < 0.45 < high < low + 0.1
    with pytest.raises(bm.LimitError):
        bm.estimate(stuck, horizon=10**7)
