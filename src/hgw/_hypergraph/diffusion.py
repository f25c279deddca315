"""The random walk of a hypergraph, P = H W De^-1 H^T Dv^-1, and its bank of wavelets."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from hgw._hypergraph.tiles import Tile, new_tile, write_columns

DEFAULT_SCALES = (0, 1, 2, 4, 8)

Summation: TypeAlias = Callable[[Tile, NDArray[np.floating], Tile], None]
"""Sets its third argument to the second times a sparse factor of P applied to the first."""


@dataclass(frozen=True)
class Walk:
    """The two sparse factors of P, which are applied in turn and never multiplied out.

    It moves densities, signals over the vertex degrees: each factor then only rescales the rows that it writes.
    """

    into_edges: Summation
    into_vertices: Summation
    per_edge: NDArray[np.floating]
    """Each hyperedge's weight over its degree."""
    degrees: NDArray[np.floating]

    def densities(self, signal: Tile, scales: Iterable[int]) -> Iterator[Tile]:
        """Yield Dv^-1 P^s `signal` at each scale. It overwrites `signal`, and each tile but the last two."""
        per_vertex = 1 / self.degrees
        on_edges = new_tile(len(self.per_edge), signal.dtype)
        current, spare, reached = signal, new_tile(len(signal), signal.dtype), 0
        current *= per_vertex[:, None]
        for scale in scales:
            for step in range(scale - reached):
                self.into_edges(current, self.per_edge, on_edges)
                if step == 0:
                    current, spare = spare, current
                self.into_vertices(on_edges, per_vertex, current)
            reached = scale
            yield current

    def diffuse(self, signal: Tile, steps: int) -> Tile:
        """Return P^`steps` `signal`, overwriting `signal`."""
        (density,) = self.densities(signal, [steps])
        density *= self.degrees[:, None]
        return density

    def write_wavelets(
        self,
        signal: Tile,
        scales: tuple[int, ...],
        out: NDArray[np.floating],
        rows: NDArray[np.intp],
        columns: slice,
    ) -> None:
        """Write the bands of `signal`, which it overwrites, to these `rows` and `columns` of each band of `out`."""
        band_width = out.shape[1] // len(scales)
        for band, (finer, coarser) in enumerate(pairwise(chain(self.densities(signal, scales), [None]))):
            start, stop = (band * band_width + edge for edge in (columns.start, columns.stop))
            write_columns(finer, coarser, self.degrees, out, rows, start, stop)


def check_scales(scales: Iterable[int]) -> tuple[int, ...]:
    """Return `scales` as a tuple, or raise a `ValueError` unless they are those of a wavelet bank."""
    given = tuple(scales) if isinstance(scales, Iterable) else ()
    whole = len(given) > 1 and all(isinstance(scale, numbers.Integral) for scale in given)
    if not whole or given[0] != 0 or any(a > b for a, b in pairwise(given)):
        raise ValueError(
            f"`scales` must be two or more increasing integers that start at 0, such as {DEFAULT_SCALES}, "
            f"not {scales!r}."
        )
    return tuple(map(int, given))
