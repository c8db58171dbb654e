"""Three TD control learners on the cliff: the interim curves of Sutton and Barto's Figure 6.3."""

import sys

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.from_gymnasium("CliffWalking-v1", discount=1.0)
print(f"The optimal return is {jt.solve(mdp).v @ mdp.start:.0f}.")


def trial(key, learner, step_size):
    run = jt.train(key, mdp, learner(step_size), jt.epsilon_greedy(0.1), episodes=100)
    return {"score": run.total_reward / run.episodes}


axes = {
    "learner": {"SARSA": jt.sarsa, "Expected SARSA": jt.expected_sarsa, "Q-learning": jt.q_learning},
    "step_size": [0.1, 0.3, 0.5, 0.7, 0.9],
}
results = jt.sweep(trial, axes, seeds=20 if SMALL else 5000)
print(jt.stats.interval(results["score"]).to_dataframe().round(1))

ax = jt.plot.sensitivity(results["score"], x="step_size", hue="learner")
ax.set_ylabel("mean return of the first 100 episodes")
ax.figure.savefig("cliff_walking.png", dpi=150)
print("Saved cliff_walking.png.")
