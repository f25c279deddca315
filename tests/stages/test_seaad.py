"""The loader and the script, on a simulated file with the layout of SEA-AD's."""

import runpy
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import hgw
from hgw._stages import autoencoder

BRAAK = [f"Braak {stage}" for stage in ("V", "IV", "III", "0", "II", "VI", "V", "IV", "III")]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    cells = hgw.datasets.simulate_tissue(2000, n_sections=10, n_donors=9, n_genes=12, n_types=(2, 4, 6))
    obs = cells.obs[["Class", "Subclass", "Supertype"]].assign(
        **{"Section": cells.obs["section"], "Donor ID": cells.obs["donor"]},
        Braak=pd.Categorical(np.array(BRAAK)[cells.obs["donor"].cat.codes]),
    )
    names = [*cells.var_names[:8], *(f"Blank-{i}" for i in range(4))]
    adata = ad.AnnData(cells.X * 0.37, obs, pd.DataFrame(index=names), obsm=dict(cells.obsm))
    adata.uns["X_normalization"] = "ln(UP10K+1)"
    path = tmp_path_factory.mktemp("served") / "cells.h5ad"
    adata.write_h5ad(path)
    return path


@pytest.fixture
def served(file, monkeypatch):
    """The address of the file on a loopback server, and the requests that it got."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=file.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/{file.name}", requests
        server.shutdown()


def test_a_local_copy_loses_its_blanks_and_gets_ordered_stages(file):
    adata, raw = hgw.datasets.seaad_mtg(file), ad.read_h5ad(file)
    np.testing.assert_array_equal(adata.X, raw.X[:, :8])
    assert list(adata.var_names) == list(raw.var_names[:8])
    assert adata.obs["Braak"].cat.ordered
    assert [name[6:] for name in adata.obs["Braak"].cat.categories] == ["0", "II", "III", "IV", "V", "VI"]
    assert adata.obs["Braak"].tolist() == raw.obs["Braak"].tolist()


def test_the_file_is_downloaded_once(served, tmp_path):
    url, requests = served
    for _ in range(2):
        assert hgw.datasets.seaad_mtg(tmp_path, url=url).shape == (2000, 8)
    assert requests == ["/cells.h5ad"]


def test_a_download_with_the_wrong_checksum_is_not_kept(served, tmp_path):
    with pytest.raises(ValueError, match="SHA256"):
        hgw.datasets.seaad_mtg(tmp_path, url=served[0], sha256="0" * 64)
    assert not list(tmp_path.iterdir())


def test_the_usual_download_is_checked_by_default(served, tmp_path, monkeypatch):
    monkeypatch.setattr("hgw.datasets._seaad.URL", served[0])
    with pytest.raises(ValueError, match="3e3dac22"):
        hgw.datasets.seaad_mtg(tmp_path, url=served[0])


def test_other_files_are_refused(file, served, tmp_path):
    path, other = tmp_path / "other.h5ad", ad.read_h5ad(file)
    load = partial(hgw.datasets.seaad_mtg, path, url=served[0])
    with pytest.raises(FileNotFoundError, match="`path`"):
        load()
    path.write_text("<html>")
    with pytest.raises(OSError, match="broken download"):
        load()
    other.obs["Braak"] = other.obs["Braak"].cat.rename_categories({"Braak V": "Braak 5"})
    other.write_h5ad(path)
    with pytest.raises(ValueError, match="unknown stages: 'Braak 5'"):
        load()
    del other.obs["Braak"]
    other.write_h5ad(path)
    with pytest.raises(ValueError, match="not the SEA-AD file"):
        load()
    assert not served[1]


@pytest.mark.filterwarnings("ignore:The graph autoencoder is left out")
def test_the_script_makes_the_table_and_the_figures(served, tmp_path):
    main = runpy.run_path(Path(__file__).parents[2] / "tutorials" / "seaad.py")["main"]
    options = {"out": tmp_path, "path": tmp_path / "cache", "url": served[0], "max-cells": 900, "n-fit": 200}
    with pytest.warns(UserWarning, match="'Braak 0', 'Braak II', 'Braak VI'"):
        main([f"--{name}={value}" for name, value in options.items()])
    table = pd.read_csv(tmp_path / "table1.csv")
    assert len(table) == 2 * (4 + autoencoder.is_available())
    assert table.groupby("split")["n_classes"].max().to_dict() == {"cell": 6, "donor": 3}
    assert pd.read_csv(tmp_path / "abundance.csv")["padj"].notna().sum() == 8
    for name in ["table1", "fig3a_tissue", "fig3b_phate", "fig3c_composition", "fig4_stages", "abundance"]:
        assert np.ptp(plt.imread(tmp_path / f"{name}.png")[..., :3], axis=2).max() > 0.2, "it has no colour"
