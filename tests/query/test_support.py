"""Every argument takes effect or raises, as the support table says."""

import inspect
import re
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import unstored_models

import bellmark as bm
from bellmark.exact.solvers.textbook import SOLVERS
from bellmark.query import support

PROBABILITIES = np.array(
    [[[0.5, 0.3, 0.2], [0.1, 0.4, 0.5]], [[0.3, 0.3, 0.4], [0.2, 0.2, 0.6]], [[0, 0, 1], [0, 0, 1]]]
)
REWARDS = np.array([[1.0, 2.0], [3.0, 1.0], [0.0, 0.0]])
MODEL = bm.MDP.from_arrays(PROBABILITIES, REWARDS, start=0, terminal=[2])

# Written independently of the table, so that a new rule cannot remove a supported combination.
# Each word is a set of options that is supported together with those of the key.
SETTINGS = "minimize reward tol record executor checkpoint method=value_iteration"
SOLVER_METHODS = " ".join(
    f"method={name}"
    for name in (
        "gauss_seidel",
        "policy_iteration",
        "modified_policy_iteration",
        "linear_programming",
    )
)
GOALS = "reach reach+avoid reach+minimize"
SIMULATION = "discount episodes max_steps seed confidence executor method=BatchTD() method=TD(...)"
EXPERIMENTS = "precision precision+episodes runs+truth snapshots snapshots+precision"
MONTE_CARLO = "method=MonteCarlo() method=MonteCarlo(...)"
SUPPORTED = {
    ("solve evaluate", "stored model", ""): (
        f"{SETTINGS} {SOLVER_METHODS} {GOALS} until until+avoid until+reward until+minimize"
    ),
    ("solve evaluate", "stored model", "discount"): (
        f"{SETTINGS} {SOLVER_METHODS} {GOALS} initial initial+reach"
    ),
    ("solve evaluate", "stored model", "horizon"): (
        f"{SETTINGS} {GOALS} discount terminal_reward discount+initial discount+reach"
    ),
    ("solve evaluate", "stored model", "average"): f"{SETTINGS} {SOLVER_METHODS}",
    ("solve evaluate", "implicit model", "discount"): f"{SETTINGS} initial",
    ("solve evaluate", "implicit model", "horizon"): f"{SETTINGS} discount terminal_reward",
    ("solve evaluate", "implicit model", "average"): SETTINGS,
    ("solve", "stored model", "start+subject_to"): (
        f"{SETTINGS} {SOLVER_METHODS} discount discount+initial horizon horizon+terminal_reward "
        "average"
    ),
    ("solve", "stored model,implicit model", "temperature"): (
        "discount discount+initial discount+tol discount+record discount+minimize horizon "
        "horizon+terminal_reward horizon+method=value_iteration"
    ),
    ("analyze", "stored model", ""): "reward discount horizon",
    ("analyze", "implicit model", "horizon"): "reward discount",
    ("estimate", "stored model,implicit model", "policy"): (
        f"{SIMULATION} {EXPERIMENTS} {MONTE_CARLO} reward discount+runs"
    ),
    ("estimate", "stored model,implicit model", "horizon"): (
        f"{EXPERIMENTS} {MONTE_CARLO} terminal_reward discount max_steps runs"
    ),
    ("estimate", "stored model", "reach"): f"{SIMULATION} {EXPERIMENTS} horizon runs",
    ("estimate", "simulator,environment", "policy"): (
        f"{SIMULATION} {EXPERIMENTS} {MONTE_CARLO} reach horizon reach+horizon "
        "reach+method=TD(...) horizon+method=MonteCarlo() horizon+method=BatchTD()"
    ),
    ("estimate", "environment", "policy"): "runs",
    ("estimate", "log", ""): (
        f"{MONTE_CARLO} method=TD(...) method=BatchTD() reward discount seed executor snapshots "
        "reach horizon by memory reach+horizon+by+memory snapshots+reach horizon+method=BatchTD()"
    ),
    ("estimate", "log", "policy"): (
        "reward discount reach by seed method=BatchTD() method=ImportanceSampling(...) "
        "method=DoublyRobust(...)"
    ),
    ("estimate", "log", "target"): "reward discount reach by method=ImportanceSampling(...)",
}


def step_simulator(state, action, rng):
    next_state = int(rng.choice(3, p=PROBABILITIES[state, action]))
    return next_state, REWARDS[state, action], next_state == 2


