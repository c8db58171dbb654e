"""Runs a kernel on a CPU as one native function.

XLA's CPU backend normally dispatches each operation of a loop on its own, at some 30 ns each. A call marked
`xla_cpu_small_call` is compiled whole instead, branches and nested loops included. Two things still spoil that:

- XLA fuses a read into each of its users, and copies the table if one of them is not ordered before the next write.
- Newer versions give the mark up when two operations on large tables could run at the same time.

So each read is hidden from fusion in a call of its own, and each access is made to depend on the one before it, by
arithmetic that XLA keeps and LLVM then removes. All of this is a matter of speed alone: a version of XLA that ignores
the marks gives the same numbers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core
from jaxtyping import Array

from jaxrl_tabular._core.kernel.interpreter import Block, Interpreter, is_table

# XLA may spread a larger operation over threads or hand it to a library, and a native function can do neither.
_LARGEST_OPERAND = 1024
# Newer versions count an operation as heavy from 256 KiB of operands, which several fused reads must stay below.
_LIGHT_BYTES = 32 * 1024

PLAIN_ARITHMETIC = frozenset(
    """abs add add_any and argmax argmin bitcast_convert_type broadcast_in_dim ceil clamp clz concatenate
    convert_element_type copy cos cummax cummin cumprod cumsum div eq erf erf_inv exp exp2 expm1 floor gather ge
    gt integer_pow iota is_finite le log log1p logistic lt max min mul ne neg not optimization_barrier or pad
    platform_index population_count pow random_bits random_fold_in random_split random_unwrap random_wrap
    reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tanh transpose unstack xor""".split()  # noqa: SIM905
)


def run(program: Any, *operands: Array) -> list[Array]:
    """Evaluate `program`, as one native function if all its operations allow that."""
    unfit: list[str] = []
    return as_one_function(lambda *values: _InOrder(unfit, values).evaluate(program, values), operands, unfit)


def as_one_function(function: Callable[..., list[Array]], operands: Sequence[Array], unfit: Sequence[str] = ()) -> Any:
    """Call `function` with the mark that makes it native, unless tracing it leaves something in `unfit`."""

    def body(*values: Array) -> list[Array]:
        # JAX 0.10 aborts if the marked call has an operand that it does not use, so it hands them all to another call.
        outputs = jax.jit(function)(*values)
        return outputs if unfit else _mark(outputs, inlineable="false")

    # XLA would also move a constant operand into the call, and so leave it unused.
    outputs = jax.jit(body)(*(operands if unfit else lax.optimization_barrier(list(operands))))
    return outputs if unfit else _mark(outputs, inlineable="false", xla_cpu_small_call="true")


def _mark(outputs: list[Array], **marks: str) -> list[Array]:
    """Put XLA attributes on the call that made `outputs`."""
    return [set_xla_metadata(output, **marks) for output in outputs]


def _after(earlier: Array | None, value: Array) -> Array:
    """The integer or boolean `value`, which XLA now believes to depend on `earlier`."""
    if earlier is None:
        return value
    first = lax.reshape(lax.slice(earlier, (0,) * earlier.ndim, (1,) * earlier.ndim), ())
    zero = lax.shift_right_logical(lax.convert_element_type(first != 0, jnp.uint32), jnp.uint32(1))
    return value | lax.convert_element_type(zero, jnp.result_type(value))


def _corner_after(earlier: Array | None, corner: Sequence[Array]) -> list[Array]:
    # XLA clamps every index into range, and an unsigned one needs only one of the two comparisons.
    first, *rest = (lax.convert_element_type(index, jnp.uint32) for index in corner)
    return [_after(earlier, first), *rest]


@functools.partial(jax.jit, static_argnames="sizes")
def _read_after(earlier: Array | None, table: Array, corner: Sequence[Array], sizes: tuple[int, ...]) -> Array:
    return lax.dynamic_slice(table, _corner_after(earlier, corner), sizes, allow_negative_indices=False)


def _size_in_bytes(value: Array) -> int:
    return value.size * value.dtype.itemsize


def _is_number(value: Array) -> bool:
    return value.size > 0 and not jnp.issubdtype(value.dtype, jax.dtypes.extended)


class _InOrder(Interpreter):
    """Evaluates one straight run of statements, and lists in `unfit` those that a native function cannot hold."""

    def __init__(self, unfit: list[str], constants: Sequence[Array]) -> None:
        self.unfit, self.constants = unfit, constants
        self.latest: Array | None = None

    def read(self, table: Array, corner: Sequence[Array], sizes: tuple[int, ...]) -> Array:
        if not (is_table(table) and _is_number(table)):
            return super().read(table, corner, sizes)
        if _size_in_bytes(table) < _LIGHT_BYTES and any(table is other for other in self.constants):
            return super().read(table, _corner_after(None, corner), sizes)
        [window] = _mark([_read_after(self._latest_beside(table), table, corner, sizes)], inlineable="false")
        self._check_sizes("read", [window])
        self.latest = window
        return window

    def write(self, table: Array, window: Array, corner: Sequence[Array]) -> Array:
        if not (is_table(table) and _is_number(table)):
            return super().write(table, window, corner)
        self._check_sizes("write", [window])
        self.latest = super().write(table, window, _corner_after(self._latest_beside(table), corner))
        return self.latest

    def loop(self, test: Block, turn: Block, state: list[Array]) -> list[Array]:
        # The loop takes its place in the order through the first flag or counter that it carries.
        link = next((i for i, value in enumerate(state) if value.ndim == 0 and _is_integral(value)), None)
        if link is not None:
            state[link] = _after(self.latest, state[link])
        state = lax.while_loop(
            lambda state: test(_InOrder(self.unfit, self.constants), state)[0],
            lambda state: turn(_InOrder(self.unfit, self.constants), state),
            state,
        )
        if link is not None:
            self.latest = state[link]
        return state

    def other(self, equation: core.JaxprEqn, operands: list[Array]) -> list[Array]:
        name = equation.primitive.name
        if name == "cond":
            return self._branch(equation.params["branches"], *operands)
        if name not in PLAIN_ARITHMETIC:
            self.unfit.append(name)
        outputs = super().other(equation, operands)
        self._check_sizes(name, outputs if name in ("gather", "slice") else [*operands, *outputs])
        return outputs

    def _branch(self, programs: Sequence[Any], index: Array, *operands: Array) -> list[Array]:
        def branch(program: Any) -> Callable[[], list[Array]]:
            return lambda: _InOrder(self.unfit, self.constants).evaluate(program, operands)

        outputs = lax.switch(_after(self.latest, index), [branch(program) for program in programs])
        self.latest = next(filter(_is_number, outputs), self.latest)
        return outputs

    def _latest_beside(self, table: Array) -> Array | None:
        return None if self.latest is table else self.latest

    def _check_sizes(self, name: str, values: Sequence[Array]) -> None:
        if any(jnp.size(value) > _LARGEST_OPERAND for value in values):
            self.unfit.append(f"large {name}")


def _is_integral(value: Array) -> bool:
    return jnp.issubdtype(value.dtype, jnp.integer) or jnp.issubdtype(value.dtype, jnp.bool_)
