"""Hyperedge features as the embedding sees them, and the sample that it learns from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hgw._hypergraph.features import Block, map_tiles
from hgw._hypergraph.sections import Section, Tissue
from hgw._hypergraph.tiles import Tile
from hgw._niches.shifts import sensitivity_of_means, technical_part

R = TypeVar("R")

_SAMPLED_CELLS = 2**15
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Signals:
    """Features on a tissue, with counts taken per cell of their hyperedge."""

    tissue: Tissue
    blocks: list[Block]
    is_count: NDArray[np.bool_]
    is_mean: NDArray[np.bool_]

    def tiles(self, task: Callable[[slice, Tile], R], section: Section, n_jobs: int | None) -> Iterator[R]:
        """Yield `task(columns, tile)` for each tile of a section's features."""

        def per_cell(columns: slice, tile: Tile) -> R:
            counts = self.is_count[columns]
            if counts.any():
                values = tile[:, : len(counts)]
                np.divide(values, section.sizes[:, None], out=values, where=True if counts.all() else counts)
            return task(columns, tile)

        return map_tiles(per_cell, self.blocks, section, n_jobs=n_jobs)


@dataclass(frozen=True)
class Sample:
    """Evenly spread hyperedges, split into the bands Psi_0 and Phi_1, with each section's mean taken out."""

    fine: NDArray[np.float32]
    smooth: NDArray[np.float32]
    sections: NDArray[np.intp]
    section_means: NDArray[np.float64]
    section_shares: NDArray[np.float64]

    @property
    def mean(self) -> NDArray[np.float64]:
        """The features' mean over all hyperedges."""
        return self.section_shares @ self.section_means

    def noise(self) -> NDArray[np.float64]:
        """Return each feature's spread in the finest band, or 0 where the feature is constant."""
        fine, smooth = (np.einsum("ij,ij->j", band, band) / len(band) for band in (self.fine, self.smooth))
        total = fine + smooth + self.section_shares @ (self.section_means - self.mean) ** 2
        varies = np.sqrt(total) > _ROUNDING * np.abs(self.mean)
        return np.sqrt(np.maximum(fine, 1e-4 * total)) * varies

    def shifts(self, signals: Signals, centre: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the technical part of each section's offset from `centre`. Counts of labels have none."""
        offsets = self.section_means - centre
        shifts, usable = np.zeros_like(offsets), self.noise() > 0
        for kind in (signals.is_mean, ~signals.is_mean & ~signals.is_count):
            columns = np.flatnonzero(kind & usable)
            if len(columns) and offsets[:, columns].any():
                values = (self.fine + self.smooth).take(columns, axis=1)
                are_logs = kind is signals.is_mean and self.section_means[:, columns].min() >= 0
                sensitivity = sensitivity_of_means(centre[columns]) if are_logs else np.ones(len(columns))
                shifts[:, columns] = technical_part(offsets[:, columns], second_moments(values), sensitivity)
        return shifts


def draw_sample(signals: Signals, n_jobs: int | None) -> Sample:
    """Pass over the features once."""
    share = min(1, _SAMPLED_CELLS / signals.tissue.n_cells)

    def summarise(section: Section) -> tuple[Any, ...]:
        n = len(section.rows)
        size = int(np.ceil(share * n))
        chosen = np.arange(size) * n // size
        bands, mean = np.empty((2, size, len(signals.is_count)), np.float32), np.empty(len(signals.is_count))

        def keep(columns: slice, tile: Tile) -> None:
            width = columns.stop - columns.start
            mean[columns] = tile.mean(axis=0, dtype=np.float64)[:width]
            smooth = section.smooth(tile)[chosen, :width]
            bands[0, :, columns] = tile[chosen, :width] - smooth
            bands[1, :, columns] = smooth - mean[columns].astype(np.float32)

        list(signals.tiles(keep, section, n_jobs))
        return bands, mean

    bands, means = zip(
        *signals.tissue.map(summarise, n_jobs=n_jobs, progress="Sampling features"), strict=True
    )
    sections = np.repeat(np.arange(len(bands)), [part.shape[1] for part in bands])
    shares = np.array([len(cells) for cells in signals.tissue.cells]) / signals.tissue.n_cells
    fine, smooth = np.concatenate(bands, axis=1)
    return Sample(fine, smooth, sections, np.stack(means), shares)


def sample_bytes(n_cells: int, n_features: int) -> int:
    """Return the memory that the sample and the matrices made from it take."""
    return 16 * min(n_cells, _SAMPLED_CELLS) * n_features + 48 * n_features**2


def second_moments(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the mean outer product of the rows."""
    return (values.T @ values).astype(np.float64) / len(values)
