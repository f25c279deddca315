"""An ordered map over the user's Dask cluster. We use a `Client` that exists, and never start one."""

import importlib
import io
import pickle
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import cloudpickle
import numpy as np
from numba.core.dispatcher import Dispatcher
from numpy.typing import NDArray

from hgw._execution.memory import reusing_memory

T = TypeVar("T")
U = TypeVar("U")
R = TypeVar("R")

# The items that go together as one of Dask's tasks take between these times, within these other limits.
_LEAST_SECONDS = 0.2
_MOST_SECONDS = 2
_MOST_ITEMS = 16
_MOST_BYTES = 2**23


def is_dask(matrix: Any) -> bool:
    """Say whether `matrix` is a Dask array, without importing Dask."""
    return hasattr(matrix, "__dask_graph__")


def _distributed() -> Any:
    """Return that module if it is in use. Importing it again waits for a thread that is still loading it."""
    return importlib.import_module("distributed") if "distributed" in sys.modules else None


def lives_on_cluster(matrix: Any) -> bool:
    """Say whether a Dask array is made from results that workers hold, as after `persist`."""
    distributed = _distributed()
    return distributed is not None and bool(distributed.futures_of(matrix))


def compute_here(matrix: Any) -> Any:
    """Return a Dask array in memory. It is read in this thread, unless workers hold its chunks."""
    if lives_on_cluster(matrix):
        return matrix.compute()
    if not isinstance(matrix._meta, np.ndarray) or matrix.npartitions == 1 or matrix.dtype.kind not in "biuf":
        return matrix.compute(scheduler="sync")
    out = np.empty(matrix.shape, matrix.dtype)  # `compute` would hold all the chunks beside it
    matrix.store(out, lock=False, scheduler="sync")
    return out


def client_for(matrix: Any) -> Any | None:
    """Return the current client if its workers can read `matrix` for themselves."""
    distributed = _distributed()
    if distributed is None or not is_dask(matrix) or lives_on_cluster(matrix):
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def count_threads(client: Any) -> int:
    """Return how many tasks the cluster runs at once, or 1 while it waits for its first worker."""
    return max(1, sum(client.nthreads().values()))


def remote_results(
    client: Any, task: Callable[[U], R], pack: Callable[[T], U], items: Sequence[T]
) -> Iterator[R]:
    """Yield `task(pack(item))` for each item, in order, with only a few of Dask's tasks on the cluster at a time.

    Each carries all that it needs. Scattered data would be lost with a worker; a task is simply run again. Each also
    costs the driver some milliseconds, so quick items go together, in groups that shrink towards the end.
    """
    waiting: deque[Any] = deque()
    pickled_task, left, items_a_second = _pickled(iter([task]), 1)[0], len(items), 0.0
    packed, n_threads, counted_at = map(pack, items), count_threads(client), time.monotonic()
    try:
        while left or waiting:
            while left and len(waiting) <= 2 * n_threads:
                together = np.clip(
                    left // (2 * n_threads), items_a_second * _LEAST_SECONDS, items_a_second * _MOST_SECONDS
                )
                group, size = _pickled(packed, min(max(1, int(together)), _MOST_ITEMS, left))
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    # As bytes, the scheduler passes them on unopened, and Dask computes no array in them first.
                    call = partial(_run_pickled, pickled_task, group, size)
                    waiting.append(client.submit(call, key=f"hgw-{uuid4().hex}"))
                left -= size
            results, seconds = waiting[0].result()
            waiting.popleft()
            items_a_second = len(results) / max(seconds, 1e-3)
            if time.monotonic() > counted_at + _MOST_SECONDS:  # a cluster may grow
                n_threads, counted_at = count_threads(client), time.monotonic()
            yield from results
    finally:
        client.cancel(list(waiting))


class _Pickler(cloudpickle.Pickler):
    """Sends kernels by their names, and consecutive rows, which would be half of all that is sent, as their ends."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Dispatcher) and value.__module__.startswith("hgw."):
            # numba would send its code, and each worker would compile that anew
            return value.__qualname__
        if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "i" and len(value):
            first, last = int(value[0]), int(value[-1])
            if last - first + 1 == len(value) and (value[1:] > value[:-1]).all():
                return partial(np.arange, dtype=value.dtype), (first, last + 1)
        return super().reducer_override(value)


def _pickled(values: Iterator[Any], most: int) -> tuple[NDArray[np.uint8], int]:
    """Return up to `most` of the next `values` in one stream, which holds what they share once, and their number."""
    file, size = io.BytesIO(), 0
    pickler = _Pickler(file)
    while size < most and file.tell() < _MOST_BYTES:
        pickler.dump(next(values))
        size += 1
    return np.frombuffer(
        file.getbuffer(), np.uint8
    ), size  # Dask copies `bytes` several times, and not an array


def _run_pickled(
    pickled_task: NDArray[np.uint8], group: NDArray[np.uint8], size: int
) -> tuple[list[Any], float]:
    """Return the results for a group of items, and the seconds that they took."""
    with reusing_memory():
        task, items = pickle.loads(pickled_task.data), pickle.Unpickler(io.BytesIO(group.data))
        start = time.perf_counter()
        return [task(items.load()) for _ in range(size)], time.perf_counter() - start
