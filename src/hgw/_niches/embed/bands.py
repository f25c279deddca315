"""How far the embedding smooths, and how much of each wavelet band it keeps.

Which cell happens to lie where is noise. Its share of each band is known from sending white noise through the
tissue's own walk, and the rest of a band's energy is structure.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hgw._hypergraph.features import Block, map_tiles
from hgw._hypergraph.field import Field
from hgw._hypergraph.sections import Section, Tissue
from hgw._hypergraph.tiles import Tile, column_moments, new_tile
from hgw._niches.embed.signals import smooth_and_rough

_SCALES = (0, 1, 2, 4, 8, 16, 32)  # steps of the walk; in the plane they average 7, 19, 30, 52, ... 340 cells
LARGEST_NEIGHBORHOOD = 300  # cells; about what the last scale averages
_FOCAL_CELLS = 80  # an average over more cells than this blurs an islet or a plaque away
_LEAST_SIGNAL_TO_NOISE = 4  # below this, smoothing goes on past `_FOCAL_CELLS`
_MOST_LOSS = 0.2  # a scale that takes this share of the structure away is wider than the structures are
_LEADING = 3  # the components by which structure is judged
_NOISE_FACTOR = 2  # neighbours share some of their noise, so it counts double in a band's weight
_MEASURED_CELLS = 2**18  # at least these many cells and sections settle the weights; more only take time
_MEASURED_SECTIONS = 8


@dataclass(frozen=True)
class Energies:
    """Mean squares of signals, with the signals along the last axis."""

    levels: NDArray[np.float64]
    """Scales x signals: of the signal smoothed to each scale."""
    bands: NDArray[np.float64]
    """One row fewer: of the difference between one level and the next."""


class WhiteNoise:
    """What the walk does to hyperedges' means of independent values with a variance of 1."""

    def __init__(self, patch: Section) -> None:
        white = new_tile(len(patch.rows))
        white[:] = np.random.default_rng(0).integers(2, size=white.shape, dtype=np.int8) * 2 - 1
        self.patch, self._means = patch, patch.mean(white)
        self.in_hyperedge = float(column_moments(self._means, self._means)[1].mean())
        _, rough = smooth_and_rough(patch, self._means)
        self.in_rough = max(float(column_moments(rough, rough)[1].mean()), 1e-12)

    def energies(self, n_scales: int) -> Energies:
        """Return the noise at the first scales. That of a level is 1 over the number of cells that it averages."""
        levels, bands = _energies(self.patch, self._means, _SCALES[:n_scales])
        return Energies(levels.mean(axis=1), bands.mean(axis=1).clip(1e-12))

    def until_fewer_than(self, left: float) -> Energies:
        """Return the noise up to the first scale that leaves less than `left` of it, or that covers the patch."""
        for n_scales in range(5, len(_SCALES) + 1):  # five are nearly always enough, and the last cost most
            if (noise := self.energies(n_scales)).levels[-1] < left:
                break
        is_last = (noise.levels[1:] < left) | (noise.levels[1:] > 0.9 * noise.levels[:-1])
        n_bands = int(is_last.argmax()) + 1 if is_last.any() else len(is_last)
        return Energies(noise.levels[: n_bands + 1], noise.bands[:n_bands])


def weigh_by_structure(
    tissue: Tissue,
    components: list[Block],
    white: WhiteNoise,
    cell_noise: NDArray[np.float64],
    signal_to_noise: float,
    n_jobs: int | None,
) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    """Return the scales, the weights (bands x components) and about the variance that they leave each component.

    `cell_noise` is the variance of each component's noise in a single cell, and `signal_to_noise` is that of the
    leading components there.
    """
    enough = signal_to_noise / _LEAST_SIGNAL_TO_NOISE
    noise = white.until_fewer_than(min(enough, 1 / _FOCAL_CELLS))
    is_needed = (noise.levels[1:] >= 1 / _FOCAL_CELLS) | (noise.levels[:-1] >= enough)
    found = _measure(tissue, components, _SCALES[: 1 + max(1, is_needed.sum())], n_jobs)

    structure = (found.levels - np.outer(noise.levels[: len(found.levels)], cell_noise)).clip(0)
    leading = structure[:, :_LEADING].sum(axis=1)
    is_too_wide = (leading[1:] < (1 - _MOST_LOSS) * leading[:-1]) & (
        noise.levels[: len(leading) - 1] < enough
    )
    n_bands = min(int(np.append(is_too_wide, True).argmax()), is_needed.sum())

    # Where the tissue bears smoothing at all, its whole finest band counts as noise.
    in_noise = np.outer(noise.bands[:n_bands] / noise.bands[0], found.bands[0])
    in_structure = (found.bands[:n_bands] - in_noise).clip(0)
    weights = in_structure / (in_structure + _NOISE_FACTOR * in_noise + 1e-30)
    variances = found.levels[n_bands] + (weights * -np.diff(found.levels[: n_bands + 1], axis=0)).sum(axis=0)
    return np.array(_SCALES[: n_bands + 1]), np.vstack([weights, np.ones(len(variances))]), variances


def weigh_for_size(white: WhiteNoise, n_cells: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the scales, and the weight of each band, that average about `n_cells`."""
    if n_cells < 0.5 / white.in_hyperedge:
        raise ValueError(
            f"`neighborhood_size` is {n_cells}, but a hyperedge already averages about {1 / white.in_hyperedge:.0f} "
            "cells. Ask for more, or lift with `k=1`."
        )
    noise = white.until_fewer_than(1 / n_cells)
    # The noise that is left if a share of the last band is added back to the last level.
    shares, (finer, coarser), band = np.linspace(0, 1, 101), noise.levels[-2:], noise.bands[-1]
    left = coarser + shares * (finer - coarser - band) + shares**2 * band
    weights = np.zeros(len(noise.levels))
    weights[-2:] = shares[np.abs(left - 1 / n_cells).argmin()], 1
    return np.array(_SCALES[: len(weights)]), weights


def smoothed(section: Section, tile: Tile, scales: NDArray[np.intp] | tuple[int, ...]) -> Iterator[Tile]:
    """Yield the tile smoothed to each scale."""
    for steps in np.diff(scales, prepend=0):
        tile = section.smooth(tile, steps)
        yield tile


def _measure(
    tissue: Tissue, components: list[Block], scales: tuple[int, ...], n_jobs: int | None
) -> Energies:
    """Return the components' energies, in an atlas from evenly spread sections."""
    step = max(1, min(tissue.n_cells // _MEASURED_CELLS, len(tissue.cells) // _MEASURED_SECTIONS))

    def of_section(blocks: list[Block], section: Section) -> NDArray[np.float64]:
        def of_tile(columns: slice, tile: Tile) -> NDArray[np.float64]:
            return len(tile) * np.vstack(_energies(section, tile, scales))[:, : columns.stop - columns.start]

        return np.hstack(list(map_tiles(of_tile, blocks, section, n_jobs=n_jobs)))

    parts = Field(tissue, components).map(of_section, every=step, n_jobs=n_jobs, progress="Measuring bands")
    return Energies(*np.split(np.asarray(sum(parts)) / sum(map(len, tissue.cells[::step])), [len(scales)]))


def _energies(
    section: Section, tile: Tile, scales: tuple[int, ...]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    levels, bands, finer = [], [], tile
    for coarser in smoothed(section, tile, scales):
        _, level, band = column_moments(coarser, finer)
        levels.append(level)
        bands.append(band)
        finer = coarser
    return np.array(levels), np.array(bands)[1:]
