"""Every planner on one maze: how many backups each needs for the same certified error, and how long they take."""

import functools
import sys
import time

import jax

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv

mdp = jt.problems.four_rooms(discount=0.99)
planners = {
    "value iteration": jt.value_iteration,
    "in-place": jt.in_place_value_iteration,
    "prioritised sweeping": jt.prioritized_sweeping,
    "real-time DP": functools.partial(jt.rtdp, jax.random.key(0)),
    "modified policy iteration": jt.modified_policy_iteration,
    "policy iteration": jt.policy_iteration,
    "solve": jt.solve,
}
if SMALL:
    planners = {"value iteration": jt.value_iteration}

solutions = {}
print(f"{'planner':28}{'iterations':>12}{'backups':>10}{'error bound':>13}{'ms':>8}")
for name, planner in planners.items():
    plan = functools.partial(planner, mdp, tol=1e-6, **({} if planner is jt.solve else {"history": "errors"}))
    plan()  # The first call compiles.
    began = time.perf_counter()
    found = solutions[name] = plan()
    milliseconds = 1e3 * (time.perf_counter() - began)
    print(f"{name:28}{found.iterations:12,}{found.backups:10,}{found.error_bound:13.1e}{milliseconds:8.2f}")

ax = jt.plot.convergence({name: found for name, found in solutions.items() if found.history}, x="backups")
ax.figure.savefig("compare_planners.png", dpi=150)
