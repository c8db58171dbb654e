"""What the methods that only ever back values up have in common: their bound at discount 1, and their result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxrl_tabular.planning.engine import Optimum, optimise
from jaxrl_tabular.planning.loops import largest
from jaxrl_tabular.planning.problem import Problem, best_actions, epsilon
from jaxrl_tabular.planning.solution import Solution
from jaxrl_tabular.planning.stopping import Estimate, Fault, Finding, Stopping, conclude, iterate


class Yardstick(NamedTuple):
    """A certified solution to measure iterates against, where a residual bounds nothing: at discount 1."""

    needed: Bool[Array, ""]
    optimum: Optimum

    @staticmethod
    def of(problem: Problem, stopping: Stopping) -> "Yardstick | None":
        """None if the discount is known to be well below 1."""
        if not stopping.near_one:
            return None
        needed = problem.can_end & (problem.horizon > 1e5)
        limits = stopping.replace(
            tol=jnp.zeros_like(stopping.tol),
            max_iterations=jnp.where(needed, 1_000_000, 0).astype(jnp.int32),
            records=0,
        )
        return Yardstick(needed, optimise(problem, limits, exact=False, serving=stopping))

    def measure(self, problem: Problem, estimate: Estimate, counted: Any = True) -> Estimate:
        """Bound the error of `estimate` in the `counted` states, having freed any values that a free cycle traps."""
        cycles, truth = self.optimum.cycles, self.optimum.estimate
        assert cycles is not None
        v = lax.cond(cycles.inner.any(), lambda v: cycles.hold(v, problem.action_values(v)), lambda v: v, estimate.v)
        distance = largest(jnp.where(counted, v - truth.v, 0)) * (1 + 2 * epsilon())
        return estimate.replace(
            v=v,
            bound=jnp.where(self.needed, distance + truth.bound, estimate.bound),
            floor=jnp.where(self.needed, truth.bound, estimate.floor),
            finished=estimate.finished & (largest(v - estimate.v) <= epsilon() * estimate.scale),
        )


def run_textbook(
    problem: Problem,
    stopping: Stopping,
    step: Callable[[Any, Estimate], tuple[Any, Estimate]],
    carry: Any,
    v: Float[Array, "S"],
    yardstick: Yardstick | None,
    counted: Callable[[Any], Any] = lambda _: True,
) -> tuple[Any, Solution, Finding]:
    """Iterate `step` from `v`, and return its last carry and the solution.

    `counted` takes the carry, and says which states the bound is about.
    """
    finding, horizon, limits = Finding.of(), problem.horizon, stopping
    if yardstick is not None:
        finding, horizon = yardstick.optimum.finding, jnp.minimum(horizon, yardstick.optimum.horizon)
        hopeless = yardstick.needed & ~jnp.isfinite(yardstick.optimum.estimate.bound) & ~stopping.capped
        limits = stopping.replace(max_iterations=jnp.where(hopeless, 1, stopping.max_iterations))

    def measured_step(carry: Any, estimate: Estimate) -> tuple[Any, Estimate]:
        carry, estimate = step(carry, estimate)
        if yardstick is not None:
            estimate = yardstick.measure(problem, estimate, counted(carry))
        return carry, estimate

    carry, estimate, history = iterate(measured_step, carry, Estimate.at(v), limits, horizon)
    q = problem.back_up(estimate.v + estimate.shift)[0]
    policy = best_actions(q)[1]
    if yardstick is not None:
        # At discount 1 a greedy policy can loop for ever among tied actions, and earn nothing.
        certain = yardstick.needed & stopping.accepts(estimate) & (finding.fault == Fault.NONE)
        policy = lax.select(certain, yardstick.optimum.policy, policy)
    return carry, *conclude(estimate, q, policy, history, stopping, finding)


def contracted(problem: Problem, before: Estimate, after: Estimate) -> Estimate:
    """Tighten the bound of `after`, one contraction later than `before`, where rounding keeps its residual large."""
    inherited = (problem.discount * before.bound + (1 - problem.discount) * after.floor) * (1 + 2 * epsilon())
    usable = (before.shift == 0) & (after.shift == 0) & (problem.horizon < jnp.inf) & (inherited < after.bound)
    return after.replace(bound=jnp.where(usable, jnp.maximum(inherited, after.floor), after.bound))
