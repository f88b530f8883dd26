"""Public functions that take no part in the matrices, each beside the reference."""

import io
from dataclasses import replace

import gymnasium as gym
import numpy as np
import polars as pl
import pytest

import bellmark as bm
from conformance import reference, user_functions
from conformance.interfaces import Labelling, assert_close
from conformance.log_forms import sample_log
from conformance.model_forms import SEVERAL_REWARDS, ModelPresenter
from conformance.pairwise import ROUND_COUNT
from conformance.processes import get_process
from conformance.reference import Process, Query

pytestmark = pytest.mark.parametrize("variant", range(min(ROUND_COUNT, 10)))
GAIN = Query({"gain": 1.0}, discount=0.8)


def build_model(process, directory=None):
    labelling = Labelling(process, "strings")
    presenter = ModelPresenter(
        process, labelling, SEVERAL_REWARDS, directory, np.random.default_rng(0)
    )
    return presenter.build_model("arrays"), labelling


def test_model_lookups_match_arrays(variant):
    process = get_process("by_step", variant)
    whole, labelling = build_model(process)
    model = whole.at(2)
    gain = process.rewards["gain"][2]
    for state, action, target in np.argwhere(process.probability[2]):
        labels = labelling.states[state], labelling.actions[action], labelling.states[target]
        assert labels[1] in model.actions_in(labels[0])
        assert model.probability(*labels) == pytest.approx(
            process.probability[2, state, action, target]
        )
        assert model.reward(*labels, reward="gain") == pytest.approx(gain[state, action, target])
        assert labels[2] in [outcome[1] for outcome in model.outcomes(*labels[:2])]
    expected = (process.policy[:, :, None] * process.probability[2] * gain).sum(axis=(1, 2))
    table = model.expected_reward(labelling.to_policy_mapping(process.policy), reward="gain")
    assert_close(labelling.to_array(table), expected, 1e-12)


def test_solution_lookups_match_reference(variant, tmp_path):
    process = get_process("episodic", variant)
    model, labelling = build_model(process)
    solution = bm.solve(model, reward="gain", discount=0.8, horizon=4).at(1)
    later = reference.compute_optimum(process, replace(GAIN, horizon=2))
    q = np.where(
        process.available, reference.build_equations(process, GAIN).compute_q(later), -np.inf
    )
    for state in np.flatnonzero(~process.is_terminal):
        assert solution.best_actions(labelling.states[state]) == [
            labelling.actions[q[state].argmax()]
        ]
    order = model.states.reordered([0])
    assert_close(
        solution.v.in_order_of(order), np.where(process.is_terminal, 0, q.max(axis=1)), 1e-9
    )
    solution.save(tmp_path / "values.csv")
    assert pl.read_csv(tmp_path / "values.csv").head(2).equals(solution.head(2))
    assert model.head(2).equals(model.to_frame().head(2))


def test_from_choices_matches_reference(variant):
    rng = np.random.default_rng(variant)
    reward, shock = rng.normal(size=(2, 2, 2)), rng.dirichlet([1, 1], 2)  # every axis of one length
    probability = np.einsum("ay,zw,x->xzayw", np.eye(2), shock, np.ones(2)).reshape(1, 4, 2, 4)
    flags = np.zeros(4, bool)
    rewards = {"gain": reward.reshape(1, 4, 2, 1) + 0 * probability}
    process = Process(
        probability,
        rewards,
        probability[0] < 0,
        np.ones((4, 2), bool),
        np.eye(4)[1],
        flags,
        flags,
        None,
        flags,
    )
    model = bm.MDP.from_choices(reward, shock, start=(0, 1), state_names=["assets", "income"])
    solution = bm.solve(model, discount=0.8)
    assert solution.to_frame().columns[:2] == ["assets", "income"]
    assert solution.start_value == pytest.approx(reference.compute_optimum(process, GAIN)[1])


def test_grid_model_matches_reference(variant):
    kind = "continuing"
    process, key = get_process(kind, variant), user_functions.CATALOGUE.index((kind, variant))
    model = bm.MDP.from_function(
        lambda s, a: list(user_functions.list_compiled_outcomes.py_func(s, a)),
        user_functions.list_catalogue_actions,
        states=bm.Grid(process=range(key, key + 1), index=4),
    )
    assert_close(
        bm.solve(model, discount=0.8).v.to_numpy(), reference.compute_optimum(process, GAIN), 1e-6
    )


def test_registered_environment_takes_options(variant):
    process = get_process("square", variant)
    name = f"Conformance-v{variant}"
    gym.register(name, user_functions.Environment, disable_env_checker=True)
    model = bm.MDP.from_gymnasium(name, process=process, labelling=Labelling(process, "positions"))
    assert_close(
        bm.solve(model, discount=0.8).v.to_numpy(), reference.compute_optimum(process, GAIN), 1e-6
    )


def test_from_file_passes_options_to_table(variant, tmp_path):
    process = get_process("episodic", variant)
    labelling = Labelling(process, "strings")
    path = ModelPresenter(
        process, labelling, SEVERAL_REWARDS, tmp_path, np.random.default_rng(0)
    ).write_file("csv")
    solution = bm.solve(bm.MDP.from_file(path, reward="cost"), minimize=True)
    expected = reference.compute_optimum(process, Query({"cost": 1.0}, minimize=True))
    assert_close(labelling.to_array(solution.v), expected, 1e-6 * expected)


