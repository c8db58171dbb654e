"""Runs a batch of kernels on an accelerator, every member taking each turn together.

Plain `vmap` freezes a member whose loop has ended by selecting between the old and the new state, tables included, so
each turn costs every table. Here a member that is not active writes back the entry that it found.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxrl_tabular._core import batching
from jaxrl_tabular._core.kernel.interpreter import Block, Interpreter


def run(program: Any, operands: Sequence[Array]) -> list[Array]:
    """Evaluate `program`; under any number of `vmap`s, in lockstep."""

    def run_batch(levels: Sequence[batching.Level], *operands: Array) -> list[Array]:
        axes = tuple(object() for _ in levels)

        def function(*operands: Array) -> list[Array]:
            return _Masked(axes, None).evaluate(program, operands)

        for axis, level in zip(axes, levels, strict=True):
            function = jax.vmap(function, level.axes, axis_name=axis)
        return function(*operands)

    return batching.gather_vmaps(run_batch)(*operands)


class _Masked(Interpreter):
    """Evaluates one straight run of statements for a member that may not be `active`."""

    def __init__(self, axes: tuple[Hashable, ...], active: Bool[Array, ""] | None) -> None:
        self.axes, self.active = axes, active
        # Pairs of a value and the one that it came from by masked changes, so that it equals that one when not active.
        self.origins: list[tuple[Array, Array]] = []

    def write(self, table: Array, window: Array, corner: Sequence[Array]) -> Array:
        if self.active is not None:
            window = jnp.where(self.active, window, self.read(table, corner, window.shape))
        written = super().write(table, window, corner)
        self.origins.append((written, self._origin(table)))
        return written

    def loop(self, test: Block, turn: Block, state: list[Array]) -> list[Array]:
        def goes_on(active: Bool[Array, ""] | None, state: list[Array]) -> Bool[Array, ""]:
            [holds] = test(_Masked(self.axes, active), state)
            return holds if active is None else active & holds

        def masked_turn(carry: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            active, before = carry
            inner = _Masked(self.axes, active)
            after = [
                new if inner._origin(new) is old else jnp.where(active, new, old)
                for new, old in zip(turn(inner, before), before, strict=True)
            ]
            return goes_on(active, after), after

        def any_active(carry: tuple[Array, list[Array]]) -> Bool[Array, ""]:
            return lax.pmax(carry[0].astype(jnp.int32), self.axes) > 0

        _, final = lax.while_loop(any_active, masked_turn, (goes_on(self.active, state), state))
        self.origins += [(new, self._origin(old)) for new, old in zip(final, state, strict=True)]
        return final

    def _origin(self, value: Array) -> Array:
        return next((origin for known, origin in self.origins if known is value), value)
