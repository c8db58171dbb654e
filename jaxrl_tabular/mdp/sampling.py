"""Drawing starts and transitions from a model of either storage, inside a kernel."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxrl_tabular._core import categorical, random
from jaxrl_tabular._core.kernel import read
from jaxrl_tabular._core.struct import Struct
from jaxrl_tabular.mdp.model import MDP


class Sampler(Struct):
    """A model's tables in the form that sampling reads. Make it once, outside the loop, with `Sampler.of`."""

    edges: UInt32[Array, "S A K"]
    arrival: UInt32[Array, "#S #A #K"]  # Twice the next state, plus 1 if the episode ends.
    reward: Float[Array, "#S #A #K"]
    reward_std: Float[Array, "S A"] | None
    start_edges: UInt32[Array, "S"]
    first_start: Int[Array, ""]
    last_start: Int[Array, ""]

    @staticmethod
    def of(mdp: MDP, dtype: Any) -> "Sampler":
        """Prepare `mdp`. Probabilities are resolved to 2⁻³¹, and an outcome of probability 0 is never drawn."""
        next_state, prob, reward, terminated = mdp.outcomes()
        possible = jnp.asarray(mdp.start) > 0
        return Sampler(
            edges=categorical.edges_of(prob),
            arrival=2 * jnp.asarray(next_state, jnp.uint32) + jnp.asarray(terminated, jnp.uint32),
            reward=jnp.asarray(reward, dtype),
            reward_std=None if mdp.reward_std is None else jnp.asarray(mdp.reward_std, dtype),
            start_edges=categorical.edges_of(mdp.start),
            first_start=lax.argmax(possible, 0, jnp.int32),
            last_start=len(possible) - 1 - lax.argmax(possible[::-1], 0, jnp.int32),
        )

    def start(self, bits: UInt32[Array, ""]) -> Int[Array, ""]:
        """The first state of an episode."""
        return categorical.pick_between(self.start_edges, (), self.first_start, self.last_start, bits)

    def step(
        self, state: Int[Array, ""], action: Int[Array, ""], bits: UInt32[Array, ""], noise_bits: Any = None
    ) -> tuple[Int[Array, ""], Float[Array, ""], Bool[Array, ""]]:
        """The next state, the reward and whether the episode ends. The reward is noisy if `noise_bits` are given."""
        outcome = categorical.pick(self.edges, (state, action), bits)
        # An index is clamped into range, so an axis of length 1 broadcasts.
        arrival, reward = (read(table, state, action, outcome) for table in (self.arrival, self.reward))
        if self.reward_std is not None and noise_bits is not None:
            reward += read(self.reward_std, state, action) * random.normal(noise_bits, reward.dtype)
        return (arrival >> 1).astype(jnp.int32), reward, arrival & 1 == 1
