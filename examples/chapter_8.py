"""Figure 8.2 of Sutton and Barto: Dyna-Q on a maze, and a lap of the racetrack of exercise 5.12."""

import bellmark as bm

maze = bm.examples.dyna_maze()
runs = {}
for planning in (0, 5, 50):
    method = bm.DynaQ(planning=planning, step_size=0.1, exploration=0.1, initial=0)
    runs[f"{planning} planning steps"] = bm.learn(
        maze, method=method, discount=0.95, episodes=50, runs=30, seed=0
    )
figure = bm.plot.curves(runs, show="lengths")
figure.axes[0].set(xlim=(2, 50), ylim=(0, 850))  # the first episode is a random walk for all
figure.savefig("figure_8_2.png")

track = bm.examples.racetrack()
best = bm.solve(track)
lap = bm.simulate(track, best.policy, episodes=1, seed=0)
bm.plot.episode(lap, over=best).savefig("racetrack.png")
