"""Q-learning is lured by noise, and Double Q-learning is not: Sutton and Barto's Figure 6.5."""

import sys

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.problems.maximization_bias()


def trial(key, learner):
    run = jt.train(key, mdp, learner, jt.epsilon_greedy(0.1), episodes=300, records=300)
    # Going right ends the episode at once, so an episode of two steps went left.
    return {"went_left": run.curves["length"] == 2, "episode": run.curves["episode"]}


learners = {"Q-learning": jt.q_learning(0.1), "Double Q-learning": jt.double_q_learning(0.1)}
went_left = jt.sweep(trial, {"learner": learners}, seeds=20 if SMALL else 10_000)["went_left"]
print(went_left.mean("seed").isel(record=[18, 77, 298]).to_pandas().set_axis([19, 78, 299], axis=1).round(3))

ax = jt.plot.curves(went_left, hue="learner")
ax.axhline(0.05, color="grey", linestyle="--", label="optimal")
ax.set(ylabel="share of episodes that go left", ylim=(0, 1))
ax.legend()
ax.figure.savefig("maximization_bias.png", dpi=150)
