"""`hgw niches`: the files for other programs, which are the table of cells, the outlines and those for viewers."""

import numpy as np
import pandas as pd
from anndata import AnnData

import hgw
from hgw._cli.console import Run
from hgw._cli.requests import NicheRequest, Viewer
from hgw._cli.tables import write_csv


def check_exports(adata: AnnData, request: NicheRequest) -> None:
    """Refuse now the outlines that could not be written after the analysis."""
    for_qupath = Viewer.qupath in request.export
    if (request.polygons or for_qupath) and adata.obsm["spatial"].shape[1] == 3:
        depths = pd.Series(np.asarray(adata.obsm["spatial"])[:, 2]).groupby(adata.obs["section"].to_numpy())
        if (depths.nunique() > 1).any():
            flag = "--polygons" if request.polygons else "--export qupath"
            raise ValueError(f"{flag} needs flat sections, and these are 3-D.")
    has_size = request.pixel_size is not None or "spatial_pixel_size" in adata.uns
    if for_qupath and adata.uns.get("spatial_unit") == "µm" and not has_size:
        raise ValueError(
            "The coordinates are in µm and QuPath needs pixels. Give the µm of a pixel as --pixel-size."
        )


def write_exports(run: Run, adata: AnnData, request: NicheRequest) -> None:
    """Write the table of cells, and the other files that were asked for."""
    write_csv(_cells(adata, request), run.folder / "niche_cells.csv")
    if request.polygons:
        run.step("Outlining the niches")
        polygons = hgw.get.niche_polygons(adata, n_jobs=request.jobs)
        (run.folder / "niche_polygons.geojson").write_text(polygons.to_json(), encoding="utf-8")
    if Viewer.xenium_explorer in request.export:
        hgw.io.write_xenium_explorer(adata, run.folder / "xenium_explorer", niche_key="niche_name")
    if Viewer.qupath in request.export:
        run.step("Outlining the niches for QuPath")
        folder = run.folder / "qupath"
        hgw.io.write_qupath(
            adata, folder, niche_key="niche_name", pixel_size=request.pixel_size, n_jobs=request.jobs
        )


def _cells(adata: AnnData, request: NicheRequest) -> pd.DataFrame:
    results = ["niche", "niche_name", "niche_confidence", "niche_patch"]
    results += [name for name in ("niche_distance", "stage_scores_marks") if name in adata.obs]
    given = [
        name for name in ("input", request.donor, request.condition, *request.labels) if name in adata.obs
    ]
    table = pd.DataFrame({"cell": adata.obs_names, "section": adata.obs["section"].array})
    for axis, values in zip("xyz", np.asarray(adata.obsm["spatial"]).T, strict=False):
        table[axis] = values
    for name in [*results, *given]:
        if name not in table:
            table[name] = adata.obs[name].array
    return table
