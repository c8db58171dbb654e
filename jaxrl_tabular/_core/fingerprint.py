"""Digests of computations and of data, the same in every process.

A computation's digest covers its operations, their settings, their types and their wiring. It leaves out the names of
functions and variables and their places in files, so that harmless edits keep it.
"""

import dataclasses
import enum
import functools
import hashlib
import re
import types
import weakref
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxrl_tabular._core import precision

# What differentiation and batching would use in place of a function. The function's own body is beside them.
_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule", "policy", "transpose_jaxpr_thunk"}
# Python's view of a call. Only its flat inputs and outputs bear on the numbers.
_COSMETIC = {"name", "in_tree", "out_tree"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Fingerprint(NamedTuple):
    """A computation's digest. It is `opaque` if it calls back into Python, where a digest cannot follow."""

    digest: str
    opaque: bool


# JAX hands back the same jaxpr each time that it traces a jitted function, so the library's own are walked only once.
_known: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def open_jaxpr(jaxpr: Any) -> tuple[core.Jaxpr, list[Any]]:
    """A jaxpr and its constants, whether or not it came closed."""
    return getattr(jaxpr, "jaxpr", jaxpr), list(getattr(jaxpr, "consts", ()))


def of_computation(jaxpr: core.Jaxpr) -> Fingerprint:
    """The fingerprint of a jaxpr, without the values of its constants."""
    if jaxpr not in _known:
        _known[jaxpr] = _Walk().fingerprint(jaxpr)
    return _known[jaxpr]


def of_data(arrays: Iterable[Any]) -> str:
    """The digest of the types and contents of some arrays."""
    digest = hashlib.sha256()
    for value in arrays:
        array = as_numpy(value)
        digest.update(f"{array.dtype.name}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def of_text(text: str) -> str:
    """The digest of some text."""
    return hashlib.sha256(text.encode()).hexdigest()


def as_numpy(value: Any) -> np.ndarray:
    """An array, or the bits of a key, on the host."""
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value)


class _Walk:
    """Writes one jaxpr out as text."""

    def __init__(self) -> None:
        self.opaque = False
        self.functions: set[types.FunctionType] = set()
        self.numbers: dict[core.Var, str] = {}

    def fingerprint(self, jaxpr: core.Jaxpr) -> Fingerprint:
        lines = [self.define(jaxpr.constvars), self.define(jaxpr.invars)]
        for eqn in jaxpr.eqns:
            params = {key: value for key, value in eqn.params.items() if key not in _RULES and key not in _COSMETIC}
            if "callback" in params:
                self.opaque = True
                # The state of an impure callback, such as a log or a counter, is no part of a computation's identity.
                params["callback"] = None if eqn.effects else params["callback"]
            metadata = self.describe(eqn.ctx.xla_metadata) if eqn.ctx.xla_metadata else ""
            call = f"{eqn.primitive.name}{self.describe(params)}{metadata}({self.use(eqn.invars)})"
            lines.append(f"{self.define(eqn.outvars)}={call}")
        lines.append(self.use(jaxpr.outvars))
        return Fingerprint(of_text("\n".join(lines)), self.opaque)

    def define(self, variables: Iterable[Any]) -> str:
        kinds = []
        for variable in variables:
            self.numbers[variable] = str(len(self.numbers))
            kinds.append(_type_text(variable.aval))
        return ",".join(kinds)

    def use(self, atoms: Iterable[Any]) -> str:
        return ",".join(
            _type_text(atom.aval) + as_numpy(atom.val).tobytes().hex()
            if isinstance(atom, core.Literal)
            else self.numbers[atom]
            for atom in atoms
        )

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, bool | int | float | str | bytes | np.dtype | type | enum.Enum):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.describe, value))})"
        if isinstance(value, Mapping):
            return f"{{{','.join(sorted(f'{key}:{self.describe(item)}' for key, item in value.items()))}}}"
        if isinstance(value, Set):
            return f"{{{','.join(sorted(map(self.describe, value)))}}}"
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            jaxpr, consts = open_jaxpr(value)
            inner = of_computation(jaxpr)
            self.opaque |= inner.opaque
            return inner.digest + (of_data(consts) if consts else "")
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return self.describe(value.tolist())
        if isinstance(value, np.ndarray | np.generic | jax.Array) and not precision.is_traced(value):
            return of_data([value])
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, types.CodeType):
            return self.describe((value.co_code, value.co_consts, value.co_names))
        if dataclasses.is_dataclass(value) and not isinstance(value, jax.core.AbstractValue):
            parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return type(value).__name__ + self.describe(parts)
        if isinstance(value, types.FunctionType) and not (value.__module__ or "").startswith("jax."):
            return self.describe_function(value)
        text, addresses = _ADDRESS.subn("", repr(value))
        self.opaque |= addresses > 0 and not callable(value)
        return text

    def describe_function(self, function: types.FunctionType) -> str:
        """A callback's code, and the values that it names. What those objects hide cannot be seen."""
        if function in self.functions:
            return function.__name__
        self.functions.add(function)
        code, known = function.__code__, function.__globals__
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        named = [known[name] for name in code.co_names if not isinstance(known.get(name, types), types.ModuleType)]
        return self.describe((code, cells, named, function.__defaults__, function.__kwdefaults__))


@functools.lru_cache(maxsize=1024)
def _type_text(aval: Any) -> str:
    return str(aval)
