"""The commands and their options."""

from pathlib import Path
from typing import Annotated

import typer

import hgw
from hgw._cli import options as shared
from hgw._cli.console import OneLineErrors, running
from hgw._cli.options import option, split
from hgw._cli.requests import ChdRequest, Kernel, NicheRequest, Normalization, Source, Sources, Viewer

_VIEWERS = "For viewers"
_STAGES = "To compare conditions"
_SURVIVAL = "To relate niches to survival, with --donor"

app = typer.Typer(
    name="hgw",
    cls=OneLineErrors,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def main(
    context: typer.Context, version: Annotated[bool, option("Show the version.", flag="--version")] = False
) -> None:
    """Cellular niches and gene hypergraphs, from the instrument's folder to a report."""
    if version:
        typer.echo(f"hgw {hgw.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


@app.command()
def demo(
    out: shared.Out = Path("hgw-demo"),
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    jobs: shared.Jobs = None,
) -> None:
    """Simulate a cohort, find its niches and compare its stages. Needs no data and no network."""
    with running("demo", out, overwrite=overwrite) as run:
        from hgw._cli.niches import run_demo

        run_demo(run, seed, jobs)


@app.command()
def niches(
    inputs: shared.Inputs,
    out: shared.Out,
    labels: Annotated[
        list[str] | None, option("Columns with cell types, to use beside the genes.", "A,B,...")
    ] = None,
    section: Annotated[
        str | None, option("The column that names the sections. By default detected.", "COLUMN")
    ] = None,
    one_section: Annotated[bool, option("Each input is one piece of tissue.", flag="--one-section")] = False,
    batch: Annotated[
        str | None,
        option(
            "The column with the slide or run that shares a technical shift. By default the section.",
            "COLUMN",
        ),
    ] = None,
    n_niches: Annotated[
        int | None, option("The number of niches. By default chosen from the data.", "N")
    ] = None,
    neighborhood_size: Annotated[
        int | None,
        option(
            "The cells that a neighbourhood averages: 10 is fine, 200 broad. By default from the data.", "N"
        ),
    ] = None,
    genes: shared.Genes = None,
    layer: shared.Layer = None,
    use_rep: Annotated[
        str | None, option("A stored embedding, such as X_scVI, to use in place of genes.", "KEY")
    ] = None,
    normalize: Annotated[
        Normalization,
        option("Treat the values as what they look like (auto), as counts, or not at all (none).", "HOW"),
    ] = Normalization.auto,
    unit: Annotated[
        str | None, option("The unit of the coordinates, such as um or px, if the files do not say.", "NAME")
    ] = None,
    polygons: Annotated[
        bool, option("Also write the niches' outlines as GeoJSON.", flag="--polygons", panel=_VIEWERS)
    ] = False,
    export: Annotated[
        list[Viewer] | None,
        option(
            "Also write a file a section for xenium-explorer or qupath. May be repeated.",
            "VIEWER",
            panel=_VIEWERS,
        ),
    ] = None,
    pixel_size: Annotated[
        float | None,
        option("For QuPath, the width of a pixel in the coordinates' unit.", "SIZE", panel=_VIEWERS),
    ] = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    jobs: shared.Jobs = None,
    condition: Annotated[
        str | None, option("The column with the stage, group or score.", "COLUMN", panel=_STAGES)
    ] = None,
    donor: Annotated[
        str | None, option("The column with the patient or animal.", "COLUMN", panel=_STAGES)
    ] = None,
    order: Annotated[
        list[str] | None,
        option("The stages from first to last, to test for a trend.", "A,B,...", panel=_STAGES),
    ] = None,
    covariates: Annotated[
        list[str] | None, option("Columns to adjust for, such as age.", "A,B,...", panel=_STAGES)
    ] = None,
    paired: Annotated[
        bool, option("Test only donors that have several conditions.", flag="--paired", panel=_STAGES)
    ] = False,
    reference: Annotated[
        str | None,
        option(
            "The group to set the others against. By default all pairs are compared.", "NAME", panel=_STAGES
        ),
    ] = None,
    distance_to: Annotated[
        str | None,
        option(
            "The niche whose border to profile. By default the one that changes most clearly.",
            "N",
            panel=_STAGES,
        ),
    ] = None,
    time: Annotated[
        str | None,
        option("The column with the time to the event or to censoring.", "COLUMN", panel=_SURVIVAL),
    ] = None,
    event: Annotated[
        str | None, option("The column with 1 for an event and 0 for censoring.", "COLUMN", panel=_SURVIVAL)
    ] = None,
    samples: shared.Samples = None,
    table: shared.Table = None,
    coordinate_system: shared.CoordinateSystem = None,
    coordinates: shared.Coordinates = None,
    annotations: shared.Annotations = None,
    genes_as_rows: shared.GenesAsRows = None,
    cells: shared.Cells = None,
    sep: shared.Sep = None,
    decimal: shared.Decimal = None,
) -> None:
    """Find and describe niches. With --condition and --donor, also test how they change."""
    if section is not None and one_section:
        raise ValueError("Give --section or --one-section, not both.")
    request = NicheRequest(
        labels=split(labels) or [],
        n_niches=n_niches,
        genes=split(genes),
        layer=layer,
        use_rep=use_rep,
        normalize=normalize,
        neighborhood_size=neighborhood_size,
        unit=unit,
        polygons=polygons,
        export=export or [],
        pixel_size=pixel_size,
        condition=condition,
        donor=donor,
        order=split(order),
        covariates=split(covariates) or [],
        paired=paired,
        reference=reference,
        batch=batch,
        time=time,
        event=event,
        distance_to=distance_to,
        seed=seed,
        jobs=jobs,
    )
    source = Source(
        inputs=inputs,
        section=False if one_section else section,
        samples=samples,
        table=table,
        coordinate_system=coordinate_system,
        coordinates=split(coordinates),
        annotations=split(annotations) or [],
        genes_as_rows=genes_as_rows,
        cells=cells,
        sep=sep,
        decimal=decimal,
    )
    with running("niches", out, overwrite=overwrite, inputs=source.files) as run:
        from hgw._cli.niches import run_niches

        run_niches(run, source, request)


@app.command()
def chd(
    inputs: shared.Inputs,
    out: shared.Out,
    genes: shared.Genes = None,
    targets: Annotated[
        list[str] | None, option("The genes whose ancestors are wanted. By default all.", "A,B,...")
    ] = None,
    sources: Annotated[
        Sources, option("Where ancestors are sought: in the same cell, or in its neighbors.", "NAME")
    ] = Sources.cell,
    pairs: Annotated[
        Path | None,
        option("A CSV or TSV table of the only edges to try, such as ligands and receptors.", "FILE"),
    ] = None,
    labels: Annotated[
        str | None, option("The column with cell types. By default coarse states.", "COLUMN")
    ] = None,
    section: Annotated[
        str | None, option("The column that names the sections. By default detected.", "COLUMN")
    ] = None,
    one_section: Annotated[bool, option("Each input is one piece of tissue.", flag="--one-section")] = False,
    donor: Annotated[str | None, option("The column with the patient or animal.", "COLUMN")] = None,
    plain: Annotated[
        bool, option("Take each cell on its own, without its surroundings.", flag="--plain")
    ] = False,
    keep_depth: Annotated[
        bool, option("Analyse the values as they are, depth and all.", flag="--keep-depth")
    ] = False,
    min_effect: Annotated[
        float | None,
        option("The least partial R^2 of an edge. By default 0.01, and 0.001 between cells.", "R2"),
    ] = None,
    kernel: Annotated[
        Kernel, option("The most flexible kernel to try: linear, quadratic or gaussian.", "NAME")
    ] = Kernel.gaussian,
    groupby: Annotated[str | None, option("A column, for one hypergraph a group.", "COLUMN")] = None,
    covariates: Annotated[
        list[str] | None, option("Columns to regress out of every gene.", "A,B,...")
    ] = None,
    alpha: Annotated[float, option("The chance of any edge between independent genes.", "P")] = 0.05,
    resamples: Annotated[int, option("Random halves of the cells, for each edge's stability.", "N")] = 0,
    layer: shared.Layer = None,
    samples: shared.Samples = None,
    overwrite: shared.Overwrite = False,
    seed: shared.Seed = 0,
    jobs: shared.Jobs = None,
    table: shared.Table = None,
    coordinates: shared.Coordinates = None,
    annotations: shared.Annotations = None,
    genes_as_rows: shared.GenesAsRows = None,
    cells: shared.Cells = None,
    sep: shared.Sep = None,
    decimal: shared.Decimal = None,
) -> None:
    """Find for each gene the few genes of which it is a function: Computational Hypergraph Discovery."""
    if section is not None and one_section:
        raise ValueError("Give --section or --one-section, not both.")
    request = ChdRequest(
        genes=split(genes),
        targets=split(targets),
        sources=sources,
        pairs=pairs,
        plain=plain,
        keep_depth=keep_depth,
        min_effect=min_effect,
        labels=labels,
        donor=donor,
        kernel=kernel,
        groupby=groupby,
        covariates=split(covariates) or [],
        alpha=alpha,
        resamples=resamples,
        layer=layer,
        seed=seed,
        jobs=jobs,
    )
    source = Source(
        inputs=inputs,
        section=False if one_section else section,
        samples=samples,
        table=table,
        coordinates=split(coordinates),
        annotations=split(annotations) or [],
        genes_as_rows=genes_as_rows,
        cells=cells,
        sep=sep,
        decimal=decimal,
    )
    with running("chd", out, overwrite=overwrite, inputs=[*source.files, *filter(None, [pairs])]) as run:
        from hgw._cli.chd import run_chd

        run_chd(run, source, request)
