"""A model that is not stored gives the stored model's answers, or says why it cannot."""

from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import unstored_models as zoo
import user_code
from unstored_models import model

import bellmark as bm
from bellmark.cli.main import run
from bellmark.core import limits, memory
from bellmark.exact import checkpoint
from bellmark.exact.implicit_backend import BlockBellman
from bellmark.model import expansion

CRITERIA = [
    {"discount": 0.95},
    {"discount": 0.9999, "minimize": True},
    {"discount": 0.0},
    {"discount": 0.8, "method": "value_iteration", "tol": 1e-5},
    {"horizon": 6, "terminal_reward": np.arange(zoo.SIZE)},
    {"horizon": 1, "discount": 0.5, "minimize": True},
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(expansion, "BLOCK_OUTCOMES", 1500)


def menus(state):
    return range(state[1] % 4 if state[1] < 140 else 0)


def agree(found, exact):
    assert (found.lower.to_numpy() <= exact.upper.to_numpy()).all()
    assert (found.upper.to_numpy() >= exact.lower.to_numpy()).all()


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("kind", [zoo.SHOP, zoo.ENDING, zoo.RING, zoo.BETS, zoo.WALK])
@pytest.mark.parametrize("actions", [range(3), menus])
def test_values_and_policies_are_those_of_the_stored_model(kind, criterion, actions):
    stored, unstored = (model(kind, store, actions) for store in (True, False))
    best, exact = bm.solve(unstored, **criterion), bm.solve(stored, **criterion)
    agree(best, exact)
    assert best.error_bound <= criterion.get("tol", 1e-8 * np.abs(exact.v).max() + 1e-9)
    agree(best, bm.evaluate(stored, best.policy, **criterion))
    assert np.allclose(best.q, exact.q, atol=2 * best.error_bound + 1e-9, equal_nan=True)
    assert set(best.best_actions((kind, 7))) >= set(exact.best_actions((kind, 7)))
    for policy in ("uniform", best.policy):
        agree(*(bm.evaluate(mdp, policy, **criterion) for mdp in (unstored, stored)))


@pytest.mark.parametrize("kind", [zoo.SHOP, zoo.RING, zoo.WALK])
def test_average_reward(kind):
    stored, unstored = model(kind, True), model(kind)
    best, exact = bm.solve(unstored, average=True), bm.solve(stored, average=True)
    agree(best, exact)
    assert best.error_bound <= 1e-8 * abs(exact.v[kind, 0])
    earned = bm.evaluate(stored, best.policy, average=True)
    agree(best, earned)
    assert np.allclose(best.bias, earned.bias)
    agree(*(bm.evaluate(mdp, "uniform", average=True) for mdp in (unstored, stored)))


def test_average_reward_is_refused_where_the_bounds_cannot_close():
    with pytest.raises(bm.ToleranceError, match="depends on where the process starts"):
        bm.solve(model(zoo.ISLANDS), average=True)
    with pytest.raises(bm.InputError, match="store=True"):
        bm.solve(model(zoo.ENDING), average=True)


def test_each_state_is_accurate_on_its_own_scale(monkeypatch):
    best = bm.solve(model(zoo.RARE), discount=0.9)
    top = 0.2 / (1 - 0.9 * 0.2)
    exact = np.append(0.0, top * (0.9 * 0.2) ** np.arange(zoo.SIZE - 2, -1, -1))
    assert np.allclose(best.v, exact, rtol=1e-6, atol=0)
    assert set(best.policy.to_numpy()[1:]) == {2}
    monkeypatch.setattr(memory, "available", lambda: 0)
    with pytest.raises(bm.ToleranceError, match="give tol="):
        bm.solve(model(zoo.RARE), discount=0.9)
    assert np.allclose(bm.solve(model(zoo.RARE), discount=0.9, tol=1e-9).v, exact, atol=1e-9)


def test_memory_chooses_and_a_chain_that_does_not_fit_gives_the_same_bits(monkeypatch):
    held = bm.solve(model(zoo.SHOP), discount=0.8)
    assert "stored" not in model(zoo.SHOP, None).summary()
    monkeypatch.setattr(memory, "available", lambda: 1000)
    monkeypatch.setattr(BlockBellman, "held", None)
    assert bm.solve(model(zoo.SHOP, None), discount=0.8).to_frame().equals(held.to_frame())
    monkeypatch.setattr(memory, "_SMALL", 20_000)
    with pytest.raises(bm.LimitError, match="GB of memory is free"):
        model(zoo.SHOP, True)


def test_neither_threads_nor_blocks_change_a_bit(monkeypatch):
    mdp = model(zoo.ENDING, actions=menus)
    expected = bm.solve(mdp, discount=0.9)
    monkeypatch.setattr(expansion, "BLOCK_OUTCOMES", 200)
    with ThreadPoolExecutor(3) as pool:
        found = bm.solve(mdp, discount=0.9, executor=pool)
        assert (
            "solved here" in bm.solve(model(zoo.SHOP, True), discount=0.9, executor=pool).notes[0]
        )
    assert found.to_frame().equals(expected.to_frame())
    assert found.error_bound == expected.error_bound


def test_published_orders(data, monkeypatch):
    grid = bm.Grid(transit=11, new=11, middle=11, old=11)
    mdp = bm.MDP.from_function(user_code.perishable_3, range(11), states=grid, store=False)
    monkeypatch.undo()
    published = pl.read_csv(data / "perishable_3_policy.csv")
    best = bm.solve(mdp, discount=0.99)
    assert all(best.policy[literal_eval(state)] == order for state, order in published.rows())


@pytest.mark.parametrize("criterion", [{"discount": 0.5}, {"horizon": 1}, {"average": True}])
def test_a_function_that_answers_differently_proves_nothing(criterion):
    mdp = model(zoo.DRAWING, actions=[0, 1])
    with pytest.raises(bm.InputError, match="answers differently"):
        bm.solve(mdp, **criterion, tol=10.0)
    with pytest.raises(bm.InputError, match="answers differently"):
        bm.evaluate(mdp, np.zeros(zoo.LARGE), **criterion, tol=10.0)


def test_a_bad_row_is_found_by_whatever_meets_it():
    mdp = model(zoo.LEAKY, actions=[0], start=(zoo.LEAKY, zoo.FAULTY - 3))
    with pytest.raises(bm.InputError, match=r"31337\), action 0 sum to 1.1"):
        bm.solve(mdp, discount=0.5)
    with pytest.raises(bm.SimulatorError, match=r"31337\), action 0.*do not sum to 1"):
        bm.simulate(mdp, max_steps=10, episodes=1)


def test_look_ups_and_simulation():
    stored, unstored = (model(zoo.ENDING, store, menus, start=(1, 3)) for store in (True, False))
    assert unstored.outcomes((1, 3), 2) == stored.outcomes((1, 3), 2)
    assert unstored.reward((1, 3), 2) == pytest.approx(stored.reward((1, 3), 2))
    assert unstored.to_frame().equals(stored.to_frame())
    finite = {"horizon": 4, "terminal_reward": np.arange(zoo.SIZE), "discount": 0.9}
    for criterion in ({}, {"discount": 0.7}, finite):
        best = bm.solve(stored, **criterion)
        found = bm.estimate(unstored, best.policy, episodes=40_000, seed=0, **criterion)
        assert abs(found.start_value - best.start_value) < 4 * found.start_stderr
    env = unstored.to_gymnasium()
    env.reset(seed=0)
    assert env.step(2)[1] in [reward for _, _, reward, _ in stored.outcomes((1, 3), 2)]


@pytest.mark.parametrize(
    "ask",
    [
        bm.solve,
        lambda mdp: bm.solve(mdp, reach=(0, 0)),
        lambda mdp: bm.solve(mdp.with_start((0, 0)), discount=0.9, subject_to={"reward": 1}),
        lambda mdp: bm.analyze(mdp, "uniform", discount=0.9),
        lambda mdp: bm.estimate(mdp, "uniform", reach=(0, 0)),
        lambda mdp: mdp.with_rewards(np.zeros((zoo.SIZE, 3))),
        lambda mdp: mdp.save("unwritten.umb"),
    ],
)
def test_what_needs_the_whole_graph_says_so(ask):
    with pytest.raises(bm.InputError, match="store=True"):
        ask(model(zoo.SHOP))


def test_a_plain_function_cannot_go_unstored():
    with pytest.raises(bm.InputError, match="njit"):
        bm.MDP.from_function(zoo.outcomes.py_func, [0], start=(0, 0), store=False)


@pytest.mark.parametrize("criterion", [{"discount": 0.99}, {"horizon": 9}, {"average": True}])
def test_a_killed_solve_resumes_to_the_same_bits(criterion, tmp_path, monkeypatch):
    mdp, path, once = model(zoo.SHOP), tmp_path / "progress.npz", BlockBellman.once
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)

    def backups(most, **options):
        count = []

        def counted(*given):
            if len(count) == most:
                raise KeyboardInterrupt
            count.append(1)
            return once(*given)

        monkeypatch.setattr(BlockBellman, "once", counted)
        return bm.solve(mdp, **criterion, **options), len(count)

    whole, total = backups(-1)
    with pytest.raises(KeyboardInterrupt):
        backups(2, checkpoint=path)
    resumed, rest = backups(-1, checkpoint=path)
    assert rest == total - 2
    assert resumed.to_frame().equals(whole.to_frame())
    assert resumed.error_bound == whole.error_bound


