"""Checks on what callers pass to the planners. Concrete input raises, and traced input clears `checks.valid`."""

from typing import Any, Literal

import numpy as np

from jaxrl_tabular._core.precision import is_traced
from jaxrl_tabular.mdp.checks import Checks, distributions, is_index
from jaxrl_tabular.mdp.host_arrays import as_floats, as_numbers, namespace
from jaxrl_tabular.mdp.model import MDP
from jaxrl_tabular.planning.stopping import Stopping

HistoryKind = Literal["errors", "values"] | bool | None

OPEN_ENDED = -1  # The length of a history that no cap sets.
DEFAULT_CAP = 5_000_000
LONGEST_COUNT = 2_000_000_000  # It fits in int32 even after rounding to float32.
# Beyond this discount, 1 / (1 − γ) is too loose a bound on the length of episodes that end.
_NEAR_ONE = 0.99999


def checks_for(mdp: Any) -> Checks:
    """Start checking a call on `mdp`."""
    if not isinstance(mdp, MDP):
        raise TypeError(f"mdp must be a model, such as `from_arrays` returns, not {type(mdp).__name__}.")
    if mdp.action_mask.ndim != 2:
        raise ValueError(
            f"mdp is a stack of models, with shape {mdp.action_mask.shape[:-2]}. Use `jax.vmap` over it, or `sweep`."
        )
    checks = Checks(mdp.labels)  # type: ignore[arg-type]
    checks.require(
        as_numbers("mdp", mdp.is_valid()),
        lambda: (
            f"mdp is invalid: its discount is {mdp.discount}, which must lie in [0, 1]."
            if mdp.valid
            else "mdp is invalid: it was built under a transform from input that fails the checks. "
            "Build it outside the transform to see which."
        ),
    )
    return checks


def count(checks: Checks, name: str, value: Any, least: int) -> Any:
    """A whole number, as int32."""
    number = checks.scalar(name, value)
    xp = namespace(number)
    checks.require(
        (number >= least) & (xp.floor(number) == number),
        lambda: f"{name} must be a whole number of at least {least}, but is {value}.",
    )
    return xp.minimum(number, LONGEST_COUNT).astype(np.int32)


def size(checks: Checks, name: str, value: Any, least: int) -> int:
    """A whole number that sets a shape."""
    if is_traced(value):
        raise TypeError(
            f"{name} sets the shape of the result, so it cannot be traced. "
            "Mark it with `jt.static` in a sweep, or with `static_argnames` in `jax.jit`."
        )
    return int(count(checks, name, value, least))


def stopping_for(
    checks: Checks, mdp: MDP, tol: Any, max_iterations: Any, history: HistoryKind = None, default_cap: int = DEFAULT_CAP
) -> Stopping:
    """The caller's limits. Call this after every other check, as it takes over their verdict."""
    if history not in (None, False, True, "errors", "values"):
        raise ValueError(f"history must be 'errors', 'values' or None, but is {history!r}.")
    bound = np.float64(-1)
    if tol is not None:
        bound = checks.scalar("tol", tol)
        checks.require(bound >= 0, lambda: f"tol must be at least 0, but is {tol}.")
    capped = max_iterations is not None
    cap = count(checks, "max_iterations", max_iterations, 0) if capped else np.int32(default_cap)
    records = 0 if not history else max(int(cap), 1) if capped and not is_traced(cap) else OPEN_ENDED
    return Stopping(
        tol=bound,
        max_iterations=cap,
        capped=np.bool_(capped),
        verbatim=np.bool_(capped or bool(history)),
        valid=checks.valid,
        near_one=is_traced(mdp.discount) or bool(mdp.discount > _NEAR_ONE),
        records=records,
        records_values=history == "values",
    )


def state_values(checks: Checks, mdp: MDP, name: str, value: Any) -> Any:
    """Finite values `[S]`, from those or from one number, with 0 in terminal states."""
    v = as_floats(as_numbers(name, value))
    if v.shape not in ((), (mdp.num_states,)):
        raise ValueError(f"{name} must have one value for each state, shape ({mdp.num_states},), but has {v.shape}.")
    xp = namespace(v, mdp.terminal)
    v = xp.where(mdp.terminal, 0, v)
    checks.require(xp.isfinite(v), lambda s: f"{name} must be finite, but is {v[s]} in {checks.place(s)}.")
    return v


def action_values(checks: Checks, mdp: MDP, name: str, value: Any) -> Any:
    """Values `[S, A]` that are finite where an action is allowed, and `-inf` elsewhere."""
    q = as_floats(as_numbers(name, value))
    if q.shape != mdp.action_mask.shape:
        raise ValueError(f"{name} must have shape [S, A] = {mdp.action_mask.shape}, but has {q.shape}.")
    xp = namespace(q, mdp.action_mask)
    checks.require(
        xp.isfinite(q) | ~mdp.action_mask,
        lambda s, a: f"{name} must be finite where an action is allowed, but is {q[s, a]} in {checks.place(s, a)}.",
    )
    return xp.where(mdp.action_mask, q, -np.inf)


def policy_table(checks: Checks, mdp: MDP, name: str, value: Any) -> Any:
    """Allowed actions `[S]` as int32, or probabilities `[S, A]`. What it says about terminal states is ignored."""
    policy = as_numbers(name, value)
    xp = namespace(policy, mdp.action_mask, mdp.terminal)
    mask, terminal = xp.asarray(mdp.action_mask), xp.asarray(mdp.terminal)
    actions = xp.arange(mdp.num_actions)
    if policy.shape == (mdp.num_states,):
        policy = xp.where(terminal, mask.argmax(1), policy)
        known = is_index(policy, mdp.num_actions)
        checks.require(
            known,
            lambda s: (
                f"{name} must hold actions from 0 to {mdp.num_actions - 1}, but holds {policy[s]} in {checks.place(s)}."
            ),
        )
        policy = xp.where(known, policy, 0).astype(np.int32)
        used = policy[:, None] == actions[None]
    elif policy.shape == mask.shape:
        given = xp.where(terminal[:, None], mask.argmax(1)[:, None] == actions[None], policy)
        policy, _, proper = distributions(given)
        checks.require(
            proper,
            lambda s: f"{name} must hold probabilities that sum to 1, but holds {given[s]} in {checks.place(s)}.",
        )
        used = policy > 0
    else:
        raise ValueError(
            f"{name} must be actions of shape ({mdp.num_states},) or probabilities of shape {mask.shape}, "
            f"but has shape {policy.shape}."
        )
    checks.require(
        mask | ~used,
        lambda s, a: (
            f"{name} takes an unavailable action: {checks.place(s, a)}. See `mdp.action_mask` for those allowed."
        ),
    )
    return policy
