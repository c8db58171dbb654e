"""One group's work, in a form that a thread or a Dask worker can run a chunk of."""

import dataclasses
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_tabular.sweeps.groups import Column, Group
from jaxrl_tabular.sweeps.kernel import Kernel, Recent, find_kernel
from jaxrl_tabular.sweeps.tiling import Hardware, Tiling
from jaxrl_tabular.sweeps.tracing import Trace


class Block(NamedTuple):
    """Finished runs: some settings of a group, by consecutive seeds. Each array is `[settings, seeds, ...]`."""

    settings: slice
    seeds: slice
    outputs: list[np.ndarray]
    status: np.ndarray


@dataclasses.dataclass(frozen=True)
class Job:
    """What a group's kernel is run on. See `Kernel` for `data`, rows and `kept`.

    Attributes:
        columns: Each column that varies within the group, with the member of it that each setting takes.
        capacity: The most tiles in a chunk.
        row_capacity: The most rows of tiles that a chunk may touch.
        footprint: The bytes that a chunk works in, roughly.
        x64: Whether it runs in 64 bits.
    """

    tiling: Tiling
    data: list[Any]
    columns: list[tuple[Column, np.ndarray]]
    row_types: list[jax.ShapeDtypeStruct]
    kept_types: list[jax.ShapeDtypeStruct]
    capacity: int
    row_capacity: int
    footprint: int
    x64: bool


def plan_job(group: Group, trace: Trace, seeds: int, seed: int, hardware: Hardware) -> tuple[Job, Kernel]:
    """Tile a group, and find its kernel."""
    shared = [column.shared for column in group.columns]
    kernel, tiling, cost = find_kernel(trace, shared, len(group.cells), seeds, hardware)
    given = [const if isinstance(const, jax.Array) else np.asarray(const) for const in trace.consts]
    given += [np.asarray(column.values[0], column.abstract.dtype) for column in group.columns if column.shared]
    varying = [
        (column, members)
        for family, members in zip(group.families, group.members, strict=True)
        for column in family.columns
        if not column.shared
    ]
    job = Job(
        tiling=tiling,
        data=kernel.prepare(seed, given),
        columns=varying,
        row_types=kernel.row_types,
        kept_types=kernel.kept_types,
        capacity=kernel.capacity,
        row_capacity=kernel.row_capacity,
        footprint=tiling.height * (cost.setting_bytes + tiling.width * cost.run_bytes),
        x64=jax.config.jax_enable_x64,  # type: ignore[attr-defined]
    )
    return job, kernel


class Runner:
    """Runs chunks of one job on one device, for up to `threads` threads at once."""

    def __init__(self, job: Job, executable: Callable[..., Any], device: Any, threads: int) -> None:
        self._job, self._executable = job, executable
        self._kept = Recent(threads)
        self._own = threading.local()
        with jax.enable_x64(job.x64):
            self._data, self._blank = jax.device_put((job.data, list(map(_zeros, job.kept_types))), device)

    def run(self, start: int, stop: int) -> list[Block]:
        """Run a range of tiles."""
        job, tiling = self._job, self._job.tiling
        (first_row, first_column), last_row = divmod(start, tiling.columns), (stop - 1) // tiling.columns
        # The last row is filled up by repeating the last setting.
        settings = np.arange(first_row * tiling.height, (last_row + 1) * tiling.height).clip(max=tiling.settings - 1)
        if not hasattr(self._own, "rows"):
            self._own.rows = [_aligned_empty(kind) for kind in job.row_types]
        rows = self._own.rows
        for table, (column, members) in zip(rows, job.columns, strict=True):
            column.gather(members[settings], table.reshape(-1, *table.shape[2:])[: len(settings)])

        kept = self._kept.get(first_row)
        bounds = np.array([first_column, stop - start, tiling.columns, kept is not None], np.int32)
        with jax.enable_x64(job.x64):
            outputs, kept = self._executable(bounds, self._data, rows, self._blank if kept is None else kept)
        blocks = _blocks(tiling, start, stop, [np.asarray(output) for output in outputs])
        if stop % tiling.columns:
            self._kept.put(last_row, kept)
        return blocks


def _blocks(tiling: Tiling, start: int, stop: int, outputs: Sequence[np.ndarray]) -> list[Block]:
    """Lay a range of tiles side by side, without the runs that only fill the last ones up."""
    blocks, offset, height, width = [], 0, tiling.height, tiling.width
    for row, rows, column, columns in tiling.rectangles(start, stop):
        settings = slice(row * height, min((row + rows) * height, tiling.settings))
        seeds = slice(column * width, min((column + columns) * width, tiling.seeds))
        arrays = []
        for output in outputs:
            tiles = output[offset : offset + rows * columns].reshape(rows, columns, *output.shape[1:])
            table = tiles.swapaxes(1, 2).reshape(rows * height, columns * width, *output.shape[3:])
            arrays.append(table[: settings.stop - settings.start, : seeds.stop - seeds.start])
        blocks.append(Block(settings, seeds, arrays[:-1], arrays[-1]))
        offset += rows * columns
    return blocks


def _zeros(kind: jax.ShapeDtypeStruct) -> Any:
    return (np if isinstance(kind.dtype, np.dtype) else jnp).zeros(kind.shape, kind.dtype)


def _aligned_empty(kind: jax.ShapeDtypeStruct) -> np.ndarray:
    """JAX uses a NumPy array without copying it only if it starts on a 64-byte boundary."""
    size = math.prod(kind.shape) * kind.dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(kind.shape, kind.dtype, raw, -raw.ctypes.data % 64)
