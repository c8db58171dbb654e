"""The frozen pytree base of models, learners, policies, schedules and results."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def field(*, static: bool = False, dims: tuple[str, ...] | None = None, internal: bool = False, **options: Any) -> Any:
    """Declare a field of a `Struct`.

    Args:
        static: The field fixes a shape or a code path, so it is no leaf and a new value compiles anew.
        dims: The names that `sweep` gives the axes of this field, or of each array in it.
        internal: The field is working state, which `sweep` leaves out of its results.
        **options: Passed to `dataclasses.field`.
    """
    return dataclasses.field(metadata={"static": static, "dims": dims, "internal": internal}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Struct:
    """Subclasses are frozen dataclasses and pytrees; every field is a leaf or subtree unless marked static."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=cls.__repr__ is object.__repr__ or _has_plain_repr(cls))(cls)
        jax.tree_util.register_dataclass(cls)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the named fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _has_plain_repr(cls: type) -> bool:
    """A generated repr must be made again for a subclass's fields, while a written one is inherited."""
    return hasattr(cls.__repr__, "__wrapped__")
