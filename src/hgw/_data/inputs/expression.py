"""Expression as users keep it: dense, sparse or on disk, read a block of cells at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from hgw._data.inputs.arguments import as_list, check_key, listing
from hgw._data.inputs.lazy import loaded
from hgw._data.records import check_slot
from hgw._execution.cluster import is_dask
from hgw._execution.pool import portable_results, spans
from hgw._execution.storage import in_memory, load
from hgw._hypergraph.source import Source, scale_and_log

R = TypeVar("R")

_CONTROL_PROBE = re.compile("blank|negcontrol|negprb", re.IGNORECASE)
LARGEST_LOGARITHM = 25  # log2 of a million counts is 20
_BLOCK_VALUES, _LAZY_BLOCK_VALUES = 2**20, 2**24
_FEWEST_LAZY_BLOCKS = 8
_EXPRESSION_BINS = 20


@dataclass(frozen=True)
class Survey:
    """What one pass over the values shows."""

    totals: NDArray[np.float64]
    """Each cell's sum, if it was asked for."""
    has_negatives: bool
    are_counts: bool
    are_unlogged: bool
    """Counts, or non-negative and too large to be logarithms."""


@dataclass(frozen=True)
class Expression:
    """Chosen columns of a cells x variables matrix, which is never modified or loaded whole."""

    matrix: Any
    columns: NDArray[np.intp]
    names: NDArray[np.str_]
    size_factors: NDArray[np.float32] | None = None
    """Where given, reading multiplies each cell by its factor and takes log1p."""
    are_logs: bool = False
    """Whether log1p is undone before that."""

    def read(self, rows: slice | NDArray[np.integer]) -> Any:
        """Return these cells' values, read-only: an array, or a CSR array where the matrix is sparse."""
        block = load(self.matrix, rows, self.columns)
        if self.size_factors is None:
            return block
        factors, block = self.size_factors[rows], np.expm1(block) if self.are_logs else block
        if sparse.issparse(block):
            scaled = np.multiply(block.data, np.repeat(factors, np.diff(block.indptr)), dtype=np.float32)
            scale_and_log(scaled[None], np.ones(1, np.float32))
            return sparse.csr_array((scaled, block.indices, block.indptr), block.shape)
        values = np.array(block, np.float32, order="C")
        scale_and_log(values, factors)
        return values

    def read_dense(self, rows: slice | NDArray[np.integer]) -> NDArray[Any]:
        """Return these cells' values as a read-only array."""
        block = self.read(rows)
        return block.toarray() if sparse.issparse(block) else block

    def blocks(self) -> list[slice]:
        """Return runs of cells that are small enough to read at once."""
        n_cells, n_variables = self.matrix.shape
        if in_memory(self.matrix):
            return spans(n_cells, max(256, _BLOCK_VALUES // max(1, n_variables)))
        step = 1 + min(_LAZY_BLOCK_VALUES // n_variables, n_cells // _FEWEST_LAZY_BLOCKS)
        chunk = self.matrix.chunksize[0] if is_dask(self.matrix) else 1
        return spans(n_cells, step // chunk * chunk or step)

    def map_blocks(
        self, task: Callable[["Expression", slice], R], *, n_jobs: int | None, progress: str
    ) -> Iterator[R]:
        """Yield `task(cells, rows)` for each block, where `cells` is the expression of those `rows` alone."""

        def pack(rows: slice) -> tuple[Expression, slice]:
            factors = None if self.size_factors is None else self.size_factors[rows]
            return replace(self, matrix=self.matrix[rows], size_factors=factors), rows

        blocks = self.blocks()
        return portable_results(
            lambda packed: task(*packed), pack, blocks, reads=self.matrix, n_jobs=n_jobs, progress=progress
        )

    def source(self) -> Source:
        """Return the same values, for the kernels."""
        return Source(self.matrix, self.columns, self.size_factors, are_logs=self.are_logs)

    def take(self, positions: NDArray[np.integer]) -> Self:
        """Keep the variables at these positions of `names`."""
        return replace(self, columns=self.columns[positions], names=self.names[positions])

    def locate(self, names: str | Sequence[str], argument: str) -> NDArray[np.intp]:
        """Return the positions of variables that the user named in `argument`."""
        wanted = np.array([str(name) for name in as_list(names)], dtype=str)
        index = pd.Index(self.names)
        if len(twice := index[index.duplicated() & index.isin(wanted)].unique()):
            raise ValueError(
                f"`{argument}`: several genes are named {listing(twice)}. Call `var_names_make_unique()`."
            )
        for name in wanted[~np.isin(wanted, self.names)]:
            check_key(argument, str(name), self.names, "the genes (control probes are not genes)")
        return index.get_indexer_for(wanted)

    def survey(self, n_jobs: int | None, *, with_totals: bool = True) -> Survey:
        """Read all values once; raise a `ValueError` that names the variables where some are not finite."""
        task = partial(Expression._survey_block, with_totals=with_totals)
        parts = self.map_blocks(task, n_jobs=n_jobs, progress="Reading expression")
        totals, lowest, highest, whole = zip(*parts, strict=True)
        counts = min(lowest) >= 0 and all(whole)
        unlogged = counts or (min(lowest) >= 0 and max(highest) > LARGEST_LOGARITHM)
        return Survey(np.concatenate(totals), min(lowest) < 0, bool(counts), bool(unlogged))

    def _survey_block(self, rows: slice, with_totals: bool) -> tuple[NDArray[np.float64], float, float, bool]:
        block = self.read(slice(None))
        values = block.data if sparse.issparse(block) else block
        lowest, highest = float(values.min(initial=0)), float(values.max(initial=0))
        if not np.isfinite([lowest, highest]).all():
            broken = self.names[~np.isfinite(self.read_dense(slice(None))).all(axis=0)]
            raise ValueError(f"The values of {listing(broken)} include NaN or infinity. Fill or drop them.")
        whole = values.dtype.kind != "f" or bool((np.rint(values) == values).all())
        return block.sum(axis=1, dtype=np.float64) if with_totals else np.empty(0), lowest, highest, whole

    def logged(self, totals: NDArray[np.float64], target: float) -> Self:
        """Scale each cell to the `target` total and take log1p whenever it is read."""
        factors = np.divide(target, totals, out=np.zeros_like(totals), where=totals > 0)
        if len(self.columns) == 1:  # a lone gene is its cell's total
            factors[:] = 1
        return replace(self, size_factors=factors.astype(np.float32))

    def most_variable(self, n_genes: int, n_jobs: int | None) -> Self:
        """Keep the genes whose variance most exceeds that of genes with a similar mean, in their order."""
        sums = sum(self.map_blocks(Expression._moments, n_jobs=n_jobs, progress="Variable genes"))
        mean, square = np.asarray(sums) / self.matrix.shape[0]
        variance = pd.Series(square - mean**2)
        variance = variance[variance > 1e-12 * square]
        bins = pd.Series(mean)[variance.index].rank(method="first") * _EXPRESSION_BINS // (len(variance) + 1)
        # Within a bin the variance still grows with the mean, which dividing by it takes out.
        dispersion = variance / np.abs(mean[variance.index]) if mean.min() >= 0 else variance
        excess = dispersion / dispersion.groupby(bins).transform("median")
        return self.take(np.sort(excess.nlargest(n_genes).index.to_numpy()))

    def _moments(self, rows: slice) -> NDArray[np.float64]:
        block = self.read(slice(None)).astype(np.float64)
        return np.stack([block.sum(axis=0), (block * block).sum(axis=0)])


def open_expression(
    adata: AnnData, *, layer: str | None = None, use_rep: str | None = None
) -> Expression | None:
    """Return the genes of `X` or a layer, or the columns of `obsm[use_rep]`; `None` where there are none."""
    if use_rep is not None:
        if layer is not None:
            raise ValueError("Give `layer` or `use_rep`, not both.")
        return open_columns(adata, use_rep, "use_rep")
    if layer is not None:
        check_key("layer", layer, [name for name in adata.layers if name is not None], "`layers`")
    matrix = adata.X if layer is None else adata.layers[layer]
    names = adata.var_names.to_numpy(dtype=str)
    genes = np.flatnonzero([not _CONTROL_PROBE.match(name) for name in names])
    if matrix is None or len(genes) == 0:
        return None
    return Expression(_by_rows(matrix), genes, names[genes])


def open_columns(adata: AnnData, key: str, argument: str) -> Expression:
    """Return `obsm[key]`, which the user named in `argument`, with a name for each column."""
    check_key(argument, key, adata.obsm, "`obsm`")
    check_slot(adata, "obsm", key)
    matrix = adata.obsm[key]
    matrix = matrix if is_dask(matrix) else loaded(matrix)
    if isinstance(matrix, pd.DataFrame):
        if len(text := matrix.select_dtypes(exclude=["number", "bool"]).columns):
            raise ValueError(f"`{argument}`: `obsm[{key!r}]` must hold numbers; {listing(text)} do not.")
        names, matrix = matrix.columns.to_numpy(dtype=str), matrix.to_numpy(np.float64, na_value=np.nan)
    else:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.shape[1] == 0:
            raise ValueError(
                f"`{argument}`: `obsm[{key!r}]` must be a matrix of numbers, a row for each cell."
            )
        names = np.array([f"{key}_{column}" for column in range(matrix.shape[1])])
    return Expression(_by_rows(matrix), np.arange(len(names)), names)


def median_total(totals: NDArray[np.float64]) -> float:
    """Return the median total of the cells that have counts."""
    return float(np.median(totals[totals > 0])) if (totals > 0).any() else 1.0


def _by_rows(matrix: Any) -> Any:
    """Convert other sparse formats once: each block of rows would cost a pass over all of them."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix)
    if not sparse.issparse(matrix):
        return matrix
    rows = sparse.csr_array(matrix)
    if not rows.has_canonical_format:  # SciPy would sort the user's arrays in place, from several threads
        rows = rows.copy()
        rows.sum_duplicates()
    return rows
