"""A learner of your own: Q-learning that bootstraps from a blend of the best and the worst next action."""

import sys

import jax.numpy as jnp

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv


class PessimisticQ(jt.Learner):
    """Every field is a number that can be swept. With no pessimism, this is Q-learning."""

    step_size: float
    pessimism: float

    def update(self, q, step):
        row = q[step.next_state]
        best = row.max()
        worst = jnp.where(row == -jnp.inf, best, row).min()  # An action that is not allowed has the value -inf.
        target = step.reward + step.discount * (best + self.pessimism * (worst - best))
        return q.move(step.entry(), target, self.step_size, step.clock)


mdp = jt.problems.cliff_walking()


def trial(key, pessimism):
    return jt.train(key, mdp, PessimisticQ(0.5, pessimism), jt.epsilon_greedy(0.1), episodes=500).curves


returns = jt.sweep(trial, {"pessimism": [0, 0.01, 0.05]}, seeds=10 if SMALL else 1000)["return"]
late = returns.isel(record=slice(50, None)).mean("record", skipna=False)
print("Gain in return over Q-learning, in the last 250 episodes:")
print(jt.stats.difference(late, late.sel(pessimism=0)).to_dataframe().round(1))

ax = jt.plot.curves(returns, hue="pessimism")
ax.set_ylim(-100, 0)
ax.figure.savefig("own_learner.png", dpi=150)
