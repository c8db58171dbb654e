"""How a batch of runs or of models is executed.

On a CPU, `vmap` is the slow way to batch a loop: every member waits for the slowest, and their tables crowd the cache.
There the members run one after another, in a few groups that XLA runs on separate cores.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jaxtyping import Array

T = TypeVar("T")

# Each group is a copy of the program that XLA must compile. `sweep` has no such limit.
_MOST_GROUPS = 8

_cores_managed = jax.make_user_context(False)


def cores_managed() -> AbstractContextManager[Any]:
    """Trace in here when the caller gives each core a batch of its own, so that no batch is split again."""
    return _cores_managed(True)


def core_count() -> int:
    """The CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cpu() -> bool:
    """Whether to tune for a CPU. Either answer gives right results on any device."""
    return jax.default_backend() == "cpu"


class Level(NamedTuple):
    """One `vmap`: its length, and for each operand whether it has that axis."""

    size: int
    batched: tuple[bool, ...]


def stage(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, list[Array], Any]:
    """Trace a call into a program that closes over nothing, with its operands and the structure of its result."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    operands = [*closed.consts, *jax.tree.leaves(args)]
    count = len(closed.consts)
    if count:
        jaxpr = closed.jaxpr
        closed = jax.make_jaxpr(lambda *all: jax.core.eval_jaxpr(jaxpr, all[:count], *all[count:]))(*operands)
    return closed, operands, jax.tree.structure(shapes)


def gather_vmaps(run_batch: Callable[..., list[Array]], levels: tuple[Level, ...] = ()) -> Callable[..., list[Array]]:
    """Make `run_batch(levels, *operands)` handle every enclosing `vmap` at once; `levels` has the innermost first."""
    function = jax.custom_batching.custom_vmap(lambda *operands: run_batch(levels, *operands))

    @function.def_vmap
    def add_level(size: int, batched: Sequence[bool], *operands: Array) -> tuple[list[Array], list[bool]]:
        outputs = gather_vmaps(run_batch, (*levels, Level(size, tuple(batched))))(*operands)
        return outputs, [True] * len(outputs)

    return function


def one_at_a_time(function: Callable[..., T]) -> Callable[..., T]:
    """Make `vmap` of `function` run its members in turn on a CPU. Work that they share belongs outside it."""

    def call(*args: Any) -> T:
        if not on_cpu():
            return function(*args)
        program, operands, structure = stage(function, args)
        run_batch = functools.partial(_run_in_turn, jax.jit(core.jaxpr_as_fun(program)))
        return jax.tree.unflatten(structure, gather_vmaps(run_batch)(*operands))

    return call


def _run_in_turn(function: Callable[..., list[Array]], levels: Sequence[Level], *operands: Array) -> list[Array]:
    if not levels:
        return function(*operands)
    shape = tuple(level.size for level in reversed(levels))
    members = math.prod(shape)

    def run_member(number: Array) -> list[Array]:
        own = list(operands)
        for depth, level in enumerate(reversed(levels)):
            place = lax.rem(lax.div(number, jnp.int32(math.prod(shape[depth + 1 :]))), jnp.int32(level.size))
            own = [
                lax.dynamic_index_in_dim(operand, place, keepdims=False) if batched else operand
                for operand, batched in zip(own, level.batched, strict=True)
            ]
        return function(*own)

    groups = 1 if _cores_managed.value else max(1, min(core_count(), _MOST_GROUPS, members))
    # Neighbours tend to cost alike, so they are dealt to different groups. The last round may repeat a member.
    rounds = jnp.arange(-(-members // groups), dtype=jnp.int32) * groups
    results = [lax.map(run_member, jnp.minimum(rounds + group, members - 1)) for group in range(groups)]
    return [
        jnp.stack(parts, 1)
        .reshape(len(rounds) * groups, *parts[0].shape[1:])[:members]
        .reshape(shape + parts[0].shape[1:])
        for parts in zip(*results, strict=True)
    ]
