"""Easy21: Monte Carlo control, and the error of Sarsa(lambda) after 1,000 episodes."""

from matplotlib import pyplot

import bellmark as bm

game = bm.examples.easy21()
rates = {"step_size": "1/n", "exploration": bm.Decay(scale=100, per="state"), "initial": 0}
monte_carlo = bm.learn(game, method=bm.MonteCarloControl(**rates), episodes=10**6, seed=0)
sarsa = bm.learn(game, method=bm.Sarsa(lam=0.5, **rates), episodes=10**6, seed=0)
monte_carlo.plot().savefig("easy21_values.png")

lams = [tenths / 10 for tenths in range(11)]
errors = [
    bm.learn(game, method=bm.Sarsa(lam=lam, **rates), episodes=1000, runs=20, seed=0).error
    for lam in lams
]
figure, axes = pyplot.subplots()
axes.plot(lams, errors, "o-")
axes.set(xlabel="lambda", ylabel="root-mean-square error of q")
figure.savefig("easy21_lambda.png")
