"""The diffusion scale of each niche: the number of steps that halves its contrast with its surroundings.

For a niche's indicator f, <f, P^s f> / <f, f> is the chance that a walk from it is in it after s steps,
and its fall from one scale to the next is the energy of f in that wavelet band. So half of the energy lies in
the bands finer than the scale found here. Broad layers take thousands of steps, which on all cells would take
minutes; a sample of walkers costs the same whatever the size of the tissue.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from hgw._execution.jit import kernel
from hgw._execution.pool import ordered_map
from hgw._niches.describe.shapes import find_patches

MOST_STEPS = 2**16  # beyond this a niche's scale is infinite; it bounds the time

_WALKERS_FROM_STEP = {0: 16_384, 256: 2048, 4096: 512}  # long walks are dear, so fewer go on
_WALKERS_ABREAST = 32  # moved together, so that their reads from memory overlap
_COUNTED_AROUND = 200  # cells around which others are counted, which gives their mean to a few percent


@dataclass(frozen=True)
class Scales:
    """For each niche: steps, the root mean square distance walked in them, and the cells that near."""

    steps: NDArray[np.float64]
    length: NDArray[np.float64]
    n_cells: NDArray[np.float64]


def measure_scales(
    incidence: Any,
    graph: Any,
    labels: NDArray[np.integer],
    sections: NDArray[np.integer],
    points: NDArray[np.float64] | None,
    seed: int,
    n_jobs: int | None,
) -> Scales:
    """Walk on a k-hop `incidence` of `graph`. NaN is for a niche with no surroundings, or no `points`."""
    degrees, pieces = np.diff(incidence.indptr), find_patches(graph, np.zeros(len(labels), np.int32))
    volumes = np.bincount(pieces, degrees)

    def measure(niche: int) -> tuple[float, float, NDArray[np.intp]]:
        cells, rng = np.flatnonzero(labels == niche), np.random.default_rng([seed, niche])
        # A walk ends up spread over its piece of tissue, so the niche's share of that is no contrast at all.
        shares = np.bincount(pieces[cells], degrees[cells], len(volumes)) / volumes
        cells = cells[shares[pieces[cells]] < 1]
        if len(cells) == 0:
            return np.nan, np.nan, cells
        starts = rng.choice(cells, _WALKERS_FROM_STEP[0], p=degrees[cells] / degrees[cells].sum())
        steps, length = _half_life(incidence, labels == niche, starts, shares[pieces[starts]], points, rng)
        return steps, length, starts[:_COUNTED_AROUND]

    found = ordered_map(measure, range(int(labels.max()) + 1), n_jobs=n_jobs, progress="Scales")
    steps, lengths, starts = zip(*found, strict=True)
    n_cells = np.array(lengths)
    if points is not None:
        apart = np.column_stack([points, sections * 2 * np.ptp(points, axis=0).sum()])
        tree = KDTree(apart, leafsize=64, balanced_tree=False, compact_nodes=False)
        for niche in np.flatnonzero(np.isfinite(lengths)):
            n_cells[niche] = tree.query_ball_point(
                apart[starts[niche]], lengths[niche], return_length=True
            ).mean()
    return Scales(np.array(steps), np.array(lengths), n_cells)


def _half_life(
    incidence: Any,
    inside: NDArray[np.bool_],
    starts: NDArray[np.intp],
    chance: NDArray[np.float64],
    points: NDArray[np.float64] | None,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the steps and the distance after which the walkers' excess over `chance` is down to half."""
    walkers, steps, contrast, distance = starts.copy(), 0, 1.0, 0.0
    while steps < MOST_STEPS:
        some = slice(min(n for step, n in _WALKERS_FROM_STEP.items() if step <= steps))
        walkers, starts, chance = walkers[some], starts[some], chance[some]
        before, stride = (steps, contrast, distance), max(1, steps // 4)
        _move(incidence.indptr, incidence.indices, walkers, 2 * stride, rng)
        steps += stride
        contrast = float((inside[walkers] - chance).sum() / (1 - chance).sum())
        distance = (
            np.nan
            if points is None
            else np.linalg.norm(points[walkers] - points[starts]) / len(starts) ** 0.5
        )
        if contrast <= 0.5:
            # Contrast falls in step with the distance, which grows as the root of the steps.
            part = (before[1] - 0.5) / (before[1] - contrast)
            root = (1 - part) * before[0] ** 0.5 + part * steps**0.5
            return root**2, (1 - part) * before[2] + part * distance
    return np.inf, np.nan if points is None else np.inf


@kernel
def _move(
    indptr: NDArray[np.integer],
    indices: NDArray[np.integer],
    walkers: NDArray[np.intp],
    n_moves: int,
    rng: np.random.Generator,
) -> None:
    """Move walkers from cell to hyperedge to cell at random, which on a lift is the same move twice."""
    for first in range(0, len(walkers), _WALKERS_ABREAST):  # several at once, so that their loads overlap
        group = walkers[first : first + _WALKERS_ABREAST]
        for _ in range(n_moves):
            for walker in range(len(group)):
                start, stop = indptr[group[walker]], indptr[group[walker] + 1]
                group[walker] = start + int(rng.random() * (stop - start))
            for walker in range(len(group)):
                group[walker] = indices[group[walker]]
