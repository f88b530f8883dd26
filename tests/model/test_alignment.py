"""Labelled arguments give the values that NumPy computes from the same numbers in model order."""

import io
import itertools
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bellmark as bm

RNG = np.random.default_rng(28)
P = RNG.dirichlet(np.ones(4), (4, 2))
R = RNG.normal(size=(4, 2))
ACTIONS = ["wait", "treat"]
ORDER = [2, 0, 3, 1]
STATES = {
    "strings": ["well", "sick", "ill", "dead"],
    "permuted": [3, 1, 0, 2],
    "tuples": [(0, 1), (1, 0), (1, 1), (0, 0)],
}
GOAL = np.array([False, False, True, False])


def evaluate_chain(transitions, rewards):
    return np.linalg.solve(np.eye(len(rewards)) - 0.9 * transitions, rewards)


def solve_by_enumeration(rewards, available=None):
    rows = np.arange(4)
    policies = (
        policy
        for policy in itertools.product(range(2), repeat=4)
        if available is None or available[rows, policy].all()
    )
    return np.max([evaluate_chain(P[rows, p], rewards[rows, p]) for p in policies], axis=0)


def assert_values(solution, states, expected):
    assert [solution.v[state] for state in states] == pytest.approx(expected, abs=1e-5)


@pytest.fixture(params=STATES)
def states(request):
    return STATES[request.param]


def get_names(states):
    return ("x", "y") if isinstance(states[0], tuple) else ()


def build_model(states, rewards=R, **options):
    return bm.MDP.from_arrays(
        P, rewards, states=states, actions=ACTIONS, state_names=get_names(states), **options
    )


def create_index(states):
    """For tuples, the levels are in the opposite order to the model's components."""
    if get_names(states):
        return pd.MultiIndex.from_tuples(states, names=["x", "y"]).swaplevel()
    return pd.Index(states)


def create_series(states, values):
    return pd.Series(values, create_index(states)).iloc[ORDER]


def create_frame(states, values):
    return pd.DataFrame(values, create_index(states), ACTIONS).iloc[ORDER, ::-1]


def build_reordered_model(states, rewards):
    """The states, the actions and the components of tuples are each in another order."""
    labels = [states[index][::-1] if get_names(states) else states[index] for index in ORDER]
    return bm.MDP.from_arrays(
        P[ORDER][:, ::-1][..., ORDER],
        rewards[ORDER, ::-1],
        states=labels,
        actions=ACTIONS[::-1],
        state_names=get_names(states)[::-1],
    )


def create_pair_table(states, values):
    return bm.solve(build_reordered_model(states, values), discount=0).q


def create_state_table(states, values):
    return bm.solve(build_reordered_model(states, np.c_[values, values]), discount=0).v


def stack_frame(states, values):
    return create_frame(states, values).rename_axis(columns="action").stack()


PAIR_FORMS = {
    "frame": create_frame,
    "transposed_frame": lambda s, x: create_frame(s, x).rename_axis(columns="action").T,
    "stacked_series": lambda s, x: create_frame(s, x).stack(),
    "action_level_first": lambda s, x: stack_frame(s, x).swaplevel(0, -1),
    "list_of_series": lambda s, x: [pd.Series(row, ACTIONS).iloc[::-1] for row in x],
    "pair_mapping": lambda s, x: {(s[i], ACTIONS[j]): x[i, j] for i in ORDER for j in (1, 0)},
    "pair_table": create_pair_table,
    "long_polars": lambda s, x: create_pair_table(s, x).to_frame(),
    "long_pandas": lambda s, x: create_pair_table(s, x).to_frame().to_pandas(),
    "wide_polars": lambda s, x: create_pair_table(s, x).to_frame().pivot("action", values="value"),
}
STATE_FORMS = {
    "series": create_series,
    "one_column": lambda s, x: create_series(s, x).to_frame(),
    "mapping": lambda s, x: {s[index]: x[index] for index in ORDER},
    "state_table": create_state_table,
    "polars_frame": lambda s, x: create_state_table(s, x).to_frame(),
    "polars_series": lambda s, x: pl.Series(x),
}


