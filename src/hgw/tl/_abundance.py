"""Which niches change with a condition, with the donor as the replicate."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from hgw._data import keys, kinds
from hgw._data.inputs.arguments import Seed, as_list, listing, resolve_seed
from hgw._data.inputs.containers import Data, editing
from hgw._data.niches.clusters import read_niches
from hgw._data.stages.cohort import Cohort, read_cohort
from hgw._data.stages.results import ABUNDANCE, write_abundance
from hgw._stages.abundance import FEWEST_DF, estimate_effects, find_changes, make_design

_MOST_NICHES = 1000


def niche_abundance(
    data: Data,
    *,
    condition_key: str,
    donor_key: str,
    covariates: str | Sequence[str] | None = None,
    paired: bool = False,
    niche_key: str = keys.NICHE,
    key_added: str = ABUNDANCE,
    rng: Seed = 0,
    table_key: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Test which niches take up more or less of a donor's tissue as a condition changes.

    A donor's sections are pooled. Each niche's share is fitted by a linear model on the arcsine square-root
    scale, and its p-value must also stand when the condition is permuted among donors. A niche that only
    makes room for another is not called. Where the design allows no test, the effects come without p-values
    and a warning says why.

    Parameters
    ----------
    data
        An AnnData, or a SpatialData with a table, that has niches.
    condition_key
        The column of `obs` to test. Numbers are a continuous score, an ordered categorical is a trend over
        the stages that occur, evenly spaced, and anything else is two or more groups.
    donor_key
        The column of `obs` that names the independent replicates: patients or animals, not sections.
    covariates
        Columns of `obs` to adjust for, numbers or categories, with one value for each donor (and condition).
    paired
        The test is paired by itself where every donor has several conditions. Where only some have, `True`
        tests those and leaves the others out, and `False` raises an error.
    niche_key
        The column of `obs` with the niches. Any labels will do; cells without one are not counted.
    key_added
        The name of the slot below.
    rng
        The seed of the permutations.
    table_key
        The table of a SpatialData that has several.
    copy
        Whether to return a changed copy and leave `data` as it is.

    Returns
    -------
    The copy, or `None`. It writes `uns["niche_abundance"]`: the parameters, the tests and the counts.
    :func:`hgw.get.niche_abundance` reads it and describes the columns.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(18_000, n_sections=9, n_genes=5)
    >>> hgw.tl.niche_abundance(adata, condition_key="stage", donor_key="donor", niche_key="domain")
    >>> list(hgw.get.niche_abundance(adata).query("padj < 0.05")["niche"])
    ['plaque']
    """
    covariates, seed = as_list(covariates), resolve_seed(rng)
    with editing(data, table_key, copy=copy, writes={key_added: kinds.ABUNDANCE}) as (adata, result):
        niches = read_niches(adata, niche_key)
        if not 1 <= len(niches.categories) <= _MOST_NICHES:
            raise ValueError(
                f"`niche_key`: `obs[{niche_key!r}]` must have from 1 to {_MOST_NICHES:,} niches, and has "
                f"{len(niches.categories):,}."
            )
        cohort = read_cohort(adata, niches, condition_key, donor_key, covariates)
        cohort = _replicated(_paired(cohort, condition_key, paired=paired))
        if len(pd.unique(cohort.conditions)) < 2:
            raise ValueError(
                " ".join([f"`condition_key`: the donors do not differ in {condition_key!r}.", *cohort.notes])
            )
        table = _test(cohort, seed)
        table.insert(0, "niche", niches.categories)
        if note := table["note"].iloc[0]:
            warnings.warn(note, stacklevel=2)
        params = {
            "condition_key": condition_key,
            "donor_key": donor_key,
            "covariates": covariates or None,
            "paired": bool(cohort.repeated.any()),
            "niche_key": niche_key,
            "rng": seed,
        }
        write_abundance(adata, key_added, table, cohort, params)
    return result


def _paired(cohort: Cohort, condition_key: str, *, paired: bool) -> Cohort:
    """Return a cohort in which every donor has several conditions, or none has."""
    repeated = cohort.repeated
    if paired and not repeated.any():
        raise ValueError(
            f"`paired=True` needs donors with several values of {condition_key!r}, and none has."
        )
    if repeated.any() and not repeated.all() and not paired:
        raise ValueError(
            f"`condition_key`: `obs[{condition_key!r}]` varies within the donors "
            f"{listing(cohort.donors[repeated].unique())}, but not within the others. Pass `paired=True` to "
            "test within these donors alone, or keep one condition for each donor."
        )
    return cohort.without(~repeated, "donors with one condition") if paired else cohort


def _are_groups(conditions: Any) -> bool:
    return isinstance(conditions, pd.Categorical) and not (
        conditions.ordered and len(conditions.unique()) > 2
    )


def _lone(conditions: Any) -> list[Any]:
    """Return the groups that have one donor. A trend over three or more values needs no replicates."""
    sizes = pd.Series(conditions).value_counts(sort=False).loc[lambda sizes: sizes > 0]
    return list(sizes.index[sizes == 1]) if _are_groups(conditions) or len(sizes) == 2 else []


def _replicated(cohort: Cohort) -> Cohort:
    """Leave out the groups that have one donor, if that leaves something to compare."""
    lone = _lone(cohort.conditions)
    if not lone or len(pd.unique(cohort.conditions)) - len(lone) < 2:
        return cohort
    reason = f"the groups {listing(lone)}, which have only the donors"
    return cohort.without(np.asarray(cohort.conditions.isin(lone)), reason)


def _test(cohort: Cohort, seed: int) -> pd.DataFrame:
    conditions, sizes = cohort.conditions, cohort.counts.sum(axis=1)
    if _are_groups(conditions):
        conditions = conditions.remove_unused_categories()
        tested = np.eye(len(conditions.categories))[conditions.codes, 1:]
    else:
        tested = np.asarray(getattr(conditions, "codes", conditions), np.float64)[:, None]
    donors = np.asarray(cohort.donors.codes, np.intp) if cohort.repeated.any() else None
    design, obstacle = make_design(tested, cohort.covariates, donors, sizes), None
    if design.is_confounded:
        obstacle = "the condition is confounded with the covariates or the pairing, so effects are unadjusted"
        design = make_design(tested, cohort.covariates[:, :0], None, sizes)
    elif lone := _lone(conditions):
        obstacle = f"there is only one donor of {listing(lone)}"
    elif design.residual_df < FEWEST_DF:
        obstacle = f"{len(cohort.donors.unique())} donors are too few for this model"

    effects = estimate_effects(design, cohort.counts, intervals=obstacle is None)
    first, second = effects.pop("first"), effects.pop("second")
    if _are_groups(conditions):
        names = conditions.categories
        contrast: Any = [
            f"{after} vs {before}" for before, after in zip(names[first], names[second], strict=True)
        ]
    else:
        contrast = "per stage" if isinstance(conditions, pd.Categorical) else "per unit"
    plain = own = adjusted = np.full(cohort.counts.shape[1], np.nan)
    if obstacle is None:
        plain, own = find_changes(design, cohort.counts, seed)
        adjusted = false_discovery_control(own)
    else:
        cohort = replace(cohort, notes=(*cohort.notes, f"No p-values: {obstacle}."))
    return pd.DataFrame(effects).assign(
        pvalue=own,
        padj=adjusted,
        pvalue_share=plain,
        share=(cohort.counts / sizes[:, None]).mean(axis=0),
        n_donors=(pd.DataFrame(cohort.counts).groupby(cohort.donors.codes).sum() > 0).sum(),
        contrast=contrast,
        note=" ".join(cohort.notes),
    )
