"""The checkers answer for whatever they are handed. Exact fractions confirm every bound."""

import math
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import as_if_large, models

import bellmark as bm
from bellmark.exact.proof import bounds, multiprecision
from bellmark.exact.proof.bellman import Bellman
from bellmark.exact.proof.odoni import common_gain
from bellmark.exact.proof.problem import model_problem
from bellmark.exact.solvers import textbook
from bellmark.exact.solvers.base import Solver

NUDGES = st.sampled_from(
    [0, 0, 0, 2e-16, -2e-16, 1e-9, -1e-9, 0.5, -1, 5, 1e30, math.nan, math.inf]
)


class Case:
    """A model, its problem, and proposals that are the truth with some entries spoiled."""

    def __init__(self, model, criterion, data):
        self.model, self.criterion, self.data = model, criterion, data
        self.mdp = oracle.build(model)
        self.problem = model_problem(self.mdp.tabular, criterion.get("discount", 1.0), 1.0)
        self.truth = oracle.optimum(model, **criterion)[0]

    def spoiled(self, values):
        if not self.data.draw(st.booleans()):
            return np.append(values, 0.0)
        nudges = np.array([self.data.draw(NUDGES) for _ in values], float)
        with np.errstate(all="ignore"):
            return np.append(values + nudges * (np.abs(values) + self.data.draw(NUDGES)), 0.0)

    def proposal(self):
        try:
            best = bm.solve(self.mdp, **self.criterion)
        except bm.UndefinedValueError:
            best = bm.solve(self.mdp, discount=0.5)
        values = best.bias if "average" in self.criterion else best.v
        values = np.nan_to_num(values.to_numpy(), posinf=1.0, neginf=-1.0)
        choice = best.policy.choice.copy()
        for state in self.data.draw(st.lists(st.integers(0, len(choice) - 1), max_size=2)):
            choice[state] = self.data.draw(st.integers(-1, self.mdp.tabular.layout.n_pairs))
        return values, choice, best

    def confirm(self, answer):
        """Checks a finite bound against exact fractions, and returns whether it was finite."""
        if answer.bound == math.inf:
            return False
        policy = bm.Policy(self.mdp.tabular.layout, answer.choice)
        earned = oracle.Chain(self.model, policy).values(**self.criterion)
        for at, state in enumerate(self.mdp.states):
            for truth in (self.truth[state], earned[state]):
                assert abs(Fraction(answer.values[at]) - truth) <= answer.error[at] <= answer.bound
        return True


def require_finite_bounds(*strategies):
    """Like `given`, for a test that returns whether it confirmed a bound. Many examples must."""

    def decorate(check_example):
        def run_examples():
            confirmed = []

            @given(st.tuples(*strategies))
            def run_example(arguments):
                confirmed.append(check_example(*arguments))

            run_example()
            assert sum(confirmed) >= len(confirmed) // 10 > 0

        return run_examples

    return decorate


@require_finite_bounds(
    models(), st.sampled_from([0.0, 0.5, 0.95, 1 - 2**-30]), st.booleans(), st.data()
)
def test_span_bounds_hold_for_any_values(model, discount, is_large, data):
    case = Case(model, {"discount": discount}, data)
    values, choice, _ = case.proposal()
    with as_if_large() if is_large else nullcontext(), np.errstate(all="ignore"):
        bellman = Bellman(case.problem)
        for earlier in (np.append(values, 0.0), case.spoiled(values)):
            bellman(earlier, choice.copy(), np.empty(len(earlier)))
        return case.confirm(bounds.span_bounds(bellman, case.spoiled(values), choice))


@require_finite_bounds(models(), st.sampled_from([1.0, 1.0, 0.95]), st.booleans(), st.data())
def test_inductive_bounds_hold_for_any_values_and_witnesses(model, discount, is_whole, data):
    case = Case(model, {"discount": discount}, data)
    values, choice, best = case.proposal()
    steps = bm.analyze(case.mdp, best.policy).episode_length.to_numpy().clip(max=20)
    error = data.draw(st.sampled_from([0, 1e-17, 1e-12, 1e-3, 10])) * steps * np.abs(values).max()
    given = (
        case.spoiled(values) if is_whole else np.append(values, 0.0),
        choice,
        case.spoiled(error),
    )
    with np.errstate(all="ignore"):
        ceiling = case.spoiled(values + error)
        is_finite = case.confirm(bounds.under_ceiling(case.problem, *given, ceiling))
        return case.confirm(bounds.inductive_bounds(case.problem, *given)) or is_finite


@require_finite_bounds(models(), st.data())
def test_odonis_bound_holds_for_any_relative_values(model, data):
    end = len(model) - 1
    endless = {
        state: {a: [(p, t % end, r) for p, t, r in o] for a, o in model[state].items()}
        for state in range(end)
    }
    case = Case(endless, {"average": True}, data)
    values, choice, _ = case.proposal()
    with np.errstate(all="ignore"):
        return case.confirm(common_gain(Bellman(case.problem), case.spoiled(values), choice))


