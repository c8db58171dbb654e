"""What a sweep knows of the numbers that it traces, so that code for values that never occur need not be compiled."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import jax

_known: contextvars.ContextVar[Sequence[tuple[Any, Any]]] = contextvars.ContextVar("known", default=())


@contextlib.contextmanager
def knowing(values_of_tracers: Sequence[tuple[Any, Any]]) -> Iterator[None]:
    """In this block, each tracer is known to take only the values paired with it."""
    token = _known.set(values_of_tracers)
    try:
        yield
    finally:
        _known.reset(token)


def possible_values(array: Any) -> Any:
    """A concrete array itself, all the values of a tracer if they are known, or else None."""
    if not isinstance(array, jax.core.Tracer):
        return array
    return next((values for tracer, values in _known.get() if tracer is array), None)
