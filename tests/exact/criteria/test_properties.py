"""Small random models, rich in zero rewards, loops and ties, against exact fractions."""

import math
from contextlib import nullcontext
from fractions import Fraction

import oracle
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from small_models import SPLITS, as_if_large, models

import bellmark as bm
from bellmark.exact.solvers import auto as automatic
from bellmark.linalg import auto_solver as linear

METHODS = [
    "value_iteration",
    "gauss_seidel",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_programming",
]
CRITERIA = [
    *[{"discount": 1}] * 3,
    *[{"average": True}] * 2,
    *({"discount": discount} for discount in (0, 0.5, 0.95, 0.999999, 1 - 2**-40)),
]


def assert_within(result, truth, bound):
    for state in result.v:
        if truth[state] in (math.inf, -math.inf):
            assert result.v[state] == truth[state]
        else:
            assert abs(Fraction(result.v[state]) - truth[state]) <= bound
        assert result.lower[state] <= truth[state] <= result.upper[state]


def assert_accurate_in_every_state(model, result, criterion):
    sizes = {
        state: {a: [(p, t, abs(r)) for p, t, r in outcomes] for a, outcomes in actions.items()}
        for state, actions in model.items()
    }
    scale = oracle.Chain(sizes, result.policy).values(**criterion)
    unit = max(r for actions in sizes.values() for o in actions.values() for _, _, r in o)
    floor = unit * (1e-11 if "average" in criterion else 1e-250) + 1e-320
    for state in result.v:
        if math.isfinite(result.v[state]):
            assert result.upper[state] - result.lower[state] <= 2.01e-6 * scale[state] + floor


def check_solve(model, criterion, minimize, method="auto"):
    truth, has_undefined = oracle.optimum(model, minimize, **criterion)
    try:
        best = bm.solve(oracle.build(model), minimize=minimize, method=method, **criterion)
    except bm.UndefinedValueError:
        assert has_undefined
        return
    assert_within(best, truth, best.error_bound)
    assert_within(best, oracle.Chain(model, best.policy).values(**criterion), 2 * best.error_bound)
    assert_accurate_in_every_state(model, best, criterion)
    assert all(best.policy[state] in best.best_actions(state) for state in best.policy)


@given(models(), st.sampled_from(CRITERIA), st.booleans())
def test_the_optimum_lies_within_the_bound_and_the_policy_earns_it(model, criterion, minimize):
    check_solve(model, criterion, minimize)


@given(models(), st.sampled_from(CRITERIA), st.booleans())
def test_the_same_holds_on_the_paths_that_large_models_take(model, criterion, minimize):
    with as_if_large():
        check_solve(model, criterion, minimize)


