import numpy as np
import pytest

import hgw


@pytest.fixture(scope="package")
def interleaved():
    """Six sections whose rows are shuffled together, with a control probe among the genes."""
    adata = hgw.datasets.simulate_tissue(4800, n_genes=70, n_sections=6)
    adata.var_names = adata.var_names.where(np.arange(70) != 40, "Blank-1")
    return adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
