"""Small versions of the benchmark models, which together take every turn of the default method."""

import families
import numpy as np
import pytest
import workloads
from scipy import sparse
from scipy.sparse.linalg import spsolve

import bellmark as bm

FAMILIES = workloads.FAMILIES | families.FAMILIES


def build(w):
    return bm.MDP.from_pairs(w.transitions, w.rewards, w.state_of, w.action_of)


def policy_iteration(w, choice):
    """By direct solves, from a given policy."""
    identity = sparse.eye_array(len(choice))
    while True:
        values = spsolve((identity - w.discount * w.transitions[choice]).tocsc(), w.rewards[choice])
        q = w.rewards + w.discount * (w.transitions @ values)
        better = np.flatnonzero(q > values[w.state_of] + 1e-11 * np.abs(values).max())
        if not len(better):
            return values
        choice[w.state_of[better]] = better


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_bound_holds_against_direct_solves(name, is_shuffled):
    w = FAMILIES[name](0.07 if name in ("inventory", "reservoir") else 0.01)
    w = families.shuffled(w) if is_shuffled else w
    best = bm.solve(build(w), discount=w.discount, tol=1e-4)
    truth = policy_iteration(w, best.policy.choice.copy())
    slack = 1e-11 * np.abs(truth).max() / (1 - w.discount)
    assert np.abs(best.v.to_numpy() - truth).max() <= best.error_bound + slack
    assert best.error_bound <= 1e-4


@pytest.mark.parametrize("name", ["garnet", "maze", "fishery", "hill", "savings"])
def test_the_answer_is_the_same_on_any_number_of_threads(name):
    w, answers = FAMILIES[name](0.25), []
    try:
        for threads in (1, 3):
            bm.set_threads(threads)
            answers.append(bm.solve(build(w), discount=w.discount).to_frame())
    finally:
        bm.set_threads(None)
    assert answers[0].equals(answers[1])
