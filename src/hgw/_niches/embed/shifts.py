"""Splitting a batch's offset from the cohort into biology and technique.

Biology moves a batch's mean along the few directions in which features vary together within batches: it has more
of one layer or type. Technique moves every feature by an amount of its own. The offset is modelled as Gaussian with
covariance `a S + t I + W / n`: W is the covariance within batches, S is a power of it, in which those few directions
dominate, and n is the number of independent hyperedges. Each batch gets its own a and t by their likelihood, so
no odd batch spoils the others. Its technical shift is the posterior mean. A small core says too little about
its shift, so batches that differ by little more than chance are first pooled: the cores of a slide find each other.
"""

import numpy as np
from numpy.typing import NDArray

from hgw._niches.embed.signals import Sample, Signals, map_rows, reciprocal, second_moments

# With W itself (1), technique passes for biology in small cores; from 2 on, sections cut apart start to lose layers.
_EMPHASIS = 1.5
_NOISE_SHARE = 0.75  # of W's eigenvectors, the weakest, are taken to hold no tissue
# Batches are pooled below this mean squared difference, which is 1 by chance alone. In simulations, cores of one
# slide that hold different layers reach about 3, and those of different slides start at about 4.5.
_ALIKE = 4
_POOLING_PASSES = 3  # over all batches; the later ones mend early choices
_SIZES = np.append(0, np.logspace(-4, 1, 21))  # of a and t, as shares of what would explain the whole offset


def technical_shifts(
    signals: Signals,
    sample: Sample,
    centre: NDArray[np.float64],
    units: NDArray[np.float64],
    *,
    known: NDArray[np.float64] | None = None,
    n_jobs: int | None,
) -> NDArray[np.float64]:
    """Return the technical part of each section's offset from `centre`. The shares of labels have none.

    `known` is features x components: more ways in which tissue varies than these sections show.
    """
    shifts = np.zeros_like(sample.section_means)
    if (batches := signals.batches) is None:
        return shifts
    sizes = np.bincount(batches, sample.section_sizes)
    means = np.zeros((len(sizes), len(centre)))
    np.add.at(means, batches, sample.section_means * (sample.section_sizes / sizes[batches])[:, None])
    n_independent = sizes * signals.tissue.n_cells / signals.tissue.n_memberships
    for kind in (signals.is_mean, ~signals.is_mean & ~signals.is_count):
        columns = np.flatnonzero(kind & (units > 0))
        per_unit = reciprocal(units[columns])
        offsets = (means - centre)[:, columns] * per_unit
        if np.abs(offsets).max(initial=0) < 1e-9:
            continue
        within = second_moments(_within_batches(sample, means[batches], n_jobs), n_jobs)
        within = within[np.ix_(columns, columns)]
        if known is not None:
            within = (within + known[columns] @ known[columns].T) / 2
        technical = _technical_part(offsets, within * np.outer(per_unit, per_unit), n_independent)
        shifts[:, columns] = technical[batches] * units[columns]
    return shifts


def _within_batches(
    sample: Sample, batch_means: NDArray[np.float64], n_jobs: int | None
) -> NDArray[np.float32]:
    """Return the sampled hyperedges less the mean of their section's batch."""
    offsets, values = (sample.section_means - batch_means).astype(np.float32), np.empty_like(sample.fine)

    def fill(rows: slice) -> None:
        np.add(offsets[sample.sections[rows]], sample.fine[rows], out=values[rows])
        values[rows] += sample.smooth[rows]

    map_rows(fill, len(values), n_jobs)
    return values


def _technical_part(
    offsets: NDArray[np.float64], within: NDArray[np.float64], n_independent: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the technical part of `offsets`, batches x features."""
    variances, axes = np.linalg.eigh(within)
    if variances[-1] < 1e-12:  # nothing varies within batches, so nothing tells technique from biology
        return np.zeros_like(offsets)
    variances = variances.clip(1e-6 * variances[-1])
    shape = variances**_EMPHASIS / np.mean(variances**_EMPHASIS)
    is_noise = variances <= np.quantile(variances, _NOISE_SHARE)
    pools, technical = _pool(offsets @ axes, n_independent, variances, is_noise)
    for along, n in zip(technical, np.bincount(pools, n_independent), strict=True):
        sizes = _SIZES * np.mean(along**2)
        technique = sizes[:, None, None]
        totals = technique + sizes[:, None] * shape + variances / n
        deviance = (np.log(totals) + along**2 / totals).sum(axis=-1)
        # Averaged over a and t by their likelihood, so that a small change in the data is a small change here.
        likelihood = np.exp((deviance.min() - deviance) / 2)
        along *= np.tensordot(likelihood / likelihood.sum(), technique / totals)
    return (technical @ axes.T)[pools]


def _pool(
    offsets: NDArray[np.float64],
    sizes: NDArray[np.float64],
    variances: NDArray[np.float64],
    is_noise: NDArray[np.bool_],
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return each batch's pool, and the pools' mean offsets, all along the eigenvectors of W.

    Batches are compared only along those that hold noise, since in the others biology sets them apart.

    From the largest down, each batch joins the nearest pool, or starts one if none is alike. Later passes correct
    the first choices, which were made when the pools were small.
    """
    pools, sums, totals = np.full(len(sizes), -1), np.zeros_like(offsets), np.zeros(len(sizes))
    for batch in np.tile(np.argsort(-sizes, kind="stable"), _POOLING_PASSES):
        offset, size = offsets[batch], sizes[batch]
        if pools[batch] >= 0:
            sums[pools[batch]] -= size * offset
            totals[pools[batch]] -= size
        pools[batch] = -1
        in_use = np.unique(pools[pools >= 0])
        held = totals[in_use, None]
        expected = variances[is_noise] * (1 / size + 1 / held)
        squares = (offset - sums[in_use] / held)[:, is_noise] ** 2 / expected
        is_alike = squares.mean(axis=1) < _ALIKE
        if is_alike.any():  # the likeliest, or a small pool would attract by its uncertainty
            pools[batch] = in_use[is_alike][(squares + np.log(expected))[is_alike].sum(axis=1).argmin()]
        else:
            pools[batch] = np.setdiff1d(np.arange(len(sizes)), in_use)[0]
        sums[pools[batch]] += size * offset
        totals[pools[batch]] += size
    in_use, pools = np.unique(pools, return_inverse=True)
    return pools, sums[in_use] / totals[in_use, None]
