"""Recover the hidden rewards of a grid world from its optimal values, by gradient descent through `solve`."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import jaxrl_tabular as jt

LAYOUT = ["S..mm..", ".#.mm.G", ".#.....", "...ww.."]
TRUTH = {"G": 10.0, "m": -3.0, "w": -1.0}


def model(rewards):
    return jt.problems.gridworld(LAYOUT, rewards=dict(zip(TRUTH, rewards, strict=True)), slip=0.3, discount=0.9)


observed = jt.solve(model(TRUTH.values())).v


@jax.jit
@jax.value_and_grad
def loss(rewards):
    return jnp.mean((jt.solve(model(rewards)).v - observed) ** 2)


path = [np.array([1.0, -0.1, -0.1])]
fit = minimize(loss, path[0], jac=True, method="L-BFGS-B", callback=lambda rewards: path.append(rewards.copy()))
print("Fitted rewards:", dict(zip(TRUTH, fit.x.round(3).tolist(), strict=True)))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
for (cell, truth), estimates in zip(TRUTH.items(), np.transpose(path), strict=True):
    (line,) = left.plot(estimates, marker=".", label=f"cells marked {cell}")
    left.axhline(truth, color=line.get_color(), linestyle=":")
left.set(xlabel="iteration", ylabel="reward (dotted: the truth)")
left.legend()
jt.plot.grid(model(fit.x), jt.solve(model(fit.x)), ax=right).set_title("the fitted model, solved")
figure.savefig("fit_rewards.png", dpi=150)