def test_returns_match_series(variant):
    rewards, cycle = np.random.default_rng(variant).normal(size=(2, 3))
    sequence = np.append(rewards, np.tile(cycle, 100))
    expected = [sequence[t:] @ 0.8 ** np.arange(len(sequence) - t) for t in range(4)]
    assert_close(bm.returns(rewards, 0.8, then=cycle), expected, 1e-12)


def test_thread_count_does_not_change_estimate(variant):
    model, _ = build_model(get_process("episodic", variant))
    frames = []
    for count in (1, 3, None):
        bm.set_threads(count)
        frames.append(
            bm.estimate(model, "uniform", reward="gain", episodes=10**6, seed=0).to_frame()
        )
    assert frames[0].equals(frames[1]) and frames[0].equals(frames[2])


def sample_steps(variant):
    process = get_process("episodic", variant)
    return process, sample_log(process, np.random.default_rng(variant), 6000)


def assert_covers_start(estimate, expected):
    low, high = estimate.start_interval
    assert low <= expected <= high and high - low < 0.25 * abs(expected)


@pytest.mark.parametrize("reader", ["from_table", "from_transitions"])
def test_dropped_rewards_leave_estimate_unbiased(variant, reader, tmp_path):
    """Whether a reward is blank depends on the next state, so dropping rows would be biased."""
    process, steps = sample_steps(variant)
    is_blank = (pl.col("next_state") >= 4) & (pl.col("episode") % 3 > 0)
    table = steps.select(
        "episode",
        "terminated",
        page="state",
        click="action",
        next_page="next_state",
        reward=pl.when(~is_blank).then("gain"),
        count=pl.lit(7),
        duration="time",
    )
    options = {
        "state": "page",
        "action": "click",
        "next_state": "next_page",
        "terminated": "terminated",
    }
    options |= {"terminal": [4, 5], "missing": "drop", "ignore": ["count", "duration"]}
    log = getattr(bm.Episodes, reader)(table, **options)
    log.save(tmp_path / "log.csv")
    assert log.head(3).equals(log.to_frame().head(3))
    expected = reference.evaluate_policy(process, GAIN, process.policy)
    for own in (log, bm.Episodes.from_table(tmp_path / "log.csv")):
        estimate = bm.estimate(own, discount=0.8, confidence=0.9999)
        assert f"{steps.filter(is_blank).height:,} steps" in " ".join(estimate.notes)
        for state in range(4):
            assert estimate.interval[state][0] <= expected[state] <= estimate.interval[state][1]


def test_path_values_weigh_conversions(variant):
    rng = np.random.default_rng(variant)
    bought, left, revenue = rng.integers(1, 50, (3, 3))
    rows = {"path": ["ad > mail", "Mail", "ad"], "bought": bought, "left": left, "revenue": revenue}
    stream = io.BytesIO(pl.DataFrame(rows).write_csv().encode("utf-16"))
    log = bm.Episodes.from_paths(
        stream, endings={"bought": "revenue", "left": 0}, lookalikes="merge", encoding="utf-16"
    )
    assert bm.estimate(log).start_value == pytest.approx(revenue.sum() / (bought + left).sum())


def test_logged_probabilities_remove_confounding(variant):
    """A context that is not in the state changes both the rewards and the logged choices."""
    rng = np.random.default_rng(variant)
    context = rng.random(20_000) < 0.5
    probability = np.where(context, 0.85, 0.15)
    action = rng.random(len(context)) < probability
    table = {
        "action": action.astype(int),
        "reward": 3.0 * context - action + rng.normal(size=len(context)) + 2,
        "logged": np.where(action, probability, 1 - probability),
    }
    log = bm.Episodes.from_table(table, probability="logged", terminated=True)
    for method in (None, bm.BatchTD(), bm.ImportanceSampling()):
        estimate = bm.estimate(log, {"any": 1}, method=method, confidence=0.9999)
        assert_covers_start(estimate, 2.5)
        assert estimate.q_interval["any", 0][0] <= 3.5 <= estimate.q_interval["any", 0][1]
    with pytest.raises(bm.InputError, match="varies from"):
        bm.improve(log)


def test_duration_column_is_used_or_refused(variant):
    process, steps = sample_steps(variant)
    table = steps.rename({"time": "duration"})
    with pytest.raises(bm.InputError, match="'duration'"):
        bm.estimate(bm.Episodes.from_table(table, reward="gain"), discount=0.8)
    log = bm.Episodes.from_table(table, reward="duration", elapsed="units")
    expected = process.start @ reference.evaluate_policy(
        process, Query({"time": 1.0}), process.policy
    )
    assert_covers_start(bm.estimate(log, confidence=0.9999), expected)


def test_policy_converts_to_its_actions(variant):
    model, _ = build_model(get_process("continuing", variant))
    policy = bm.solve(model, reward="gain", discount=0.8).policy
    assert np.asarray(policy).tolist() == policy.to_numpy().tolist()
