"""How the best ordering rule of a shop changes with the cost of placing an order and of holding stock."""

import jax.numpy as jnp
import numpy as np
from scipy.stats import binom

import jaxrl_tabular as jt

CAPACITY = 20


def plan(order_cost, holding_cost):
    def step(state, action, event):
        held = state.stock + action.order
        sold = jnp.minimum(held, event.demand)
        return held - sold, 5 * sold - 2 * action.order - order_cost * (action.order > 0) - holding_cost * held

    mdp = jt.from_function(
        step,
        states={"stock": range(CAPACITY + 1)},
        actions={"order": range(CAPACITY + 1)},
        events={"demand": range(9)},
        event_prob=binom.pmf(range(9), 8, 0.4),
        feasible=lambda state, action: state.stock + action.order <= CAPACITY,
        discount=0.98,
    )
    return {"units_ordered": (("stock",), jt.solve(mdp).policy)}


orders = jt.sweep(plan, {"order_cost": np.arange(0, 21), "holding_cost": [0.1, 0.3, 0.6]})["units_ordered"]
print("Units ordered when the shelf is empty:")
print(orders.isel(stock=0, order_cost=slice(None, None, 5)).to_pandas())

axes = jt.plot.heatmap(orders.isel(stock=slice(9)), x="order_cost", y="stock", col="holding_cost")
axes[0].figure.savefig("inventory.png", dpi=150)
