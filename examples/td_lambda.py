"""TD(λ) tracks the λ-return algorithm only while its steps are small: Sutton and Barto's Figure 12.6."""

import sys
import warnings

import numpy as np

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.problems.random_walk(19, left_reward=-1)
only_policy = np.zeros(mdp.num_states, int)


def trial(key, learner, trace_decay, step_size):
    metrics = {"error": jt.metrics.rms_error()}
    run = jt.train(key, mdp, learner(step_size, trace_decay), only_policy, episodes=10, records=10, metrics=metrics)
    return {"error": run.curves["error"].mean()}


axes = {
    "learner": {"TD(λ)": jt.td_lambda, "off-line λ-return": jt.lambda_return},
    "trace_decay": [0, 0.4, 0.8, 0.9, 0.95, 0.975, 0.99, 1],
    "step_size": np.linspace(0, 1, 41) ** 2,
}
# Divergence is part of the finding: the runs that overflow are given an error far off the chart.
with warnings.catch_warnings(action="ignore", category=jt.FailedRunsWarning):
    error = jt.sweep(trial, axes, seeds=2 if SMALL else 200)["error"]
print(jt.stats.interval(error, failed=1e6)["estimate"].min("step_size").to_pandas().round(3))

left, right = jt.plot.sensitivity(
    error, x="step_size", hue="trace_decay", col="learner", failed=1e6, band=None, xscale="linear", yscale="linear"
)
left.set(ylabel="RMS error over the first 10 episodes", ylim=(0.25, 0.55))
left.figure.savefig("td_lambda.png", dpi=150)