def test_the_checker_accepts_a_good_witness_and_no_other():
    walk = model_problem(bm.examples.random_walk().tabular, 1.0)
    values = np.array([0, 1, 2, 3, 4, 5, 0, 0]) / 6
    steps = np.array([0, 5, 8, 9, 8, 5, 0, 0.0])
    choice = walk.dynamics.first_choices()
    assert bounds.inductive_bounds(walk, values, choice, 1e-14 * steps).bound == pytest.approx(
        9e-14
    )
    assert bounds.inductive_bounds(walk, values, choice, 1e-18 * steps).bound == math.inf


@pytest.mark.parametrize("discount", [0.5, 1.0])
def test_a_policys_true_values_do_not_pass_for_the_best(discount):
    model = bm.MDP.from_arrays(np.tile([0.0, 1], (2, 2, 1)), [[1, 2], [0, 0]], terminal=[1])
    problem = model_problem(model.tabular, discount)
    error = np.array([1e-9, 0, 0])
    for pair, bound in (0, math.inf), (1, 1e-9):
        values, choice = np.array([pair + 1.0, 0, 0]), np.array([pair, -1], np.int32)
        assert bounds.inductive_bounds(problem, values, choice, error).bound == bound
        assert bounds.under_ceiling(problem, values, choice, error, values + error).bound >= bound


@pytest.mark.parametrize("lie", [5.0, -5.0, 1e-5])
@pytest.mark.parametrize("criterion", [{"discount": 0.9}, {}, {"average": True}])
@pytest.mark.parametrize("size", [30, 300])
def test_a_lying_method_is_refused_or_truthfully_bounded(monkeypatch, lie, criterion, size):
    def liar(iterate, search):
        textbook.SOLVERS["policy_iteration"].run(iterate, search)
        iterate.values[: len(iterate.choice) // 2] += lie

    monkeypatch.setattr(multiprecision, "_DIGITS", ())
    monkeypatch.setattr(multiprecision, "BUDGET", 0)
    monkeypatch.setitem(textbook.SOLVERS, "gauss_seidel", Solver(liar))
    rng = np.random.default_rng(size)
    chances = rng.dirichlet(np.full(size, 0.2), (size, 2))
    terminal = [] if "average" in criterion else [0]
    mdp = bm.MDP.from_arrays(chances, -rng.random((size, 2)), terminal=terminal)
    truth = bm.solve(mdp, **criterion)
    for tol in (1e-7, 1e4):
        try:
            told = bm.solve(mdp, method="gauss_seidel", tol=tol, **criterion)
        except bm.ToleranceError as error:
            told = error
        assert (told.lower.to_numpy() <= truth.upper.to_numpy()).all()
        assert (told.upper.to_numpy() >= truth.lower.to_numpy()).all()


def test_an_action_that_gains_too_little_to_see_in_one_step_counts_in_the_bound():
    """Waiting is better by 1e-13 a step, for a million million steps."""
    model = {
        0: {0: [(1, 1, 1)], 1: [(Fraction(1, 2**40), 1, 1.125), (1 - Fraction(1, 2**40), 0, 0)]},
        1: {},
    }
    for method in ("auto", "value_iteration"):
        best = bm.solve(oracle.build(model), tol=1.0, method=method)
        assert best.lower[0] <= 1.125 <= best.upper[0]


def test_action_elimination_allows_for_its_own_rounding():
    """Beside a rise of 2**53, a pair's ceiling is rounded to below that of a worse pair."""
    chances = np.zeros((3, 2, 3))
    chances[0, 0, 1] = chances[0, 1, 2] = chances[1, :, 1] = chances[2, :, 2] = 1
    problem = model_problem(bm.MDP.from_arrays(chances, np.zeros((3, 2))).tabular, 1.0)
    rng = np.random.default_rng(0)
    with as_if_large():
        for _ in range(200):
            bellman = Bellman(problem)
            choice = problem.dynamics.first_choices()
            out = np.empty(4)
            for shift in (0, 2.0**53, 0, -(2.0**53), 0, 0):
                values = np.append(rng.random(3) + shift, 0.0)
                bellman(values, choice, out)
                assert out[0] == max(values[1:3])


def test_rounding_adds_up_over_a_horizon():
    mdp = bm.MDP.from_arrays([[[1.0]]], [[0.1]])
    best = bm.solve(mdp, horizon=30_000)
    missed = abs(Fraction(best.v[0]) - 30_000 * Fraction(0.1))
    assert 1e-10 < missed <= best.error_bound
    assert best.lower[0] <= 30_000 * Fraction(0.1) <= best.upper[0]


def test_a_reward_that_was_taken_for_zero_counts_in_the_bound():
    chances = np.zeros((3, 1, 3))
    rewards = chances.copy()
    chances[0, 0, 1:] = 0.5
    rewards[0, 0, 1:] = 1e9 + 2**-22, -1e9
    mdp = bm.MDP.from_arrays(chances, rewards, terminal=[1, 2])
    for criterion in ({}, {"discount": 0.5}, {"horizon": 2}):
        worth = bm.evaluate(mdp, **criterion)
        assert worth.lower[0] <= 2**-23 <= worth.upper[0]
