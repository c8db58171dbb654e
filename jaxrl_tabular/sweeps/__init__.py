"""Sweeps: run a JAX function over settings and seeds, on every core, device or Dask worker.

A sweep goes through these modules in turn:

- `axes` and `search` read what is to be swept; `groups` sorts the settings by structure.
- `tracing` traces the function once for each group, and `outputs` names what it returns.
- `tiling` cuts a group into tiles, and `kernel` compiles a loop over them, with the hoisting that `staging` works out.
- `schedule` deals chunks of tiles to the threads of `local` or the workers of `cluster`.
- `results` or `reduction` gathers them, and `store` keeps them on disk under the identity that `study` gives them.
"""

from jaxrl_tabular._core.status import FailedRunsWarning
from jaxrl_tabular.sweeps.axes import settings, static
from jaxrl_tabular.sweeps.driver import sweep
from jaxrl_tabular.sweeps.search import random_search
from jaxrl_tabular.sweeps.study import StoreError

__all__ = ["FailedRunsWarning", "StoreError", "random_search", "settings", "static", "sweep"]
