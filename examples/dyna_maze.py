"""Planning between steps lets Dyna-Q solve a maze in a few episodes: Sutton and Barto's Figure 8.2."""

import sys

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.problems.dyna_maze()


def trial(key, planning_steps):
    return jt.train(key, mdp, jt.dyna_q(0.1, planning_steps), jt.epsilon_greedy(0.1), episodes=50, records=50).curves


length = jt.sweep(trial, {"planning_steps": [0, 5, 50]}, seeds=5 if SMALL else 300)["length"]
print("First episode of under 25 steps, on average:")
print(((length.mean("seed") < 25).argmax("record") + 1).to_series())

# The first episode is a random walk for every learner, so the book leaves it out.
ax = jt.plot.curves(length.isel(record=slice(1, None)), hue="planning_steps", yscale="linear")
ax.set_ylabel("steps per episode")
ax.figure.savefig("dyna_maze.png", dpi=150)
