import numpy as np
import pytest
from typer.testing import CliRunner

import hgw
from hgw._cli import app

TYPES = [
    "$Raf$",
    "$",
    "L2/3 IT",
    "<b>",
    "=1+1",
    "_hidden",
    "神经元",
    "Нейрон",
    "-2+3",
    "@SUM(A1)",
    "a;=b",
    "x\x1b",
]
SECTIONS = ["../up", "<script>alert(1)</script>", "$s$", "-0.14", "切片", "=cmd"]
GENES = ["$Erk$", "<i>", "+G", "基因", "_g", "G/1"]


@pytest.fixture(scope="session")
def hgw_run():
    """A function that runs the command line in this process."""
    return lambda *arguments: CliRunner().invoke(app, [str(argument) for argument in arguments])


@pytest.fixture(scope="session")
def awkward():
    """A small cohort whose every name could be mistaken for markup, mathematics, a formula or a path."""
    adata = hgw.datasets.simulate_tissue(900, n_genes=6, n_sections=6, n_layers=2, islets=False)
    adata.var_names = GENES
    adata.obs["section"] = adata.obs["section"].cat.rename_categories(SECTIONS)
    adata.obs["Subclass"] = adata.obs["Subclass"].cat.rename_categories(TYPES)
    adata.obs["stage"] = adata.obs["stage"].cat.rename_categories(["<early>", "$mid", "=late"])
    adata.X[:, 1] = np.random.default_rng(0).poisson(2 * adata.X[:, 0])
    return adata


@pytest.fixture(scope="session")
def table(awkward, tmp_path_factory):
    """That cohort as a spreadsheet in Germany saves it."""
    cells = awkward.obs[["section", "donor", "stage", "Subclass", "domain"]].rename(
        columns={"domain": "niche"}
    )
    cells[["X", "Y"]] = awkward.obsm["spatial"]
    path = tmp_path_factory.mktemp("input") / "cells (copy & 2).csv"
    cells.join(awkward.to_df()).to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")
    return path


@pytest.fixture(scope="session")
def niche_results(hgw_run, table, tmp_path_factory):
    out, before = tmp_path_factory.mktemp("niches") / "new" / "results", table.read_bytes()
    stages = ["--condition", "STAGE", "--donor", "donor", "--order", "<early>,$mid,=late"]
    stages += ["--export", "qupath", "--export", "xenium-explorer", "--unit", "um", "--pixel-size", 0.5]
    result = hgw_run(
        "niches", table, "--out", out, "--labels", "subclass", "--n-niches", 3, "--polygons", *stages
    )
    assert result.exit_code == 0, result.stderr
    assert table.read_bytes() == before
    return out


@pytest.fixture(scope="session")
def chd_results(hgw_run, table, tmp_path_factory):
    out = tmp_path_factory.mktemp("chd")
    result = hgw_run("chd", table, "--out", out, "--kernel", "linear", "--groupby", "stage")
    assert result.exit_code == 0, result.stderr
    return out
