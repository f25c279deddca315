"""A compact linear map of the wavelet coefficients: which directions to keep, and how much of each band.

Which cell happens to lie where is noise, and it fills the finest band; tissue structure fills the coarse ones.
So the directions are those with most energy in Phi_1 against Psi_0, and each band of each direction is shrunk
by the share of its energy that noise alone would explain. Diffusion is linear, so the features are projected
first and only the directions are diffused.

The last components are context: the first ones again, averaged over the tissue far around. They say where a niche
lies, which matters for the stage of a disease and not for which niche it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from hgw._hypergraph.features import Block, map_tiles, stored
from hgw._hypergraph.sections import Section, Tissue
from hgw._hypergraph.tiles import WIDTH, Tile, column_means, new_tile
from hgw._niches.embed.signals import Sample, Signals, TileMap, draw_sample, second_moments

_RIDGE = 2.0  # in units of a feature's own noise; without it, directions fit the quirks of the noise
_SCALES = (0, 1, 2, 4, 8, 16, 32)
_FOCAL_CELLS = 80  # an average over more cells than this blurs an islet or a plaque away
_LEAST_SIGNAL_TO_NOISE = 4
_PATCH_CELLS = 2**15  # enough to measure what the walk does to noise
_COMPONENTS_A_CONTEXT = 5
_CONTEXT_WIDTH = 48  # in cells; the context takes in about the square of this


@dataclass(frozen=True)
class Projection:
    """All that it takes to embed features."""

    centre: NDArray[np.float64]
    noise: NDArray[np.float64]
    """Each feature's spread in the finest band."""
    directions: NDArray[np.float64]
    """Features x components. A component's finest band has a variance of 1."""
    patterns: NDArray[np.float64]
    """Features x components: how the smooth features change with each component."""
    strengths: NDArray[np.float64]
    """Each component's energy in Phi_1 over that in Psi_0."""
    scales: NDArray[np.intp]
    band_weights: NDArray[np.float64]
    """Bands x components."""
    n_context: int
    context_steps: int
    largest_misfit: float
    """What the patterns leave unexplained of all but one hyperedge in a thousand; see `misfit`."""


def fit_embedding(
    signals: Signals, n_comps: int, *, correct_sections: bool, n_jobs: int | None
) -> tuple[NDArray[np.float32], Projection, NDArray[np.float64]]:
    """Return the embedding, the map that made it, and the technical shift taken out of each section."""
    sample = draw_sample(signals, n_jobs)
    centre, noise = sample.mean, sample.noise()
    if not noise.any():
        raise ValueError("All features are constant, so there are no niches to find.")
    shifts = sample.shifts(signals, centre) if correct_sections else np.zeros_like(sample.section_means)
    n_context = n_comps // _COMPONENTS_A_CONTEXT
    directions, patterns, strengths, largest_misfit = _find_directions(
        sample, shifts, noise, n_comps - n_context
    )
    del sample
    scales, noise_energies = _choose_scales(signals.tissue.patch(_PATCH_CELLS, n_jobs), strengths)
    n_local, n_context = len(strengths), min(n_context, len(strengths))
    embedding = _project(signals, directions, centre + shifts, n_local + n_context, n_jobs)
    mean_size = signals.tissue.incidence.nnz / signals.tissue.n_cells
    projection = Projection(
        centre,
        noise,
        directions,
        patterns,
        strengths,
        scales,
        band_weights=_band_weights(
            signals.tissue, stored(embedding, n_local), scales, noise_energies, n_jobs
        ),
        n_context=n_context,
        context_steps=int(np.ceil(_CONTEXT_WIDTH / np.sqrt(mean_size))),
        largest_misfit=largest_misfit,
    )
    filter_bands(signals.tissue, embedding, projection, n_jobs)
    return embedding, projection, shifts


def _project(
    signals: Signals,
    directions: NDArray[np.float64],
    origins: NDArray[np.float64],
    room: int,
    n_jobs: int | None,
) -> NDArray[np.float32]:
    """Return the features, less their section's row of `origins`, times `directions`, in `room` columns."""
    weights = directions.astype(np.float32)

    def of_section(section: Section, tiles: TileMap) -> NDArray[np.floating]:
        def part(columns: slice, tile: Tile) -> NDArray[np.floating]:
            width = columns.stop - columns.start
            tile -= np.pad(origins[section.index, columns], (0, WIDTH - width)).astype(np.float32)
            return tile[:, :width] @ weights[columns]

        return reduce(iadd, tiles(part))

    task = signals.as_task(of_section, n_jobs)
    return signals.field.collect(task, room, n_jobs=n_jobs, progress="Projecting features")


