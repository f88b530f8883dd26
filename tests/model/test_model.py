import pickle
import random

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import sparse

import bellmark as bm
from bellmark.model.labels.base import ListLabels

P = np.array([[[0.5, 0.5, 0], [0, 0, 1]], [[0.25, 0, 0.75], [1, 0, 0]], [[0, 0, 1], [0, 0, 1]]])
R = np.array([[1.0, 0], [2, -1], [0, 0]])


def outcomes(state, action):
    return [(P[state, action, target], target, R[state, action]) for target in range(3)]


def test_five_constructors_agree_with_a_linear_solve():
    rows = [(s, a, t, p, r) for s in range(2) for a in range(2) for p, t, r in outcomes(s, a)]
    names = ["state", "action", "next_state", "probability", "reward"]
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)
    env.P = {s: {a: [(*o, o[1] == 2) for o in outcomes(s, a)] for a in range(2)} for s in range(3)}
    order = np.array([3, 0, 2, 1])
    models = [
        bm.MDP.from_arrays(P, R, terminal=[2]),
        bm.MDP.from_arrays(P, np.repeat(R[:, :, None], 3, axis=2)),
        bm.MDP.from_table(pl.DataFrame(rows, schema=names, orient="row")),
        bm.MDP.from_pairs(
            sparse.csr_array(P.reshape(6, 3)[order]), R.ravel()[order], *np.divmod(order, 2)
        ),
        bm.MDP.from_function(outcomes, lambda s: [0, 1] if s < 2 else [], start=0),
        bm.MDP.from_gymnasium(env),
    ]
    truth = np.linalg.solve(np.eye(3) - 0.9 * P.mean(axis=1), R.mean(axis=1))
    for mdp in models:
        assert bm.evaluate(mdp, "uniform", discount=0.9).v.to_numpy() == pytest.approx(truth)


def test_derived_quantities_keep_each_outcomes_reward():
    cliff = bm.MDP.from_gymnasium("CliffWalkingSlippery-v1")
    assert sorted(r for _, target, r, _ in cliff.outcomes(36, 0) if target == 36) == [-100, -1]
    assert cliff.probability(36, 0, 36) == pytest.approx(2 / 3)
    assert cliff.reward(36, 0) == pytest.approx(-34)
    assert cliff.reward(36, 0, 36) == pytest.approx(-50.5)
    assert bm.examples.recycling_robot().expected_reward("greedy")["low"] == pytest.approx(0)


@pytest.mark.parametrize("name", ["model.csv", "model.tsv", "model.csv.gz", "model.parquet"])
def test_a_model_of_tuples_reads_back(tmp_path, name):
    mdp = bm.examples.blackjack(sab=True)
    mdp.save(tmp_path / name)
    again = bm.solve(bm.MDP.from_table(tmp_path / name))
    assert again.v.to_numpy() == pytest.approx(bm.solve(mdp).v.to_numpy())
    assert bm.evaluate(mdp, again.policy).start_value == pytest.approx(-0.043113, abs=1e-6)


def test_changing_the_input_afterwards_changes_nothing():
    rows = sparse.csr_array(P.reshape(6, 3))
    rewards = R.flatten()
    (state, action) = np.divmod(np.arange(6), 2)
    mdp = bm.MDP.from_pairs(rows, rewards, state, action)
    before = bm.solve(mdp, discount=0.9).v.to_numpy()
    rows.indices[:], rows.data[:], rewards[:], state[:] = 10**9, np.nan, 5, -7
    assert (bm.solve(pickle.loads(pickle.dumps(mdp)), discount=0.9).v.to_numpy() == before).all()
    with pytest.raises(AttributeError):
        mdp.time_limit = 3
    with pytest.raises(bm.InputError, match="non-finite probability"):
        bm.MDP.from_pairs(rows, R.flatten(), *np.divmod(np.arange(6), 2))


def test_returns():
    assert bm.returns([2], discount=0.9, then=7) == pytest.approx([65, 70])
    assert bm.returns([-1, 2, 6, 3, 2], discount=0.5) == pytest.approx([2, 6, 8, 4, 2, 0])
    with pytest.raises(bm.UndefinedValueError):
        bm.returns([], then=[1, -1])


def test_gymnasium_tables_and_what_they_cannot_say():
    assert bm.solve(bm.MDP.from_gymnasium("CliffWalking-v1")).start_value == pytest.approx(-13)
    taxi = bm.solve(bm.MDP.from_gymnasium("Taxi-v4"))
    assert taxi.start_value == pytest.approx(7.93)
    assert "time limit of 200" in taxi.notes[0]
    with pytest.raises(bm.InputError, match="fickle_passenger"):
        bm.MDP.from_gymnasium("Taxi-v4", fickle_passenger=True)
    with pytest.raises(bm.InputError, match="no transition table"):
        bm.MDP.from_gymnasium("Blackjack-v1")
    with pytest.raises(bm.InputError, match="TransformReward"):
        bm.MDP.from_gymnasium(gym.wrappers.TransformReward(gym.make("Taxi-v4"), abs))


