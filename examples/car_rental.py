"""Policy iteration on Jack's car rental, one improvement at a time: Sutton and Barto's Figure 4.2."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.problems.jacks_car_rental(max_cars=6 if SMALL else 20)
moves = np.array(mdp.labels.actions)

policies = [np.full(mdp.num_states, mdp.action_index(move=0))]
while True:
    v = jt.evaluate_policy(mdp, policies[-1]).v
    improved = jt.greedy_policy(mdp, v)
    if np.array_equal(improved, policies[-1]):
        break
    policies.append(improved)
print(f"{len(policies) - 1} improvements; with no cars, the value is {v[0]:.3f}.")


def by_site(values, name):
    return xr.DataArray(
        values.reshape(mdp.labels.states.shape), dims=["cars at first site", "cars at second site"], name=name
    )


figure, axes = plt.subplots(2, 3, figsize=(12, 6.6), layout="constrained")
for k, (ax, policy) in enumerate(zip(axes.flat, policies, strict=False)):
    jt.plot.heatmap(by_site(moves[policy], "cars moved to second site"), cmap="RdBu", ax=ax).images[0].set_clim(-5, 5)
    ax.set_title(f"policy {k}")
jt.plot.heatmap(by_site(v, "value"), ax=axes[-1, -1]).set_title("optimal values")
figure.savefig("car_rental.png", dpi=150)
