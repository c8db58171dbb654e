"""Drawing starts and transitions from a model of either storage, inside a kernel."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxrl_tabular._core import categorical, random
from jaxrl_tabular._core.kernel import read
from jaxrl_tabular._core.precision import fresh_views, is_traced
from jaxrl_tabular._core.struct import Struct
from jaxrl_tabular.mdp.memo import remembered
from jaxrl_tabular.mdp.model import MDP, Outcomes


class Sampler(Struct):
    """A model's tables in the form that sampling reads. Make it once, outside the loop, with `Sampler.of`."""

    edges: UInt32[Array, "S A K"]
    guide: Int[Array, "S A G"] | None
    arrival: UInt32[Array, "#S #A #K"]  # Twice the next state, plus 1 if the episode ends.
    reward: Float[Array, "#S #A #K"]
    reward_std: Float[Array, "S A"] | None
    start_edges: UInt32[Array, "S"]
    start_range: Int[Array, "2"]  # The first and the last state that can start an episode.
    reward_size: Float[Array, ""]  # No reward is larger in magnitude.

    @staticmethod
    def of(mdp: MDP, dtype: Any) -> "Sampler":
        """Prepare `mdp`. Probabilities are resolved to 2⁻³¹, and an outcome of probability 0 is never drawn."""
        tables = mdp.outcomes(), mdp.reward_std, mdp.start
        if is_traced(tables):
            return _traced_sampler(*fresh_views(tables), dtype=dtype)
        build = functools.partial(_sampler, dtype=dtype)
        return remembered(mdp, f"sampler in {dtype}", None, lambda: build(*jax.tree.map(np.asarray, tables)))

    def start(self, bits: UInt32[Array, ""]) -> Int[Array, ""]:
        """The first state of an episode."""
        return categorical.pick_between(self.start_edges, (), self.start_range[0], self.start_range[1], bits)

    def step(
        self, state: Int[Array, ""], action: Int[Array, ""], bits: Any, noise_bits: Any = None
    ) -> tuple[Int[Array, ""], Float[Array, ""], Bool[Array, ""]]:
        """The next state, the reward and whether the episode ends. The reward is noisy if `noise_bits` are given."""
        outcome = categorical.pick(self.edges, (state, action), bits, self.guide)
        # An index is clamped into range, so an axis of length 1 broadcasts.
        arrival, reward = (read(table, state, action, outcome) for table in (self.arrival, self.reward))
        if self.reward_std is not None and noise_bits is not None:
            reward += read(self.reward_std, state, action) * random.normal(noise_bits, reward.dtype)
        return (arrival >> 1).astype(jnp.int32), reward, arrival & 1 == 1


def _sampler(outcomes: Outcomes, reward_std: Any, start: Any, dtype: Any) -> Sampler:
    xp: Any = np if isinstance(start, np.ndarray) else jnp
    reward, possible = outcomes.reward.astype(dtype), start > 0
    reward_std = None if reward_std is None else reward_std.astype(dtype)
    edges = categorical.edges_of(outcomes.prob)
    return Sampler(
        edges=edges,
        guide=categorical.guide_to(edges),
        arrival=2 * xp.asarray(outcomes.next_state, np.uint32) + outcomes.terminated.astype(np.uint32),
        reward=reward,
        reward_std=reward_std,
        start_edges=categorical.edges_of(start),
        start_range=xp.asarray([possible.argmax(), len(start) - 1 - possible[::-1].argmax()], np.int32),
        reward_size=abs(reward).max() + (0 if reward_std is None else 6 * reward_std.max()),
    )


_traced_sampler = jax.jit(_sampler, static_argnames="dtype")
