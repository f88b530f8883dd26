"""Several rewards, change over time, budgets and logit choice, each beside a naive twin."""

from decimal import Decimal, getcontext
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numba import njit
from scipy import optimize, sparse, special

import bellmark as bm


def arrays(seed, n=6, width=3, steps=()):
    rng = np.random.default_rng(seed)
    P = rng.random((*steps, n, width, n)) ** 6
    P /= P.sum(axis=-1, keepdims=True)
    return P, {"gain": rng.normal(size=P.shape), "cost": rng.random(P.shape[:-1])}


def means(P, R):
    return R if R.ndim < P.ndim else (P * R).sum(axis=-1)


def values(mdp, **options):
    return bm.solve(mdp, **{"discount": 0.9} | options).v.to_numpy()


def written_every_way(P, R, folder):
    n, width, _ = P.shape
    made = bm.MDP.from_arrays(P, R, start=0)
    yield made
    yield bm.MDP.from_arrays(P).with_rewards(R)
    by_action = [sparse.csr_matrix(P[:, a]) for a in range(width)]
    gains = [sparse.csr_matrix(R["gain"][:, a]) for a in range(width)]
    yield bm.MDP.from_arrays(by_action, {"gain": gains, "cost": R["cost"]})
    order = np.random.default_rng(0).permutation(n * width)
    flat = {name: means(P, own).ravel()[order] for name, own in R.items()}
    yield bm.MDP.from_pairs(P.reshape(-1, n)[order], flat, *np.divmod(order, width))

    def outcomes(s, a):
        return [
            (P[s, a, t], t, {"gain": R["gain"][s, a, t], "cost": R["cost"][s, a]}) for t in range(n)
        ]

    yield bm.MDP.from_function(outcomes, range(width), states=range(n))
    for name in "m.csv", "m.parquet", "m.umb":
        made.save(folder / name)
        yield bm.MDP.from_file(folder / name)
    renamed = made.to_frame().rename({"reward_gain": "gain", "reward_cost": "cost"})
    yield bm.MDP.from_table(renamed.sample(fraction=1, shuffle=True), reward=["gain", "cost"])


def test_named_rewards_do_not_depend_on_how_they_were_written(tmp_path):
    P, R = arrays(0)
    alone = bm.MDP.from_arrays(P, 2 * means(P, R["gain"]) - R["cost"])
    for mdp in written_every_way(P, R, tmp_path):
        assert set(mdp.rewards) == {"gain", "cost"}
        assert values(mdp, reward={"gain": 2, "cost": -1}) == pytest.approx(values(alone))
        assert mdp.reward(mdp.states[1], mdp.actions[2], reward="cost") == pytest.approx(
            R["cost"][1, 2]
        )


class Paid(NamedTuple):
    gain: float
    cost: float


def test_a_compiled_function_and_choices_take_named_rewards():
    toss = njit(lambda s, a: [(0.5, s, Paid(1.0, 3.0)), (0.5, 1 - s, Paid(2.0, 0.0))])
    mdp = bm.MDP.from_function(toss, [0], start=0)
    assert values(mdp, reward="cost") == pytest.approx([15, 15])
    R = np.random.default_rng(0).random((3, 2, 3))
    R[0, :, 2] = -np.inf
    named = bm.MDP.from_choices({"a": R, "b": np.ones(R.shape)}, np.eye(2))
    assert values(named, reward="a") == pytest.approx(values(bm.MDP.from_choices(R, np.eye(2))))


@pytest.mark.parametrize(
    "verb",
    [
        bm.solve,
        bm.learn,
        lambda mdp: bm.evaluate(mdp, "uniform"),
        lambda mdp: bm.estimate(mdp, "uniform"),
        lambda mdp: bm.simulate(mdp, "uniform"),
        lambda mdp: bm.compare(mdp, "uniform"),
        lambda mdp: bm.analyze(mdp, "uniform", discount=0.5).variance,
        lambda mdp: bm.analyze(mdp, "uniform", horizon=2).variance,
        lambda mdp: mdp.expected_reward("uniform"),
        lambda mdp: mdp.to_gymnasium(),
    ],
)
def test_no_verb_picks_one_of_several_rewards(verb):
    with pytest.raises(bm.InputError, match=r"several rewards.*gain.*cost"):
        verb(bm.MDP.from_arrays(*arrays(0)))


