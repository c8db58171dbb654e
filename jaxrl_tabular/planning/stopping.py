"""The one loop that decides when a planner stops, records its history and gives its status."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tabular._core.precision import working_float
from jaxrl_tabular._core.status import Status
from jaxrl_tabular._core.struct import Struct, field
from jaxrl_tabular.planning.loops import largest, while_loop
from jaxrl_tabular.planning.problem import Change, Problem
from jaxrl_tabular.planning.solution import History, Solution

T = TypeVar("T")

RELATIVE_TOL = 1e-6


class Fault(enum.IntEnum):
    """Why a model has no certified answer."""

    NONE = 0
    NEVER_ENDS = 1
    ENDLESS_REWARD = 2
    NEUTRAL_CYCLE = 3
    SEVERAL_GAINS = 4


class Finding(NamedTuple):
    """A `Fault`, and a state that has it."""

    fault: Int[Array, ""]
    state: Int[Array, ""]

    @staticmethod
    def of(fault: Any = Fault.NONE, state: Any = 0) -> "Finding":
        return Finding(jnp.asarray(fault, jnp.int32), jnp.asarray(state, jnp.int32))

    @property
    def unbounded(self) -> Bool[Array, ""]:
        return (self.fault == Fault.NEVER_ENDS) | (self.fault == Fault.ENDLESS_REWARD)


class Estimate(Struct):
    """Where a planner stands after an iteration."""

    v: Float[Array, "S"]
    shift: Float[Array, ""]  # The answer is `v + shift`.
    bound: Float[Array, ""]
    floor: Float[Array, ""]  # The part of `bound` that is rounding, which no further iteration removes.
    scale: Float[Array, ""]  # What the default `tol` is a fraction of.
    iterations: Int[Array, ""]
    backups: Float[Array, ""]
    finished: Bool[Array, ""]  # The method can do no more.

    @staticmethod
    def at(v: Float[Array, "S"], warm: bool = True) -> "Estimate":
        """Before the first iteration, from values that are all 0 unless `warm`."""
        zero = jnp.zeros((), v.dtype)
        return Estimate(
            v, zero, zero + jnp.inf, zero, largest(v) if warm else zero, jnp.int32(0), zero, jnp.bool_(False)
        )

    def advanced(self, problem: Problem, v: Array, change: Change, backups: Any, iterations: Any = 1) -> "Estimate":
        """The next estimate. It has finished if its change is lost in rounding, unless the values are yet to shrink."""
        return Estimate(
            v=v,
            shift=change.shift,
            bound=change.bound,
            floor=jnp.where(problem.horizon < jnp.inf, change.rounding * problem.horizon, 0),
            # Where rewards cancel, values of 0 are known only to the rounding of those rewards.
            scale=jnp.maximum(change.scale, 1e-4 * problem.cancelled),
            iterations=self.iterations + jnp.asarray(iterations, jnp.int32),
            backups=self.backups + jnp.asarray(backups, self.backups.dtype),
            finished=~(change.residual > change.grain) & ~(jnp.abs(change.shift) > 2 * change.scale),
        )


class Stopping(Struct):
    """What the caller asked for.

    Attributes:
        tol: The bound to reach, or a negative number for the default.
        capped: Whether the caller set `max_iterations`, and so wants that iterate whatever its bound.
        verbatim: Whether the caller looks at the iterates, so that they must be the textbook's, with no shift.
        valid: Whether the model and all other input passed their checks.
        near_one: Whether the discount can be so close to 1 that the code for discount 1 is needed.
        records: The length of the history, or 0 for none.
        records_values: Whether the history holds the iterates.
    """

    tol: Any
    max_iterations: Any
    capped: Any
    verbatim: Any
    valid: Any
    near_one: bool = field(static=True)
    records: int = field(static=True, default=0)
    records_values: bool = field(static=True, default=False)

    def aim(self, estimate: Estimate) -> Float[Array, ""]:
        """The bound at which to stop."""
        return jnp.where(self.tol < 0, RELATIVE_TOL / (1 + RELATIVE_TOL) * estimate.scale, self.tol)

    def accepts(self, estimate: Estimate) -> Bool[Array, ""]:
        """Whether the estimate has converged. Float32 aims as high as float64, but settles for what it can reach."""
        reached = estimate.bound <= self.aim(estimate)
        if working_float() == jnp.float32:
            reached |= (self.tol < 0) & (estimate.bound <= 4 * estimate.floor)
        return reached & jnp.isfinite(estimate.bound) & self.valid


def blank_history(stopping: Stopping, v: Float[Array, "S"]) -> History | None:
    """The history before the first iteration, if one is kept."""
    if not stopping.records:
        return None
    blank = jnp.full(stopping.records, jnp.nan, v.dtype)
    values = jnp.full((stopping.records, len(v)), jnp.nan, v.dtype) if stopping.records_values else None
    return History(blank, blank, values)


def iterate(
    step: Callable[[T, Estimate], tuple[T, Estimate]], carry: T, first: Estimate, stopping: Stopping, horizon: Any
) -> tuple[T, Estimate, History | None]:
    """Repeat `step` until its bound is good enough, it reaches the cap, or rounding has stopped its progress.

    Rounding can hold iterates in a cycle that is `horizon` times wider than its error in one step. So once the bound
    is that close to its floor, `horizon` steps without a better one mean that none is coming.
    """

    least_scale = 1e-6 * first.scale

    def unfinished(state: Any) -> Array:
        _, estimate, checks, _, best_check, _ = state
        # While the bound says nothing yet, news may still be travelling along a chain, one state at each step.
        patience = horizon + 10 + jnp.where(estimate.bound > estimate.scale / 10, len(estimate.v), 0)
        stalled = (checks - best_check > patience) & (estimate.bound <= 4 * horizon * estimate.floor)
        stop = estimate.finished | stalled | (estimate.bound <= stopping.aim(estimate))
        return stopping.valid & ~stop & (estimate.iterations < stopping.max_iterations)

    def advance(state: Any) -> Any:
        carry, estimate, checks, best, best_check, history = state
        carry, estimate = step(carry, estimate)
        # Values that tend to 0 never come within a fraction of themselves, but they do of where they began.
        vanishing = (estimate.scale <= 2 * estimate.bound) & (estimate.bound < jnp.inf)
        estimate = estimate.replace(scale=jnp.maximum(estimate.scale, jnp.where(vanishing, least_scale, 0)))
        if history is not None:
            entry = History(estimate.bound, estimate.backups, estimate.v if stopping.records_values else None)
            history = jax.tree.map(lambda table, value: table.at[checks].set(value, mode="drop"), history, entry)
        better = estimate.bound < best
        best, best_check = jnp.where(better, estimate.bound, best), jnp.where(better, checks, best_check)
        return carry, estimate, checks + 1, best, best_check, history

    start = carry, first, jnp.int32(0), first.bound, jnp.int32(0), blank_history(stopping, first.v)
    carry, estimate, *_, history = while_loop(unfinished, advance, start)
    return carry, estimate, history


def status_of(converged: Bool[Array, ""], stopping: Stopping, finding: Finding) -> Int[Array, ""]:
    """The `Status` code of a planner's result."""
    failure = jnp.where(finding.unbounded, Status.UNBOUNDED.value, Status.NOT_CONVERGED.value)
    code = jnp.where(stopping.valid, jnp.where(converged, Status.OK.value, failure), Status.INVALID_INPUT.value)
    return code.astype(jnp.int32)


def conclude(
    estimate: Estimate, q: Array, policy: Array, history: History | None, stopping: Stopping, finding: Finding
) -> tuple[Solution, Finding]:
    """The solution. Values that mean nothing become NaN, unless the caller asked for an iterate."""
    converged = stopping.accepts(estimate) & (finding.fault == Fault.NONE)
    blot = jnp.where(stopping.valid & (stopping.capped | ~finding.unbounded), 0, jnp.nan).astype(q.dtype)
    count = jax.dtypes.canonicalize_dtype(jnp.int64)
    solution = Solution(
        v=estimate.v + (estimate.shift + blot),
        q=q + blot,
        policy=policy,
        error_bound=jnp.where((estimate.bound >= 0) & (finding.fault == Fault.NONE), estimate.bound, jnp.inf),
        iterations=estimate.iterations,
        backups=estimate.backups.astype(count),
        converged=converged,
        status=status_of(converged, stopping, finding),
        history=history,
    )
    return solution, finding
