"""Hyperedge features as the embedding sees them, and the sample that it learns from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hgw._hypergraph.features import Block, map_tiles
from hgw._hypergraph.field import Field, Task
from hgw._hypergraph.sections import Section, Tissue
from hgw._hypergraph.tiles import Tile, column_means
from hgw._niches.embed.shifts import sensitivity_of_means, technical_part

R = TypeVar("R")
TileMap: TypeAlias = Callable[[Callable[[slice, Tile], Any]], Iterator[Any]]

_SAMPLED_CELLS, _MANY_FEATURES = 2**15, 1000
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Signals:
    """Features on a tissue, with counts taken per cell of their hyperedge."""

    field: Field
    is_count: NDArray[np.bool_]
    is_mean: NDArray[np.bool_]

    @property
    def tissue(self) -> Tissue:
        """The hypergraph."""
        return self.field.tissue

    def as_task(self, work: Callable[[Section, TileMap], R], n_jobs: int | None) -> Task[R]:
        """Return a task that gives `work` a section, and a map over the tiles of its signals."""
        is_count = self.is_count  # the task must not hold on to the field

        def task(blocks: list[Block], section: Section) -> R:
            def per_cell(use: Callable[[slice, Tile], Any], columns: slice, tile: Tile) -> Any:
                counts = is_count[columns]
                if counts.any():
                    values = tile[:, : len(counts)]
                    np.divide(
                        values, section.sizes[:, None], out=values, where=True if counts.all() else counts
                    )
                return use(columns, tile)

            return work(
                section, lambda use: map_tiles(partial(per_cell, use), blocks, section, n_jobs=n_jobs)
            )

        return task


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

    def shifts(
        self, signals: Signals, centre: NDArray[np.float64], known: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
        """Return the technical part of each section's offset from `centre`. Counts of labels have none.

        `known` is features x components: more ways in which tissue varies than these sections show.
        """
        offsets = self.section_means - centre
        shifts, usable = np.zeros_like(offsets), self.noise() > 0
        for kind in (signals.is_mean, ~signals.is_mean & ~signals.is_count):
            columns = np.flatnonzero(kind & usable)
            if len(columns) and offsets[:, columns].any():
                values = (self.fine + self.smooth).take(columns, axis=1)
                are_logs = kind is signals.is_mean and self.section_means[:, columns].min() >= 0
                sensitivity = sensitivity_of_means(centre[columns]) if are_logs else np.ones(len(columns))
                within = second_moments(values) + (0 if known is None else known[columns] @ known[columns].T)
                shifts[:, columns] = technical_part(offsets[:, columns], within, sensitivity)
        return shifts


def draw_sample(signals: Signals, n_jobs: int | None) -> Sample:
    """Pass over the features once."""
    n_cells, n_features = signals.tissue.n_cells, len(signals.is_count)
    share = _sample_size(n_cells, n_features) / n_cells

    def summarise(section: Section, tiles: TileMap) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        n = len(section.rows)
        size = min(n, int(np.ceil(share * n)))
        chosen = np.arange(size) * n // size
        bands, mean = np.empty((2, size, n_features), np.float32), np.empty(n_features)

        def keep(columns: slice, tile: Tile) -> None:
            width = columns.stop - columns.start
            mean[columns] = column_means(tile)[:width]
            smooth = section.smooth(tile)[chosen, :width]
            bands[0, :, columns] = tile[chosen, :width] - smooth
            bands[1, :, columns] = smooth - mean[columns].astype(np.float32)

        list(tiles(keep))
        return bands, mean

    parts = signals.field.map(signals.as_task(summarise, n_jobs), n_jobs=n_jobs, progress="Sampling features")
    bands, means = zip(*(summary for _, summary in parts), strict=True)
    sections = np.repeat(np.arange(len(bands)), [part.shape[1] for part in bands])
    shares = np.array([len(cells) for cells in signals.tissue.cells]) / n_cells
    fine, smooth = np.concatenate(bands, axis=1)
    return Sample(fine, smooth, sections, np.stack(means), shares)


def sample_bytes(n_cells: int, n_features: int) -> int:
    """Return the memory that the sample and the matrices made from it take."""
    return 16 * _sample_size(n_cells, n_features) * n_features + 48 * n_features**2


def _sample_size(n_cells: int, n_features: int) -> int:
    return min(n_cells, _SAMPLED_CELLS // 2 if n_features > _MANY_FEATURES else _SAMPLED_CELLS)


def second_moments(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the mean outer product of the rows."""
    return (values.T @ values).astype(np.float64) / len(values)
