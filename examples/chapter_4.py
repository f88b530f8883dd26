"""Figures 4.1 to 4.3: policy evaluation, policy iteration and value iteration."""

import matplotlib.pyplot as plt

import bellmark as bm

sweeps = bm.evaluate(bm.examples.small_gridworld(), "random", method="value_iteration", record=True)
figure, axes = plt.subplots(2, 3, figsize=(10, 7), layout="constrained")
for ax, k in zip(axes.flat, (0, 1, 2, 3, 10, len(sweeps.iterates) - 1), strict=True):
    # The greedy actions for v_k are those of one decision followed by v_k.
    values = sweeps.iterates[k].v
    greedy = bm.solve(sweeps.mdp, horizon=1, terminal_reward=values.to_numpy().round(5))
    bm.plot.grid(greedy, ax, values=values, colorbar=False)
    ax.set_title(f"k = {k}")
figure.savefig("figure_4_1.png")

jack = bm.examples.car_rental()
policies = [bm.evaluate(jack, "never-move", discount=0.9).policy]
while (better := bm.evaluate(jack, policies[-1], discount=0.9).greedy_policy) != policies[-1]:
    policies.append(better)
rental = bm.solve(jack, discount=0.9)
figure, axes = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")
for k, (ax, policy) in enumerate(zip(axes.flat, policies, strict=False)):
    moves = [[policy[first, second] for second in range(21)] for first in range(21)]
    image = ax.imshow(moves, origin="lower", cmap="PuOr", vmin=-5, vmax=5)
    ticks = range(0, 21, 5)
    ax.set(title=f"Policy {k}", xlabel="second lot", ylabel="first lot", xticks=ticks, yticks=ticks)
figure.colorbar(image, ax=axes[0], label="cars moved")
bm.plot.surface(rental, axes[1, 2])
figure.savefig("figure_4_2.png")

gambler = bm.solve(bm.examples.gambler(), method="value_iteration", record=True)
figure, (above, below) = plt.subplots(2, figsize=(7, 7), layout="constrained")
for k in (1, 2, 3, len(gambler.iterates) - 1):
    above.plot(range(1, 100), gambler.iterates[k].v.to_numpy()[1:100], label=f"sweep {k}")
above.set(ylabel="value")
above.legend()
below.bar(range(1, 100), [min(gambler.best_actions(capital)) for capital in range(1, 100)])
below.set(xlabel="capital", ylabel="smallest best stake")
figure.savefig("figure_4_3.png")