@pytest.mark.parametrize("form", PAIR_FORMS)
def test_pair_arguments_are_aligned_by_label(states, form):
    rewards = PAIR_FORMS[form](states, R)
    state_of, action_of = np.divmod(np.arange(8)[::-1], 2)
    labels = {"states": states, "actions": ACTIONS, "state_names": get_names(states)}
    models = [
        build_model(states, rewards),
        build_model(states, None).with_rewards({"gain": rewards}),
        bm.MDP.from_pairs(P[state_of, action_of], rewards, state_of, action_of, **labels),
    ]
    for model in models:
        assert_values(bm.solve(model, discount=0.9), states, solve_by_enumeration(R))
    available = np.array([[1, 0], [0, 1], [1, 1], [1, 0]])
    model = build_model(states, available=PAIR_FORMS[form](states, available))
    assert_values(bm.solve(model, discount=0.9), states, solve_by_enumeration(R, available))


@pytest.mark.parametrize("form", STATE_FORMS)
def test_state_arguments_are_aligned_by_label(states, form):
    weights = np.array([0.1, 0.2, 0.3, 0.4])
    argument = STATE_FORMS[form](states, weights)
    model = build_model(states, argument, start=argument)
    solution = bm.solve(model, horizon=1, terminal_reward=argument)
    expected = weights + (P @ weights).max(axis=1)
    assert_values(solution, states, expected)
    assert solution.start_value == pytest.approx(weights @ expected)


def test_transition_frame_gives_and_follows_state_labels(states):
    index = create_index(states)
    frame = pd.DataFrame(P[:, 0], index, index).iloc[ORDER, ::-1]
    rewards, expected = create_series(states, R[:, 0]), evaluate_chain(P[:, 0], R[:, 0])
    given = bm.MDP.from_arrays(frame, rewards, states=states, state_names=get_names(states))
    assert_values(bm.evaluate(given, discount=0.9), states, expected)
    inferred = bm.MDP.from_arrays(frame, rewards)
    assert list(inferred.states) == list(frame.index)
    assert_values(bm.evaluate(inferred, discount=0.9), index, expected)
    by_step = bm.MDP.from_arrays([frame, frame.iloc[::-1]], rewards, by_step=True)
    assert_values(bm.evaluate(by_step), index, R[:, 0] + P[:, 0] @ R[:, 0])


def test_crosstab_may_lack_terminal_rows_and_unentered_columns():
    frame = pd.crosstab(pd.Series(list("aaabb")), pd.Series(list("bbccc")), normalize="index")
    for model in bm.MDP.from_arrays(frame, terminal=["c"]), bm.MDP.from_table(frame):
        assert_values(bm.evaluate(model, reach="c", horizon=1), "ab", [1 / 3, 1])
    with pytest.raises(bm.InputError, match="state c, action 0 sum to 0"):
        bm.MDP.from_arrays(frame)


@pytest.mark.parametrize(
    ("names", "expected"),
    [(("before", "state"), 0.7), (("state", "next_state"), 0.7), (("next_state", "state"), 0.2)],
)
def test_axis_names_orient_a_transition_frame(names, expected):
    values = [np.roll([0.1, 0.7, 0.2], shift) for shift in range(3)]  # columns sum to 1 too
    frame = pd.DataFrame(values, *(pd.Index(list("abc"), name=name) for name in names))
    assert bm.MDP.from_arrays(frame).probability("a", 0, "b") == expected


def test_square_frame_with_one_labelled_axis_must_be_in_state_order():
    frame = pl.DataFrame({"b": [0.9, 0.3], "a": [0.1, 0.7]})
    assert bm.MDP.from_arrays(frame).probability("b", 0, "a") == 0.1
    with pytest.raises(bm.InputError, match="label both axes"):
        bm.MDP.from_arrays(frame, states=["a", "b"])
    with pytest.raises(bm.InputError, match="reset_index"):
        bm.MDP.from_table(frame.to_pandas().iloc[::-1])