@pytest.mark.parametrize("key", SUPPORTED, ids=str)
def test_table_accepts_pinned_combinations(key):
    functions, source_kinds, shared = key
    for function in functions.split():
        for source_kind in source_kinds.split(","):
            for options in SUPPORTED[key].split():
                features = frozenset({function, source_kind, *f"{shared}+{options}".split("+")})
                errors = [rule.reason for rule in support.find_rules(features) if rule.is_error]
                assert not errors, features


def test_rules_name_only_parameters_of_their_functions():
    other_features = {*support.SOURCE_KINDS, "start"}
    for rule in support.RULES:
        functions, *groups = rule.when
        parameters = {
            p for name in functions for p in inspect.signature(getattr(bm, name)).parameters
        }
        for feature in {*rule.unless}.union(*groups) - other_features:
            assert feature.partition("=")[0] in parameters, rule


def test_solver_names_match_solvers():
    assert set(support.SOLVER_NAMES) == set(SOLVERS)


def test_manual_page_matches_table():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_support.py"))
    expected = generator["render_page"]()
    assert generator["PAGE"].read_text() == expected, "run: python docs/generate_support.py"


@pytest.mark.parametrize("function", [bm.solve, bm.evaluate, bm.analyze, bm.estimate])
def test_every_parameter_rejects_wrong_type(function):
    """This fails for a parameter that is accepted and then never read."""
    arguments = {} if function is bm.solve else {"policy": "uniform"}
    for name in list(inspect.signature(function).parameters)[1:]:
        with pytest.raises(bm.InputError):
            function(MODEL, **arguments | {name: object()})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimize": "no"}, "minimize must be True or False, not 'no'"),
        ({"average": 1.5}, "average must be True or False, not 1.5"),
        ({"record": "yes"}, "record must be True or False, not 'yes'"),
        ({"record": None}, "record must be True or False, not None"),
        ({"discount": None}, "discount must be a number from 0 to 1, not None"),
        ({"discount": True}, "discount must be a number from 0 to 1, not True"),
        ({"horizon": 2.5}, "horizon must be"),
        ({"subject_to": {}}, "subject_to must be a mapping"),
        ({"subject_to": {"reward": "5"}}, "subject_to['reward'] must be a finite number"),
        ({"checkpoint": ""}, "checkpoint must name a file"),
        ({"initial": "junk", "discount": 0.9}, "initial must be an earlier Solution"),
        (
            {"initial": "junk", "discount": 0.9, "subject_to": {"reward": 5}},
            "initial must be an earlier Solution",
        ),
    ],
)
def test_solve_rejects_wrong_types(options, message):
    with pytest.raises(bm.InputError, match=re.escape(message)):
        bm.solve(MODEL, **options)


def test_solve_accepts_numpy_scalars():
    expected = bm.solve(MODEL, discount=0.5, horizon=2, minimize=True)
    actual = bm.solve(
        MODEL, discount=np.float32(0.5), horizon=np.int8(2), minimize=np.True_, average=np.False_
    )
    assert actual.criterion == expected.criterion
    assert actual.criterion.minimize is True
    assert actual.start_value == expected.start_value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": "junk", "runs": 2}, "truth must give a number for each state"),
        ({"truth": {0: 1.0}}, "estimate(truth={0: 1.0}) gives the exact values"),
        ({"method": dict}, "method must be such as"),
        ({"by": []}, "by must be a column name"),
        ({"target": ""}, "target must be a column name"),
        ({"precision": 1, "method": bm.TD(n=3)}, "estimate(precision=1, method=TD(n=3)) requires"),
        ({"memory": 2}, "estimate(memory=2) requires a log as its source"),
    ],
)
def test_estimate_error_names_parameters_and_values(options, message):
    with pytest.raises(bm.InputError, match=re.escape(message)):
        bm.estimate(MODEL, "uniform", **options)


@pytest.mark.parametrize("criterion", [{}, {"average": True}, {"horizon": 3}])
def test_initial_requires_discount(criterion):
    with pytest.raises(bm.InputError, match=r"initial=<Solution>\) requires a discount below 1"):
        bm.solve(MODEL, initial=bm.solve(MODEL), **criterion)


