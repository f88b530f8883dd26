"""Episodes too long for bounds in doubles, against first-passage times in exact fractions."""

from fractions import Fraction

import large_models
import numpy as np
import pytest

import bellmark as bm


@pytest.mark.parametrize("depth", [16, 18])
def test_escape_time_from_a_deep_well_is_proven_without_decimals(depth):
    states = np.arange(300)
    potential = depth * np.cos(2 * np.pi * np.arange(301) / 300)
    down = np.round(2**28 * np.exp(np.minimum(potential[:-1] - potential[states - 1], 0))) / 2**30
    up = np.round(2**28 * np.exp(np.minimum(potential[:-1] - potential[1:], 0))) / 2**30
    down[0] = 0
    outcomes = [(np.maximum(states - 1, 0), down), (states + 1, up), (states, 1 - down - up)]
    blocks = [(states, action, -2.0 + action, outcomes) for action in range(2)]
    solution = bm.solve(large_models.build(301, blocks))
    climbs = [Fraction(0)]  # the expected steps from each state to the next
    for p, q in zip(up.tolist(), down.tolist(), strict=True):
        climbs.append((1 + Fraction(q) * climbs[-1]) / Fraction(p))
    for state in (0, 150, 299):
        assert solution.lower[state] <= -sum(climbs[state + 1 :]) <= solution.upper[state]
    assert -solution.v[0] > 1e15
    assert set(solution.policy.values()) == {1}
    assert solution.method.endswith("compensated residuals")
