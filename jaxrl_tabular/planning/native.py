"""Runs a planner on a small model as one native function.

XLA's CPU backend dispatches each operation on its own, which for a small model takes far longer than the arithmetic.
It compiles a call that is marked as small into one function, provided that no operation in it needs the runtime.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxrl_tabular._core import batching
from jaxrl_tabular._core.kernel import native

T = TypeVar("T")

_CONTROL = frozenset(["cond", "custom_jvp_call", "dynamic_slice", "dynamic_update_slice", "jit", "reduce", "while"])
# XLA spreads larger operations over threads, and hands much smaller sums and maxima of floats to a library.
_LARGEST_OPERAND = 1 << 14
_LARGEST_FLOAT_REDUCTION = 1024


def natively(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, as one native function if it is small and plain enough. It must not be differentiated."""
    if not batching.on_cpu() or any(jnp.size(leaf) > _LARGEST_OPERAND for leaf in jax.tree.leaves(args)):
        return function(*args)
    program, operands, structure = batching.stage(function, args)
    run = core.jaxpr_as_fun(program)
    return jax.tree.unflatten(
        structure, native.as_one_function(run, operands) if _fits(program.jaxpr) else run(*operands)
    )


def _fits(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        name, arrays = equation.primitive.name, [variable.aval for variable in (*equation.invars, *equation.outvars)]
        reduces_floats = name.startswith("reduce_") and jnp.issubdtype(arrays[0].dtype, jnp.floating)
        limit = _LARGEST_FLOAT_REDUCTION if reduces_floats else _LARGEST_OPERAND
        plain = name in native.PLAIN_ARITHMETIC | _CONTROL or (name == "dot_general" and arrays[1].ndim == 1)
        if not plain or any(array.size > limit for array in arrays):
            return False
        if not all(map(_fits, core.jaxprs_in_params(equation.params))):
            return False
    return True