def test_from_pairs_aligns_rows_and_next_states():
    names = STATES["strings"]
    transitions = pd.DataFrame(P.reshape(8, 4), 10 + np.arange(8), names).iloc[:, ORDER]
    state_of, action_of = np.divmod(np.arange(8), 2)
    columns = [
        pd.Series(values, transitions.index).sample(frac=1, random_state=seed)
        for seed, values in enumerate([R.ravel(), state_of, action_of])
    ]
    model = bm.MDP.from_pairs(transitions, *columns, states=names)
    assert_values(bm.solve(model, discount=0.9), names, solve_by_enumeration(R))
    with pytest.raises(bm.InputError, match="sort_index"):
        bm.MDP.from_pairs(P.reshape(8, 4), columns[0], state_of, action_of)


@pytest.mark.parametrize("labels", [["low", "high"], [0, 1]])
def test_from_choices_aligns_the_shock_matrix(labels):
    shock, rewards = np.array([[0.9, 0.1], [0.4, 0.6]]), RNG.normal(size=(3, 2, 3))
    frame = pd.DataFrame(shock, labels, labels).iloc[:, ::-1]
    tables = [pd.DataFrame(table, labels).iloc[::-1, ::-1] for table in rewards]
    expected = (rewards + shock @ rewards.max(axis=2).T).max(axis=2)
    for argument in rewards, tables:
        actual = bm.solve(bm.MDP.from_choices(argument, frame), horizon=2).v.to_numpy()
        assert actual == pytest.approx(expected.ravel())


def test_from_function_orders_start_levels_by_state_names():
    start = pd.Series([1.0], pd.MultiIndex.from_tuples([(5, 2)], names=["y", "x"]))
    model = bm.MDP.from_function(
        lambda state, _: [(1.0, state, state[0], True)], [0], start=start, state_names=["x", "y"]
    )
    assert (list(model.states), bm.evaluate(model).start_value) == ([(2, 5)], 2)


@pytest.mark.parametrize("labels", [STATES["strings"], [1, 2, 3, 4], [0, 1, 2, 3]])
def test_default_index_is_read_by_position(labels):
    model = build_model(labels, pd.DataFrame(R))
    assert_values(bm.solve(model, discount=0.9), labels, solve_by_enumeration(R))


def test_default_index_is_ambiguous_for_permuted_integer_states():
    labels, series = STATES["permuted"], pd.Series([10.0, 20, 30, 40])
    with pytest.raises(bm.InputError, match=r"rename_axis.*to_numpy"):
        build_model(labels, series)
    assert build_model(labels, series.rename_axis("state")).reward(3, "wait") == 40
    assert build_model(labels, series.to_numpy()).reward(3, "wait") == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rewards": pd.Series(1.0, ["well", "sick", "ill"])}, "state dead.*label is missing"),
        ({"rewards": pd.Series(1.0, [*STATES["strings"], "gone"])}, "no state 'gone'"),
        ({"rewards": pd.Series(1.0, [*STATES["strings"], "ill"])}, "'ill' more than once"),
        ({"rewards": pd.DataFrame(R, STATES["strings"], ["cost", "qaly"])}, "no action 'cost'"),
        ({"start": pd.Series(0.5, ["well", "well"])}, "'well' more than once"),
        ({"available": pd.DataFrame(True, ["well"], ACTIONS)}, "missing at state sick"),
        ({"terminal": [True, False]}, "2 flags for 4 states"),
        ({"terminal": {"dead": 2, "ill": 0}}, "keys or as flags"),
    ],
)
def test_labels_that_do_not_fit_are_named(options, message):
    with pytest.raises(bm.InputError, match=message):
        build_model(STATES["strings"], **options)


def test_multi_index_as_states_names_the_components():
    states = pd.MultiIndex.from_tuples([(1, 0), (0, 1)], names=["x", "y"])
    model = bm.MDP.from_arrays(np.eye(2), pd.Series([3, 5], states.swaplevel()), states=states)
    assert model.reward((1, 0), 0) == 3


def test_terminal_states_need_no_reward_label():
    rewards = pd.Series({"ill": 3.0, "sick": 2.0, "well": 1.0})
    model = build_model(STATES["strings"], rewards, terminal=["dead"])
    assert_values(bm.solve(model, horizon=1), STATES["strings"], [1, 2, 3, 0])