@given(models(), st.sampled_from(CRITERIA), st.booleans())
def test_the_same_holds_when_every_quick_way_stalls(model, criterion, minimize):
    with as_if_large(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(automatic, "_STAGES", automatic._STAGES[3:])
        patch.setattr(linear.BicgstabSolver, "solve", lambda *_: None)
        check_solve(model, criterion, minimize)


@given(models(), st.sampled_from([1, 0.5]))
def test_skipping_pairs_changes_no_step_of_backward_induction(model, discount):
    mdp = oracle.build(model)
    plain = bm.solve(mdp, horizon=12, discount=discount)
    with as_if_large():
        skipping = bm.solve(mdp, horizon=12, discount=discount)
    for step in range(12):
        assert skipping.at(step).to_frame().equals(plain.at(step).to_frame())


@given(models(SPLITS[:5]), st.sampled_from(CRITERIA[:8]), st.booleans(), st.sampled_from(METHODS))
def test_the_same_holds_for_every_textbook_method(model, criterion, minimize, method):
    check_solve(model, criterion, minimize, method)


@given(models(), st.sampled_from(CRITERIA))
def test_a_random_policy_is_evaluated_within_the_bound(model, criterion):
    policy = {
        s: dict.fromkeys(actions, Fraction(1, len(actions)))
        for s, actions in model.items()
        if actions
    }
    truth = oracle.Chain(model, policy).values(**criterion)
    if None in truth:
        with pytest.raises(bm.UndefinedValueError):
            bm.evaluate(oracle.build(model), policy, **criterion)
    else:
        worth = bm.evaluate(oracle.build(model), policy, **criterion)
        assert_within(worth, truth, worth.error_bound)


@given(models(SPLITS[:5]))
def test_bias_and_long_run_shares_match_fractions(model):
    mdp = oracle.build(model).with_start(0)
    best = bm.solve(mdp, average=True)
    chain = oracle.Chain(model, best.policy)
    unit = max(abs(r) for actions in model.values() for o in actions.values() for _, _, r in o)
    shares = bm.analyze(mdp, best.policy).long_run
    for state in mdp.states:
        assert abs(best.bias[state] - chain.bias()[state]) <= 1e-8 * unit
        share = chain.long_run_mean([int(s == state) for s in model])[0]
        assert shares[state] == pytest.approx(float(share), abs=1e-9)


@given(models(), st.integers(1, 6), st.sampled_from([1, 0.5]))
def test_backward_induction_matches_fractions(model, horizon, discount):
    values = [Fraction(state) if actions else 0 for state, actions in model.items()]
    final = {state: float(values[state]) for state in model if model[state]}
    mdp = oracle.build(model)
    best = bm.solve(mdp, horizon=horizon, discount=discount, terminal_reward=final)
    earned = bm.evaluate(mdp, best.policy, discount=discount, terminal_reward=final)
    for step in reversed(range(horizon)):
        values = [
            max(
                (
                    sum(p * (Fraction(r) + Fraction(discount) * values[t]) for p, t, r in o)
                    for o in actions.values()
                ),
                default=0,
            )
            for actions in model.values()
        ]
        assert_within(best.at(step), values, best.error_bound)
    assert all(earned.upper[state] >= best.lower[state] for state in mdp.states)


def arriving(model, goal, bad):
    """The same model with the goal and the bad states made terminal, and 1 paid on arrival."""
    return {
        state: {a: [(p, t, int(t == goal)) for p, t, _ in o] for a, o in actions.items()}
        if state not in (goal, bad)
        else {}
        for state, actions in model.items()
    }


@given(models(), st.integers(0, 5), st.integers(0, 5), st.booleans(), st.booleans())
def test_the_chance_of_arriving_matches_fractions(model, goal, bad, minimize, is_large):
    mdp = oracle.build(model)
    assume(goal in mdp.states and goal != bad)
    avoid = [bad] if bad in mdp.states else None
    truth = oracle.optimum(arriving(model, goal, bad), minimize)[0]
    truth[goal] = 1
    with as_if_large() if is_large else nullcontext():
        best = bm.solve(mdp, reach=[goal], avoid=avoid, minimize=minimize)
        earned = bm.evaluate(mdp, best.policy, reach=lambda s: s == goal, avoid=avoid)
    assert_within(best, truth, best.error_bound)
    assert earned.v.to_numpy() == pytest.approx(best.v.to_numpy(), rel=3e-6)


@given(models(), st.integers(0, 5), st.booleans())
def test_the_cost_until_arrival_is_the_best_of_the_policies_that_arrive(model, goal, is_large):
    costs = {
        state: {a: [(p, t, abs(r)) for p, t, r in o] for a, o in actions.items()}
        for state, actions in model.items()
    }
    mdp = oracle.build(costs)
    assume(goal in mdp.states)
    truth = [0 if state == goal else math.inf for state in model]
    for policy in oracle.every_policy(model):
        chance = oracle.Chain(arriving(model, goal, None), policy).total()
        cost = oracle.Chain(costs | {goal: {}}, policy).total()
        truth = [min(t, c) if p == 1 else t for t, c, p in zip(truth, cost, chance, strict=True)]
    with as_if_large() if is_large else nullcontext():
        best = bm.solve(mdp, until=[goal], minimize=True)
        earned = bm.evaluate(mdp, best.policy, until=[goal], minimize=True)
    assert_within(best, truth, best.error_bound)
    assert earned.v.to_numpy() == pytest.approx(best.v.to_numpy(), rel=3e-6)
