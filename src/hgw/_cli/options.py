"""The options that commands share."""

import csv
from pathlib import Path
from typing import Annotated, Any

import typer

_TABLES, _STORES = "For tables", "For SpatialData"


def option(
    help: str, metavar: str | None = None, *, flag: str | None = None, panel: str | None = None
) -> Any:
    """Declare an option, whose flag is by default the parameter's name. A `flag` is a switch."""
    if flag is None:
        return typer.Option(help=help, metavar=metavar, rich_help_panel=panel)
    return typer.Option(flag, help=help, metavar="", rich_help_panel=panel)


def split(values: list[str] | None) -> list[str] | None:
    """Return the names in a list option, which is repeated or has commas. Quotes keep a comma in a name."""
    if not values:
        return None
    return [name.strip() for row in csv.reader(values, skipinitialspace=True) for name in row if name.strip()]


Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT",
        help="An h5ad file, a zarr store, a table of cells (text, parquet or xlsx, also as QuPath, HALO, inForm "
        "or MCMICRO export it), or the folder or zip file from Xenium, Visium, Visium HD, MERSCOPE, CosMx, "
        "Slide-seq or steinbock. Several form one cohort.",
    ),
]
Out = Annotated[Path, option("The folder for the report, the tables and the h5ad file.", "DIR")]
Overwrite = Annotated[
    bool, option("Replace the results of an earlier run in that folder.", flag="--overwrite")
]
Samples = Annotated[
    Path | None,
    option("A table with a row for each input, section or donor, whose columns are added.", "FILE"),
]
Genes = Annotated[
    list[str] | None, option("The genes to use. By default all, or the most variable of many.", "A,B,...")
]
Layer = Annotated[str | None, option("A layer to use in place of X.", "NAME")]
Seed = Annotated[int, option("The seed. The result does not depend on --jobs.", "N")]
Jobs = Annotated[int | None, option("Threads. By default one for each core.", "N")]

Table = Annotated[str | None, option("The table, where there are several.", "NAME", panel=_STORES)]
CoordinateSystem = Annotated[
    str | None, option("Take the centroids of the table's elements in this system.", "NAME", panel=_STORES)
]

Coordinates = Annotated[
    list[str] | None,
    option("The columns of coordinates, or their key in obsm. By default detected.", "X,Y"),
]
Annotations = Annotated[
    list[str] | None, option("Columns of numbers that are not genes.", "A,B,...", panel=_TABLES)
]
GenesAsRows = Annotated[
    bool | None,
    option("What a row is. By default a cell.", flag="--genes-as-rows/--cells-as-rows", panel=_TABLES),
]
Cells = Annotated[
    Path | None, option("A second table with the cells' coordinates and annotations.", "FILE", panel=_TABLES)
]
Sep = Annotated[str | None, option("The separator, or 'tab'. By default detected.", "CHAR", panel=_TABLES)]
Decimal = Annotated[
    str | None, option("The decimal mark, where the numbers leave it unclear.", "CHAR", panel=_TABLES)
]
