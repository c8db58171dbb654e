"""Loops that touch a few table entries at each turn, at the speed of hand-written native code.

Write such a loop for one run with `lax.while_loop`, `when`, `repeat` and ordinary indexing, and wrap it in `kernel`.
On a CPU it becomes one native function (`native.py`); under `vmap` on an accelerator, a batch moves in lockstep
(`lockstep.py`). Either way, a turn never costs a whole table.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxrl_tabular._core import batching
from jaxrl_tabular._core.kernel import lockstep, native
from jaxrl_tabular._core.kernel.statements import read, repeat, when, write

__all__ = ["kernel", "read", "repeat", "when", "write"]

T = TypeVar("T")


def kernel(function: Callable[..., T]) -> Callable[..., T]:
    """Compile `function` as a kernel. It may close over tracers. Keep work on whole tables outside it."""

    @functools.wraps(function)
    def call(*args: Any) -> T:
        program, operands, structure = batching.stage(function, args)
        if batching.on_cpu():
            outputs = batching.one_at_a_time(functools.partial(native.run, program))(*operands)
        else:
            outputs = lockstep.run(program, operands)
        return jax.tree.unflatten(structure, outputs)

    return call
