"""Derivatives of values by the implicit function theorem, so that no iteration is stored or replayed."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxrl_tabular.mdp.model import MDP
from jaxrl_tabular.mdp.transitions import Transitions
from jaxrl_tabular.planning.graph import FreeCycles
from jaxrl_tabular.planning.linear import solve_linear
from jaxrl_tabular.planning.problem import Policy, Problem, average

Values = tuple[Float[Array, "S"], Float[Array, "S A"]]


@jax.custom_jvp
def as_values_of(mdp: MDP, policy: Policy, bonus: Array, values: Values, trusted: Bool[Array, ""]) -> Values:
    """`values`, with the derivatives that they have as the solution of v = bonus + Σ π (R + γ P v).

    An optimal policy is held fixed, which is right wherever it is unique (the envelope theorem). Values that are not
    `trusted` to be that solution get NaN for derivatives.
    """
    return values


@as_values_of.defjvp
def _differentiate(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Values, Values]:
    mdp, policy, _, _, trusted = primals
    v, q = as_values_of(*primals)

    def back_up(mdp: MDP, policy: Policy, bonus: Array) -> Values:
        q = Problem.of(mdp).action_values(v)
        return bonus + average(q, policy), q

    _, (direct_v, direct_q) = jax.jvp(back_up, primals[:3], tangents[:3])
    problem = Problem.of(mdp)
    chain = problem.following(policy)
    # Where a policy stays for ever at no reward, the episode is as good as over.
    counts = trusted & ~FreeCycles.of(lax.stop_gradient(chain)).inner[:, 0]
    moves = chain.transitions.scaled(jnp.where(counts, problem.discount, 0))
    blot = jnp.where(trusted, 1, jnp.nan).astype(v.dtype)
    change_v = discounted_sum(moves, jnp.where(counts, direct_v, 0) * blot) * blot
    change_q = jnp.where(problem.allowed, direct_q + problem.discount * problem.expect(change_v), 0)
    return (v, q), (change_v, change_q)


def discounted_sum(moves: Transitions, rewards: Float[Array, "S"]) -> Float[Array, "S"]:
    """(I − M)⁻¹ rewards, differentiable in both modes."""
    return lax.custom_linear_solve(
        lambda x: x - moves.expect(x),
        rewards,
        solve=lambda _, b: solve_linear(moves.expect, b),
        transpose_solve=lambda _, b: solve_linear(moves.push, b, transposed=True),
    )
