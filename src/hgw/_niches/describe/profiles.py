"""How each niche differs from the other cells, in effect sizes.

There are no p-values: neighbouring cells are not replicates, and the niches were drawn around these very
differences. What can be said is in how many sections a difference has the same sign.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hgw._execution.memory import require_memory
from hgw._execution.pool import ordered_results

Floats = NDArray[np.float64]

_ROUNDING = 1e-6  # of float32 values, as a share of their size


@dataclass(frozen=True)
class Strata:
    """The cells of one niche in one section. Each cell has its stratum, or -1; each stratum those two."""

    of_cells: NDArray[np.intp]
    niches: NDArray[np.intp]
    sections: NDArray[np.intp]

    @classmethod
    def of(cls, niches: NDArray[np.integer], sections: NDArray[np.integer]) -> "Strata":
        """Cross the cells' niches, where they have one, with their sections."""
        n, known = int(niches.max()) + 1, niches >= 0
        pairs, places = np.unique(sections[known].astype(np.intp) * n + niches[known], return_inverse=True)
        of_cells = np.full(len(niches), -1)
        of_cells[known] = places
        return cls(of_cells, pairs % n, pairs // n)

    def sum(self, values: Any) -> Floats:
        """Return strata x columns, from a sparse matrix of cells x columns."""
        _require_room(len(self.niches), values.shape[1])
        return (members(self.of_cells, len(self.niches)) @ values).toarray()

    def by_niche(self, values: NDArray[Any]) -> Floats:
        """Add up the rows of each niche's strata."""
        return members(self.niches, self.niches.max() + 1) @ values

    def agreement(self, sums: Floats, sizes: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Count the sections in which a niche can be compared with the rest, and those where it is higher."""
        sections = members(self.sections, self.sections.max() + 1)
        rest, n_rest = (sections @ sums)[self.sections] - sums, (sections @ sizes)[self.sections] - sizes
        comparable = (sizes > 0) & (n_rest > 0)
        inside, outside = sums * n_rest[:, None], rest * sizes[:, None]
        higher = comparable[:, None] & (inside - outside > _ROUNDING * np.abs(inside))
        return self.by_niche(comparable).astype(np.int64), self.by_niche(higher).astype(np.int64)


def members(groups: NDArray[np.integer], n_groups: int) -> sparse.csr_array:
    """Return the matrix that sums rows by group, leaving out those of group -1."""
    rows = np.flatnonzero(groups >= 0)
    return sparse.csr_array((np.ones(len(rows)), (groups[rows], rows)), shape=(n_groups, len(groups)))


def enrichment(shares: Any, strata: Strata) -> dict[str, NDArray[Any]]:
    """Describe niches x types, given how much each cell counts for each type."""
    sums = strata.sum(shares)
    counts = strata.by_niche(sums)
    sizes = counts.sum(axis=1, keepdims=True)
    overall = _ratio(counts.sum(axis=0), sizes.sum())
    n_sections, n_enriched = strata.agreement(sums, sums.sum(axis=1))
    return {
        "n_cells": counts,
        "share": _ratio(counts, sizes),
        "share_overall": overall,
        # One more cell on each side keeps an absent type finite, and a stray cell of a rare one modest.
        "log2_enrichment": np.log2((counts + 1) / (sizes * overall + 1)),
        "n_sections": n_sections[:, None],
        "n_sections_enriched": n_enriched,
    }


def markers(
    read: Callable[[slice], Any], blocks: Sequence[slice], n_genes: int, strata: Strata, n_jobs: int | None
) -> dict[str, NDArray[Any]]:
    """Describe niches x genes, in one pass over blocks of cells."""
    n_niches = int(strata.niches.max()) + 1
    _require_room(len(strata.niches), n_genes)
    niche_of_cells = np.append(strata.niches, -1)[strata.of_cells]

    def block(rows: slice) -> tuple[Any, ...]:
        values = read(rows).astype(np.float64)
        present, places = np.unique(strata.of_cells[rows], return_inverse=True)
        by_stratum = members(places, len(present))[present >= 0]
        by_niche = members(niche_of_cells[rows], n_niches)
        parts = by_stratum @ values, by_niche @ (values * values), by_niche @ (values > 0)
        return present[present >= 0], *(part.toarray() if sparse.issparse(part) else part for part in parts)

    sums = np.zeros((len(strata.niches), n_genes))
    squares, positives = np.zeros((2, n_niches, n_genes))
    for present, *parts in ordered_results(block, blocks, n_jobs=n_jobs, progress="Markers"):
        sums[present] += parts[0]
        squares += parts[1]
        positives += parts[2]
    stratum_sizes = np.bincount(strata.of_cells + 1)[1:].astype(np.float64)
    sizes = strata.by_niche(stratum_sizes)[:, None]

    def inside_and_outside(totals: Floats) -> Floats:
        return np.stack([totals / sizes, _ratio(totals.sum(axis=0) - totals, sizes.sum() - sizes)])

    means, mean_squares, expressing = map(inside_and_outside, (strata.by_niche(sums), squares, positives))
    spread = np.sqrt(np.maximum(mean_squares - means**2, 0).mean(axis=0))
    floor = np.maximum(_ROUNDING * np.abs(means).max(axis=0), np.finfo(np.float64).tiny)
    difference = np.where(np.abs(means[0] - means[1]) < floor, 0, means[0] - means[1])
    n_sections, n_higher = strata.agreement(sums, stratum_sizes)
    return {
        "effect": difference / np.maximum(spread, floor),
        "mean": means[0],
        "mean_elsewhere": means[1],
        "share_expressing": expressing[0],
        "share_expressing_elsewhere": expressing[1],
        "n_sections": n_sections[:, None],
        "n_sections_higher": n_higher,
    }


def _ratio(part: Floats, whole: Any) -> Floats:
    return part / np.where(whole > 0, whole, np.nan)


def _require_room(n_strata: int, n_columns: int) -> None:
    require_memory(
        48 * n_strata * n_columns,
        what=f"Sums of {n_columns:,} genes or labels in {n_strata:,} pairs of a niche and a section",
        way_out="Pass fewer `genes` or coarser `labels`, or `library_key=False`.",
    )
