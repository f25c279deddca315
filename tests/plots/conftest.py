import pytest

import hgw


@pytest.fixture(scope="package")
def _fitted():
    adata = hgw.datasets.simulate_tissue(1800, n_sections=2, n_genes=12)
    hgw.tl.niches(adata, library_key="section", labels="Subclass", n_clusters=4)
    adata.obsm["X_niche_phate"] = adata.obsm["X_niche"][:, :2].copy()
    return adata


@pytest.fixture
def tissue(_fitted):
    """Two sections with four niches, and a stand-in for their layout, which is slow to compute."""
    return _fitted.copy()