def test_a_logs_named_rewards_are_saved_and_weighed(tmp_path):
    cost = np.array([1.0, 2, 4])
    rows = {"episode": [1, 1, 2], "state": ["a", "b", "a"], "cost": cost, "joy": [0, 10, 30]}
    log = bm.Episodes.from_table(pl.DataFrame(rows), reward=["cost", "joy"], terminated=True)
    cost[:] = 0
    log.save(tmp_path / "log.csv")
    for one in log, bm.Episodes.from_table(tmp_path / "log.csv"):
        assert bm.estimate(one, reward="cost").v["a"] == 3.5
        assert bm.estimate(one, reward={"joy": 1, "cost": -2}).v["a"] == 13
        with pytest.raises(bm.InputError, match="several rewards"):
            bm.estimate(one)


def test_a_chain_reads_alike_however_it_is_published(tmp_path):
    P = np.array([[0.9, 0.08, 0.02], [0.1, 0.8, 0.1], [0, 0, 1]])
    names = ["good", "fair", "default"]
    expected = np.linalg.matrix_power(P, 5)[:, 2]
    texts = [
        "good,fair,default\n.9,.08,.02\n.1,.8,.1\n0,0,1\n",
        "Ratings\n\n;good;fair;default\nfair;10%;80%;10%\ngood;90%;8%;2%\n",
        "good;fair;default;from;\n0,9;0,08;0,02;Good;\n0,1;0,8;0,1;Fair;\n",
        "state,next_state,probability\n"
        + "".join(f"{names[s]},{names[t]},{P[s, t]}\n" for s, t in np.argwhere(P)),
    ]
    chains = [
        bm.MDP.from_arrays(P, states=names),
        bm.MDP.from_arrays(sparse.csr_array(P), states=names),
        bm.MDP.from_arrays(P * 100.1, states=names, rescale=True),
        bm.MDP.from_table(pd.DataFrame(P, names, names).iloc[::-1]),
    ]
    for text in texts:
        (tmp_path / "chain.csv").write_text(text)
        chains.append(bm.MDP.from_table(tmp_path / "chain.csv"))
    for chain in chains:
        found = bm.evaluate(chain, reach=["default"], horizon=5).v
        assert [found[name] for name in names] == pytest.approx(expected)
    with pytest.raises(bm.InputError, match="rescale=True"):
        bm.MDP.from_arrays(P * 1.001)
    with pytest.raises(bm.InputError, match=r"sum to 0\.5"):
        bm.MDP.from_arrays(P / 2, rescale=True)
    (tmp_path / "chain.csv").write_text("state,next_state,probability,rewrd\na,a,1,5\n")
    with pytest.raises(bm.InputError, match="no column"):
        bm.MDP.from_table(tmp_path / "chain.csv")


@pytest.mark.parametrize("n", [5, 120])
def test_a_model_that_changes_by_step(n, tmp_path):
    P, R = arrays(1, n, steps=(4,))
    final = np.arange(n) / n
    mdp = bm.MDP.from_arrays(P, R, by_step=True, start=0)
    best, uniform, first, shares = final, final, final, [np.eye(n)[0]]
    for step in reversed(range(4)):
        paid = means(P[step], R["gain"][step])
        q = paid + 0.9 * P[step] @ best
        best = q.max(axis=1)
        uniform = (paid + 0.9 * P[step] @ uniform).mean(axis=1)
        first = (paid + 0.9 * P[step] @ first)[:, 0]
    options = {"reward": "gain", "discount": 0.9, "terminal_reward": final}
    mdp.save(tmp_path / "m.parquet")
    for model in mdp, bm.MDP.from_table(tmp_path / "m.parquet", start=0):
        found = bm.solve(model, **options)
        assert found.q.to_numpy() == pytest.approx(q)
        assert (found.lower.to_numpy() <= found.upper.to_numpy()).all()
        for policy, worth in (found.policy, best), ("uniform", uniform), ([0] * n, first):
            assert bm.evaluate(model, policy, **options).v.to_numpy() == pytest.approx(worth)
    for step in range(4):
        shares.append(shares[-1] @ P[step, np.arange(n), found.policy.at(step).to_numpy()])
    cohort = bm.analyze(mdp, found.policy, reward="gain")
    assert cohort.distribution.to_numpy() == pytest.approx(np.array(shares))
    played = bm.estimate(mdp, found.policy, episodes=20_000, seed=0, confidence=0.999, **options)
    assert played.start_interval[0] < best[0] < played.start_interval[1]
    log = bm.simulate(mdp, found.policy, reward="gain", episodes=20_000, seed=0).to_frame()
    returns = log.group_by("episode").agg(pl.sum("reward"))["reward"]
    assert cohort.start_variance == pytest.approx(returns.var(), rel=0.05)


