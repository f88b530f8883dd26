"""Turns a case's choices into the reference's query and bellmark's keywords."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import bellmark as bm
from conformance.reference import Query

CRITERIA = {
    "total": {},
    "discount": {"discount": 0.8},
    "horizon": {"horizon": 3},
    "discounted_horizon": {"horizon": 2, "discount": 0.8},
    "terminal_reward": {"horizon": 3, "discount": 0.8, "has_terminal_reward": True},
    "average": {"average": True},
}
HORIZON_CRITERIA = {"horizon", "discounted_horizon", "terminal_reward"}
REWARD_WEIGHTS = {
    "weighted": {"gain": 2.0, "cost": -0.25},
    "elapsed": {"time": 1.0},
    "durations": {"time": 1.0, "cost": 2.0},
}


def create_query(case, process, **fields):
    fields |= CRITERIA[case.criterion]
    if process.step_count and not fields.get("average"):
        fields.setdefault("horizon", process.step_count)
    return Query(
        REWARD_WEIGHTS.get(case.reward, {"gain": 1.0}), transform=case.transform or "none", **fields
    )


def create_options(case):
    """The keywords for the criterion and the reward."""
    options = {
        name: x for name, x in CRITERIA[case.criterion].items() if name != "has_terminal_reward"
    }
    reward = (
        "gain"
        if case.reward == "named"
        else len(weights := REWARD_WEIGHTS.get(case.reward, ())) > 1 and weights
    )
    return options | ({"reward": reward} if reward else {})


def create_executor(case):
    return ThreadPoolExecutor(2) if case.executor else nullcontext()


METHODS = {
    "monte_carlo": (bm.MonteCarlo(), {"method": "mc"}),
    "first_visit": (bm.MonteCarlo(first_visit=True), {"method": "mc", "first_visit": True}),
    "incremental": (
        bm.MonteCarlo(step_size="1/n", initial=5),
        {"method": "mc", "step_size": "1/n"},
    ),
    "batch_td": (bm.BatchTD(), {"method": "batch-td"}),
    "td": (bm.TD(), {"method": "td"}),
    "n_step_td": (bm.TD(n=3, offline=True, initial=0.5), {"method": "td", "n": 3}),
    "td_lambda": (
        bm.TD(lam=0.5, traces="true_online", step_size=bm.Decay(0.5, 20, 0.9, 1e-4)),
        {"method": "td", "lam": 0.5, "traces": "true-online"},
    ),
    "weighted": (bm.ImportanceSampling(), {"method": "is"}),
    "per_decision": (
        bm.ImportanceSampling("per_decision"),
        {"method": "is", "kind": "per-decision"},
    ),
    "doubly_robust": (bm.DoublyRobust(folds=3), {"method": "dr", "folds": 3}),
}
TD_METHODS = {"td", "n_step_td", "td_lambda"}
REWEIGHTING_METHODS = {"weighted", "per_decision", "doubly_robust"}


def create_method_options(case):
    if case.method is None:
        return {}
    method, flags = METHODS[case.method]
    return flags if case.interface == "cli" else {"method": method}
