"""An ordered map over the user's Dask cluster. We use a `Client` that exists, and never start one."""

import importlib
import io
import pickle
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import cloudpickle
import numpy as np
from numba.core.dispatcher import Dispatcher

from hgw._execution.memory import reusing_memory

T = TypeVar("T")
R = TypeVar("R")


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


def remote_results(client: Any, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `task(item)` for each item, in order, with only a few tasks on the cluster at a time.

    Each task carries all that it needs. Scattered data would be lost with a worker; a task is simply run again.
    """
    waiting: deque[Any] = deque()
    n_threads, pickled_task = count_threads(client), _pickled(task)
    try:
        for item in items:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                # As bytes, the scheduler passes them on unopened, and Dask computes no array in the item first.
                call = partial(_run_pickled, pickled_task, _pickled(item))
                waiting.append(client.submit(call, key=f"hgw-{uuid4().hex}"))
            if len(waiting) > 2 * n_threads:
                n_threads = count_threads(client)  # a cluster may grow
                yield waiting[0].result()
                waiting.popleft()
        while waiting:
            yield waiting[0].result()
            waiting.popleft()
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


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def _run_pickled(task: bytes, item: bytes) -> Any:
    with reusing_memory():
        return pickle.loads(task)(pickle.loads(item))