def test_what_needs_one_step_says_so(tmp_path):
    P, R = arrays(1, steps=(4,))
    mdp = bm.MDP.from_arrays(P, R["cost"], by_step=True)
    for job in (bm.learn, lambda m: m.save(tmp_path / "m.umb"), lambda m: m.outcomes(0, 0)):
        with pytest.raises(bm.InputError, match=r"at\(step\)"):
            job(mdp)
    assert mdp.at(2).reward(1, 1) == R["cost"][2, 1, 1]
    with pytest.raises(bm.InputError, match="4 steps"):
        bm.solve(mdp, horizon=5)
    P[2, 1, 0] /= 2
    with pytest.raises(bm.InputError, match="step 2, state 1, action 0"):
        bm.MDP.from_arrays(P, by_step=True)


def linear_program(P, gain, costs, budgets, discount, horizon):
    """Over the occupancies, from state 0. P may lose mass."""
    n, width, _ = P.shape
    own, onward = np.repeat(np.eye(n), width, axis=1), discount * P.reshape(-1, n).T
    steps = horizon or 1
    flow = np.kron(np.eye(steps), own) - np.kron(np.eye(steps, k=-bool(horizon)), onward)
    rows = [np.tile(cost.ravel(), steps) for cost in costs]
    return optimize.linprog(
        -np.tile(gain.ravel(), steps), rows, budgets, flow, np.eye(len(flow))[0]
    )


@pytest.mark.parametrize(("discount", "horizon"), [(0.95, None), (0.9, 5), (1, 4), (1, None)])
@pytest.mark.parametrize("seed", range(6))
def test_budgets_agree_with_the_linear_program(seed, discount, horizon):
    P, R = arrays(seed, 7)
    rng = np.random.default_rng(seed)
    R["risk"] = rng.random((7, 3)) * 1e-3
    mdp = bm.MDP.from_arrays(P, R, terminal=[6], start=0)
    criterion = {"discount": discount, "horizon": horizon}
    names = ["cost", "risk"][: 1 + seed % 2]
    budgets = {n: bm.evaluate(mdp, "uniform", reward=n, **criterion).start_value for n in names}
    sign = -1 if seed > 3 else 1
    found = bm.solve(mdp, reward="gain", subject_to=budgets, minimize=sign < 0, **criterion)
    gain, costs = sign * means(P, R["gain"])[:6], [R[name][:6] for name in names]
    peer = linear_program(P[:6, :, :6], gain, costs, list(budgets.values()), discount, horizon)
    assert abs(found.start_value + sign * peer.fun) <= found.error_bound + 1e-8 < 1e-5
    prices = list(found.shadow_price.values())
    assert prices == pytest.approx(-peer.ineqlin.marginals, rel=1e-4, abs=1e-9)
    for name, most in budgets.items():
        spent = bm.evaluate(mdp, found.policy, reward=name, **criterion).start_value
        assert found.spent[name] == pytest.approx(spent)
        assert spent <= most


