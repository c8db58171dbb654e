"""Who works in which precision.

Planners want float64 although most users never enable it. A 64-bit scope is safe only where it is outermost, so it
is opened in two places: around a call whose input is all concrete, and around a whole sweep whose function turned out
to plan on traced input. Inside a caller's own transform, the caller's precision holds.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

# A JAX context is part of every jit cache key, so a trace made in one mode is never reused in another.
_mode = jax.make_user_context("caller")


class NeedsFloat64(BaseException):
    """Tells a sweep to trace again under `widened`. No `except Exception` in a user's function may swallow it."""


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def working_float() -> np.dtype:
    """The widest float that JAX allows here."""
    return jax.dtypes.canonicalize_dtype(jnp.float64)


def caller_float() -> np.dtype:
    """The float that the user chose, whatever scope the library has opened since."""
    return np.dtype(np.float32) if _mode.value == "widened" else working_float()


def offering_float64() -> AbstractContextManager[Any]:
    """While a sweep traces in here, `request_float64` raises `NeedsFloat64`."""
    return _mode("offering")


def request_float64() -> None:
    """Ask an enclosing sweep, if there is one, to trace again in 64 bits."""
    if _mode.value == "offering" and working_float() != np.float64:
        raise NeedsFloat64


@contextmanager
def widened() -> Iterator[None]:
    """A 64-bit scope that leaves `caller_float` as it was. Open it only outside every transform."""
    with _mode("widened" if caller_float() == np.float32 else "caller"), jax.enable_x64(True):
        yield


def fresh_views(tree: T) -> T:
    """The same data, in NumPy arrays that JAX has not seen.

    JAX remembers by identity what it made of an array that a trace closed over, whatever the precision was then. A
    model is used in both precisions, so every entry to compiled code goes through this.
    """
    return jax.tree.map(lambda leaf: leaf.view() if type(leaf) is np.ndarray else leaf, tree)


def call_in_float64(function: Callable[..., T], *args: Any) -> T:
    """Call `function` in the best precision that is safe here.

    With concrete arguments it runs now, in float64, even while a caller is tracing, and returns NumPy arrays, which
    `jnp` accepts without a warning whatever its precision. `function` must not close over tracers.
    """
    args = fresh_views(args)
    if is_traced(args):
        request_float64()
        return function(*args)
    with jax.core.eval_context(), widened():
        return jax.tree.map(np.asarray, function(*args))