def test_a_checkpoint_is_for_one_question_and_replaces_no_other_file(tmp_path):
    path = tmp_path / "progress"
    bm.solve(model(zoo.SHOP), horizon=3, checkpoint=path)
    for kind, horizon in ((zoo.SHOP, 4), (zoo.ENDING, 3)):
        with pytest.raises(bm.InputError, match="another model or question"):
            bm.solve(model(kind), horizon=horizon, checkpoint=path)
    for content in (path.read_bytes()[:-9], b"state,value", b""):
        path.write_bytes(content)
        with pytest.raises(bm.InputError, match="not a whole checkpoint"):
            bm.solve(model(zoo.SHOP), horizon=3, checkpoint=path)
        assert path.read_bytes() == content


def test_on_the_command_line(tmp_path, capsys):
    script = tmp_path / "shop.py"
    script.write_text("from unstored_models import shop")
    assert run(["show", f"{script}:shop"]) == 0
    assert "estimated transitions" in capsys.readouterr().out
    saving = ["--checkpoint", str(tmp_path / "progress.npz")]
    assert run(["solve", f"{script}:shop", "--discount", "0.9", "--format", "csv", *saving]) == 0
    found = pl.read_csv(capsys.readouterr().out.encode())
    assert np.allclose(found["value"], bm.solve(model(zoo.SHOP, True), discount=0.9).v)


