"""A linear model of niches' shares of each donor's cells, tested by permuting the condition among donors.

Shares are taken as 2 arcsin(sqrt(share)), which is finite at 0 and has differences in units of Cohen's h. Many
niches are absent from most donors, so the residuals are far from normal and the model's own p-values are too
small. Permutation needs no such assumption, but few donors have few arrangements. The model's p-value is
therefore used only to say how far beyond all other arrangements the observed one lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, stats

from hgw._execution.pool import spans

Matrix: TypeAlias = NDArray[np.float64]

_PERMUTATIONS = 19_999
_VALUES_A_BATCH = 2**20
_TRACE = 0.05  # of a niche's largest share; donors with less say little about how much it varies
_TIE = 1e-9


@dataclass(frozen=True)
class Design:
    """What is known of each sample: a donor, or in a paired design a donor under one condition."""

    tested: Matrix
    """One column for a score or two groups; for more groups, an indicator of each but the first."""
    nuisance: Matrix
    """Orthonormal columns that span the intercept, the covariates and any donor terms."""
    blocks: NDArray[np.intp]
    """In ascending order. Conditions are exchanged within a block."""
    weights: Matrix

    @property
    def residual_df(self) -> int:
        """The degrees of freedom that the model leaves."""
        return len(self.tested) - self.tested.shape[1] - self.nuisance.shape[1]

    @property
    def is_confounded(self) -> bool:
        """Whether the nuisance terms determine a contrast of the condition."""
        condition = linalg.orth(self.tested - self.tested.mean(axis=0))
        return bool(linalg.svdvals(_without(condition, self.nuisance)).min() < 1e-7)


@dataclass(frozen=True)
class Fit:
    """One model for each niche."""

    coefficients: Matrix
    """Tested columns x niches."""
    unscaled_covariance: Matrix
    residual_squares: Matrix


def angles(shares: Matrix) -> Matrix:
    """Return shares on the scale of Cohen's h."""
    return 2 * np.arcsin(np.sqrt(shares))


def fit_model(design: Design, values: Matrix) -> Fit:
    """Fit each column of `values` by weighted least squares."""
    from statsmodels.regression.linear_model import WLS

    n = design.tested.shape[1]
    fit = WLS(values, np.hstack([design.tested, design.nuisance]), design.weights).fit()
    params = fit.params.reshape(-1, values.shape[1])
    residuals = values - fit.model.exog @ params
    return Fit(params[:n], fit.normalized_cov_params[:n, :n], design.weights @ residuals**2)


def residual_variance(design: Design, fit: Fit, sizes: Matrix) -> Matrix:
    """Return each niche's variance among donors, which cannot be less than that of counting their cells."""
    return np.maximum(fit.residual_squares / design.residual_df, np.mean(design.weights / sizes))


def pvalues(design: Design, shares: Matrix, sizes: Matrix, seed: int) -> Matrix:
    """Return each niche's p-value for the condition, given its `shares` of `sizes` cells."""
    root = np.sqrt(design.weights)[:, None]
    nuisance = linalg.orth(design.nuisance * root)
    residuals = _without(angles(shares) * root, nuisance)
    lengths = np.linalg.norm(residuals, axis=0)
    residuals *= np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > _TIE)
    # What the covariates leave of the condition is permuted, so that its link to them is not mistaken for noise.
    condition = linalg.orth(_without(design.tested, design.nuisance))
    observed = linalg.orth(_without(condition * root, nuisance))
    to_reach = np.square(observed.T @ residuals).sum(axis=0) - _TIE

    n_same, n_rivals = 0, np.zeros(shares.shape[1])
    for orders in _permutations(design.blocks, condition.shape[1] * max(shares.shape), seed):
        bases = _orthonormal([_without(column[orders] * root, nuisance) for column in condition.T])
        same = sum(np.square(observed.T @ basis).sum(axis=0) for basis in bases) > len(bases) - _TIE
        explained: Any = sum(np.square(basis.T @ residuals) for basis in bases)
        n_same += np.count_nonzero(same)
        n_rivals += (explained[np.logical_not(same)] >= to_reach).sum(axis=0)
    permuted = (1 + n_same + n_rivals) / (1 + _PERMUTATIONS)
    return np.where(n_rivals > 0, permuted, np.minimum(permuted, _model_pvalues(design, shares, sizes)))


def _model_pvalues(design: Design, shares: Matrix, sizes: Matrix) -> Matrix:
    fit, n = fit_model(design, angles(shares)), design.tested.shape[1]
    squares = (fit.coefficients * np.linalg.solve(fit.unscaled_covariance, fit.coefficients)).sum(axis=0)
    # Donors that lack a niche agree exactly, which is no evidence that it varies little.
    having = (shares > _TRACE * shares.max(axis=0)).sum(axis=0)
    df = np.clip(having - 1, 1, design.residual_df)
    return stats.f.sf(squares / n / residual_variance(design, fit, sizes), n, df)


def _permutations(blocks: NDArray[np.intp], values_each: int, seed: int) -> Iterator[NDArray[np.intp]]:
    """Yield batches of random orders of the samples within their blocks, one in each column."""
    random = np.random.default_rng(seed)
    for batch in spans(_PERMUTATIONS, 1 + _VALUES_A_BATCH // values_each):
        yield np.argsort(blocks + random.random((batch.stop - batch.start, len(blocks)))).T


def _orthonormal(vectors: list[Matrix]) -> list[Matrix]:
    """Apply Gram-Schmidt to many sets at once. Each entry holds one vector of every set, as columns."""
    bases: list[Matrix] = []
    for vector in vectors:
        for basis in bases:
            vector = vector - basis * (basis * vector).sum(axis=0)
        lengths = np.linalg.norm(vector, axis=0)
        bases.append(vector / np.where(lengths > _TIE, lengths, np.inf))
    return bases


def _without(columns: Matrix, basis: Matrix) -> Matrix:
    return columns - basis @ (basis.T @ columns)
