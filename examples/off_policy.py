"""What sticking from 17 would earn, and a better policy still, from hands played at random."""

import bellmark as bm

game = bm.examples.blackjack()
log = bm.simulate(game, "uniform", episodes=200_000, seed=0)
truth = bm.evaluate(game, "stick-17").start_value
estimates = [
    bm.estimate(log, "stick-17", method=m)
    for m in (bm.ImportanceSampling(), bm.DoublyRobust(), bm.BatchTD())
]
print(f"Exactly: {truth:.4f}")
for found in estimates:
    print(
        "{}: {:.4f}, from {:.4f} to {:.4f}".format(
            found.method, found.start_value, *found.start_interval
        )
    )
better = bm.improve(log)
print(better, f"It truly earns {bm.evaluate(game, better.policy).start_value:.4f}", sep="\n")
