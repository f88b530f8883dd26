"""Files that earlier releases saved still open, whole."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import user_code

import bellmark as bm

DIRECTORY = Path(__file__).parent / "released"


def evaluate_policy_file(example, path):
    return bm.evaluate(example(), path).start_value


def estimate_start_value(path, *policy, **options):
    return bm.estimate(bm.Episodes.from_table(path), *policy, **options).start_value


def solve_file(path, **options):
    return bm.solve(bm.MDP.from_file(path), **options)


def compute_cliff_variance(path):
    best = solve_file(path)
    return bm.analyze(best.mdp, best.policy).variance[36]


def resume_checkpoint(path):
    grid = bm.Grid(transit=11, a=11, b=11, c=11)
    model = bm.MDP.from_function(user_code.perishable_3, range(11), states=grid, store=False)
    fresh = bm.solve(model, discount=0.99, tol=1e-4)
    resumed = bm.solve(model, discount=0.99, tol=1e-4, checkpoint=path)
    assert len(resumed.residuals) < len(fresh.residuals)
    return resumed.v[0, 0, 0, 0]


READERS = {
    "gridworld": lambda path: max(solve_file(path, discount=0.9).v.values()),
    "labels": lambda path: solve_file(path).v["01"],
    "walks": lambda path: estimate_start_value(path, method=bm.BatchTD),
    "weighted": estimate_start_value,
    "blackjack_policy": lambda path: evaluate_policy_file(bm.examples.blackjack, path),
    "mixed_policy": lambda path: evaluate_policy_file(bm.examples.blackjack, path),
    "step_policy": lambda path: evaluate_policy_file(bm.examples.inventory, path),
    "bandit": lambda path: estimate_start_value(
        path, "uniform", method=bm.ImportanceSampling("ordinary")
    ),
    "cards": lambda path: solve_file(path).v[13, 2, 0],
    "checkpoint": resume_checkpoint,
    "cliff": compute_cliff_variance,
    "clinic": lambda path: solve_file(path, reward={"qaly": 5e4, "cost": -1}, discount=0.97).v[
        "sick"
    ],
    "goal_sets": lambda path: solve_file(path, reach="goal", avoid="holes").start_value,
    "journeys": estimate_start_value,
    "life": lambda path: solve_file(path).v["alive"],
    "two_rewards": lambda path: estimate_start_value(path, reward="cost"),
}
FILES = sorted(path for path in DIRECTORY.glob("*/*") if path.name != "expected.json")
LOGS = "walks", "weighted", "bandit", "journeys", "two_rewards"


def get_test_id(path):
    return f"{path.parent.name}/{path.name}"


@pytest.mark.parametrize("path", FILES, ids=get_test_id)
def test_released_file_gives_its_value(path, tmp_path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]["value"]
    copy = Path(shutil.copy(path, tmp_path))  # resuming rewrites a checkpoint
    assert READERS[path.stem](copy) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    "path", [p for p in FILES if p.stem in LOGS and p.suffix == ".parquet"], ids=get_test_id
)
def test_released_log_keeps_every_column(path):
    saved = pl.read_parquet(path)
    assert bm.Episodes.from_table(path).to_frame().select(saved.columns).equals(saved)
