"""Each column of a model's table takes effect or is an error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bellmark as bm

LOOP = pl.DataFrame({"state": ["a"], "next_state": ["a"], "probability": [1.0], "reward": [2.0]})


@pytest.mark.parametrize("column", ["duration", "Duration", "rate"])
def test_time_column_is_an_error_unless_it_is_a_reward(column):
    table = LOOP.with_columns(pl.lit(5).alias(column))
    with pytest.raises(bm.InputError, match=f"column '{column}'"):
        bm.MDP.from_table(table)
    model = bm.MDP.from_table(table, reward=["reward", column])
    assert [model.reward("a", 0, reward=name) for name in ("reward", column)] == [2, 5]
    assert bm.MDP.from_table(model.to_frame()).rewards == ("reward", column)


@pytest.mark.parametrize("step_count", [1, 97, 100])
@pytest.mark.parametrize("rescale", [False, True])
def test_step_column_gives_the_horizon(step_count, rescale):
    table = LOOP.join(pl.DataFrame({"step": range(step_count)}), how="cross")
    model = bm.MDP.from_table(table, rescale=rescale)
    assert (model.horizon, bm.evaluate(model).v["a"]) == (step_count, pytest.approx(2 * step_count))


def test_incomplete_steps_are_not_read_as_percentages():
    table = LOOP.join(pl.DataFrame({"step": np.delete(np.arange(101), 7)}), how="cross")
    with pytest.raises(bm.InputError, match="steps must count"):
        bm.MDP.from_table(table, rescale=True)


def test_step_column_that_gives_no_model_is_noted():
    model = bm.MDP.from_table(LOOP.with_columns(step=4))
    assert model.horizon is None
    assert "column step is not used" in model.notes[0]


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_ordered_categories_give_the_state_order(library):
    grades = ["mild", "grave", "dead"]
    table = pl.DataFrame(
        {"state": ["grave", "mild"], "next_state": ["dead", "grave"], "probability": 1, "reward": 1}
    ).cast(dict.fromkeys(["state", "next_state"], pl.Enum(grades)))
    if library == "pandas":
        dtype = pd.CategoricalDtype(grades, ordered=True)
        table = pd.DataFrame(table.to_dict(as_series=False))
        table = table.astype({"state": dtype, "next_state": dtype})
    model = bm.MDP.from_table(table)
    assert list(model.states) == grades
    assert bm.evaluate(model).v.to_numpy() == pytest.approx([2, 1, 0])
    assert list(bm.estimate(bm.Episodes.from_transitions(table, terminal=["dead"])).v) == grades[:2]


@pytest.mark.parametrize("labels", [["x", "y", "z"], [10, 5, 7]])
def test_square_table_keeps_its_index(labels):
    matrix = pd.DataFrame([[0.25, 0.75], [0.5, 0.5]], labels[:2], labels[1:])
    model = bm.MDP.from_table(matrix)
    assert [model.probability(state, 0, labels[2]) for state in labels[:2]] == [0.75, 0.5]


@pytest.mark.parametrize(
    "matrix",
    [
        pd.DataFrame([[0.75, 0.25], [0.5, 0.5]], [1, 2], [2.0, 1.0]),
        pd.DataFrame([[0.5, 0.5, 0], [0.25, 0.75, 0]], [2, 1], [1, 2, "end"]),
        pd.DataFrame([[1, 0.25, 0.75], [2, 0.5, 0.5]], [2, 1], ["from", 1, 2]),
    ],
)
def test_square_table_with_integer_states(matrix):
    model = bm.MDP.from_table(matrix)
    assert [model.probability(state, 0, 2) for state in (1, 2)] == [0.75, 0.5]
