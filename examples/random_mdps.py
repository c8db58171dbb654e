"""Which step size and ε bring Q-learning closest to the exact Q*, over a family of random MDPs?"""

import sys

import jax

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv


def trial(key, step_size, epsilon):
    # Each seed draws its own problem, so the intervals are about the family and not about a few of its members.
    model_key, run_key = jax.random.split(key)
    mdp = jt.problems.garnet(model_key, states=20, actions=4, branching=3, discount=0.9)
    learner, policy = jt.q_learning(step_size), jt.epsilon_greedy(epsilon)
    run = jt.train(run_key, mdp, learner, policy, steps=20_000, records=1, metrics={"error": jt.metrics.rms_error()})
    return {"rms_error_of_q": run.curves["error"][-1]}


axes = {"step_size": [0.025, 0.05, 0.1, 0.2, 0.4, 0.8], "epsilon": [0.05, 0.1, 0.2, 0.5, 1.0]}
error = jt.sweep(trial, axes, seeds=10 if SMALL else 500)["rms_error_of_q"]

best = jt.stats.best(error.sel(epsilon=[0.5, 1.0]), among="step_size", maximize=False)
print(best[["estimate", "low", "high"]].to_dataframe().round(3))

ax = jt.plot.heatmap(error, x="step_size", y="epsilon", scale="log", cmap="viridis_r")
ax.figure.savefig("random_mdps.png", dpi=150)
