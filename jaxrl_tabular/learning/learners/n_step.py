"""Learners that wait n steps before they update an entry."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxrl_tabular._core.kernel import read, repeat
from jaxrl_tabular._core.struct import field
from jaxrl_tabular.learning.learners.logs import Log
from jaxrl_tabular.learning.protocol import Learner, Setup, Step
from jaxrl_tabular.learning.schedules import checked
from jaxrl_tabular.learning.tables import Table
from jaxrl_tabular.learning.targets import Bootstrapping, Expected, Sampled, StateValue, Target
from jaxrl_tabular.mdp.arguments import size
from jaxrl_tabular.mdp.checks import Checks

_LONGEST_WAIT = 1_000_000


class Memory(NamedTuple):
    table: Table
    ring: Log
    oldest: Int[Array, ""]
    waiting: Int[Array, ""]


class NStep(Bootstrapping):
    n: int = field(static=True)

    def init(self, setup: Setup) -> Memory:
        # A power of two, so that a place in the ring is found by masking.
        ring = Log.empty(1 << (self.n - 1).bit_length(), self.learns_q, self.needs_prob, setup.dtype)
        return Memory(super().init(setup), ring, jnp.int32(0), jnp.int32(0))

    def values(self, memory: Memory) -> Table:
        return memory.table

    def update(self, memory: Memory, step: Step) -> Memory:
        table, ring, oldest, waiting = memory
        wrap = len(ring.amount) - 1
        ratio = step.ratio(self.target_policy, table)
        ring = ring.put((oldest + waiting) & wrap, step.entry(self.learns_q), step.reward, ratio)
        newest, last_ratio = oldest + waiting, self.bootstrap_ratio(table, step)

        def look_back(back: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            place = (newest - back) & wrap
            gain, weight = carry
            return read(ring.amount, place) + step.gamma * gain, weight * ring.ratio_at((place + 1) & wrap)

        def update_oldest(carry: tuple[Array, Table]) -> tuple[Array, Table]:
            waiting, table = carry
            place = (newest - waiting + 1) & wrap
            last = step.reward + self.bootstrap(table, step), jnp.ones_like(step.reward) * last_ratio
            gain, weight = repeat(waiting - 1, lambda back, carry: look_back(back + 1, carry), last)
            weight = weight if self.learns_q else weight * ring.ratio_at(place)
            return waiting - 1, table.move(ring.entry_at(place), gain, self.step_size, step.clock, weight)

        # When the episode ends, nothing more will come, and every entry that waits is updated, oldest first.
        may_wait = jnp.where(step.ended, 0, self.n - 1)
        waiting, table = lax.while_loop(lambda carry: carry[0] > may_wait, update_oldest, (waiting + 1, table))
        return Memory(table, ring, (newest - waiting + 1) & wrap, waiting)


def _n_step(target: Target, step_size: Any, n: Any, initial: Any, target_policy: Any) -> Learner:
    n = size(Checks(), "n", n, 1, _LONGEST_WAIT)
    return checked(NStep(target, step_size, n, initial=initial, target_policy=target_policy))


def n_step_td(step_size: Any, n: int, *, initial: Any = 0.0, target_policy: Any = None) -> Learner:
    """n-step TD: V(Sₜ) moves toward Rₜ₊₁ + γ Rₜ₊₂ + … + γⁿ⁻¹ Rₜ₊ₙ + γⁿ V(Sₜ₊ₙ).

    The last n − 1 states of an episode are updated when it ends. A step costs time in proportion to n.

    Args:
        step_size: α: a number, a schedule, or None for the sample average.
        n: The rewards in a target. It sets a shape, so a sweep takes it as `jt.static([...])`.
        initial: The values before learning, a number or `[S]`.
        target_policy: A table to evaluate in place of the acting policy. Each update is then weighted by the
            importance ratios of Aₜ to Aₜ₊ₙ₋₁.

    Example:
        >>> import jax, jaxrl_tabular as jt
        >>> mdp = jt.from_arrays([[[1]]], [[1]], discount=0.5)
        >>> jt.train(jax.random.key(0), mdp, jt.n_step_td(1.0, 3), [0], steps=3).v.tolist()
        [1.75]
    """
    return _n_step(StateValue(), step_size, n, initial, target_policy)


def n_step_sarsa(step_size: Any, n: int, *, initial: Any = 0.0, target_policy: Any = None) -> Learner:
    """n-step SARSA: Q(Sₜ, Aₜ) moves toward n discounted rewards plus γⁿ Q(Sₜ₊ₙ, Aₜ₊ₙ).

    The arguments are those of `n_step_td`. With a `target_policy`, the ratios are those of Aₜ₊₁ to Aₜ₊ₙ.

    Example:
        >>> import jax, jaxrl_tabular as jt
        >>> mdp = jt.from_arrays([[[1]]], [[1]], discount=0.5)
        >>> jt.train(jax.random.key(0), mdp, jt.n_step_sarsa(1.0, 3), jt.epsilon_greedy(0.1), steps=3).q.tolist()
        [[1.75]]
    """
    return _n_step(Sampled(), step_size, n, initial, target_policy)


def n_step_expected_sarsa(step_size: Any, n: int, *, initial: Any = 0.0, target_policy: Any = None) -> Learner:
    """n-step Expected SARSA: Q(Sₜ, Aₜ) moves toward n discounted rewards plus γⁿ Σ π(a|Sₜ₊ₙ) Q(Sₜ₊ₙ, a).

    The arguments are those of `n_step_td`. With a `target_policy`, the ratios are those of Aₜ₊₁ to Aₜ₊ₙ₋₁.

    Example:
        >>> import jax, jaxrl_tabular as jt
        >>> mdp = jt.from_arrays([[[1]]], [[1]], discount=0.5)
        >>> jt.train(jax.random.key(0), mdp, jt.n_step_expected_sarsa(1.0, 3), [0], steps=3).q.tolist()
        [[1.75]]
    """
    return _n_step(Expected(), step_size, n, initial, target_policy)
