"""Runs chunks in this process: a thread for each core of a CPU, or for each accelerator."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxrl_tabular._core.batching import core_count
from jaxrl_tabular._core.memory import memory_limit
from jaxrl_tabular.sweeps.job import Block, Job, Runner
from jaxrl_tabular.sweeps.kernel import Kernel
from jaxrl_tabular.sweeps.schedule import timed
from jaxrl_tabular.sweeps.tiling import Hardware


def local_devices() -> list[Any]:
    """All local devices of the platform that JAX would use here."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=getattr(default, "platform", default))


def local_hardware() -> Hardware:
    """What this process has to run on."""
    devices = local_devices()
    memory = (devices[0].memory_stats() or {}).get("bytes_limit") or int(memory_limit())
    return Hardware(devices[0].platform, len(devices), memory)


class Local:
    """The `Backend` of a sweep that has no executor."""

    chunk_seconds = (0.002, 0.1)

    def __init__(self) -> None:
        self.hardware = local_hardware()
        self._devices = local_devices()
        self._jobs: Mapping[int, tuple[Job, Kernel]] = {}
        self._runners: dict[int, dict[Any, Runner]] = {}
        self._lanes = 1
        self._lock = threading.Lock()

    def load(self, jobs: Mapping[int, tuple[Job, Kernel]]) -> None:
        """Compile whatever is not compiled yet, side by side."""
        self._jobs = jobs
        # On an accelerator, a second lane fetches results while the first computes.
        lanes = 2 * len(self._devices)
        if self.hardware.platform == "cpu":
            fitting = self.hardware.memory // 2 // max(1, *(job.footprint for job, _ in jobs.values()))
            lanes = min(max(core_count(), len(self._devices)), max(1, fitting))
        self._lanes = min(lanes, sum(job.tiling.rows * job.tiling.columns for job, _ in jobs.values()))

        pool, compiling = ThreadPoolExecutor(core_count()), {}
        try:
            for job, kernel in jobs.values():
                for device in self._devices[: self._lanes]:
                    if device not in kernel.compiled and (kernel, device) not in compiling:
                        # JAX's scopes belong to a thread, so lowering stays in the caller's.
                        lowered = kernel.function.lower(*kernel.argument_types(job.data, device))
                        compiling[kernel, device] = pool.submit(lowered.compile)
            for (kernel, device), future in compiling.items():
                kernel.compiled[device] = future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def lanes(self) -> int:
        return self._lanes

    def run(self, lane: int, job: int, start: int, stop: int) -> tuple[list[Block], float]:
        device = self._devices[lane % len(self._devices)]
        with self._lock:
            runners = self._runners.setdefault(job, {})
            if device not in runners:
                work, kernel = self._jobs[job]
                runners[device] = Runner(work, kernel.compiled[device], device, self._lanes)
        return timed(runners[device], start, stop)

    def release(self, job: int) -> None:
        self._runners.pop(job, None)

    def close(self) -> None:
        """Nothing outlives the sweep but its compilations."""
