"""Large awkward models. Work is counted in array entries read, so no test here is timed."""

from contextlib import suppress

import large_models
import numpy as np
import pytest
import stall_cases
from numba import njit

import bellmark as bm
from bellmark.exact.solvers import auto
from bellmark.linalg.work_counter import WorkLimitError, count_work
lazy from bellmark.model.graph import Graph

TRIAL_PASSES = 30  # that the default may spend on sweeps where one or two solves would do


@pytest.fixture
def passes():
    """Solves a model, and says how many times over the whole of it was read."""

    def solve(mdp, **options):
        with count_work() as counter:
            return bm.solve(mdp, **options), counter.work / mdp.tabular.dynamics.size

    return solve


def assert_agree(one, other):
    assert (one.lower.to_numpy() <= other.upper.to_numpy()).all()
    assert (other.lower.to_numpy() <= one.upper.to_numpy()).all()


CASES = [
    (family, criterion, seed)
    for family, (_, criteria) in stall_cases.FAMILIES.items()
    for criterion in criteria
    for seed in range(1 if family == "implicit" else 3)
    if criterion != "horizon"
]


@pytest.mark.parametrize(("family", "criterion", "seed"), CASES)
def test_default_takes_at_most_twice_the_work_of_each_textbook_method(family, criterion, seed):
    case = stall_cases.create_case(family, criterion, seed, max_states=15_000)
    with count_work() as counter:
        default = bm.solve(case.mdp, **case.options)
    for method in stall_cases.list_textbook_methods(case)[:4]:
        with count_work() as textbook_counter, suppress(WorkLimitError):
            textbook_counter.set_limit(counter.work // 2)
            assert_agree(bm.solve(case.mdp, method=method, **case.options), default)
        assert (
            counter.work
            <= 2 * textbook_counter.work + TRIAL_PASSES * case.mdp.tabular.dynamics.size
        )


@pytest.mark.parametrize("seed", range(3))
def test_grids_take_less_work_than_value_iteration(passes, seed):
    rng = np.random.default_rng(seed)
    cost, holes = 10.0 ** -rng.integers(2, 6), rng.choice([0.01, 0.02, 0.05])
    mdp = large_models.lake(int(rng.integers(100, 130)), holes, seed, -cost)
    (best, work), (plain, plain_work) = passes(mdp), passes(mdp, method="value_iteration")
    assert_agree(best, plain)
    assert work < plain_work


def test_metastable_chain_has_its_exact_gain():
    """Two mirrored wells, between which the walk moves once in about 1e17 steps."""
    states = np.arange(400)
    potential = 17 * np.cos(2 * np.pi * (states + 0.5) / 200)
    targets = np.maximum(states - 1, 0), np.minimum(states + 1, 399)
    moves = [(t, 0.4 * np.exp(np.minimum(potential - potential[t], 0))) for t in targets]
    outcomes = [*moves, (states, 1 - moves[0][1] - moves[1][1])]
    blocks = [(states, action, (states < 200) - 1.0 + action, outcomes) for action in range(2)]
    solution = bm.solve(large_models.build(400, blocks), average=True)
    assert solution.v[0] == pytest.approx(0.5, abs=1e-8)
    assert "extended precision" not in solution.method


@njit()
def list_shop_outcomes(state, order):
    for demand in range(4):
        sold = min(demand, state[0])
        yield 0.25, (min(state[0] - sold + order, 9),), 3.0 * sold - order, order == 4


def test_unused_terminating_action_does_not_slow_an_implicit_model():
    stored, implicit = (
        bm.MDP.from_function(list_shop_outcomes, range(5), states=bm.Grid(stock=10), store=store)
        for store in (True, False)
    )
    solution = bm.solve(implicit, discount=0.9999)
    assert_agree(solution, bm.solve(stored, discount=0.9999))
    assert len(solution.residuals) < 20


@pytest.mark.parametrize("seed", range(4))
def test_the_best_chance_on_a_large_lake_is_earned(passes, seed):
    mdp = large_models.lake(100, 0.05 * (1 + seed), seed, slip=[0.1, 1 / 3][seed % 2])
    best, work = passes(mdp)
    assert_agree(best, bm.evaluate(mdp, best.policy))
    assert (best.upper.to_numpy() - best.lower.to_numpy() <= 2e-6 * best.v.to_numpy()).all()
    assert work < 10_000


@pytest.mark.parametrize(("side", "arrival"), [(150, 0.2), (100, 0.28), (110, 0.35)])
def test_tandem_queues_have_a_gain(passes, side, arrival):
    mdp = large_models.tandem(side, arrival)
    best, work = passes(mdp, average=True)
    assert_agree(best, bm.evaluate(mdp, best.policy, average=True))
    assert side != 150 or best.v[0] == pytest.approx(-9.0719818, abs=1e-6)
    assert work < 10_000


@pytest.mark.parametrize(("size", "count", "leak"), [(10, 1000, 1e-7), (1000, 10, 1e-10)])
def test_stiff_chains_take_no_more_than_a_few_times_policy_iteration(passes, size, count, leak):
    mdp = large_models.clusters(size, count, leak, count)
    (best, work), (plain, plain_work) = passes(mdp), passes(mdp, method="policy_iteration")
    assert_agree(best, plain)
    assert work < 4 * plain_work + 1000


def test_the_sure_method_answers_when_a_stage_never_ends(monkeypatch):
    def endless(run):
        while True:
            run.search.counter.charge(100_000)

    mdp = large_models.lake(30, 0.05, 0, -0.01)
    truth = bm.solve(mdp, discount=0.99)
    monkeypatch.setattr(auto, "_STAGES", [endless])
    best = bm.solve(mdp, discount=0.99)
    assert "Gauss-Seidel" in best.method
    assert_agree(best, truth)


def test_a_chain_with_one_long_row_has_a_gain():
    n = 5000
    worn = np.arange(n - 1)
    swap = n - 1, 0, -1.0, [(level, 1 / n) for level in range(n)]
    mdp = large_models.build(n, [(worn, 0, 1 - worn / n, [(worn + 1, 0.5), (worn, 0.5)]), swap])
    stay = 2 * (worn + 1) / n  # steps at each level between swaps
    gain = ((stay * (1 - worn / n)).sum() - 1) / (stay.sum() + 1)
    assert bm.evaluate(mdp, average=True).v[0] == pytest.approx(gain, rel=1e-8)


def test_nested_end_components_take_few_rounds(monkeypatch):

    levels = 20_000
    states = np.arange(2, 2 * levels)
    p = np.where(states % 2, 0.5, 0.45)
    bet = states, 0, p * (states // 2 == levels - 1), [(states + 2, p), (states - 2, 1 - p)]
    mdp = large_models.build(2 * levels + 2, [bet, (states, 1, 0.0, [(states ^ 1, 1.0)])])
    rounds = []
    search = Graph.components
    monkeypatch.setattr(Graph, "components", lambda *given: rounds.append(1) or search(*given))
    assert bm.solve(mdp).v[levels] == pytest.approx(0.5, rel=1e-7)
    assert len(rounds) < 100


@pytest.mark.parametrize(("family", "seed"), [("grid", 200), ("queue", 201)])
def test_first_policy_with_endless_episodes_is_replaced(passes, family, seed):
    mdp = stall_cases.create_case(family, "total", seed).mdp
    solution, work = passes(mdp)
    assert_agree(solution, bm.evaluate(mdp, solution.policy))
    assert work < 1000
    assert "extended precision" not in solution.method
