"""Two estimates with their difference and without: python benchmarks/difference.py"""

from functools import partial

import numpy as np
from cut_logs import cut_log
from timing import header, row, seconds

import bellmark as bm


def list_jobs():
    """Each job gives two estimates that share episodes or a seed."""
    game = bm.examples.blackjack()

    def estimate_log(log, policy=None, discount=1.0, **options):
        other = bm.estimate(
            log, policy, discount=discount * (0.9 if policy is None else 1), **options
        )
        return bm.estimate(log, discount=discount, **options), other

    def estimate_seed(source, episodes, policies):
        return [bm.estimate(source, policy, episodes=episodes, seed=0) for policy in policies]

    for episodes in (1000, 1_000_000):
        log = bm.simulate(game, "uniform", episodes=episodes, seed=0)
        yield f"Blackjack, {episodes:,} hands, two discounts", partial(estimate_log, log)
        yield (
            f"Blackjack, {episodes:,} hands, another policy",
            partial(estimate_log, log, "stick-17"),
        )
    log = bm.Episodes.from_table(cut_log("sparse", 0.2), terminated=False)
    target = np.tile([0.5, 0.25, 0.25], (len(log.states), 1))
    yield "20,000 states, cut, two discounts", partial(estimate_log, log, None, 0.98)
    yield (
        "20,000 states, cut, `BatchTD`",
        partial(estimate_log, log, None, 0.98, method=bm.BatchTD()),
    )
    yield "20,000 states, cut, another policy", partial(estimate_log, log, target, 0.98)
    yield "A model, one seed", partial(estimate_seed, game, 10**7, ["stick-17", "stick-18"])
    yield (
        "An environment, one seed",
        partial(estimate_seed, "FrozenLake-v1", 5000, ["uniform", lambda _: 1]),
    )


if __name__ == "__main__":
    header("Estimates", "Alone, s", "With their difference, times that")
    for name, job in list_jobs():
        bm.difference(*job())  # compiles
        alone = seconds(lambda job=job: [estimate.start_interval for estimate in job()], 5)
        row(name, alone, seconds(lambda job=job: bm.difference(*job()).start_interval, 5) / alone)
