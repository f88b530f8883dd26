"""The hard small models in cases/, whose answers were computed with exact fractions."""

import json
from pathlib import Path

import pytest

import bellmark as bm

FOLDER = Path(__file__).parents[1] / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text())


def criterion(case):
    options = {key: case[key] for key in ("discount", "horizon", "terminal_reward") if key in case}
    return options | {"average": case.get("criterion") == "average"}


def answer(case, method):
    mdp = bm.MDP.from_table(FOLDER / case["file"])
    if case["task"] == "solve":
        return bm.solve(mdp, method=method, **criterion(case))
    return bm.evaluate(mdp, case["policy"], method=method, **criterion(case))


@pytest.mark.parametrize("method", ["auto", "policy_iteration", "linear_programming"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, method):
    if "error" in case or ("horizon" in case and method != "auto"):
        with pytest.raises(bm.BellmarkError) as raised:
            answer(case, method)
        assert all(
            name in str(raised.value) for name in case.get("error_names", ["backward induction"])
        )
        return
    result = answer(case, method)
    earned = bm.evaluate(result.mdp, result.policy, **criterion(case))
    expected = {state: float(value) for state, value in case["values"].items()}
    assert dict(result.v) == pytest.approx(expected, rel=0, abs=result.error_bound)
    assert dict(earned.v) == pytest.approx(
        expected, rel=0, abs=2 * result.error_bound + earned.error_bound
    )
    assert result.error_bound <= 1e-8 * max(
        abs(v) for v in expected.values() if abs(v) < float("inf")
    )
    for state, actions in case.get("optimal_actions", {}).items():
        assert sorted(result.best_actions(state)) == sorted(actions)