@pytest.mark.parametrize("step_count", [3, 5])
def test_by_step_reward_axes(step_count):
    transitions = np.broadcast_to(np.eye(3)[:, None], (step_count, 3, 3, 3))
    by_pair, by_step = RNG.normal(size=(3, 3)), RNG.normal(size=(step_count, 3))
    by_outcome, by_step_and_pair = RNG.normal(size=(3, 3, 3)), RNG.normal(size=(step_count, 3, 3))
    cases = [
        (by_pair, by_pair[None], step_count * by_pair.max(axis=1)),
        (by_step, by_step[..., None], by_step.sum(axis=0)),
        (by_outcome, by_outcome[None], step_count * np.einsum("sas->sa", by_outcome).max(axis=1)),
        (by_step_and_pair, by_step_and_pair[..., None], by_step_and_pair.max(axis=2).sum(axis=0)),
    ]
    unrewarded = bm.MDP.from_arrays(transitions, by_step=True)
    builders = unrewarded.with_rewards, lambda r: bm.MDP.from_arrays(transitions, r, by_step=True)
    for (plain, explicit, expected), build in itertools.product(cases, builders):
        assert_values(bm.solve(build(explicit)), range(3), expected)
        if step_count == 3:
            with pytest.raises(bm.InputError, match=r"R\[state, action.* or as R\[step, state"):
                build(plain)
        else:
            assert_values(bm.solve(build(plain)), range(3), expected)
    assert_values(bm.solve(unrewarded.with_rewards(np.ones((3, 3)))), range(3), [step_count] * 3)


def test_by_step_reward_frame_is_ordered_by_its_index():
    rewards = pd.DataFrame({"b": [5.0, 7.0], "a": [1.0, 2.0]}, [41, 40])
    model = bm.MDP.from_arrays([np.eye(2)] * 2, rewards, by_step=True, states=["a", "b"])
    assert_values(bm.evaluate(model, discount=0.5), "ab", [2.5, 9.5])


FLAG_FORMS = {
    "list": lambda s: GOAL.tolist(),
    "polars": lambda s: pl.Series(GOAL),
    "series": lambda s: create_series(s, GOAL),
    "nullable_series": lambda s: create_series(s, GOAL).astype("boolean"),
    "frame": lambda s: create_series(s, GOAL).to_frame("is_goal"),
    "mapping": lambda s: {s[index]: bool(GOAL[index]) for index in ORDER},
    "integer_mapping": lambda s: {s[index]: int(GOAL[index]) for index in ORDER},
    "state_table": lambda s: create_state_table(s, GOAL * 1.0),
    "index": lambda s: create_index(s)[GOAL],
    "rows": lambda s: create_state_table(s, GOAL * 1.0).to_frame().filter(value=1).drop("value"),
    "state_set": lambda s: build_reordered_model(s, R).with_sets({"a": GOAL[ORDER]}).sets["a"],
}


@pytest.mark.parametrize("form", FLAG_FORMS)
def test_state_sets_are_aligned_by_label(states, form):
    goal = FLAG_FORMS[form](states)
    expected = np.where(GOAL, 1, (P @ GOAL).max(axis=1))
    assert_values(bm.solve(build_model(states), reach=goal, horizon=1), states, expected)
    assert list(build_model(states).with_sets({"goal": goal}).sets["goal"]) == [states[2]]
    assert build_model(states, terminal=goal).terminal == [states[2]]


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_zeros_and_ones_are_flags_unless_they_are_also_states(container):
    flags = container([0, 0, 1, 0])
    assert build_model(STATES["strings"], terminal=flags).terminal == ["ill"]
    with pytest.raises(bm.InputError, match="flag for each state or as a list of states"):
        build_model(range(4), terminal=flags)
    assert build_model(range(4), terminal=container([1, 0])).terminal == [0, 1]


