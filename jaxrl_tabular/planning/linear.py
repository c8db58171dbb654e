"""Solves x = b + M x for a matrix M of probabilities, using only products with it.

Blocks of plain sweeps remove the fast parts of the residual. What is left lies along a few slow directions, one for
each region that a policy rarely leaves, and Anderson mixing removes those in a step. A mixed step is refused if it
lets the residual outgrow what plain sweeps guarantee, so the method cannot break down and is never much slower.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxrl_tabular.planning.problem import extremes, largest

Vector = Float[Array, "S"]

MOST_SWEEPS = 5_000_000
_DIRECTIONS = 4
_FIRST_BLOCK = 8
_LEEWAY = 30.0


class Level(NamedTuple):
    """Says that M maps constants to constants, if `known`: a residual of 1 everywhere is cured by adding `worth`."""

    known: Bool[Array, ""]
    worth: Float[Array, ""]


class _Search(NamedTuple):
    x: Vector
    residual: Vector
    size: Float[Array, ""]  # The residual's norm.
    ceiling: Float[Array, ""]  # The norm that a mixed step may not exceed. It falls as fast as plain sweeps converge.
    sweeps: Int[Array, ""]
    blocks: Int[Array, ""]
    move: Vector  # The last block added this to x,
    effect: Vector  # and took this from the residual.
    moves: Float[Array, "D S"]  # Earlier pairs of the two, combined so that the effects are orthonormal.
    effects: Float[Array, "D S"]


def sweep(apply: Callable[[Vector], Vector], b: Vector, pairs: Any) -> tuple[Vector, Vector]:
    """Σ Mᵏ b over k < 2 × pairs, and its residual. Sweeping in pairs lets XLA swap two buffers without copying."""

    def twice(_: Array, sums: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
        total = b + apply(sums[1])
        return total, b + apply(total)

    total, following = lax.fori_loop(0, pairs, twice, (jnp.zeros_like(b), b))
    return total, following - total


def reduce_residual(
    apply: Callable[[Vector], Vector],
    b: Vector,
    goal: Any,
    budget: Any = MOST_SWEEPS,
    *,
    level: Level | None = None,
    mixing: Any = True,
    transposed: bool = False,
) -> tuple[Vector, Bool[Array, ""], Int[Array, ""]]:
    """Approach x = b + M x until the residual's norm is at most `goal`, or `budget` sweeps are spent.

    Args:
        apply: The product with M.
        b: The right-hand side.
        goal: The residual to reach, in the max norm.
        budget: The number of sweeps after which to give up.
        level: What is known about constant vectors.
        mixing: Must be False if the system may have no solution.
        transposed: M's columns are probabilities rather than its rows, so the norm is the sum.

    Returns:
        x, whether the goal was met, and the number of sweeps.
    """
    eps = float(jnp.finfo(b.dtype).eps)

    def measured(residual: Vector) -> tuple[Array, Array, Array]:
        """The constant to take from a residual, what to add to x for it, and the norm of the rest."""
        zero = jnp.zeros((), b.dtype)
        if transposed:
            return zero, zero, _sum_norm(residual)
        [(low, high)] = extremes(residual)
        if level is None:
            return zero, zero, jnp.maximum(high, -low)
        common = jnp.where(level.known, (low + high) / 2, 0)
        return common, jnp.where(level.known, common * level.worth, 0), jnp.maximum(high - common, common - low)

    def mix(search: _Search) -> _Search:
        # Dividing by the residual's size keeps squares from overflowing.
        move, effect = search.move / search.size, search.effect / search.size
        slot = search.blocks % _DIRECTIONS
        others = jnp.arange(_DIRECTIONS) != slot
        overlap = jnp.where(others, _product(search.effects, effect), 0)
        move, fresh = move - _product(overlap, search.moves), effect - _product(overlap, search.effects)
        length = jnp.sqrt(_product(fresh, fresh))
        # A direction that is mostly rounding would send x anywhere.
        weight = jnp.where(length > 100 * eps * jnp.sqrt(_product(move, move)), 1 / length, 0)
        moves, effects = search.moves.at[slot].set(move * weight), search.effects.at[slot].set(fresh * weight)
        amounts = _product(effects, search.residual)
        residual = search.residual - _product(amounts, effects)
        common, lift, size = measured(residual)
        good = size <= search.ceiling
        return search._replace(
            x=jnp.where(good, search.x + _product(amounts, moves) + lift, search.x),
            residual=jnp.where(good, residual - common, search.residual),
            size=jnp.where(good, size, search.size),
            moves=moves,
            effects=effects,
        )

    def block(search: _Search) -> _Search:
        search = lax.cond(mixing & (search.blocks > 0), mix, lambda search: search, search)
        # Blocks grow, to outlast long paths. Sooner or later their length is a multiple of any short period.
        pairs = jnp.where(search.size > goal, _FIRST_BLOCK // 2 + search.blocks, 0)
        move, residual = sweep(apply, search.residual, pairs)
        common, lift, size = measured(residual)
        move, residual = move + lift, residual - common
        return search._replace(
            x=search.x + move,
            residual=residual,
            size=size,
            ceiling=search.ceiling * jnp.minimum(size / search.size, 1),
            sweeps=search.sweeps + 2 * pairs,
            blocks=search.blocks + 1,
            move=move,
            effect=search.residual - residual,
        )

    common, lift, size = measured(b)
    zeros, none, zero = jnp.zeros_like(b), jnp.zeros((_DIRECTIONS, len(b)), b.dtype), jnp.int32(0)
    start = _Search(zeros + lift, b - common, size, _LEEWAY * size, zero, zero, zeros, zeros, none, none)
    search = lax.while_loop(lambda search: (search.size > goal) & (search.sweeps < budget), block, start)
    return search.x + search.residual, search.size <= goal, search.sweeps


def solve_linear(apply: Callable[[Vector], Vector], b: Vector, *, transposed: bool = False) -> Vector:
    """Solve x = b + M x as closely as rounding allows, by iterative refinement. It is NaN if that fails."""
    eps, norm = float(jnp.finfo(b.dtype).eps), _sum_norm if transposed else largest

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, residual, size, _, _ = state
        goal = jnp.maximum(eps**0.6 * size, eps / 2 * norm(x))
        correction, met, _ = reduce_residual(apply, residual, goal, transposed=transposed)
        x += correction
        residual = b + apply(x) - x
        left = norm(residual)
        return x, residual, left, met, met & (left < size / 2) & (left > 2 * eps * norm(x))

    start = jnp.zeros_like(b), b, norm(b), jnp.bool_(True), jnp.bool_(True)
    x, _, _, met, _ = lax.while_loop(lambda state: state[-1], refine, start)
    return jnp.where(met, x, jnp.nan)


def long_run_limit(apply: Callable[[Vector], Vector], x: Vector, *, transposed: bool = False) -> Vector:
    """The limit of the averages of x, M x, M² x, and so on. It is NaN if it cannot be reached."""
    noise = float(jnp.finfo(x.dtype).eps) * (_sum_norm if transposed else largest)(x)

    # Averaging each step with standing still removes periods and keeps the limit.
    def lazily(x: Vector) -> Vector:
        return (x + apply(x)) / 2

    def refine(_: Array, state: tuple[Vector, Array]) -> tuple[Vector, Array]:
        x, met = state
        drift, met, _ = reduce_residual(
            lazily, jnp.where(met, lazily(x) - x, jnp.nan), 8 * noise, transposed=transposed
        )
        return x + drift, met

    x, met = lax.fori_loop(0, 2, refine, (x, jnp.bool_(True)))
    return jnp.where(met, x, jnp.nan)


def _sum_norm(vector: Vector) -> Array:
    return jnp.abs(vector).sum()


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)
