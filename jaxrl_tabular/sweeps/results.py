"""The layout of a sweep's Dataset, and the gathering of finished runs into it."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_tabular._core.memory import require_memory
from jaxrl_tabular._core.status import FailedRunsWarning, Status
from jaxrl_tabular.sweeps.axes import SEED, Dimension
from jaxrl_tabular.sweeps.job import Block
from jaxrl_tabular.sweeps.outputs import Variable, merge_outputs
from jaxrl_tabular.sweeps.tiling import Tiling
from jaxrl_tabular.sweeps.tracing import Trace

if TYPE_CHECKING:
    import xarray as xr

RUN_STATUS = "run_status"
FAILED_RUNS = "failed_runs"
# Where each record of a learning curve was taken. As coordinates, these travel with any one curve.
_RECORD_COORDINATES = ("step", "episode")

Arrays = dict[str, tuple[tuple[str, ...], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shape of a sweep's results.

    Attributes:
        dims: The swept dimensions, and then the one for seeds or their statistics, if there is one.
        coords: The coordinates along those, and along the variables' own dimensions.
        variables: The variable that holds each output of the function.
        seeded: Whether the runs have seeds.
    """

    dims: dict[str, int]
    coords: Arrays
    variables: dict[str, Variable]
    seeded: bool

    @property
    def record_coordinates(self) -> list[str]:
        """The variables that serve as coordinates."""
        names = [v.name for v in self.variables.values() if v.name in _RECORD_COORDINATES and v.dims == ("record",)]
        return names if len(names) < len(self.variables) else []

    def dataset(self, arrays: Mapping[str, np.ndarray], failures: Arrays, attrs: dict[str, Any]) -> "xr.Dataset":
        """Label the array of each output."""
        import xarray as xr

        data = {
            variable.name: ((*self.dims, *variable.dims), arrays[name].reshape((*self.dims.values(), *variable.shape)))
            for name, variable in self.variables.items()
        }
        coords = self.coords | {name: data.pop(name) for name in self.record_coordinates} | failures
        return xr.Dataset(data, coords, attrs)


def lay_out(dimensions: Sequence[Dimension], last: Arrays, traces: Sequence[Trace]) -> Layout:
    """The layout for some swept dimensions, the coordinate of the `last` one if any, and the trace of each group."""
    coords: Arrays = {}
    for dimension in dimensions:
        coords[dimension.name] = (dimension.name,), dimension.labels
        coords |= {a.name: ((dimension.name,), a.labels[a.choice]) for a in dimension.arguments}
    own = {*last, RUN_STATUS, FAILED_RUNS}
    if clash := own & coords.keys():
        raise ValueError(f"The results use the name {clash.pop()!r} themselves. Give that axis another name.")
    dims = {dimension.name: len(dimension.labels) for dimension in dimensions}
    dims |= {name: len(values) for name, (_, values) in last.items()}
    variables = merge_outputs([trace.outputs for trace in traces], {*coords, *own})
    return Layout(dims, coords | last | _shared_labels(variables, traces), variables, bool(last))


def _shared_labels(variables: Mapping[str, Variable], traces: Sequence[Trace]) -> Arrays:
    """Labels for the variables' own dimensions, where all models agree. Without them `.sel` would go by position."""
    lengths = {dim: length for v in variables.values() for dim, length in zip(v.dims, v.shape, strict=True)}
    coords: Arrays = {}
    for dim, length in lengths.items():
        offers = [each.labels for trace in traces for each in trace.labels if each.dim == dim]
        if offers and all(offer is not None for offer in offers):
            longest = max(offers, key=len)
            if len(longest) == length and all(np.array_equal(offer, longest[: len(offer)]) for offer in offers):
                coords[dim] = (dim,), longest
    return coords


def warn_of_failures(counts: np.ndarray, runs: int) -> None:
    """Say how many runs ended with each status other than OK, given the count of each code."""
    if failed := int(counts[1:].sum()):
        names = {status.value: status.name for status in Status}
        kinds = ", ".join(
            f"{counts[code]:,} {names.get(code, code)}" for code in np.flatnonzero(counts).tolist() if code
        )
        message = f"{failed:,} of {runs:,} runs failed ({kinds}). They stay in the results; {RUN_STATUS!r} marks them."
        warnings.warn(message, FailedRunsWarning, stacklevel=3)


def ranges_of(flags: np.ndarray) -> list[tuple[int, int]]:
    """The ranges over which `flags` is True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class Runs:
    """Keeps every run, in arrays of `[setting, seed, ...]`."""

    def __init__(self, layout: Layout, settings: int, seeds: int) -> None:
        run_bytes = sum(math.prod(v.shape) * v.dtype.itemsize for v in layout.variables.values())
        require_memory(
            settings * seeds * run_bytes,
            "Keeping every run",
            "Return less from the function, or pass reduce=True to keep only statistics over seeds.",
        )
        self.layout = layout
        self.arrays = {name: np.empty((settings, seeds, *v.shape), v.dtype) for name, v in layout.variables.items()}
        for name, variable in layout.variables.items():
            if variable.padded:
                self.arrays[name].fill(np.nan)
        self.status = np.zeros((settings, seeds), np.uint8)
        self.finished = np.zeros((settings, seeds), bool)

    @staticmethod
    def last_dimension(seeds: int | None) -> Arrays:
        """The coordinate that follows the swept ones."""
        return {} if seeds is None else {SEED: ((SEED,), np.arange(seeds))}

    def finished_runs(self) -> int:
        """How many runs are in."""
        return int(np.count_nonzero(self.finished))

    def pending(self, cells: np.ndarray, tiling: Tiling) -> list[tuple[int, int]]:
        """The ranges of a group's tiles that hold a run that is not in."""
        finished = self.finished[cells]
        return ranges_of(~tiling.all_in_tile(finished)) if finished.any() else [(0, tiling.rows * tiling.columns)]

    def add(self, cells: np.ndarray, names: Sequence[str], block: Block) -> int:
        """Take in a block of the settings `cells`, and return how many of its runs are new."""
        where: Any = (cells, block.seeds)
        new: Any = ...
        if self.finished[where].any():  # A tile may straddle the edge of what a store already had.
            new = np.nonzero(~self.finished[where])
            where = (cells[new[0]], block.seeds.start + new[1])
        for name, values in zip(names, block.outputs, strict=True):
            self.arrays[name][(*where, *map(slice, values.shape[2:]))] = values[new]
        self.status[where] = block.status[new]
        self.finished[where] = True
        return block.status[new].size

    def status_counts(self) -> np.ndarray:
        """How many runs ended with each code other than 0."""
        return np.bincount(self.status[self.status != 0])

    def failures(self) -> Arrays:
        """The coordinates that mark failed runs, if there are any."""
        dims = self.layout.dims
        return {RUN_STATUS: (tuple(dims), self.status.reshape(tuple(dims.values())))} if self.status.any() else {}

    def values(self) -> dict[str, np.ndarray]:
        """The array of each output."""
        return self.arrays