@pytest.mark.parametrize(
    ("labels", "argument", "expected"),
    [
        ([0, 1], [False, True], [1]),
        ([0, 1], {0, 1}, [0, 1]),
        ([0, 1], [0, 1], None),
        ([0, 1], [True], None),
        ([True, False], [True], [True]),
        ([True, False], [False, True], None),
        ([True, False], np.array([False, True]), [False]),
        (["a", "b"], {"a": 1, "b": -1}, ["a", "b"]),
        (["a", "b"], pd.Series(["b"], [7]), ["b"]),
        ([(0, 1), (1, 0)], [namedtuple("Key", "state_1 state_0")(0, 1)], [(1, 0)]),
    ],
)
def test_sets_of_a_two_state_model(labels, argument, expected):
    model = bm.MDP.from_arrays(np.eye(2), states=labels)
    if expected is None:
        with pytest.raises(bm.InputError, match="flag"):
            model.with_sets({"goal": argument})
    else:
        assert list(model.with_sets({"goal": argument}).sets["goal"]) == expected


def test_logs_and_simulators_honour_labelled_flags():
    flags = pd.Series({2: True, 1: False, 0: False})
    rows = pl.DataFrame({"state": [0, 1], "next_state": [1, 2], "reward": [1, 2]})
    assert bm.estimate(bm.Episodes.from_transitions(rows, terminal=flags)).v[0] == 3
    simulator = bm.Simulator(lambda rng: 0, lambda s, a, rng: (s + a, 0.0, s + a >= 2), [1, 3])
    for action, expected in (1, 1), (3, 0):
        policy = pd.Series({0: action, 1: 1})
        for goal in flags, flags.to_dict():
            estimate = bm.estimate(simulator, policy, reach=goal, episodes=20, seed=0)
            assert estimate.start_value == expected
    with pytest.raises(bm.InputError, match="no order"):
        bm.estimate(simulator, reach=[False, False, True], episodes=20, seed=0)


@pytest.mark.parametrize(
    "form", ["frame", "stacked_series", "action_level_first", "list_of_series", "wide_polars"]
)
def test_stochastic_policies_are_aligned_by_label(states, form):
    policy = RNG.dirichlet([1, 1], 4)
    expected = evaluate_chain(np.einsum("sa,sat->st", policy, P), (policy * R).sum(axis=1))
    solution = bm.evaluate(build_model(states), PAIR_FORMS[form](states, policy), discount=0.9)
    assert_values(solution, states, expected)


def test_deterministic_policies_are_aligned_by_label(states):
    choices = np.arange(4), np.array([1, 0, 0, 0])
    series = create_series(states, [ACTIONS[index] for index in choices[1]])
    for policy in series, series.to_frame("action"):
        solution = bm.evaluate(build_model(states), policy, discount=0.9)
        assert_values(solution, states, evaluate_chain(P[choices], R[choices]))
        assert np.asarray(solution.policy).tolist() == [1, 0, 0, 0]
    with pytest.raises(bm.InputError, match="more than once"):
        bm.evaluate(build_model(states), pd.concat([series, series]), discount=0.9)


def test_policy_with_empty_string_labels_round_trips_through_csv(tmp_path):
    model = bm.MDP.from_arrays(P, R, states=["", "a", "b", "c"], actions=["", "go"])
    solution = bm.solve(model, discount=0.9)
    assert "" in solution.policy.values()
    solution.policy.save(tmp_path / "policy.csv")
    actual = bm.evaluate(model, tmp_path / "policy.csv", discount=0.9)
    assert_values(actual, model.states, solve_by_enumeration(R))


def test_numpy_inputs_import_no_data_frame_library():
    program = """
import sys, numpy as np, bellmark as bm
bm.MDP.from_arrays(np.eye(2), [1, 2], start=[0.5, 0.5], terminal=[1], available=[[1], [1]])
bm.MDP.from_pairs(np.eye(2), [1, 2], [0, 1], [0, 0])
bm.MDP.from_choices(np.ones((2, 2, 2)), np.eye(2))
print([name for name in ("pandas", "polars") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_series_reward_on_a_square_csv():
    model = bm.MDP.from_table(io.StringIO("from,up,down,off\nup,.5,.25,.25\ndown,0,.5,.5\n"))
    rewards = pd.Series({"down": 1.0, "off": 0.0, "up": 3.0})
    assert_values(bm.evaluate(model.with_rewards(rewards)), ["up", "down"], [7, 2])
