"""`hgw niches` and `hgw demo`: the analysis."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import pandas as pd
from anndata import AnnData

import hgw
from hgw._cli.cohort import CohortResults, analyse_cohort, check_design
from hgw._cli.console import Run, in_flags
from hgw._cli.exports import check_exports
from hgw._cli.inputs import count, find_cell_types, read_source, spelled, spelled_genes
from hgw._cli.niche_report import write_report
from hgw._cli.requests import NicheRequest, Source

_PHATE_CELLS = 2000  # that PHATE is fitted on: enough for a figure of a few inches
_DEMO_PHATE_CELLS = 1000
_MICROMETRES = ("um", "μm", "micron", "microns", "micrometer", "micrometre")  # the second has the Greek mu


def run_niches(run: Run, source: Source, request: NicheRequest) -> None:
    """Analyse the user's inputs."""
    columns: dict[str, Sequence[str | None]] = {
        "--labels": request.labels,
        "--condition": [request.condition],
        "--donor": [request.donor],
        "--covariates": request.covariates,
        "--batch": [request.batch],
        "--time": [request.time],
        "--event": [request.event],
    }
    adata = read_source(run, source, columns, request.genes)
    if "spatial" not in adata.obsm:
        raise ValueError(
            "No coordinates were found. Name them with --coordinates, or give a table of them with --cells."
        )
    request = _prepare(run, adata, request, split_by_donor=source.section is None)
    cohort = _analyse(run, adata, request, _PHATE_CELLS)
    write_report(
        run, adata, request, cohort=cohort, subject=source.title, options=asdict(source) | asdict(request)
    )


def run_demo(run: Run, seed: int, jobs: int | None) -> None:
    """Analyse a simulated cohort, whose true niches the report also shows."""
    run.step("Simulating 9 donors at 3 stages of disease")
    adata = hgw.datasets.simulate_tissue(22_500, n_sections=9, rng=seed, n_jobs=jobs)
    request = NicheRequest(
        labels=["Subclass"], n_niches=6, condition="stage", donor="donor", seed=seed, jobs=jobs
    )
    cohort = _analyse(run, adata, request, _DEMO_PHATE_CELLS)
    subject = "A simulated cohort: four layers, islets, and plaques that spread with the stage of disease"
    write_report(run, adata, request, cohort=cohort, subject=subject, options=asdict(request), truth="domain")


def _prepare(run: Run, adata: AnnData, request: NicheRequest, *, split_by_donor: bool) -> NicheRequest:
    """Return the request in the data's own spelling, having checked it before any long computation."""
    columns = list(adata.obs.columns)
    if "niche" in columns:  # such as an expert's labels, which the result would replace
        kept = "niche_original"
        while kept in columns:
            kept += "_original"
        adata.obs[kept] = adata.obs["niche"]
        run.remark(f"The input's column 'niche' is kept as {kept!r}.")

    def column(flag: str, name: str, others: tuple[str, ...] = ()) -> str:
        found = spelled(flag, name, [*columns, *others])
        return kept if found == "niche" else found

    request = replace(
        request,
        labels=[column("--labels", name, tuple(adata.obsm)) for name in request.labels],
        genes=spelled_genes(request.genes, adata),
        condition=request.condition and column("--condition", request.condition),
        donor=request.donor and column("--donor", request.donor),
        batch=request.batch and column("--batch", request.batch),
        time=request.time and column("--time", request.time),
        event=request.event and column("--event", request.event),
        covariates=[column("--covariates", name) for name in request.covariates],
    )
    if not request.labels and adata.n_vars == 0 and request.use_rep is None:
        if (types := find_cell_types(adata)) is None:
            raise ValueError("The input has no genes, so name a column of cell types with --labels.")
        run.remark(f"There are no genes, so niches are found from {types!r}.")
        request = replace(request, labels=[types])
    if request.unit is not None:
        adata.uns["spatial_unit"] = "µm" if request.unit.casefold() in _MICROMETRES else request.unit
    check_exports(adata, request)
    if request.donor is not None and split_by_donor:
        _split_sections(run, adata, request.donor)
    if request.condition is not None and request.order is not None:
        _order_stages(adata, request.condition, request.order)
    if request.condition is not None and request.reference is not None:
        # Groups may be numbered, as doses are.
        adata.obs[request.condition] = groups = adata.obs[request.condition].astype("category")
        request = replace(
            request, reference=spelled("--reference", request.reference, groups.cat.categories, "conditions")
        )
    check_design(run, adata, request)
    return request


def _split_sections(run: Run, adata: AnnData, donor: str) -> None:
    """Two donors are never one piece of tissue, even where both have a section called 1."""
    groups = adata.obs[list({"section", donor})].groupby([donor, "section"], observed=True, dropna=False)
    if groups.ngroups > adata.obs["section"].nunique(dropna=False) and adata.obs[
        [donor, "section"]
    ].notna().all(axis=None):
        several = adata.obs["section"].nunique() > 1
        names = [f"{one}: {section}" if several else str(one) for one, section in groups.size().index]
        if several and "section_original" not in adata.obs:
            adata.obs["section_original"] = adata.obs["section"]
        adata.obs["section"] = pd.Categorical.from_codes(groups.ngroup(), pd.Index(names, dtype=object))
        run.remark(f"Sections are split by {donor!r}, which gives {len(names):,}.")


def _order_stages(adata: AnnData, condition: str, order: list[str]) -> None:
    stages = adata.obs[condition].astype("category").cat.remove_unused_categories()
    stages = stages.cat.rename_categories(str)
    order = [spelled("--order", stage, stages.cat.categories, "conditions") for stage in order]
    if sorted(order) != sorted(stages.cat.categories):
        raise ValueError(
            f"--order must name each condition once: {', '.join(map(repr, stages.cat.categories))}."
        )
    adata.obs[condition] = stages.cat.reorder_categories(order, ordered=True)


def _analyse(run: Run, adata: AnnData, request: NicheRequest, phate_cells: int) -> CohortResults:
    sections = count(adata.obs["section"].nunique(), "section")
    run.step(f"Finding niches in {sections} (the very first run also compiles, which takes longer)")
    hgw.tl.niches(
        adata,
        library_key="section",
        batch_key=request.batch,
        donor_key=request.donor,
        labels=request.labels or None,
        n_clusters=request.n_niches,
        genes=request.genes,
        layer=request.layer,
        use_rep=request.use_rep,
        normalize=request.normalize.argument,
        neighborhood_size=request.neighborhood_size,
        rng=request.seed,
        n_jobs=request.jobs,
    )
    hgw.tl.niche_patches(adata)
    run.step(f"Laying {count(adata.obs['niche'].nunique(), 'niche')} out with PHATE")
    try:
        hgw.tl.niche_phate(adata, n_fit=phate_cells, rng=request.seed, n_jobs=request.jobs)
    except ValueError as error:  # too few cells, which is no reason to withhold the niches
        adata.obsm.pop("X_niche_phate", None)
        run.warn(in_flags(str(error)))
    types = None if request.labels else find_cell_types(adata)
    hgw.tl.name_niches(adata, labels=types, n_jobs=request.jobs)
    # Of several levels of cell types, the names chose one that can be read.
    return analyse_cohort(run, adata, request, adata.uns["niche_name"]["params"].get("labels"))
