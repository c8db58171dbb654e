"""`sweep`, which joins the parts."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_tabular._core.memory import require_memory
from jaxrl_tabular.sweeps.axes import Settings, grid_size, read_axes
from jaxrl_tabular.sweeps.groups import group_settings
from jaxrl_tabular.sweeps.job import plan_job
from jaxrl_tabular.sweeps.local import Local
from jaxrl_tabular.sweeps.reduction import Moments
from jaxrl_tabular.sweeps.results import FAILED_RUNS, Runs, lay_out, warn_of_failures
from jaxrl_tabular.sweeps.schedule import Schedule, Span
from jaxrl_tabular.sweeps.study import describe_study
from jaxrl_tabular.sweeps.tracing import check_signature, trace_groups

if TYPE_CHECKING:
    import xarray as xr

# Seeds are numbered in int32, with room for those that fill up the last tile.
_MOST_SEEDS = 2**30
# Each setting costs a few indices, whatever the function returns.
_SETTING_BYTES = 64
_SECONDS_BEFORE_BAR = 1.0


def sweep(
    fn: Callable[..., Any],
    axes: Mapping[str, Any] | Settings,
    *,
    seeds: int | None = None,
    seed: int = 0,
    chunk_size: int | None = None,
    store: str | os.PathLike[str] | None = None,
    executor: Any = None,
    reduce: bool = False,
    progress: bool = True,
) -> "xr.Dataset":
    """Run a JAX function for every setting and seed, on all cores or devices.

    Run `i` of every setting gets the key `jax.random.fold_in(jax.random.key(seed), i)`, so settings are paired. Each
    structure compiles once, and work that does not depend on the key is not repeated for each seed.

    Args:
        fn: Called as `fn(key, **setting)`, or as `fn(**setting)` if `seeds` is None. It returns a result object, an
            array, or a dict of these. `(dims, array)` names an array's axes.
        axes: For each argument of `fn`, its values: a list of numbers (traced), a dict from label to value (models,
            learners), or `static([...])` for numbers that set shapes. The grid of all of them is run. `settings` and
            `random_search` give chosen combinations instead.
        seeds: The number of runs of each setting.
        seed: Picks the family of keys.
        chunk_size: The most runs that a core or a worker takes at a time, rounded to whole batches. It is chosen by
            time and memory if None, and never changes the results.
        store: A folder where results are kept, as Zarr, while they come in. The same call resumes from it, and a call
            with more seeds runs only the new ones.
        executor: A `dask.distributed.Client` to run on.
        reduce: Keep only the count, mean, std, skewness, min and max over seeds, along a dimension "statistic".
        progress: Show a progress bar once the runs have taken a second.

    Returns:
        A Dataset whose variables have the dimensions `(*axes, "seed", *their own)`. If any run failed, the coordinate
        `run_status` holds each run's `Status`, and a `FailedRunsWarning` says how many there were.

    Example:
        >>> import jax
        >>> import jaxrl_tabular as jt
        >>> def trial(key, scale):
        ...     return {"noise": scale * jax.random.normal(key)}
        >>> results = jt.sweep(trial, {"scale": [1.0, 10.0]}, seeds=100)
        >>> dict(results["noise"].sizes)
        {'scale': 2, 'seed': 100}
        >>> bool((results["noise"].sel(scale=10.0) == 10 * results["noise"].sel(scale=1.0)).all())
        True
    """
    seeds = None if seeds is None else _whole_number("seeds", seeds, 1, _MOST_SEEDS)
    seed = _whole_number("seed", seed, 0, 2**32 - 1)
    chunk_size = None if chunk_size is None else _whole_number("chunk_size", chunk_size, 1, 2**63)
    if reduce not in (True, False) or (reduce and seeds is None):
        raise ValueError("`reduce` must be True or False, and reducing over seeds needs `seeds=`.")
    dimensions = read_axes(axes)
    check_signature(fn, [a.name for dimension in dimensions for a in dimension.arguments], seeds is not None)
    settings, repeats = grid_size(dimensions), seeds or 1
    require_memory(settings * _SETTING_BYTES, f"A grid of {settings:,} settings", "Draw from it with jt.random_search.")
    groups = group_settings(dimensions)

    with contextlib.ExitStack() as scope:
        backend = scope.enter_context(contextlib.closing(_backend(executor)))
        traces = trace_groups(fn, groups, seeds is not None, scope)
        gatherer = Moments if reduce else Runs
        layout = lay_out(dimensions, gatherer.last_dimension(seeds), traces)
        gathered = gatherer(layout, settings, repeats)
        save_if_due = None
        if store is not None:
            from jaxrl_tabular.sweeps.store import open_store

            study = describe_study(dimensions, groups, traces, layout, seed if seeds else None, bool(reduce))
            save_if_due = scope.enter_context(open_store(store, study, gathered, repeats))

        planned = [plan_job(g, trace, repeats, seed, backend.hardware) for g, trace in zip(groups, traces, strict=True)]
        jobs = [job for job, _ in planned]
        spans = [Span(n, *span) for n, job in enumerate(jobs) for span in gathered.pending(groups[n].cells, job.tiling)]
        if spans:
            backend.load({span.job: planned[span.job] for span in spans})
        bar = scope.enter_context(contextlib.closing(_Bar(gathered.finished_runs(), settings * repeats, progress)))
        chunks = scope.enter_context(contextlib.closing(Schedule(jobs, spans, chunk_size).run(backend)))
        for number, blocks in chunks:
            names = [output.name for output in traces[number].outputs]
            bar.advance(sum(gathered.add(groups[number].cells[block.settings], names, block) for block in blocks))
            if save_if_due is not None:
                save_if_due()

    counts = gathered.status_counts()
    warn_of_failures(counts, settings * repeats)
    attrs = {FAILED_RUNS: int(counts.sum())} | ({} if seeds is None else {"root_seed": seed})
    return layout.dataset(gathered.values(), gathered.failures(), attrs)


def _backend(executor: Any) -> Any:
    if executor is None:
        return Local()
    from jaxrl_tabular.sweeps.cluster import Cluster

    return Cluster(executor)


def _whole_number(name: str, value: Any, least: int, most: int) -> int:
    is_number = np.ndim(value) == 0 and isinstance(getattr(value, "dtype", np.dtype(type(value))), np.dtype)
    if not (is_number and np.asarray(value).dtype.kind in "iuf" and least <= value <= most and value == int(value)):
        raise ValueError(f"`{name}` must be one whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


class _Bar:
    """A progress bar that short sweeps never pay for."""

    def __init__(self, done: int, total: int, wanted: bool) -> None:
        self._done, self._total = done, total
        self._due = time.monotonic() + _SECONDS_BEFORE_BAR if wanted else np.inf
        self._bar: Any = None

    def advance(self, runs: int) -> None:
        self._done += runs
        if self._bar is not None:
            self._bar.update(runs)
        elif self._done < self._total and time.monotonic() > self._due:
            from tqdm import tqdm

            self._bar = tqdm(initial=self._done, total=self._total, unit="run", unit_scale=True, mininterval=0.5)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
