"""Random streams that are cheap enough to draw from at every step.

The generator is xoshiro128++ (Blackman and Vigna, "Scrambled linear pseudorandom number generators", 2021), seeded
from a JAX key. A `Stream` holds any number of independent generators and advances them all in one vector operation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32


class Stream(NamedTuple):
    """The four state words of one generator, or of an array of them."""

    a: UInt32[Array, "*lanes"]
    b: UInt32[Array, "*lanes"]
    c: UInt32[Array, "*lanes"]
    d: UInt32[Array, "*lanes"]

    @staticmethod
    def seeded(key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> "Stream":
        """Independent generators, one for each element of `shape`."""
        return Stream(*jax.random.bits(key, (4, *shape), jnp.uint32))

    def draw(self) -> tuple["Stream", UInt32[Array, "*lanes"]]:
        """Return the advanced stream, and 32 random bits from each generator."""
        a, b, c, d = self
        bits = _rotate(a + d, 7) + a
        c, d = c ^ a, d ^ b
        return Stream(a ^ d, b ^ c, c ^ (b << 9), _rotate(d, 11)), bits


def _rotate(word: UInt32[Array, "*lanes"], by: int) -> UInt32[Array, "*lanes"]:
    return word << by | word >> (32 - by)


def uniform(bits: UInt32[Array, "*shape"], dtype: Any = jnp.float32) -> Float[Array, "*shape"]:
    """A multiple of 2⁻²⁴ in [0, 1)."""
    return (bits >> 8).astype(jnp.int32).astype(dtype) * 2.0**-24


def normal(bits: UInt32[Array, "*shape"], dtype: Any = jnp.float32) -> Float[Array, "*shape"]:
    """A standard normal number, by the inverse distribution function on a grid that is symmetric about 0."""
    return lax.erf_inv(2 * uniform(bits, dtype) - (1 - 2.0**-24)) * float(np.sqrt(2))


def below(bits: UInt32[Array, "*shape"], bound: Int[Array, "*shape"] | int) -> Int[Array, "*shape"]:
    """An integer in [0, bound): the high word of bits × bound, put together from halves as 64 bits may be off."""
    wide = jnp.asarray(bound).astype(jnp.uint32)
    high, low, times, rest = bits >> 16, bits & 0xFFFF, wide >> 16, wide & 0xFFFF
    middle = high * rest + (low * rest >> 16)
    return (high * times + (middle >> 16) + ((low * times + (middle & 0xFFFF)) >> 16)).astype(jnp.int32)
