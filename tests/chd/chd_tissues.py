"""Simulated tissues with known edges, for the tests and the benchmarks."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import ndimage
from scipy.spatial import KDTree

GRID = 128


def smooth_fields(rng, points, n_fields, length):
    """Independent Gaussian fields of variance 1 on the unit square, correlated over `length`."""
    blur = GRID * length / 2 / np.sqrt(2)  # the grid spans two units, so that opposite borders stay apart
    spectra = ndimage.fourier_gaussian(
        np.fft.fft2(rng.standard_normal((n_fields, GRID, GRID))), (0, blur, blur)
    )
    grids = np.fft.ifft2(spectra).real
    grids /= np.sqrt(np.mean(grids**2))
    return np.column_stack([ndimage.map_coordinates(grid, points.T * GRID / 2, order=1) for grid in grids])


def tissue(
    seed,
    n_cells=3000,
    n_genes=20,
    *,
    mean=2.5,
    smooth=0.0,
    length=0.15,
    n_donors=1,
    donor_shift=0.0,
    pair=0.0,
    pair_spread=0.0,
    pair_fold=1.0,
    signal=None,
    n_types=1,
    layered=False,
    spillover=0.0,
):
    """Counts of genes `g0`, `g1`, ... that are independent within a cell type, unless asked otherwise.

    Each donor has one section, and the later half of the donors are "ill".

    - `smooth` and `donor_shift` give each gene its own spatial field, and its own level in each donor.
    - `pair` couples g0 and g1 within a cell. It varies among donors by `pair_spread`, and is `pair_fold` times as
      strong in the ill.
    - `signal` makes g3 respond to g2 next door ("ligand"), to its product with g4 next door ("two ligands"), or to
      its product with the cell's own g4 ("receptor").
    - `n_types` cell types, mixed or `layered`, each have their own markers among the genes from g5 on.
    - `spillover` is the share of each cell's transcripts that go to its nearest cells, the nearer the more.
    """
    rng = np.random.default_rng([seed, 11])
    points, donors = rng.random((n_cells, 2)), np.arange(n_cells) % n_donors
    is_ill = donors >= n_donors / 2
    levels = np.log(mean) + np.append(np.zeros(5), rng.normal(0, 0.6, n_genes - 5))
    logs = levels + donor_shift * rng.standard_normal((n_donors, n_genes))[donors]
    for donor in range(n_donors if smooth else 0):
        logs[donors == donor] += smooth * smooth_fields(rng, points[donors == donor], n_genes, length)
    coupling = pair * rng.lognormal(0, pair_spread, n_donors)[donors] * np.where(is_ill, pair_fold, 1)
    logs[:, :2] += (coupling * rng.standard_normal(n_cells))[:, None]

    types = (points[:, 0] * n_types).astype(int) if layered else rng.integers(n_types, size=n_cells)
    if n_types > 1:
        logs[:, 5:] += np.where(types[:, None] == np.arange(n_genes - 5) % n_types, 1.0, -1.0)
    apart = np.column_stack([points, 10 * donors])
    distances, nearest = (found[:, 1:] for found in KDTree(apart).query(apart, 7))
    if signal is not None:
        sent = rng.standard_normal((2, n_cells))
        logs[:, [2, 4]] += 0.8 * sent.T
        first, second = sent[:, nearest].mean(axis=2) * np.sqrt(6)
        logs[:, 3] += 0.4 * first * {"ligand": 1, "two ligands": second, "receptor": sent[1]}[signal]

    counts = rng.poisson(np.exp(logs) * rng.lognormal(0, 0.4, (n_cells, 1)))
    if spillover:
        strays = rng.binomial(counts, spillover)
        counts -= strays
        shares = distances**-1 / (distances**-1).sum(axis=1, keepdims=True)
        np.add.at(counts, nearest, rng.multinomial(strays, shares[:, None]).transpose(0, 2, 1))
    obs = {"section": donors, "donor": donors, "condition": np.where(is_ill, "ill", "well"), "type": types}
    return AnnData(
        counts.astype(np.float32),
        obs=pd.DataFrame(obs).astype(str).astype("category").rename(index=str),
        var=pd.DataFrame(index=[f"g{gene}" for gene in range(n_genes)]),
        obsm={"spatial": 1000 * points},
    )


def normalized(counts, base=np.e, total=None):
    """Scale each cell to one total, by default the median, and take the logarithm unless `base` is `None`."""
    totals = counts.sum(axis=1, keepdims=True)
    scaled = counts * (total or np.median(totals)) / np.maximum(totals, 1)
    return (scaled if base is None else np.log1p(scaled) / np.log(base)).astype(np.float32)
