"""Sutton and Barto's figures 3.2 and 3.5: the gridworld under the random and the best policy."""

import bellmark as bm

grid = bm.examples.gridworld()
uniform = bm.evaluate(grid, "random", discount=0.9)
best = bm.solve(grid, discount=0.9)
uniform.plot().savefig("figure_3_2.png")
best.plot().savefig("figure_3_5.png")
