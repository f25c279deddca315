import numpy as np
import pytest

import hgw


@pytest.fixture(scope="package")
def _lifted():
    adata = hgw.datasets.simulate_tissue(3000, n_genes=20)
    hgw.pp.lift_hypergraph(adata, k=1, library_key="section")
    rng = np.random.default_rng(0)
    adata.obs["niche"] = adata.obs["domain"].where(rng.random(adata.n_obs) > 0.03)
    adata.obs["cell_type"] = adata.obs["Subclass"].where(rng.random(adata.n_obs) > 0.03)
    return adata


@pytest.fixture
def tissue(_lifted):
    """The true niches as `niche`; a few cells have none, and a few no `cell_type`."""
    return _lifted.copy()
