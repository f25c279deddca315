"""Which parts of a whole change with a condition: the niches of a donor, or a niche's cell types or neighbours.

Shares are modelled as 2 arcsin(sqrt(share)), which is finite at 0 and has differences in units of Cohen's h.
"""

from dataclasses import asdict, replace

import numpy as np
from scipy import stats

from hgw._stages.model import ALPHA, Comparison, Design, Floats, compare_means
from hgw._stages.permutation import permutation_pvalues

# Of a part's largest share; a donor with less all but lacks it, and says little about how it varies.
_TRACE = 0.05


def angles(shares: Floats) -> Floats:
    """Return shares on the scale of Cohen's h."""
    return 2 * np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def as_shares(counts: Floats) -> Floats:
    """Divide each row by its sum."""
    return counts / counts.sum(axis=1, keepdims=True)


def compare_shares(design: Design, counts: Floats, seed: int) -> dict[str, Floats]:
    """Test each column of `counts`, samples x parts, and return the fields of a `Comparison` with two more.

    `pvalue_share` is for any change in a share, and `pvalue` for one that the other parts' changes do not explain.
    """
    test = _test(design, counts, seed)
    own = test.pvalue if design.obstacle else _own_pvalues(design, counts, test, seed)
    return asdict(replace(test, pvalue=own)) | {
        "share_change": design.influence @ as_shares(counts),
        "pvalue_share": test.pvalue,
    }


def _test(design: Design, counts: Floats, seed: int) -> Comparison:
    """Fit the model, and check by permutation the parts that some donors lack, for which it is too confident."""
    shares = as_shares(counts)
    test = compare_means(
        design,
        shares,
        angles,
        noise=1 / counts.sum(axis=1, keepdims=True),
        plain_unit=lambda mean: np.sqrt(np.abs(mean * (1 - mean))),
    )
    n_having = (shares > _TRACE * shares.max(axis=0)).sum(axis=0)
    patchy = (n_having < len(shares)) & (test.pvalue < 1)
    if not patchy.any():
        return test
    permuted, is_unrivalled = permutation_pvalues(design, angles(shares[:, patchy]), seed)
    # Few donors have few arrangements. Where the true one beats all others, the model says by how much, but
    # without the donors that lack the part: they agree exactly, which is no evidence that it varies little.
    statistic = stats.t.isf(test.pvalue[patchy] / 2, test.df[patchy])
    beyond = 2 * stats.t.sf(statistic, np.clip(n_having[patchy] - 1, 1, test.df[patchy]))
    pvalue = test.pvalue.copy()
    pvalue[patchy] = np.maximum(
        pvalue[patchy], np.where(is_unrivalled, np.minimum(permuted, beyond), permuted)
    )
    return replace(test, pvalue=pvalue)


def _own_pvalues(design: Design, counts: Floats, whole: Comparison, seed: int) -> Floats:
    """Return p-values that each part changes of its own accord.

    Shares add up to 1, so one part that grows makes all others shrink. The significant part that departs most from the
    rest is set aside, the others must show their change again among the cells that remain, and so on. No p-value falls
    below that of the plain share, so each stays valid.
    """
    own, remaining = whole.pvalue.copy(), np.arange(counts.shape[1])
    while len(remaining) > 2:
        significant = stats.false_discovery_control(own)[remaining] <= ALPHA
        if not significant.any():
            break
        departures = _departures(design, counts[:, remaining])
        remaining = np.delete(remaining, np.argmax(np.where(significant, departures, -1)))
        if not counts[:, remaining].any(axis=1).all():
            break
        again = _test(design, counts[:, remaining], seed)
        agrees = again.effect * whole.effect[remaining] > 0
        own[remaining] = np.maximum(whole.pvalue[remaining], np.where(agrees, again.pvalue, 1))
    return own


def _departures(design: Design, counts: Floats) -> Floats:
    """Return how far each part's log fold change lies from the median part's, which is taken as no change."""
    one_cell = 1 / np.median(counts.sum(axis=1))
    folds = design.influence @ np.log(as_shares(counts) + one_cell)
    return np.abs(folds - np.median(folds))
