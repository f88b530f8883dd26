"""Every kind of interval covers the reference's value in at least 90% of replications."""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import polars as pl
import pytest

import bellmark as bm
from conformance import reference
from conformance.interfaces import Labelling
from conformance.log_forms import merge_equal_episodes, sample_log
from conformance.model_forms import ModelPresenter
from conformance.pairwise import ROUND_COUNT
from conformance.processes import VARIANT_COUNT, get_process
from conformance.reference import Query

REPLICATION_COUNT = 50 * ROUND_COUNT
VALUE = Query({"gain": 1.0})

# The process, the number of episodes, their censoring, and how they are clustered.
SCENARIOS = {
    "plentiful": ("episodic", 1500, None, None),
    "plentiful_censored": ("episodic", 1500, "random", None),
    "few_episodes": ("episodic", 20, None, None),
    "rare_goal": ("rare_goal", 80, None, None),
    "rare_goal_censored": ("rare_goal", 120, "random", None),
    "rare_termination": ("long_lifetime", 60, "random", None),
    "equal_clusters": ("episodic", 40, None, lambda rng: np.full(40, 6)),
    "unequal_clusters": (
        "episodic",
        30,
        "random",
        lambda rng: np.ceil(rng.lognormal(1, 1.3, 30)).astype(int),
    ),
}


class Replication:
    """Each `list_` method gives pairs of an interval and the value that it should cover."""

    def __init__(self, scenario, index):
        kind, self.episode_count, censoring, draw_sizes = SCENARIOS[scenario]
        self.process = process = get_process(kind, index % VARIANT_COUNT)
        self.index = index
        rng = np.random.default_rng([index, *scenario.encode()])
        sizes = draw_sizes and draw_sizes(rng)
        self.steps = sample_log(process, rng, self.episode_count, censoring, sizes)
        self.steps = self.steps.with_columns(player=2 * pl.col("state") + pl.col("action"))
        options = {"reward": "gain", "probability": "probability"}
        options |= {} if sizes is None else {"cluster": "cluster"}
        table = self.steps
        if index % 2:
            table, options["weight"] = merge_equal_episodes(table), "count"
        self.table, self.options = table, options
        self.labelling = Labelling(process, "positions")
        self.target = 0.7 * process.policy + 0.3 * reference.list_policies(process)[0]
        self.goal = self.labelling.select_states(process.goal)

    @cached_property
    def log(self):
        return bm.Episodes.from_table(self.table, **self.options)

    def compute_values(self, query=VALUE, policy=None):
        return reference.evaluate_policy(
            self.process, query, self.process.policy if policy is None else policy
        )

    def pair_with(self, result, values):
        live = [state for state in result.states if not self.process.is_terminal[state]]
        states = [(result.interval[state], values[state]) for state in live]
        return [*states, (result.start_interval, self.process.start @ values)]

    def estimate_target(self, method=None):
        return bm.estimate(self.log, self.labelling.to_policy_mapping(self.target), method=method)

    def list_monte_carlo(self):
        return self.pair_with(bm.estimate(self.log), self.compute_values())

    def list_batch_td(self):
        return self.pair_with(bm.estimate(self.log, method=bm.BatchTD()), self.compute_values())

    def list_q(self):
        q = reference.build_equations(self.process, VALUE).compute_q(self.compute_values())
        estimate = bm.estimate(self.log, method=bm.BatchTD() if self.index % 3 else None)
        return [(interval, q[pair]) for pair, interval in estimate.q_interval.items()]

    def estimate_loose(self):
        options = {name: x for name, x in self.options.items() if name != "probability"}
        return bm.estimate(
            bm.Episodes.from_transitions(self.table.drop("truncated"), terminal=[], **options)
        )

    def list_loose_values(self):
        return self.pair_with(self.estimate_loose(), self.compute_values())[:-1]

    def list_loose_q(self):
        q = reference.build_equations(self.process, VALUE).compute_q(self.compute_values())
        return [(interval, q[pair]) for pair, interval in self.estimate_loose().q_interval.items()]

    def list_rare_difference(self):
        """Two rewards that differ in about one step of the whole log."""
        rng = np.random.default_rng(self.index)
        options = {name: x for name, x in self.options.items() if name == "cluster"}
        probability = 1 / len(self.steps)
        table = self.steps.with_columns(
            other=pl.col("gain") + (rng.random(len(self.steps)) < probability)
        )
        log = bm.Episodes.from_table(table, reward=["gain", "other"], **options)
        difference = bm.difference(*(bm.estimate(log, reward=name) for name in ("other", "gain")))
        lengths = reference.analyze_policy(self.process, VALUE, self.process.policy)[
            "episode_length"
        ]
        return self.pair_with(difference, probability * lengths)

    def list_reach(self):
        if not self.steps["next_state"].is_in(self.goal[-1:]).any():
            return []  # the goal is no label of this log
        values = self.compute_values(replace(VALUE, transform="reach", discount=0.9))
        estimate = bm.estimate(self.log, reach=lambda state: state in self.goal, discount=0.9)
        return [pair for pair in self.pair_with(estimate, values) if pair[1] < 1]

    def list_horizon(self):
        estimate = bm.estimate(self.log, horizon=5)
        return self.pair_with(estimate, self.compute_values(replace(VALUE, horizon=5)))

    def list_transitions(self):
        rows = self.log.transitions().select("state", "action", "next_state", "low", "high").rows()
        return [(row[3:], self.process.probability[0][row[:3]]) for row in rows]

    def list_doubly_robust(self):
        return self.pair_with(self.estimate_target(), self.compute_values(policy=self.target))

    def list_importance_sampling(self):
        estimate = self.estimate_target(bm.ImportanceSampling())
        return self.pair_with(estimate, self.compute_values(policy=self.target))

    def list_improve(self):
        better = bm.improve(self.log, min_count=3)
        policy = self.labelling.to_policy_array(better.policy)
        policy += self.process.policy * ~policy.any(axis=1, keepdims=True)
        return [(better.start_interval, self.process.start @ self.compute_values(policy=policy))]

    def list_value_added(self):
        values = self.compute_values()
        advantage = (
            reference.build_equations(self.process, VALUE).compute_q(values) - values[:, None]
        )
        table = bm.estimate(self.log).value_added(by="player").filter(unvalued=0)
        groups = [self.steps.filter(player=player) for player in table["player"]]
        expected = [advantage[group["state"], group["action"]].sum() for group in groups]
        return list(zip(table.select("low", "high").rows(), expected, strict=True))

    def list_removal_effects(self):
        try:
            effects = bm.removal_effects(self.log)
        except bm.InputError as error:
            assert "earn nothing" in str(error) or "seen to end" in str(error)
            return []
        expected = reference.compute_removal_effects(self.process, VALUE)
        return [(effects.interval[state], expected[state]) for state in effects.states]

    def list_policy_difference(self):
        difference = bm.difference(self.estimate_target(), bm.estimate(self.log))
        return self.pair_with(
            difference, self.compute_values(policy=self.target) - self.compute_values()
        )

    def list_discount_difference(self):
        difference = bm.difference(bm.estimate(self.log), bm.estimate(self.log, discount=0.9))
        return self.pair_with(
            difference, self.compute_values() - self.compute_values(replace(VALUE, discount=0.9))
        )

    def list_seed_difference(self):
        """Two simulations with one seed, of rewards that are negatively correlated."""
        model = ModelPresenter(
            self.process, self.labelling, ["gain", "cost"], None, None
        ).build_model("arrays")
        policy = self.labelling.to_policy_mapping(self.process.policy)
        rewards = {"gain": 1.0}, {"gain": -1.0, "cost": 0.1}
        estimates = [
            bm.estimate(model, policy, reward=r, episodes=self.episode_count, seed=self.index)
            for r in rewards
        ]
        first, second = (self.compute_values(Query(reward)) for reward in rewards)
        return self.pair_with(bm.difference(*estimates), first - second)


