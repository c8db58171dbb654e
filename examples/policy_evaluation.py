"""Iterative evaluation of the random policy, and the greedy policy after each sweep: Sutton and Barto's Figure 4.1."""

import matplotlib.pyplot as plt
import numpy as np

import jaxrl_tabular as jt

mdp = jt.problems.corner_grid()
random_policy = np.full((mdp.num_states, mdp.num_actions), 0.25)

figure, axes = plt.subplots(2, 3, figsize=(9, 6.4), layout="constrained")
for ax, sweeps in zip(axes.flat, [0, 1, 2, 3, 10, None], strict=True):
    v = jt.evaluate_policy(mdp, random_policy, method="iterative", max_iterations=sweeps).v
    q = jt.q_from_v(mdp, v)
    jt.plot.grid(mdp, v, policy=np.isclose(q, q.max(axis=1, keepdims=True)), ax=ax)
    ax.set_title(f"k = {'∞' if sweeps is None else sweeps}")
print(v.reshape(4, 4).round(1))
figure.savefig("policy_evaluation.png", dpi=150)