def test_impossible_and_bare_budgets():
    P = np.ones((1, 2, 1))
    R = {"gain": [[1, 3]], "a": [[1, 2]], "b": [[2, 1]]}
    mdp = bm.MDP.from_arrays(P, R, start=0)

    def solved(**budgets):
        return bm.solve(mdp, reward="gain", subject_to=budgets, discount=0.5)

    assert solved(a=3).policy[0] == pytest.approx({0: 0.5, 1: 0.5})
    assert solved(a=2).start_value == pytest.approx(2)
    assert solved(a=9).shadow_price == {"a": 0}
    with pytest.raises(bm.InputError, match=r"least possible is 2$"):
        solved(a=1.5)
    with pytest.raises(bm.InputError, match="nearest possible is a 3, b 3"):
        solved(a=2.5, b=2.5)


def test_waiting_for_ever_is_no_way_to_keep_a_total_budget():
    def outcomes(state, action):
        paid = {"wait": {"time": 1}, "walk": {"time": 10}, "run": {"time": 2, "risk": 1}}[action]
        return [(1, state, paid, action != "wait")]

    mdp = bm.MDP.from_function(outcomes, ["wait", "walk", "run"], start=0)
    found = bm.solve(mdp, reward="time", minimize=True, subject_to={"risk": 0.25})
    assert (found.start_value, found.shadow_price["risk"]) == pytest.approx((8, 8))


@pytest.mark.parametrize("n", [4, 150])
@pytest.mark.parametrize("minimize", [False, True])
def test_logit_choice_solves_the_soft_equation(n, minimize):
    P, R = arrays(2, n)
    mdp = bm.MDP.from_arrays(P, R["cost"], terminal=[n - 1])
    heat = -0.3 if minimize else 0.3
    v = np.zeros(n)
    for step in range(1, 400):
        q = R["cost"] + 0.9 * P @ v
        v = np.append(heat * special.logsumexp(q / heat, axis=1)[:-1], 0)
        if step in (3, 399):
            horizon = 3 if step == 3 else None
            found = bm.solve(mdp, discount=0.9, temperature=0.3, minimize=minimize, horizon=horizon)
            assert found.v.to_numpy() == pytest.approx(v, abs=1e-11)
            assert found.policy.to_numpy()[:-1] == pytest.approx(special.softmax(q / heat, 1)[:-1])
            assert found.best_actions(0) == [np.argmax(q[0] / heat)]


@pytest.mark.parametrize("temperature", [1e-6, 1, 1e4])
def test_the_soft_bound_holds_in_decimals(temperature):
    getcontext().prec = 50
    R = np.array([[0.1, -3.7, 2.2], [5.5, 5.5000001, -1e6]])
    P = np.array([[[0.5, 0.5], [0.25, 0.75], [1, 0]], [[0.125, 0.875], [0, 1], [0.5, 0.5]]])
    found = bm.solve(bm.MDP.from_arrays(P, R), discount=0.75, temperature=temperature)
    exact = np.vectorize(Decimal)
    heat, v = Decimal(temperature), exact(np.zeros(2))
    for _ in range(250):
        q = exact(R) + exact(0.75 * P) @ v
        v = np.array([max(r) + heat * sum(((x - max(r)) / heat).exp() for x in r).ln() for r in q])
    assert max(abs(exact(found.v.to_numpy()) - v)) <= found.error_bound < 1e-12 * float(max(v))


def test_an_earlier_solution_saves_work_and_changes_no_answer():
    P, R = arrays(3, 30)
    mdp = bm.MDP.from_arrays(P, R["cost"])
    near = mdp.with_rewards(R["cost"] + 1e-3 * means(P, R["gain"]))
    for options in {"method": "value_iteration"}, {"temperature": 0.1}:
        cold = bm.solve(near, discount=0.99, **options)
        first = bm.solve(mdp, discount=0.99, **options)
        warm = bm.solve(near, discount=0.99, initial=first, **options)
        assert warm.v.to_numpy() == pytest.approx(cold.v.to_numpy(), rel=2e-8)
        assert len(warm.residuals) < len(cold.residuals)
    far = bm.solve(mdp.with_rewards(1e200 * R["cost"]), discount=0.5)
    assert values(near, initial=far) == pytest.approx(values(near))
