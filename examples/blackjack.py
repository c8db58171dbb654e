"""Monte Carlo values of sticking only on 20 or 21, beside the exact ones: Sutton and Barto's Figure 5.1."""

import sys

import jax
import numpy as np
import xarray as xr

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.problems.blackjack()
policy = [int(player < 20) for player, dealer, usable_ace in mdp.labels.states]

values = {
    f"{episodes:,} episodes": jt.train(jax.random.key(0), mdp, jt.mc_prediction(), policy, episodes=episodes).v
    for episodes in ([100, 1000] if SMALL else [10_000, 500_000])
}
values["exact"] = jt.evaluate_policy(mdp, policy).v
for name, v in values.items():
    print(f"{name}: RMS error {np.sqrt(np.mean((np.asarray(v) - values['exact']) ** 2)):.3f}")

coords = {
    "source": list(values),
    "player's sum": range(12, 22),
    "dealer's card": range(1, 11),
    "ace": ["no usable ace", "usable ace"],
}
table = xr.DataArray(np.reshape(list(values.values()), (3, *mdp.labels.states.shape)), coords, name="value")
axes = jt.plot.heatmap(table, x="dealer's card", y="player's sum", col="source", row="ace", annotate=False)
axes[0, 0].figure.savefig("blackjack.png", dpi=150)