KINDS = [name.removeprefix("list_") for name in vars(Replication) if name.startswith("list_")]
# They allow for importance weights, a selection or a rare event that the log has not shown.
CONSERVATIVE_KINDS = {"importance_sampling", "improve", "policy_difference", "rare_difference"}
CASES = [
    (scenario, kind)
    for scenario, (_, _, censoring, clusters) in SCENARIOS.items()
    for kind in KINDS
    if kind != "seed_difference" or not (censoring or clusters)
]
get_replication = cache(Replication)


def measure_coverage(scenario, kind, replication_count):
    """The coverage, its standard error, and the mean number of intervals in a replication."""
    hits, counts = np.zeros((2, replication_count))
    for index in range(replication_count):
        for (low, high), expected in getattr(get_replication(scenario, index), f"list_{kind}")():
            if not np.isnan(low):  # an interval may be withheld
                hits[index] += low - 1e-9 <= expected <= high + 1e-9
                counts[index] += 1
    coverage = hits.sum() / counts.sum()
    stderr = np.sqrt(((hits - coverage * counts) ** 2).sum()) / counts.sum()
    return coverage, max(stderr, np.sqrt(0.95 * 0.05 / counts.sum())), counts.mean()


@pytest.mark.parametrize(("scenario", "kind"), CASES)
def test_interval_covers_reference(scenario, kind):
    coverage, stderr, interval_count = measure_coverage(scenario, kind, REPLICATION_COUNT)
    assert interval_count >= 0.5
    assert coverage >= 0.9 - stderr, f"the coverage is {coverage:.3f}"
    if scenario.startswith("plentiful") and kind not in CONSERVATIVE_KINDS:
        assert 0.93 - 2.5 * stderr <= coverage <= 0.97 + 2.5 * stderr, (
            f"the coverage is {coverage:.3f}"
        )
