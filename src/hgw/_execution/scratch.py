"""What one pass over the sections leaves for the next: in memory, or in a folder that all workers see."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar, cast
from uuid import uuid4

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Filed(Generic[T]):
    """A value that waits in a scratch file."""

    path: str


Kept: TypeAlias = T | Filed[T]


def keep(value: T, scratch: Path | None) -> Kept[T]:
    """Put `value` in the folder `scratch`, if there is one.

    Each file has a new name, so a task that is run again, after its worker died, meets nothing half written.
    """
    if scratch is None:
        return value
    path = scratch / uuid4().hex
    if isinstance(value, np.ndarray):
        np.save(path := path.with_suffix(".npy"), value)
    else:
        with path.open("wb") as file:
            pickle.dump(value, file, protocol=5)
    return Filed(str(path))


def fetch(kept: Kept[T]) -> T:
    """Return what was kept. Of an array, only the rows that are used come off the disk."""
    if not isinstance(kept, Filed):
        return kept
    if kept.path.endswith(".npy"):
        # Mapped as a private copy, because numba would compile its kernels again for a read-only array.
        return cast(T, np.asarray(np.load(kept.path, mmap_mode="c")))
    with Path(kept.path).open("rb") as file:
        return pickle.load(file)
