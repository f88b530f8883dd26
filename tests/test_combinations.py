"""Features together: each combination gives one answer however it is asked, or is refused."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import polars as pl
import pytest

import bellmark as bm

STATES = 6
CRITERIA = {
    "total": {},
    "discounted": {"discount": 0.8},
    "horizon": {"horizon": 4},
    "final": {"horizon": 3, "discount": 0.9, "terminal_reward": {1: 2.0, 4: -1.0}},
}
QUESTIONS = {
    "plain": {"reward": "gain"},
    "weighted": {"reward": {"gain": 2.0, "cost": -1.0}, "minimize": True},
    "budget": {"reward": "gain", "subject_to": {"cost": 1.9}},
    "soft": {"reward": "gain", "temperature": 0.7},
    "reach": {"reach": [5]},
    "until": {"reward": "cost", "until": [5], "minimize": True},
}


def rows(by_step):
    """With two rewards, endings that depend on the outcome, and a goal that is hard to miss."""
    rng = np.random.default_rng(3)
    listed = []
    for step, state, action in product(range(4 if by_step else 1), range(STATES), "ab"):
        targets = [*rng.integers(STATES, size=3).tolist(), 5]
        for target, chance in zip(targets, [*rng.dirichlet(np.ones(3)) * 0.7, 0.3], strict=True):
            gain, cost = rng.normal() + (action == "b"), rng.random() * (0.4 + (action == "b"))
            listed.append((step, state, action, target, chance, gain, cost, target == 5))
    names = "step state action next_state probability reward_gain reward_cost terminated"
    frame = pl.DataFrame(listed, names.split(), orient="row")
    return frame if by_step else frame.drop("step")


def rewritten(frame, folder):
    """The same model by other routes."""
    mdp = bm.MDP.from_table(frame, start=0)
    yield bm.MDP.from_table(frame.reverse().select(frame.columns[::-1]), start=0)
    for suffix in ("csv", "parquet", *["umb"] * (mdp.horizon is None)):
        mdp.save(folder / f"model.{suffix}")
        yield bm.MDP.from_file(folder / f"model.{suffix}", start={0: 1})
    if mdp.horizon is None:

        def outcomes(state, action):
            return (
                mdp.outcomes(state, action) if state < STATES else [(1, state, {"gain": 9}, True)]
            )

        yield bm.MDP.from_function(outcomes, "ab", start=0, states=range(STATES + 1))


def attempt(mdp, options):
    try:
        return bm.solve(mdp, **options)
    except bm.InputError as error:
        return str(error)


@pytest.mark.parametrize("by_step", [False, True])
@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_solved_saved_evaluated_and_simulated(criterion, question, by_step, tmp_path):
    frame, options = rows(by_step), CRITERIA[criterion] | QUESTIONS[question]
    mdp = bm.MDP.from_table(frame, start=0)
    best = attempt(mdp, options)
    others = [attempt(other, options) for other in rewritten(frame, tmp_path)]
    is_finite = by_step or "horizon" in options
    is_refused = {
        "soft": criterion == "total" and not by_step,
        "reach": criterion == "final",
        "until": is_finite or criterion != "total",
    }
    if is_refused.get(question):
        assert isinstance(best, str)
        assert set(others) == {best}
        return
    assert [other.start_value for other in others] == pytest.approx(
        [best.start_value] * len(others)
    )

    asked = {k: v for k, v in options.items() if k not in ("subject_to", "temperature")}
    best.policy.save(tmp_path / "policy.csv")
    earned = bm.evaluate(mdp, tmp_path / "policy.csv", **asked).start_value
    if question == "soft":  # whose values include the worth of the noise
        assert earned < best.start_value
    else:
        assert earned == pytest.approx(best.start_value)
    if question == "budget":
        spent = bm.evaluate(mdp, best.policy, **asked | {"reward": "cost", "terminal_reward": None})
        assert spent.start_value <= 1.9

    asked = {k: v for k, v in asked.items() if k not in ("minimize", "until")}
    found = bm.estimate(mdp, best.policy, episodes=20_000, seed=0, **asked)
    assert abs(found.start_value - earned) <= 4 * found.start_stderr + 1e-9
    with ThreadPoolExecutor(2) as pool:
        spread = bm.estimate(mdp, best.policy, episodes=20_000, seed=0, executor=pool, **asked)
    assert spread.to_frame().equals(found.to_frame())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_log_of_named_rewards_saved_and_read_back(suffix, tmp_path):
    mdp = bm.MDP.from_table(rows(False), start=0)
    steps = bm.simulate(mdp, "uniform", reward="gain", episodes=500, max_steps=4, seed=0).to_frame()
    steps = steps.rename({"reward": "reward_gain"}).with_columns(reward_cost=pl.col("state") / 4)
    log = bm.Episodes.from_table(steps)
    log.save(tmp_path / f"log.{suffix}")
    back = bm.Episodes.from_table(tmp_path / f"log.{suffix}")
    assert set(back.rewards) == {"gain", "cost"}
    extras = {}, {"horizon": 2}, {"memory": 2}, {"policy": "uniform"}, {"method": bm.BatchTD()}
    for reward, more in product(("cost", {"gain": 1, "cost": -2}), extras):
        one, other = (bm.estimate(source, reward=reward, **more) for source in (log, back))
        assert other.start_interval == pytest.approx(one.start_interval)


@pytest.mark.parametrize("max_steps", [None, 3, 9])
def test_one_policy_over_a_horizon_plays_as_if_it_were_given_for_each_step(max_steps):
    mdp = bm.MDP.from_table(
        rows(False).with_columns(action=pl.lit("a"), probability=pl.col("probability") / 2), start=0
    )
    options = CRITERIA["final"] | {"reward": "gain"}
    by_step = bm.solve(mdp, **options).policy
    options |= {"episodes": 500, "seed": 0, "max_steps": max_steps}
    one, other = (bm.estimate(mdp, policy, **options) for policy in ("uniform", by_step))
    assert one.start_interval == pytest.approx(other.start_interval)
