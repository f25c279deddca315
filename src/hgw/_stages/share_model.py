"""A linear model of niches' shares of each donor's cells, checked by permuting the condition among donors.

Shares are taken as 2 arcsin(sqrt(share)), which is finite at 0 and has differences in units of Cohen's h.
The model's p-values are too small for niches that most donors lack, and those of permutation are too small
where donors of one condition are noisier, so the larger of the two counts. Few donors have few arrangements,
though: where the observed one beats all others, the model says by how much.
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
_ENOUGH_RIVALS = 400  # the p-value is then known to a twentieth of itself
_VALUES_A_BATCH, _LEAST_BATCH = 2**14, 32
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
    covariances: Matrix
    """2 x niches x tested x tested: if all donors vary alike, and if each varies as its own residual says."""


def angles(shares: Matrix) -> Matrix:
    """Return shares on the scale of Cohen's h."""
    return 2 * np.arcsin(np.sqrt(shares))


def slopes(design: Design, values: Matrix) -> Matrix:
    """Return tested columns x columns of `values`: the coefficients alone."""
    return _solve(design, values)[1][: design.tested.shape[1]]


def fit_model(design: Design, shares: Matrix, sizes: Matrix) -> Fit:
    """Fit the `shares` of `sizes` cells, given that the design leaves degrees of freedom."""
    model, params = _solve(design, angles(shares))
    n, squares = design.tested.shape[1], np.square(model.wendog.reshape(shares.shape) - model.wexog @ params)
    influence, leverage = model.pinv_wexog[:n], (model.wexog * model.pinv_wexog.T).sum(axis=1)
    # Donors cannot vary less than counting their cells makes them.
    variances = np.maximum(squares.sum(axis=0) / design.residual_df, np.mean(design.weights / sizes))
    pooled = variances[:, None, None] * (influence @ influence.T)
    # HC2, which statsmodels gives for one response at a time.
    own = squares / np.maximum(1 - leverage, _TIE)[:, None]
    robust = np.einsum("ai,bi,ik->kab", influence, influence, own, optimize=True)
    return Fit(params[:n], np.stack([pooled, robust + _TIE * pooled]))


def pvalues(design: Design, shares: Matrix, sizes: Matrix, seed: int) -> Matrix:
    """Return each niche's p-value for the condition, given its `shares` of `sizes` cells."""
    fit, n = fit_model(design, shares, sizes), design.tested.shape[1]
    columns = fit.coefficients.T[..., None]
    statistic = (columns * np.linalg.solve(fit.covariances, columns[None])).sum(axis=(2, 3)).min(axis=0) / n
    permuted, is_unrivalled = _permute(design, shares, seed)
    # Donors that lack a niche agree exactly, which is no evidence that it varies little.
    having = (shares > _TRACE * shares.max(axis=0)).sum(axis=0)
    beyond = stats.f.sf(statistic, n, np.clip(having - 1, 1, design.residual_df))
    permuted = np.where(is_unrivalled, np.minimum(permuted, beyond), permuted)
    return np.maximum(permuted, stats.f.sf(statistic, n, design.residual_df))


def _solve(design: Design, values: Matrix) -> tuple[Any, Matrix]:
    from statsmodels.regression.linear_model import WLS

    model = WLS(values, np.hstack([design.tested, design.nuisance]), design.weights)
    return model, model.fit().params.reshape(-1, values.shape[1])


def _permute(design: Design, shares: Matrix, seed: int) -> tuple[Matrix, NDArray[np.bool_]]:
    """Return the permutation p-values, and whether no other arrangement explains a niche as well."""
    root = np.sqrt(design.weights)[:, None]
    nuisance = linalg.orth(design.nuisance * root)
    residuals = _without(angles(shares) * root, nuisance)
    lengths = np.linalg.norm(residuals, axis=0)
    residuals *= np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > _TIE)
    # Permuting what the covariates leave of the condition keeps their own effects out of the test.
    condition = linalg.orth(_without(design.tested, design.nuisance))
    observed = linalg.orth(_without(condition * root, nuisance))
    to_reach = np.square(observed.T @ residuals).sum(axis=0) - _TIE

    n_drawn, n_same, n_rivals = 0, 0, np.zeros(shares.shape[1])
    for orders in _permutations(design.blocks, condition.shape[1] * max(shares.shape), seed):
        bases = _orthonormal([_without(column[orders] * root, nuisance) for column in condition.T])
        same = sum(np.square(observed.T @ basis).sum(axis=0) for basis in bases) > len(bases) - _TIE
        explained: Any = sum(np.square(basis.T @ residuals) for basis in bases)
        n_drawn, n_same = n_drawn + orders.shape[1], n_same + int(np.count_nonzero(same))
        n_rivals += (explained[np.logical_not(same)] >= to_reach).sum(axis=0)
        if n_rivals.min() >= _ENOUGH_RIVALS:
            break
    return (1 + n_same + n_rivals) / (1 + n_drawn), n_rivals == 0


def _permutations(blocks: NDArray[np.intp], values_each: int, seed: int) -> Iterator[NDArray[np.intp]]:
    """Yield batches of random orders of the samples within their blocks, one in each column."""
    random = np.random.default_rng(seed)
    for batch in spans(_PERMUTATIONS, max(_LEAST_BATCH, _VALUES_A_BATCH // values_each)):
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
