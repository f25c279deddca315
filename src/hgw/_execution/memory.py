"""Refusing a result that cannot fit, before any of it is allocated."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    """Return the memory that this process can still take, within its container's limit if it has one."""
    available = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    if limit.isdigit():
        return min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


def require_memory(n_bytes: float, *, what: str, way_out: str) -> None:
    """Raise a `MemoryError` with the estimate and the way out unless `n_bytes` are free."""
    available = available_bytes()
    if n_bytes > available:
        raise MemoryError(
            f"{what} would take about {n_bytes / 2**30:,.1f} GiB, and {available / 2**30:,.1f} GiB of memory "
            f"are free. {way_out}"
        )