def filter_bands(
    tissue: Tissue, embedding: NDArray[np.float32], projection: Projection, n_jobs: int | None
) -> None:
    """Replace each projected component by the weighted sum of its bands, and fill in the context after them."""
    scales, band_weights, n_local = projection.scales, projection.band_weights, len(projection.strengths)
    # Summed by parts, the weights of the bands become weights of the scales.
    scale_weights = np.pad(np.diff(band_weights, axis=0, prepend=0), [(0, 0), (0, WIDTH)]).astype(np.float32)

    def of_section(section: Section) -> None:
        def combine(columns: slice, tile: Tile) -> None:
            total = new_tile(len(tile))
            total[:] = 0
            for weights, level in zip(scale_weights, _levels(section, tile, scales), strict=True):
                total += level * weights[columns.start : columns.start + WIDTH]
            embedding[section.rows, columns] = total[:, : columns.stop - columns.start]
            if (width := min(columns.stop, projection.n_context) - columns.start) > 0:
                context = section.surround(total, projection.context_steps)[:, :width]
                embedding[section.rows, n_local + columns.start : n_local + columns.start + width] = context

        list(map_tiles(combine, stored(embedding, n_local), section, n_jobs=n_jobs))

    list(tissue.map(of_section, n_jobs=n_jobs, progress="Weighting bands"))


def misfit(
    smooth: NDArray[np.float32], explained: NDArray[np.floating], noise: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Return each row's sum of squared residuals, in units of the `noise` of the features that have any."""
    residuals = (smooth - explained) * _reciprocal(noise).astype(np.float32)
    return np.einsum("ij,ij->i", residuals, residuals)


def _find_directions(
    sample: Sample, shifts: NDArray[np.float64], noise: NDArray[np.float64], n_comps: int
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], float]:
    biology = (sample.section_means - sample.mean - shifts).astype(np.float32)
    smooth = sample.smooth + biology[sample.sections]
    per_noise = _reciprocal(noise)
    coarse, fine = (second_moments(band) * np.outer(per_noise, per_noise) for band in (smooth, sample.fine))
    n = len(noise)
    ratios, vectors = eigh(coarse, fine + _RIDGE * np.eye(n), subset_by_index=[max(0, n - n_comps), n - 1])
    # Shares that add up to 1, or a repeated feature, leave directions that hold only rounding.
    vectors = vectors[:, ratios >= 1e-5 * ratios[-1]][:, ::-1]
    vectors *= np.sign(vectors[np.abs(vectors).round(4).argmax(axis=0), np.arange(vectors.shape[1])])
    vectors /= np.sqrt(((fine @ vectors + 1e-3 * vectors) * vectors).sum(axis=0))
    strengths = (coarse @ vectors * vectors).sum(axis=0)
    directions = vectors * per_noise[:, None]
    patterns = coarse @ vectors / np.maximum(strengths, 1e-30) * noise[:, None]
    some = smooth[:: 1 + len(smooth) // 8192]
    misfits = misfit(some, some @ directions.astype(np.float32) @ patterns.T.astype(np.float32), noise)
    return directions, patterns, strengths, float(np.quantile(misfits, 0.999) / np.count_nonzero(noise))


def _choose_scales(
    section: Section, strengths: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the scales, and the energy that noise leaves in each detail band for 1 in the finest.

    The bank stops before it would blur focal niches, unless the two strongest directions are still mostly noise.
    """
    white = new_tile(len(section.rows))
    white[:] = np.random.default_rng(0).integers(2, size=white.shape, dtype=np.int8) * 2 - 1
    left, energies = [], []
    for finer, coarser in pairwise(_levels(section, section.mean(white), np.array(_SCALES))):
        # What is left of the noise is 1 over the number of cells that this scale averages.
        left.append(float(column_means(coarser, None, True).mean()))
        energies.append(max(float(column_means(finer, coarser, True).mean()), 1e-12))
        signal = strengths[:2].mean() * energies[0] - left[0]
        if left[-1] < 1 / _FOCAL_CELLS:
            before = left[-2] if len(left) > 1 else float(np.mean(1 / section.sizes))
            if signal > _LEAST_SIGNAL_TO_NOISE * before:
                energies.pop()
                break
        elif len(left) > 1 and left[-1] > 0.9 * left[-2]:  # the walk has already covered the section
            break
    return np.array(_SCALES[: len(energies) + 1]), np.array(energies) / (energies[0] if energies else 1)


def _band_weights(
    tissue: Tissue,
    components: list[Block],
    scales: NDArray[np.intp],
    noise_energies: NDArray[np.float64],
    n_jobs: int | None,
) -> NDArray[np.float64]:
    """Return the Wiener weight of each detail band of each component, and 1 for the low-pass."""

    def of_section(section: Section) -> NDArray[np.float64]:
        def band_energies(columns: slice, tile: Tile) -> NDArray[np.float64]:
            energies = [
                column_means(finer, coarser, True)
                for finer, coarser in pairwise(_levels(section, tile, scales))
            ]
            return len(tile) * np.reshape(energies, (-1, WIDTH))[:, : columns.stop - columns.start]

        return np.hstack(list(map_tiles(band_energies, components, section, n_jobs=n_jobs)))

    energies = np.asarray(sum(tissue.map(of_section, n_jobs=n_jobs, progress="Measuring bands"))) + 1e-30
    weights = (1 - noise_energies[:, None] * energies[:1] / energies).clip(0)
    return np.vstack([weights, np.ones(energies.shape[1])])


def _reciprocal(noise: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.divide(1, noise, out=np.zeros_like(noise), where=noise > 0)


def _levels(section: Section, tile: Tile, scales: NDArray[np.intp]) -> Iterator[Tile]:
    """Yield the tile smoothed to each scale."""
    for steps in np.diff(scales, prepend=0):
        tile = section.smooth(tile, steps)
        yield tile
