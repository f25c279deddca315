"""Reading a command's inputs, and finding the columns and genes that the user named."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence

from anndata import AnnData
from anndata.io import write_h5ad

import hgw
from hgw._cli.console import Run
from hgw._cli.folder import H5AD, lack_of_room
from hgw._cli.requests import Source

_TYPE_COLUMNS = ("celltype", "celltypes", "subclass")
_REPORT_BYTES = 2_000_000  # the page and figures of a small run


def read_source(
    run: Run, source: Source, columns: Mapping[str, Sequence[str | None]], genes: Sequence[str] | None
) -> AnnData:
    """Read the inputs. In a table, the `columns` that each flag names are no genes, and any `genes` are."""
    run.step("Reading")
    flags = {name: flag for flag, names in columns.items() for name in names if name}
    try:
        adata = hgw.io.read(
            source.inputs,
            library_key=source.section,
            samples=source.samples,
            table_key=source.table,
            coordinate_system=source.coordinate_system,
            coordinates=source.coordinates,
            genes=genes,
            annotations=[*source.annotations, *flags],
            genes_as_rows=source.genes_as_rows,
            cells=source.cells,
            sep="\t" if source.sep in ("tab", r"\t") else source.sep,
            decimal=source.decimal,
        )
    except KeyError as error:
        message = str(error.args[0])
        for name, flag in flags.items():
            message = message.replace(f"`annotations`: {name!r}", f"{flag}: {name!r}")
        raise KeyError(message) from error
    run.step(f"Read {count(adata.n_obs, row_noun(adata))} and {count(adata.n_vars, column_noun(adata))}")
    _try_saving(run, adata)
    return adata


def _try_saving(run: Run, adata: AnnData) -> None:
    """Write the input once now, so that what would stop the saving does not wait for the end of the analysis."""
    path = run.folder / H5AD[run.command]
    # HDF5 takes a full disk badly, so it is not left to find out.
    needed, free = sys.getsizeof(adata) + _REPORT_BYTES, shutil.disk_usage(run.folder).free
    if needed > free:
        raise OSError(
            f"{path.name} and the report need at least {needed / 1e6:,.0f} MB, and the disk of --out has "
            f"{free / 1e6:,.0f} MB free. Make room, or choose another --out."
        )
    try:
        write_h5ad(path, adata, convert_strings_to_categoricals=False)
    except Exception as error:
        if lack_of_room(error):
            raise
        cause = " ".join([str(error).rstrip(".") + ".", *getattr(error, "__notes__", [])])
        raise ValueError(
            f"The input cannot be saved as {path.name}, so nothing was analysed. {cause}"
        ) from error
    path.unlink()


def spelled(flag: str, name: str, names: Iterable[object], kind: str = "columns") -> str:
    """Return `name` as the data spell it, which may differ in letter case, spaces and punctuation."""
    choices = [str(other) for other in names]
    for simplify in (str, str.casefold, _letters):
        matches = [other for other in choices if simplify(other) == simplify(name)]
        if len(matches) == 1:
            return matches[0]
    shown = ", ".join(map(repr, choices[:20])) + (
        f" and {len(choices) - 20:,} more" if len(choices) > 20 else ""
    )
    raise KeyError(f"{flag}: {name!r} is not among the {kind}. They are: {shown or 'none'}.")


def spelled_genes(genes: Sequence[str] | None, adata: AnnData) -> list[str] | None:
    """Return `genes` as the data spell them, up to letter case: CD45+ is not CD45-."""
    if genes is None:
        return None
    by_case = {name.casefold(): name for name in adata.var_names}
    return [gene if gene in adata.var_names else by_case.get(gene.casefold(), gene) for gene in genes]


def find_cell_types(adata: AnnData) -> str | None:
    """Return a column whose name says that it holds cell types."""
    simplified = {_letters(str(name)): name for name in adata.obs}
    return next((simplified[name] for name in _TYPE_COLUMNS if name in simplified), None)


def row_noun(adata: AnnData) -> str:
    """Return "spot" or "cell", as the reader found."""
    return str(adata.uns.get("spatial_observation", "cell"))


def column_noun(adata: AnnData) -> str:
    """Return "protein" for a panel of those alone, and otherwise "gene"."""
    return "protein" if set(adata.var.get("feature_types", ())) == {"Protein Expression"} else "gene"


def count(number: int, noun: str) -> str:
    """Return such words as "1 cell" and "2,000 cells"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