def test_initial_with_discounted_horizon_adds_note():
    expected = bm.solve(MODEL, discount=0.9, horizon=3)
    actual = bm.solve(MODEL, discount=0.9, horizon=3, initial=expected)
    assert (actual.start_value, expected.notes) == (expected.start_value, ())
    assert "did not use initial=" in actual.notes[0]


@pytest.mark.parametrize("operator", [{}, {"subject_to": {"reward": 4}}, {"temperature": 1}])
def test_checkpoint_on_stored_model_adds_one_note(operator, tmp_path):
    solution = bm.solve(MODEL, discount=0.9, checkpoint=tmp_path / "progress.npz", **operator)
    assert sum("no checkpoint" in note for note in solution.notes) == 1
    assert not list(tmp_path.iterdir())


def test_error_names_origin_of_implied_horizon():
    by_step = bm.MDP.from_arrays([PROBABILITIES] * 4, [REWARDS] * 4, by_step=True)
    with pytest.raises(bm.InputError, match="The model changes by step, which sets horizon=4"):
        bm.solve(by_step, average=True)
    with pytest.raises(bm.InputError, match="The policy changes by step, which sets horizon=3"):
        bm.evaluate(MODEL, bm.solve(MODEL, horizon=3).policy, average=True)


def test_step_policy_sets_horizon_of_estimate(tmp_path):
    options = {"terminal_reward": {1: 50.0}}
    solution = bm.solve(MODEL, horizon=2, **options)
    solution.policy.save(path := tmp_path / "policy.csv")
    for policy in (solution, solution.policy, path):
        estimate = bm.estimate(MODEL, policy, seed=0, **options)
        assert abs(estimate.start_value - solution.start_value) < 4 * estimate.start_stderr
        with pytest.raises(bm.InputError, match=r"use MonteCarlo\(\)\. The policy changes"):
            bm.estimate(MODEL, policy, method=bm.TD())


def test_implicit_model_error_names_option_and_remedy():
    with pytest.raises(bm.InputError) as raised:
        bm.solve(unstored_models.shop(), reach=[(0, 1)])
    assert str(raised.value) == (
        "solve(reach=[(0, 1)]) requires stored transitions, but the model has store=False; "
        "build it with store=True"
    )


def test_implicit_model_is_rejected_only_by_table():
    """No pair of options gets as far as reading transitions that are not stored."""
    model = unstored_models.shop().with_start((0, 0))
    options = {
        "discount": 0.5,
        "horizon": 2,
        "average": True,
        "reach": [(0, 1)],
        "until": [(0, 1)],
        "subject_to": {"reward": 1},
        "method": "policy_iteration",
        "record": True,
        "runs": 2,
        "snapshots": 2,
    }
    calls = {
        bm.solve: {},
        bm.evaluate: {"policy": "uniform"},
        bm.analyze: {"policy": "uniform"},
        bm.estimate: {"policy": "uniform", "episodes": 2, "max_steps": 5, "seed": 0},
    }
    for function, arguments in calls.items():
        parameters = inspect.signature(function).parameters.keys() & options.keys()
        parameters -= {"method"} if function is bm.estimate else set()
        for names in (c for size in range(3) for c in combinations(sorted(parameters), size)):
            try:
                function(model, **arguments, **{name: options[name] for name in names})
            except bm.InputError as error:
                assert str(error).startswith(f"{function.__name__}("), (names, error)


@pytest.mark.parametrize("criterion", [{}, {"discount": 0.5}, {"horizon": 2}])
def test_start_in_goal_has_value_one_on_every_source(criterion):
    options = {"reach": [0], **criterion}
    assert bm.solve(MODEL, minimize=True, **options).start_value == 1
    assert bm.evaluate(MODEL, "uniform", **options).start_value == 1
    simulator = bm.Simulator(lambda rng: 0, step_simulator, [0, 1])
    for source in (MODEL, simulator, MODEL.to_gymnasium()):
        assert bm.estimate(source, "uniform", episodes=50, seed=0, **options).start_value == 1
    log = bm.simulate(MODEL, "uniform", episodes=50, seed=0)
    assert bm.estimate(log, **options).start_value == 1


def test_estimate_accepts_one_column_or_several_for_by():
    frame = bm.simulate(MODEL, "uniform", episodes=50, seed=0).to_frame()
    log = bm.Episodes.from_table(frame.with_columns(group=pl.col("episode") % 2))
    for by in ("group", ["group"], ("group",)):
        assert set(bm.estimate(log, by=by).segments) == {0, 1}