@pytest.mark.parametrize("name", [name for name in bm.examples.__all__ if name != "grid"])
def test_every_example_is_an_environment_and_its_policies_fit(name):
    mdp = getattr(bm.examples, name)()
    check_env(mdp.to_gymnasium(), skip_render_check=True)
    best = bm.solve(mdp, discount=0.9).start_value
    assert mdp.policies
    assert all(
        bm.evaluate(mdp, policy, discount=0.9).start_value <= best + 1e-5 for policy in mdp.policies
    )


def test_every_form_of_a_policy_gives_one_value(tmp_path):
    mdp = bm.MDP.from_arrays(P, R, terminal=[2], start=0)
    (tmp_path / "policy.csv").write_text("State;Action;Probability\n0;0;100%\n1;1;1\n")
    forms = [
        {0: 0, 1: 1},
        {0: {0: 1}, 1: {1: 1.0}},
        lambda s: s,
        [0, 1, 0],
        np.eye(3, 2),
        tmp_path / "policy.csv",
    ]
    for policy in forms:
        assert bm.evaluate(mdp, policy, discount=0.5).start_value == pytest.approx(1.2)
    for policy, cause in (
        ({0: 0}, "no action for state 1"),
        ({0: 0, 1: 5}, "action 5"),
        ({0: {0: 0.5}, 1: 1}, "sum to 0.5"),
    ):
        with pytest.raises(bm.InputError, match=cause):
            bm.evaluate(mdp, policy)


@pytest.mark.parametrize("draw", [random.random, np.random.default_rng(0).random])
def test_a_function_that_draws_is_never_frozen(draw):
    mdp = bm.MDP.from_arrays(P, R, terminal=[2], start=0)
    with pytest.raises(bm.InputError, match="draws random"):
        bm.evaluate(mdp, lambda s: int(draw() < 1e-9))
    found = bm.estimate(mdp, lambda s: int(draw() < 0.5), episodes=3000)
    assert found.start_value == pytest.approx(
        bm.evaluate(mdp, "uniform").start_value, abs=6 * found.start_stderr
    )


def test_a_policy_may_leave_out_only_what_it_never_reaches(lake):
    best = dict(bm.solve(lake).policy)
    for hole in (5, 7, 11, 12, 15):
        del best[hole]
    worth = bm.evaluate(lake, best)
    assert worth.start_value == pytest.approx(14 / 17)
    assert "leaves out 5 states" in worth.notes[-1]
    del best[14]
    with pytest.raises(bm.InputError, match="no action for state 14"):
        bm.evaluate(lake, best)


def test_a_next_state_in_the_wrong_case_is_not_taken_for_terminal(tmp_path):
    (tmp_path / "m.csv").write_text(
        "state,action,next_state,probability,reward\ndock,go,Dock,1,1\n"
    )
    with pytest.raises(bm.InputError, match="row 2, column next_state"):
        bm.MDP.from_table(tmp_path / "m.csv")


def test_a_pandas_series_is_read_by_its_index():
    mdp = bm.MDP.from_arrays(P, R, terminal=[2], start=pd.Series({1: 0.0, 0: 1.0}))
    assert bm.evaluate(mdp, pd.Series({1: 1, 0: 0}), discount=0.5).start_value == pytest.approx(1.2)


@pytest.mark.parametrize("spell", [int, str, "s{}".format, "{:03}".format])
def test_many_labels_match_as_they_do_one_by_one(spell):
    rng = np.random.default_rng(0)
    cells = [(a, b) for a in range(90) for b in range(90)]
    mine = ListLabels("state", [cells[i] for i in rng.permutation(len(cells))[:7000]])
    theirs = ListLabels("state", [(spell(a), str(b)) for a, b in cells])
    for these, those in ((mine, theirs), (theirs, mine)):
        assert these.positions_of(those).tolist() == [these.match(label) for label in those]


def test_a_models_environment_offers_only_each_states_own_actions():
    robot = bm.examples.recycling_robot()
    assert [robot.actions_in(state) for state in ("high", "low")] == [
        ["search", "wait"],
        ["search", "wait", "recharge"],
    ]
    env = robot.to_gymnasium()
    found = bm.estimate(env, "uniform", discount=0.5, episodes=300, seed=0)
    exact = bm.evaluate(robot, "uniform", discount=0.5)
    assert found.start_value == pytest.approx(exact.start_value, abs=4 * found.start_stderr)
    assert found.q_visits[0, 2] == 0
    with pytest.raises(bm.InputError, match="takes action 2 in state 0"):
        bm.estimate(env, [2, 2], discount=0.5)


def test_large_action_numbers_cost_nothing():
    mdp = bm.MDP.from_pairs([[1.0], [1.0]], [1, 2], [0, 0], [7, 400_000_000])
    best = bm.solve(mdp, discount=0.5)
    assert best.to_frame().rows() == [(0, 4, 400_000_000)]
    assert bm.evaluate(mdp, best.policy.to_numpy(), discount=0.5).v[0] == 4


def test_labels_match_across_spellings_of_numbers_and_accents():
    texts = ListLabels("state", ["0.0", "1.5", "use\u0301", "01"])
    assert [texts.match(label) for label in (0.0, 1.5, "us\xe9", 1)] == [0, 1, 2, -1]
