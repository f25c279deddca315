"""Refusing a result that cannot fit, before any of it is allocated, and when freed memory is reused or handed back."""

import ctypes
import math
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import psutil

_OVERRULE = "HGW_FREE_MEMORY"
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By the controller that a line of /proc/self/cgroup names, which is none in version 2: the file with the limit, and
# the entry of `memory.stat` for what is in use. That leaves out cached files, which the kernel gives up at need.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
_NO_LIMIT = 2**62  # bytes; version 1 writes a number above this where there is none
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # options of glibc's `mallopt`
_GLIBC_DEFAULT = 2**17  # bytes, for each of those options; they stay fixed once a trim threshold is set
# Arrays up to 32 MB, the most that glibc allows, come from its heaps. A thread's heaps, of 64 MB each, are kept.
_WHILE_REUSING = {_M_MMAP_THRESHOLD: 2**25, _M_TOP_PAD: 2**26, _M_TRIM_THRESHOLD: 2**29}
_LARGE_ARRAY = 2**27  # bytes; for less, taking the freed memory again costs too large a share of the time
_IDLE_SECONDS = 3  # after a worker's last task, until it hands its freed memory back
_hand_back: list[threading.Timer] = []  # the timers for that, which the next task cancels


def available_bytes() -> float:
    """Return the memory that this process can still take: the machine's, its container's or its SLURM job's."""
    if stated := os.environ.get(_OVERRULE):
        return _parse_size(stated)
    return max(0, min(psutil.virtual_memory().available, *_room_in_cgroups(), _room_in_slurm_job()))


def require_memory(n_bytes: float, *, what: str, way_out: str) -> None:
    """Raise a `MemoryError` with the estimate and the way out unless `n_bytes` are free."""
    available = available_bytes()
    if n_bytes > available:
        raise MemoryError(
            f"{what} would take about {n_bytes / 2**30:,.1f} GiB, and {available / 2**30:,.1f} GiB of memory "
            f"are free. {way_out} To try anyway, set the environment variable {_OVERRULE}=inf."
        )


def make_room(n_bytes: int) -> None:
    """Hand freed memory back to the system before a large array is made. glibc keeps it for each thread otherwise."""
    if n_bytes >= _LARGE_ARRAY and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let freed arrays be reused from task to task, and hand their memory back to the system once the tasks stop.

    Dask starts its workers with `MALLOC_TRIM_THRESHOLD_`, under which every array over 128 kB is fresh memory from
    the system. For our tiles that takes longer than the arithmetic.
    """
    threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not threshold.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)

    def restore() -> None:
        for option in _WHILE_REUSING:
            libc.mallopt(option, int(threshold) if option == _M_TRIM_THRESHOLD else _GLIBC_DEFAULT)
        libc.malloc_trim(0)

    with suppress(IndexError):
        while True:
            _hand_back.pop().cancel()
    for option, value in _WHILE_REUSING.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        timer = threading.Timer(_IDLE_SECONDS, restore)
        timer.daemon = True
        _hand_back.append(timer)
        timer.start()


def _parse_size(text: str) -> float:
    from dask.utils import parse_bytes

    try:
        return math.inf if text == "inf" else parse_bytes(text)
    except ValueError:
        raise ValueError(f"{_OVERRULE} must be a size such as '64GB', or 'inf', not {text!r}.") from None


def _room_in_cgroups() -> Iterator[int]:
    """Yield what is left under the limit of this process's control group, and of each group above it.

    Dask and joblib read the topmost alone, whereas SLURM and systemd set their limits further down.
    """
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            limit_file, in_use = _CGROUP_FILES[controller]
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                folder = _CGROUP_ROOT / controller / group
                if (limit := _read(folder / limit_file).strip()).isdigit() and int(limit) < _NO_LIMIT:
                    usage = dict(entry.split() for entry in _read(folder / "memory.stat").splitlines())
                    yield int(limit) - int(usage.get(in_use) or psutil.Process().memory_info().rss)


def _room_in_slurm_job() -> float:
    """Return what is left of the job's allocation, which some clusters enforce without control groups."""
    per_node, per_cpu, n_cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    megabytes = per_node or per_cpu * n_cpus
    return megabytes * 2**20 - psutil.Process().memory_info().rss if megabytes else math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # another system than Linux, or a group that the container does not show
        return ""
