"""Logs whose layout, blanks or time columns invite a wrong reading."""

import io

import numpy as np
import polars as pl
import pytest

import bellmark as bm

read = bm.Episodes.from_table


def create_sorted_log(sale_count, **columns):
    table = {"reward": (np.arange(1000) < sale_count) * 1, **columns}
    return read(table, terminated=True)


def create_weighted_log(sale_count):
    table = {"reward": [1, 0], "n": [sale_count, 1000 - sale_count]}
    return read(table, weight="n", terminated=True)


def create_numbered_log(sale_count):
    return create_sorted_log(sale_count, episode=np.arange(1000))


@pytest.mark.parametrize("create", [create_sorted_log, create_weighted_log, create_numbered_log])
def test_independent_logs_with_one_layout_are_not_paired(create):
    low, high = bm.difference(bm.estimate(create(210)), bm.estimate(create(195))).start_interval
    expected = 1.96 * np.sqrt((0.21 * 0.79 + 0.195 * 0.805) / 1000)
    assert (high - low) / 2 == pytest.approx(expected, rel=0.05)


def test_table_read_with_other_endings_is_paired():
    states = ["lead", "won", "lead", "lost"] * 100
    table = {"episode": np.repeat(np.arange(200), 2), "state": states}
    won = bm.estimate(read(table, terminal=["won", "lost"]), reach="won")
    lost = bm.estimate(read(table, terminated=True), reach="lost")
    low, high = bm.difference(won, lost).start_interval
    assert (high - low) / 2 == pytest.approx(1.96 / np.sqrt(200), rel=0.15)


def create_two_row_episodes(*episodes):
    rows = [
        row
        for index, (first, last, reward) in enumerate(episodes * 100)
        for row in ((index, first, 0.0), (index, last, reward))
    ]
    return pl.DataFrame(rows, ["episode", "state", "reward"], orient="row")


def test_blank_rewards_leave_observed_returns_unchanged():
    table = create_two_row_episodes(("a", "pay", 0.0), ("b", "pay", 10.0), ("b", "pay", None))
    assert bm.estimate(read(table, missing="drop")).v["a"] == 0


def test_blank_rewards_leave_transitions_in_two_row_episodes():
    table = create_two_row_episodes(
        *[("lead", "won", x) for x in (None, None, 5.0)], ("lead", "lost", 0.0)
    )
    log = read(table, terminal=["won", "lost"], missing="drop")
    assert bm.estimate(log, reach="won").start_value == pytest.approx(0.75)


def test_fit_keeps_reward_of_terminal_start():
    table = {
        "episode": [1, 1, 2, 3, 3, 4],
        "state": ["a", "won", "won", "a", "lost", "won"],
        "reward": [0, 10, 10, 0, 0, 10],
    }
    model = read(table, terminal=["won", "lost"]).fit()
    assert bm.evaluate(model).start_value == pytest.approx(7.5)


def test_trailing_missing_token_in_wide_table_is_refused():
    text = "m1,m2,m3\nA,A,D\nA,A,NA\nA,NA,NA\n"
    with pytest.raises(bm.InputError, match="could be a state or a missing value"):
        read(io.StringIO(text), sequence=["m1", "m2", "m3"], terminal=["D"])


@pytest.mark.parametrize(
    ("times", "pattern", "unit", "expected"),
    [
        (["2023-22", "2023-09"], "%Y-%W", "weeks", 13),
        (["2023-22", "2023-09"], "%Y-%U", "weeks", 13),
        (["2023-W22", "2023-W09"], "%G-W%V", "weeks", 13),
        ([15022024, 1022024], "%d%m%Y", "days", 14),
        ([1700000000000000101, 1700000000000000001], None, "units", 100),
    ],
)
def test_elapsed_time(times, pattern, unit, expected):
    table = {"episode": [1, 1], "state": ["end", "a"], "time": times}
    log = read(table, order="time", order_format=pattern, elapsed=unit, terminal=["end"])
    assert bm.estimate(log).start_value == expected


def test_second_numeric_order_column_is_refused_with_elapsed():
    table = {"episode": [1, 1], "state": ["a", "end"], "yr": [2023, 2024], "mo": [11, 1]}
    with pytest.raises(bm.InputError, match="could be part of the time"):
        read(table, order=["yr", "mo"], elapsed="units", terminal=["end"])


def test_segment_with_no_step_is_named_in_notes():
    table = {"episode": [1, 1, 2], "state": ["a", "won", "won"], "group": ["x", "x", "z"]}
    result = bm.estimate(read(table, terminal=["won"]), reach="won", by="group")
    assert any("no episode has a step" in note and "z" in note for note in result.notes)
