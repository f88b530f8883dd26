"""Figures 5.1 to 5.3: Monte Carlo prediction, control and importance sampling in Blackjack."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import bellmark as bm

game = bm.examples.blackjack()
few, many = (bm.estimate(game, "stick-20", episodes=n, seed=0) for n in (10_000, 500_000))
figure, axes = plt.subplots(2, 2, figsize=(9, 8), subplot_kw={"projection": "3d"})
for column, found in zip(axes.T, (few, many), strict=True):
    bm.plot.wireframes(found, column)
    column[0].set_title(f"{found.episodes:,} episodes\nUsable ace")
figure.savefig("figure_5_1.png")

agent = bm.MonteCarloControl(step_size="1/n", exploration=0, initial=0, exploring_starts=True)
learned = bm.learn(
    game.with_start(dict.fromkeys(game.states, 1 / 280)), method=agent, episodes=2 * 10**7, seed=0
)
learned.plot().savefig("figure_5_2.png")

# Thousands of tiny estimates are running means of one log, so they are worked out from its table.
hand, runs, length = game.with_start((13, 2, 1)), 100, 10_000
truth = bm.evaluate(hand, "stick-20").start_value
ratio = (pl.col("action") == (pl.col("state_sum") < 20).cast(int)) / pl.col("probability")
log = bm.simulate(hand, "uniform", episodes=runs * length, seed=0).to_frame()
table = log.group_by("episode", maintain_order=True).agg(
    weight=ratio.product(), gain=pl.col("reward").sum()
)
weight, gain = (table[name].to_numpy().reshape(runs, length) for name in ("weight", "gain"))
counts = {"ordinary": np.arange(1, length + 1), "weighted": weight.cumsum(axis=1).clip(1e-9)}
errors = {
    name: (((weight * gain).cumsum(axis=1) / n - truth) ** 2).mean(axis=0)
    for name, n in counts.items()
}
figure, ax = plt.subplots(layout="constrained")
for name, error in errors.items():
    ax.semilogx(counts["ordinary"], error, label=f"{name} importance sampling")
ax.set(xlabel="episodes", ylabel=f"mean squared error over {runs} runs")
ax.legend()
figure.savefig("figure_5_3.png")
