"""n-step TD on the 19-state random walk is best at an intermediate n: Sutton and Barto's Figure 7.2."""

import sys

import numpy as np

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.problems.random_walk(19, left_reward=-1)
only_policy = np.zeros(mdp.num_states, int)


def trial(key, n, step_size):
    metrics = {"error": jt.metrics.rms_error()}
    run = jt.train(key, mdp, jt.n_step_td(step_size, n), only_policy, episodes=10, records=10, metrics=metrics)
    return {"error": run.curves["error"].mean()}


axes = {"n": jt.static([4] if SMALL else [2**k for k in range(10)]), "step_size": np.linspace(0, 1, 41) ** 2}
error = jt.sweep(trial, axes, seeds=10 if SMALL else 100)["error"]
print(error.mean("seed").min("step_size").to_series().round(3))

ax = jt.plot.sensitivity(error, x="step_size", hue="n", xscale="linear")
ax.set(ylabel="RMS error over the first 10 episodes", ylim=(0.25, 0.55))
ax.figure.savefig("n_step_td.png", dpi=150)
