"""Policy iteration, exact or inexact: the engine of `solve`, `policy_iteration` and `evaluate_policy`.

Each iteration corrects the values toward those of the current policy, backs all states up, and improves the policy.
However the values were found, the backup alone certifies them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tabular.mdp.transitions import take
from jaxrl_tabular.planning.graph import FreeCycles
from jaxrl_tabular.planning.linear import MOST_SWEEPS, Level, reduce_residual
from jaxrl_tabular.planning.problem import Problem, best_actions, largest, rows_of
from jaxrl_tabular.planning.solution import History
from jaxrl_tabular.planning.stopping import Estimate, Fault, Finding, Stopping, iterate

# While the policy is still changing, an evaluation ends once it has cut the residual to this fraction.
_FORCING = 0.1
_SHALLOW_SWEEPS = 16
_FIRST_BUDGET = 512


class Optimum(NamedTuple):
    """What the engine found."""

    estimate: Estimate
    q: Float[Array, "S A"]
    policy: Int[Array, "S"]
    history: History | None
    finding: Finding
    cycles: FreeCycles | None
    horizon: Float[Array, ""]  # The factor by which an error in one backup can grow.


class _Search(NamedTuple):
    v: Float[Array, "S"]
    q: Float[Array, "S A"]  # The backup of `v`.
    rows: Int[Array, "S"]  # The policy. The states of a free cycle share a row.
    residual: Float[Array, ""]
    rounding: Float[Array, ""]
    grain: Float[Array, ""]
    stable: Bool[Array, ""]  # The last improvement changed nothing.
    monotone: Bool[Array, ""]  # Some policy has been evaluated in full, so from now on values only rise.
    steps: Int[Array, ""]
    budget: Int[Array, ""]  # Of sweeps for one evaluation.
    finding: Finding


def optimise(
    problem: Problem, stopping: Stopping, *, exact: Any, v: Array | None = None, policy: Array | None = None
) -> Optimum:
    """Find the optimal values and a policy that earns them.

    Args:
        problem: What to solve.
        stopping: When to stop.
        exact: Whether to evaluate every policy in full, and go on until none is better.
        v: Values to start from.
        policy: Actions to start from.
    """
    if not stopping.near_one:
        search, estimate, history = _improve(problem, None, stopping, exact, _start(problem, None, v, policy))
        q, actions = search.q + estimate.shift, search.rows % problem.num_actions
        return Optimum(estimate, q, actions, history, search.finding, None, problem.horizon)

    cycles = FreeCycles.of(problem)

    # Both passes run the same loop, which is therefore compiled once.
    def run_pass(state: Any) -> Any:
        passes, _, task, limits, start, first, _ = state
        found = _improve(task, cycles, limits, exact & (passes == 0), start)
        first = jax.tree.map(lambda old, new: jnp.where(passes == 0, new, old), first, found)
        search, estimate, _ = first
        loose = ~(estimate.bound <= jnp.minimum(stopping.aim(estimate), 1e-3 * estimate.scale))
        again = (passes == 0) & loose & problem.can_end & estimate.finished & (search.finding.fault == Fault.NONE)
        task, limits = _horizon_problem(problem, search, estimate), _horizon_stopping(stopping)
        start = _start(task, cycles, None, None)._replace(rows=search.rows, stable=jnp.bool_(True))
        return passes + 1, again, task, limits, start, first, (found[0].finding, _proved_horizon(*found[:2]))

    start = _start(problem, cycles, v, policy)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: _improve(problem, cycles, stopping, exact, start)))
    state = jnp.int32(0), jnp.bool_(True), problem, stopping, start, blank, (Finding.of(), problem.horizon)
    passes, *_, (search, estimate, history), (doubt, horizon) = lax.while_loop(lambda state: state[1], run_pass, state)

    horizon = jnp.where(passes == 2, horizon, jnp.inf)
    bound = jnp.where(horizon < jnp.inf, _slack(search, estimate) * horizon + search.rounding, jnp.inf)
    tighter = bound < estimate.bound
    estimate = estimate.replace(
        bound=jnp.where(tighter, bound, estimate.bound), floor=jnp.where(tighter, bound, estimate.floor)
    )
    neutral = (passes == 2) & doubt.unbounded
    finding = Finding.of(jnp.where(neutral, Fault.NEUTRAL_CYCLE.value, search.finding.fault), doubt.state)
    q = jnp.where(cycles.inner, estimate.v[:, None], search.q) + estimate.shift
    if history is not None:
        last = jnp.sum(~jnp.isnan(history.backups)) - 1
        history = history.replace(error_bound=history.error_bound.at[last].set(estimate.bound))
    actions = cycles.policy(problem, search.rows)
    return Optimum(estimate, q, actions, history, finding, cycles, jnp.minimum(horizon, problem.horizon))


def _start(problem: Problem, cycles: FreeCycles | None, v: Array | None, policy: Array | None) -> _Search:
    """From zero values the first backup is free, as it is the rewards."""
    q = problem.reward
    if v is None:
        v = jnp.zeros(problem.num_states, q.dtype)
    else:
        q = _back_up(problem, cycles, v)[0]
    if policy is None:
        rows = _best_rows(cycles, q)
    else:
        rows = _best_rows(cycles, jnp.where(jnp.arange(problem.num_actions) == policy[:, None], q, -jnp.inf))
    zero, no = jnp.zeros((), q.dtype), jnp.bool_(False)
    residual = largest(take(q.ravel(), rows) - v)
    return _Search(v, q, rows, residual, zero, zero, no, no, jnp.int32(0), jnp.int32(_FIRST_BUDGET), Finding.of())


def _best_rows(cycles: FreeCycles | None, q: Array) -> Int[Array, "S"]:
    return rows_of(best_actions(q)[1], q.shape[1]) if cycles is None else cycles.best_rows(q)


def _back_up(problem: Problem, cycles: FreeCycles | None, v: Array) -> tuple[Array, Array]:
    q, spread = problem.back_up(v)
    return q if cycles is None else jnp.where(cycles.inner, problem.reward, q), spread


def _improve(
    problem: Problem, cycles: FreeCycles | None, stopping: Stopping, exact: Any, start: _Search
) -> tuple[_Search, Estimate, History | None]:
    undiscounted = problem.discount == 1
    eps = float(jnp.finfo(problem.reward.dtype).eps)
    level = Level(~problem.can_end, 1 / (1 - problem.discount))

    def step(search: _Search, estimate: Estimate) -> tuple[_Search, Estimate]:
        rows, finding, steps = search.rows, search.finding, search.steps + 1
        deep = exact | search.stable
        factor = jnp.full(problem.num_states, problem.discount)
        if cycles is not None:
            # Undiscounted, a policy can be evaluated in full only once it is sure to end, which is costly to see to.
            deep |= undiscounted & (steps >= 16) & (steps & (steps - 1) == 0)
            rows, hopeless = cycles.make_proper(problem, rows, undiscounted & deep)
            # When values only rise, a greedy policy stays on a cycle only if the cycle loses nothing.
            lured = search.monotone & (rows != search.rows)
            fault = jnp.where(hopeless.any(), Fault.NEVER_ENDS.value, lured.any() * Fault.ENDLESS_REWARD.value)
            finding = Finding.of(fault, jnp.argmax(jnp.where(hopeless.any(), hopeless, lured)))
            factor = jnp.where(take(cycles.inner.ravel(), rows), 0, factor)
        safe = (deep | ~undiscounted) & (finding.fault == Fault.NONE)

        # Inexact steps need not converge, so they become exact if they go on for long.
        forcing = _FORCING / (1 + (steps / 1000) ** 4)
        wanted = jnp.where(exact, 0, stopping.aim(estimate) / problem.horizon / 4)
        finest = jnp.maximum(search.grain / 2, eps * search.residual)
        goal = jnp.maximum(jnp.where(deep, finest, jnp.maximum(finest, forcing * search.residual)), wanted)
        budget = jnp.where(safe, jnp.where(exact, MOST_SWEEPS, search.budget), _SHALLOW_SWEEPS)
        chain = problem.transitions.select(rows).scaled(factor)
        lag = take(search.q.ravel(), rows) - search.v
        correction, met, sweeps = reduce_residual(chain.expect, lag, goal, budget, level=level, mixing=safe)
        v = search.v + correction
        if cycles is not None:
            v = take(v, cycles.leader)

        q, spread = _back_up(problem, cycles, v)
        greedy = _best_rows(cycles, q)
        best, held = take(q.ravel(), greedy), take(q.ravel(), rows)
        change = problem.change(v, best, spread, ~stopping.verbatim)
        better = best - held > 4 * change.grain
        stable = ~better.any()
        # Refining the values of one policy is no new iteration of exact policy iteration.
        counted = ~(exact & search.stable)
        estimate = estimate.advanced(problem, best, change, (sweeps + 1.0) * problem.num_states, counted)
        stalled = deep & met & (change.residual <= 2 * change.rounding) & (change.residual > search.residual / 2)
        exhausted = ~met & (budget >= MOST_SWEEPS)
        finished = estimate.finished & (deep | ~undiscounted) | stalled | exhausted | (finding.fault != Fault.NONE)
        # Exact policy iteration ends with a policy that it cannot improve, unless the caller gave a `tol`.
        unproven = exact & (stopping.tol < 0) & ~stable
        estimate = estimate.replace(
            finished=finished | ~jnp.isfinite(change.residual), scale=jnp.where(unproven, 0, estimate.scale)
        )
        evaluated = deep & met & (largest(held - v) <= 2 * change.rounding) if cycles is not None else False
        return _Search(
            v=v,
            q=q,
            rows=jnp.where(better, greedy, rows),
            residual=change.residual,
            rounding=change.rounding,
            grain=change.grain,
            stable=stable,
            monotone=search.monotone | evaluated,
            steps=steps,
            budget=jnp.where(safe & ~met, jnp.minimum(4 * search.budget, MOST_SWEEPS), search.budget),
            finding=finding,
        ), estimate

    return iterate(step, start, Estimate.at(start.v), stopping, jnp.minimum(problem.horizon, 100))


# At discount 1 a residual says nothing until it is known how long episodes last. Let e bound the residual and the
# rounding of values v, and pay each action 3 + (q − v) / e: about 3 a step if it is as good as any, and far less if it
# is not. If w solves that problem to within 1, then v + e w is above its own backup and v − e w is below the policy's,
# so the true values lie between them.


def _slack(search: _Search, estimate: Estimate) -> Float[Array, ""]:
    held = take(search.q.ravel(), search.rows)
    return largest(jnp.maximum(estimate.v - search.v, search.v - held)) + search.rounding


def _horizon_problem(problem: Problem, search: _Search, estimate: Estimate) -> Problem:
    unit = jnp.maximum(_slack(search, estimate), jnp.finfo(search.v.dtype).tiny)
    zero = jnp.zeros_like(problem.summed)
    reward = jnp.where(problem.allowed, 3 + jnp.maximum((search.q - search.v[:, None]) / unit, -1e30), -jnp.inf)
    return problem.replace(reward=reward, summed=zero, cancelled=zero)


def _horizon_stopping(stopping: Stopping) -> Stopping:
    return stopping.replace(
        tol=jnp.zeros_like(stopping.tol), max_iterations=jnp.full_like(stopping.max_iterations, 10_000)
    )


def _proved_horizon(search: _Search, estimate: Estimate) -> Float[Array, ""]:
    proved = (search.residual + search.rounding <= 1) & (search.finding.fault == Fault.NONE)
    return jnp.where(proved, search.v.max(), jnp.inf)
