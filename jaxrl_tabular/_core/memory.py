"""How much memory there is, so that work which cannot fit is refused before it starts."""

import functools
import math
import os
from pathlib import Path


@functools.cache
def memory_limit() -> float:
    """The bytes of memory that the machine, or the container, has."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**40
    container = Path("/sys/fs/cgroup/memory.max")
    stated = container.read_text().strip() if container.exists() else ""
    return min(limit, int(stated)) if stated.isdigit() else limit


def in_units(size: float) -> str:
    """A number of bytes for people."""
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    return f"{size / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


def require_memory(size: float, what: str, remedy: str = "") -> None:
    """Refuse tables that would leave too little memory to use them."""
    if size > 0.8 * memory_limit():
        limit = in_units(memory_limit())
        raise MemoryError(f"{what} needs {in_units(size)}, more than 80% of this machine's {limit}. {remedy}".strip())
