"""Building an AnnData from blocks of values, never holding a sparse matrix dense."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from hgw._data import keys
from hgw._execution.memory import require_memory

_DENSE_ABOVE = 0.5  # where CSR takes more memory than an array


def thin(values: NDArray[np.number]) -> Any:
    """Return a block in float32, in whichever of the dense and sparse forms is smaller."""
    require_memory(16 * values.size, what="The next rows", way_out="Read fewer cells or genes.")
    if np.abs(values).max(initial=0) > np.finfo(np.float32).max:
        raise ValueError("Some values are above 3e38, which is too large for expression.")
    block = values.astype(np.float32)
    return block if np.count_nonzero(block) >= _DENSE_ABOVE * block.size else sparse.csr_matrix(block)


def stack(blocks: Sequence[Any]) -> Any:
    """Join blocks of rows, in the form that most of them have."""
    size = sum(block.data.nbytes * (1 + sparse.issparse(block)) for block in blocks)
    require_memory(size, what="The expression", way_out="Read fewer cells or genes.")
    if 2 * sum(map(sparse.issparse, blocks)) > len(blocks):
        return sparse.vstack([sparse.csr_matrix(block) for block in blocks], format="csr")
    return np.concatenate([block.toarray() if sparse.issparse(block) else block for block in blocks])


def assemble(
    matrix: Any, obs: pd.DataFrame, genes: Sequence[str], points: NDArray[np.number] | None
) -> AnnData:
    """Return an AnnData. An index of `obs` with a name holds the file's ids; one without counts rows."""
    obs = obs.set_axis(pd.Index(obs.index.astype(str), dtype=object, name=obs.index.name))
    matrix = sparse.csr_matrix(matrix) if sparse.issparse(matrix) else np.ascontiguousarray(matrix)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* names are not unique")  # `read` makes them so at the end
        adata = AnnData(matrix, obs=obs, var=pd.DataFrame(index=pd.Index(list(genes), dtype=object)))
    if points is not None:
        adata.obsm[keys.SPATIAL] = np.asarray(points, np.float64)
    return adata
