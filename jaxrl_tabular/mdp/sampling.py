"""Drawing starts and transitions from a model of either storage, inside a kernel."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxrl_tabular._core import random
from jaxrl_tabular._core.kernel import read
from jaxrl_tabular._core.struct import Struct
from jaxrl_tabular.mdp.model import MDP

# Up to this many outcomes, comparing with every edge at once beats bisection.
_NARROW = 8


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
            edges=_edges(prob),
            arrival=2 * jnp.asarray(next_state, jnp.uint32) + jnp.asarray(terminated, jnp.uint32),
            reward=jnp.asarray(reward, dtype),
            reward_std=None if mdp.reward_std is None else jnp.asarray(mdp.reward_std, dtype),
            start_edges=_edges(mdp.start),
            first_start=lax.argmax(possible, 0, jnp.int32),
            last_start=len(possible) - 1 - lax.argmax(possible[::-1], 0, jnp.int32),
        )

    def start(self, bits: UInt32[Array, ""]) -> Int[Array, ""]:
        """The first state of an episode."""
        return _bisect(self.start_edges, (), self.first_start, self.last_start, bits >> 1)

    def step(
        self, state: Int[Array, ""], action: Int[Array, ""], bits: UInt32[Array, ""], noise_bits: Any = None
    ) -> tuple[Int[Array, ""], Float[Array, ""], Bool[Array, ""]]:
        """The next state, the reward and whether the episode ends. The reward is noisy if `noise_bits` are given."""
        width = self.edges.shape[-1]
        if width <= _NARROW:
            outcome = jnp.int32(0)
            if width > 1:
                for edge in read(self.edges, state, action, 0, count=width - 1):
                    outcome += (bits >> 1 >= edge).astype(jnp.int32)
        else:
            outcome = _bisect(self.edges, (state, action), jnp.int32(0), jnp.int32(width - 1), bits >> 1)
        # An index is clamped into range, so an axis of length 1 broadcasts.
        arrival, reward = (read(table, state, action, outcome) for table in (self.arrival, self.reward))
        if self.reward_std is not None and noise_bits is not None:
            reward += read(self.reward_std, state, action) * random.normal(noise_bits, reward.dtype)
        return (arrival >> 1).astype(jnp.int32), reward, arrival & 1 == 1


def _edges(prob: Float[Array, "*rows K"]) -> UInt32[Array, "*rows K"]:
    """Cumulative probabilities as integers that end at exactly 2³¹; the likeliest outcome absorbs the rounding."""
    # Going through float32 makes a run the same whether or not 64 bits are enabled.
    shares = jnp.round(jnp.asarray(prob, jnp.float32) * 2.0**31).astype(jnp.uint32)
    running = jnp.cumsum(shares, -1, dtype=jnp.uint32)
    likeliest = lax.argmax(shares, shares.ndim - 1, jnp.int32)[..., None]
    from_likeliest = lax.broadcasted_iota(jnp.int32, shares.shape, shares.ndim - 1) >= likeliest
    return jnp.where(from_likeliest, running + (jnp.uint32(2**31) - running[..., -1:]), running)


def _bisect(edges: Array, row: tuple[Array, ...], low: Array, high: Array, point: Array) -> Int[Array, ""]:
    """The first index in [low, high] whose edge lies beyond `point`."""

    def halve(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # The number of turns does not depend on the draw, so the processor predicts the loop.
        low, count = carry
        half = count >> 1
        return jnp.where(point >= read(edges, *row, low + half - 1), low + half, low), count - half

    return lax.while_loop(lambda carry: carry[1] > 1, halve, (low, high - low + 1))[0]