def test_a_model_with_too_many_pairs_to_list_is_solved(monkeypatch):
    stored = model(zoo.SHOP, True)
    monkeypatch.setattr(limits, "LISTED_PAIRS", 100)
    unlisted = model(zoo.SHOP)
    for criterion in ({"discount": 0.9}, {"average": True}, {"horizon": 3}):
        actual, expected = bm.solve(unlisted, **criterion), bm.solve(stored, **criterion)
        agree(actual, expected)
        assert dict(actual.policy) == dict(expected.policy)
    policy = dict(expected.policy)
    agree(*(bm.evaluate(mdp, policy, discount=0.5) for mdp in (unlisted, stored)))
    with pytest.raises(bm.LimitError, match="all 450 state-action pairs"):
        actual.q.to_numpy()
    with pytest.raises(bm.LimitError, match="all 450 state-action pairs"):
        bm.evaluate(unlisted, "uniform", discount=0.5)


def test_pair_indices_past_32_bits_select_the_right_action():
    grid = bm.Grid(kind=range(zoo.RING, zoo.RING + 1), x=50_000)
    mdp = bm.MDP.from_function(zoo.outcomes, range(100_000), states=grid, store=False)
    actions = np.arange(50_000) + 7
    actual = bm.evaluate(mdp, actions, discount=0.0)
    assert np.array_equal(actual.policy.to_numpy(), actions)
    assert np.allclose(actual.v, np.sin(np.arange(50_000) ** 2 + actions))
