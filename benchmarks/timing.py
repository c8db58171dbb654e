"""How everything here is timed and printed."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    """The median seconds of the warm calls, the seconds of the first call (which compiles), and its result."""

    seconds: float
    first: float
    result: Any


def clock(call: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds until the result of `call` is ready, and that result."""
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - began, result


def _wait_until_idle() -> None:
    """OpenBLAS and OpenMP keep a core spinning for up to 0.1 s after a call, at the next contender's cost."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def resident_bytes(kind: str = "VmHWM") -> int:
    """The process's peak memory on Linux, or with "VmRSS" its present one. Unlike `ru_maxrss`, no child inherits it."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(kind))


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, Timing]:
    """Warm each contender up, then time them in turn, so that noise falls on all alike."""

    def timed(call: Callable[[], Any]) -> tuple[float, Any]:
        if len(contenders) > 1:
            _wait_until_idle()
        return clock(call)

    first = {name: timed(call) for name, call in contenders.items()}
    warm = [{name: timed(call)[0] for name, call in contenders.items()} for _ in range(rounds)]
    return {name: Timing(statistics.median(times[name] for times in warm), *first[name]) for name in contenders}


def print_table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows as a Markdown table, with floats to three figures."""

    def text(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([text(row.get(column, "")) for column in columns] for row in rows)]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
