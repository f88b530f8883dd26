"""A compiled function gives the model that the plain one does, and so does the economists' form."""

import ast
from collections import namedtuple

import numpy as np
import polars as pl
import pytest
import user_code
from numba import njit

import bellmark as bm
from bellmark.model.builders import compiled

Stock = namedtuple("Stock", ["held", "is_open", "price"])


@njit()
def shop(state, order):
    held = min(state.held + order, 4)
    return [
        (0.25, Stock(held, not state.is_open, state.price), -1.0 * order, False),
        (0.25, Stock(held, not state.is_open, state.price), 3.0, False),
        (0.0, Stock(-5, True, 0.0), 0.0, False),
        (0.4, Stock(max(held - 1, 0), True, 0.5), state.price, False),
        (0.1, Stock(9, False, 1.5), 0.0, True),
    ]


@njit()
def queue(state, speed):
    waiting, phase = state
    for arrivals in range(6):
        after = min(max(waiting + arrivals // 2 - speed, 0), 9), (phase + 1) % 3
        yield 1 / 6, after, -1.0 * waiting - speed**2 + arrivals % 2, waiting == 9 and arrivals == 0


def speeds(state):
    return [] if state == (5, 1) else range(min(state[0], 2), -1, -1)


GRID = bm.Grid(waiting=10, phase=3)


@pytest.mark.parametrize(
    ("function", "actions", "options"),
    [
        (shop, [0, 2, 1], {"start": Stock(0, True, 1.5)}),
        (queue, range(3), {"states": GRID}),
        (queue, speeds, {"states": GRID, "start": (0, 0)}),
        (queue, speeds, {"start": (0, 0)}),
    ],
)
def test_a_compiled_function_gives_the_same_model(function, actions, options):
    fast, plain = (
        bm.MDP.from_function(f, actions, **options) for f in (function, function.py_func)
    )
    assert (list(fast.states), fast.terminal) == (list(plain.states), plain.terminal)
    assert fast.to_frame().equals(plain.to_frame())


def test_a_long_chain_is_explored_past_its_first_tables():
    walk = njit()(lambda state, action: [(1.0, min(state + 1, 50_000), 1.0)])
    assert len(bm.MDP.from_function(walk, [0], start=0).states) == 50_001
    with pytest.raises(bm.LimitError, match="max_states"):
        bm.MDP.from_function(walk, [0], start=0, max_states=5000)


def test_merged_rows_keep_values_simulation_and_variance(monkeypatch):
    options = {"states": GRID, "start": (0, 0)}
    whole = bm.MDP.from_function(queue, speeds, **options)
    monkeypatch.setattr(compiled, "KEPT_OUTCOMES", 0)
    merged = bm.MDP.from_function(queue, speeds, **options)
    assert merged.summary()["transitions"] < 0.7 * whole.summary()["transitions"]
    assert merged.to_frame().equals(whole.to_frame())
    with pytest.raises(bm.InputError, match="nothing to weigh"):
        bm.estimate(merged, "uniform", reward={"reward": 2}, discount=0.5)
    one, other = (bm.analyze(mdp, "uniform", discount=0.8) for mdp in (whole, merged))
    assert other.variance.to_numpy() == pytest.approx(one.variance.to_numpy())
    found = bm.estimate(merged, "uniform", discount=0.8, episodes=20_000, seed=0)
    exact = bm.evaluate(whole, "uniform", discount=0.8).start_value
    assert found.start_value == pytest.approx(exact, abs=4 * found.start_stderr)
    assert found.start_stderr**2 * 20_000 == pytest.approx(one.start_variance, rel=0.06)
    best = bm.solve(whole, discount=0.8).start_value
    assert bm.learn(merged, discount=0.8, seed=0).start_value == pytest.approx(best, abs=0.1)


@njit()
def faulty(state, action):
    (level,) = state
    if level == 3 and action == 2:
        raise ValueError("no stock")
    yield 0.9 if level == 4 and action == 3 else 1.0, (level + (action == 1),), 0.0


@pytest.mark.parametrize("kept", [0, 10**6])
@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (1, r"\(5\), action 1 .*outside the grid"),
        (2, r"\(3\), action 2.*no stock"),
        (3, r"\(4\), action 3 sum to 0.9"),
    ],
)
def test_a_fault_names_its_state_and_action(monkeypatch, kept, action, cause):
    monkeypatch.setattr(compiled, "KEPT_OUTCOMES", kept)
    with pytest.raises(bm.BellmarkError, match=cause):
        bm.MDP.from_function(faulty, [0, action], states=bm.Grid(level=6))


def test_the_published_orders_for_perishable_stock(data):
    grid = bm.Grid(transit=11, new=11, middle=11, old=11)
    mdp = bm.MDP.from_function(user_code.perishable_3, range(11), states=grid)
    policy = bm.solve(mdp, discount=0.99).policy
    published = pl.read_csv(data / "perishable_3_policy.csv")
    assert dict(policy) == {
        ast.literal_eval(state): order for state, order in published.iter_rows()
    }


def test_choices_match_the_product_written_out():
    utility, chain = user_code.household(30, 4)
    chances = np.einsum("ab,zy->zaby", np.eye(30), chain).reshape(4, 30, 120)
    rewards = utility.reshape(120, 30)
    product = bm.MDP.from_arrays(np.tile(chances, (30, 1, 1)), rewards, available=rewards > -np.inf)
    one, other = (
        bm.solve(mdp, discount=0.96) for mdp in (bm.MDP.from_choices(utility, chain), product)
    )
    assert one.v.to_numpy() == pytest.approx(other.v.to_numpy())
    assert one.policy[7, 2] == other.policy[7 * 4 + 2]
    with pytest.raises(bm.InputError, match=r"in Q.*sum to"):
        bm.MDP.from_choices(utility, chain / 2)
