"""Replays a traced program, handing its table accesses and its loops to a subclass."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jaxtyping import Array

# A smaller array lives in registers, where copying it is free.
SMALLEST_TABLE = 33

_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
_SCATTERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda _, update: update,
    "scatter-add": lax.add,
    "scatter-sub": lax.sub,
    "scatter-mul": lax.mul,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
}

# Evaluates one part of a loop or a branch with the interpreter that it is given.
Block = Callable[["Interpreter", Sequence[Array]], list[Array]]


def is_table(value: Any) -> bool:
    """Whether copying `value` at each turn of a loop would be a cost."""
    return value.size >= SMALLEST_TABLE


class Interpreter:
    """Evaluates a program unchanged, except that calls are inlined and a scatter to one place becomes a write."""

    def read(self, table: Array, corner: Sequence[Array], sizes: tuple[int, ...]) -> Array:
        return lax.dynamic_slice(table, corner, sizes, allow_negative_indices=False)

    def write(self, table: Array, window: Array, corner: Sequence[Array]) -> Array:
        return lax.dynamic_update_slice(table, window, corner, allow_negative_indices=False)

    def loop(self, test: Block, turn: Block, state: list[Array]) -> list[Array]:
        raise NotImplementedError

    def other(self, equation: core.JaxprEqn, operands: list[Array]) -> list[Array]:
        primitive = equation.primitive
        result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]

    def evaluate(self, program: Any, operands: Sequence[Array]) -> list[Array]:
        """The outputs of a closed jaxpr."""
        jaxpr = program.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *operands], strict=True))

        def value_of(atom: Any) -> Array:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, [value_of(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [value_of(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: core.JaxprEqn, operands: list[Array]) -> list[Array]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.evaluate(params[_CALLS[name]], operands)
        if name == "while":
            tests, turns = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            return self.loop(
                lambda inner, state: inner.evaluate(params["cond_jaxpr"], [*operands[:tests], *state]),
                lambda inner, state: inner.evaluate(params["body_jaxpr"], [*operands[tests:turns], *state]),
                [jnp.asarray(value) for value in operands[turns:]],
            )
        if name == "dynamic_slice":
            return [self.read(operands[0], operands[1:], params["slice_sizes"])]
        if name == "dynamic_update_slice":
            return [self.write(operands[0], operands[1], operands[2:])]
        if name in _SCATTERS and operands[1].ndim == 1 and not params["dimension_numbers"].operand_batching_dims:
            return [self._scatter_once(_SCATTERS[name], params, *operands)]
        return self.other(equation, operands)

    def _scatter_once(
        self, combine: Callable[[Array, Array], Array], params: Any, table: Array, index: Array, update: Array
    ) -> Array:
        """What `table.at[i, j].add(update)` and its kin trace to."""
        numbers = params["dimension_numbers"]
        window = lax.expand_dims(update, numbers.inserted_window_dims)
        starts = dict(zip(numbers.scatter_dims_to_operand_dims, index, strict=True))
        corner = [starts.get(axis, jnp.zeros((), index.dtype)) for axis in range(table.ndim)]
        old = self.read(table, corner, window.shape)
        new = combine(old, window)
        if params["mode"] != jax.lax.GatherScatterMode.CLIP:
            for axis, start in starts.items():
                new = jnp.where((start >= 0) & (start <= table.shape[axis] - window.shape[axis]), new, old)
        return self.write(table, new, corner)
