"""Where a policy spends its time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxrl_tabular._core.precision import call_in_float64, is_traced
from jaxrl_tabular._core.status import ConvergenceError
from jaxrl_tabular.mdp.arguments import checks_for, policy_table
from jaxrl_tabular.mdp.checks import Checks
from jaxrl_tabular.mdp.model import MDP
from jaxrl_tabular.mdp.transitions import in_working_float
from jaxrl_tabular.planning.arguments import is_near_one
from jaxrl_tabular.planning.derivatives import discounted_sum, without_derivatives
from jaxrl_tabular.planning.graph import end_components, ending, reachable
from jaxrl_tabular.planning.linear import long_run_limit
from jaxrl_tabular.planning.problem import Policy, Problem
from jaxrl_tabular.planning.restarts import endless


def occupancy(mdp: MDP, policy: Any) -> Float[Array, "S"]:
    """The expected discounted number of steps taken in each state: d(s) = Σ γᵗ P(Sₜ = s), from `mdp.start`.

    Multiply by the policy's probabilities for the occupancy of state-action pairs, whose product with the rewards is
    the policy's value. If the episode never ends, (1 − γ) d is a distribution. At discount 1, a state that the policy
    can reach and then returns to for ever gets `inf`. It can be differentiated with respect to the model and the
    policy's probabilities.

    Args:
        mdp: The model.
        policy: Actions `[S]`, or probabilities `[S, A]`.

    Example:
        >>> import jaxrl_tabular as jt
        >>> mdp = jt.from_arrays([[[0, 1]], [[0, 1]]], [[0], [1]], discount=0.9, start=0)
        >>> jt.occupancy(mdp, [0, 0])
        array([1., 9.])
    """
    checks = checks_for(mdp)
    return _call(functools.partial(_occupancy, near_one=is_near_one(mdp.discount)), checks, mdp, policy)


def stationary_distribution(mdp: MDP, policy: Any) -> Float[Array, "S"]:
    """The long-run fraction of steps taken in each state, which satisfies μ = μ P.

    It is the limit of averages over time from `mdp.start`, so it exists for periodic chains, and is one definite
    distribution for chains that have several. An episode that ends is followed by a new one, and the discount is
    ignored.

    Args:
        mdp: The model.
        policy: Actions `[S]`, or probabilities `[S, A]`.

    Example:
        >>> import jaxrl_tabular as jt
        >>> mdp = jt.from_arrays([[[0, 1]], [[0.5, 0.5]]], [[0], [1]], discount=0.9)
        >>> jt.stationary_distribution(mdp, [0, 0]).round(3)
        array([0.333, 0.667])
    """
    return _call(_stationary, checks_for(mdp), mdp, policy)


def _call(function: Callable[..., Array], checks: Checks, mdp: MDP, policy: Any) -> Array:
    policy = policy_table(checks, mdp, "policy", policy)
    shares = call_in_float64(function, mdp.unlabelled(), policy, checks.valid)
    if not is_traced(shares) and np.isnan(shares).any():
        raise ConvergenceError("The policy moves between some states too rarely for its visits to be computed.")
    return shares


@functools.partial(jax.jit, static_argnames="near_one")
def _occupancy(mdp: MDP, policy: Policy, valid: Array, near_one: bool) -> Array:
    chain = Problem.of(mdp).following(policy)
    recurrent = entered = jnp.zeros(mdp.num_states, bool)
    if near_one:
        model, choice, moves = lax.stop_gradient((mdp, policy, chain))
        taken = choice > 0 if choice.ndim == 2 else jnp.arange(mdp.num_actions)[None] == choice[:, None]
        recurrent = end_components(moves, (ending(moves) == 0) & (moves.discount == 1))[1][:, 0]
        entered = reachable(model, taken)
    start = jnp.where(mdp.terminal, 0, in_working_float(mdp.start))
    factor = jnp.where(valid & ~recurrent, chain.discount, 0)
    visits = discounted_sum(chain.transitions.scaled(factor), start, transposed=True)
    return jnp.where(valid, jnp.where(recurrent & entered, jnp.inf, jnp.where(visits < 0, 0, visits)), jnp.nan)


@jax.jit
def _stationary(*args: Any) -> Array:
    mdp, policy, valid = without_derivatives("stationary_distribution", args)
    start = jnp.where(valid, in_working_float(mdp.start), jnp.nan)
    shares = jnp.maximum(long_run_limit(endless(mdp).following(policy).transitions.push, start, transposed=True), 0)
    return shares / shares.sum()
