"""Finite MDPs and tabular reinforcement learning on JAX."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jaxrl_tabular import metrics as metrics
from jaxrl_tabular import problems as problems
from jaxrl_tabular._core.status import ConvergenceError as ConvergenceError
from jaxrl_tabular._core.status import Status as Status
from jaxrl_tabular.learning import *  # noqa: F403
from jaxrl_tabular.mdp import *  # noqa: F403
from jaxrl_tabular.planning import *  # noqa: F403
from jaxrl_tabular.sweeps import *  # noqa: F403

if TYPE_CHECKING:
    from jaxrl_tabular import plot as plot
    from jaxrl_tabular import stats as stats
else:

    def __getattr__(name: str) -> ModuleType:
        # These two pull in xarray and SciPy, which would double the time that importing takes.
        if name in ("plot", "stats"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
