"""A probability that is negative only by rounding is 0, wherever it is given."""

import numpy as np
import polars as pl
import pytest
from numba import njit
from scipy import sparse

import bellmark as bm

ROUNDING_ERROR = 1 - 0.8 - 0.2


def create_matrix(error):
    return np.array([[0.8, error, 0.2], [0, 1, 0], [0, 0, 1]])


def create_table(error):
    state, next_state = np.nonzero(matrix := create_matrix(error))
    probability = matrix[state, next_state]
    return pl.DataFrame({"state": state, "next_state": next_state, "probability": probability})


def create_function(error):
    def list_outcomes(state, action):
        if state:
            return [(1.0, state, 0.0)]
        return [(0.8, 0, 0.0), (error, 1, 0.0), (0.2, 2, 0.0)]

    return list_outcomes


BUILDERS = {
    "dense": lambda e: bm.MDP.from_arrays(create_matrix(e)),
    "named_rewards": lambda e: bm.MDP.from_arrays(
        create_matrix(e), {"a": np.eye(3), "b": np.eye(3)}
    ).with_rewards([0, 0, 0]),
    "percentages": lambda e: bm.MDP.from_arrays(100 * create_matrix(e), rescale=True),
    "single_precision": lambda e: bm.MDP.from_arrays(create_matrix(e * 1e9).astype(np.float32)),
    "sparse": lambda e: bm.MDP.from_arrays(sparse.csr_array(create_matrix(e))),
    "pairs": lambda e: bm.MDP.from_pairs(create_matrix(e), [0] * 3, [0, 1, 2], [0] * 3),
    "table": lambda e: bm.MDP.from_table(create_table(e)),
    "function": lambda e: bm.MDP.from_function(create_function(e), [0], start=0),
    "compiled": lambda e: bm.MDP.from_function(njit(create_function(e)), [0], start=0),
    "implicit": lambda e: bm.MDP.from_function(njit(create_function(e)), [0], start=0, store=False),
}


@pytest.mark.parametrize("form", BUILDERS)
def test_negative_rounding_error_is_no_outcome(form):
    assert ROUNDING_ERROR < 0
    model = BUILDERS[form](ROUNDING_ERROR)
    probabilities = {state: p for p, state, _, _ in model.outcomes(0, 0)}
    assert probabilities == pytest.approx({0: 0.8, 2: 0.2})
    log = bm.simulate(model.with_start(0), episodes=20, max_steps=5, seed=0).to_frame()
    assert set(log["state"]) == {0, 2}
    with pytest.raises(bm.InputError, match="negative probability"):
        BUILDERS[form](-1e-9)


def test_negative_rounding_error_in_shocks_starts_and_policies():
    household = bm.MDP.from_choices(np.ones((1, 3, 1)), create_matrix(ROUNDING_ERROR))
    assert household.probability((0, 0), 0, (0, 1)) == 0
    weights = [ROUNDING_ERROR, 1.0]
    model = bm.MDP.from_arrays(np.full((2, 2, 2), 0.5), [[1, 2], [3, 4]], start=weights)
    assert dict(model.start) == {0: 0, 1: 1}
    for policy in [weights] * 2, lambda state: dict(enumerate(weights)):
        assert bm.evaluate(model, policy, horizon=1).start_value == 4
    simulator = bm.Simulator(lambda rng: 0, lambda s, a, rng: (0, a, True), [1, 5])
    assert bm.estimate(simulator, lambda state: weights, episodes=10, seed=0).start_value == 5
    with pytest.raises(bm.InputError, match="negative probability"):
        model.with_start([-1e-9, 1])
