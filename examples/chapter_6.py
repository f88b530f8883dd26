"""The random walk and batch training (example 6.2, figure 6.2), and cliff walking (example 6.6)."""

import matplotlib.pyplot as plt
import numpy as np

import bellmark as bm

walk = bm.examples.random_walk()
methods = {f"TD, {a}": bm.TD(a, initial=0.5) for a in (0.05, 0.1, 0.15)}
methods |= {f"MC, {a}": bm.MonteCarlo(step_size=a, initial=0.5) for a in (0.01, 0.03)}
methods |= {"batch TD": bm.BatchTD(), "batch MC": bm.MonteCarlo()}
curves = {
    name: bm.estimate(
        walk, method=method, episodes=100, runs=30 if "batch" in name else 100, seed=0
    ).curves
    for name, method in methods.items()
}
figure, axes = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
for ax, is_batch in zip(axes, (False, True), strict=True):
    bm.plot.curves(
        {name: curve for name, curve in curves.items() if ("batch" in name) == is_batch}, ax
    )
figure.savefig("figure_6_2.png")

cliff, returns = bm.MDP.from_gymnasium("CliffWalking-v1"), {}
figure, ax = plt.subplots(layout="constrained")
for agent in (bm.Sarsa(0.5, 0.1, initial=0), bm.QLearning(0.5, 0.1, initial=0)):
    runs = [bm.learn(cliff, method=agent, episodes=500, seed=seed).returns for seed in range(100)]
    returns[str(agent)] = np.mean(runs, axis=0)
    ax.plot(returns[str(agent)], label=str(agent))
ax.set(xlabel="episodes", ylabel="sum of rewards during the episode", ylim=(-100, -15))
ax.legend()
figure.savefig("cliff_walking.png")
