"""Figure 7.2: n-step TD on the 19-state random walk."""

import matplotlib.pyplot as plt
import numpy as np

import bellmark as bm

walk = bm.examples.random_walk(19, left_reward=-1)
steps = np.linspace(0, 1, 11) ** 2 * 0.99 + 0.01
errors = {}
figure, ax = plt.subplots(layout="constrained")
for n in 2 ** np.arange(8):
    found = (
        bm.estimate(walk, method=bm.TD(step, n=n), episodes=10, runs=50, seed=0) for step in steps
    )
    errors[n] = [each.curves.error.mean() for each in found]
    ax.plot(steps, errors[n], label=f"n = {n}", color=plt.cm.viridis(np.log2(n) / 7.5))
ax.set(xlabel="step size", ylabel="RMS error over the first 10 episodes", ylim=(0.24, 0.56))
figure.legend(loc="outside right upper")
figure.savefig("figure_7_2.png")
