"""Small output folders of four instruments, laid out as spatialdata-io and squidpy read them.

All hold the same kind of tissue: cells on a jittered grid, with other genes in the left and right halves.
"""

import json
from dataclasses import dataclass

import geopandas as gpd
import h5py
import numpy as np
import pandas as pd
import shapely
import tifffile
import zarr
from scipy import sparse

SIDE, PITCH = 24, 10
XENIUM_PIXEL = 0.2125
MERSCOPE_TO_PIXELS = np.array([[9.26, 0, 310], [0, 9.26, -45], [0, 0, 1]])
HIRES_SCALE = 0.3
GENES = [f"Gene{number}" for number in range(12)]


@dataclass
class Tissue:
    pixels: np.ndarray
    counts: np.ndarray

    @classmethod
    def new(cls, jitter=2):
        rng = np.random.default_rng(0)
        grid = np.indices((SIDE, SIDE)).reshape(2, -1).T * PITCH + PITCH // 2
        rates = np.where(is_left(grid[:, 0])[:, None] == (np.arange(len(GENES)) % 2), 12, 2)
        return cls(grid + rng.integers(-jitter, jitter + 1, grid.shape), rng.poisson(rates))

    def squares(self, scale=1.0):
        return shapely.box(*((self.pixels - 1) * scale).T, *((self.pixels + 2) * scale).T)


def is_left(x):
    return x < (x.min() + x.max()) / 2


def label_image(pixels, side):
    image = np.zeros((side, side), np.uint32)
    for label, (x, y) in enumerate(pixels, 1):
        image[y - 1 : y + 2, x - 1 : x + 2] = label
    return image


def write_10x(path, counts, barcodes, names, types):
    matrix = sparse.csr_matrix(counts)
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix")
        group.update(data=matrix.data.astype(np.int32), indices=matrix.indices, indptr=matrix.indptr)
        group.update(shape=matrix.shape[::-1], barcodes=np.array(barcodes, "S"))
        features = {"id": names, "name": names, "feature_type": types, "genome": ["none"] * len(names)}
        group.create_group("features").update({key: np.array(text, "S") for key, text in features.items()})


def write_xenium(folder):
    """The table is in micrometres, and the labels that it annotates in pixels."""
    tissue, n = Tissue.new(), SIDE**2
    ids = ["".join(chr(ord("a") + int(digit, 16)) for digit in f"{cell:08x}") + "-1" for cell in range(n)]
    specs = {"analysis_sw_version": "xenium-3.0.0.15", "pixel_size": XENIUM_PIXEL}
    (folder / "experiment.xenium").write_text(json.dumps(specs))
    others = {
        "NegControlProbe_00002": "Negative Control Probe",
        "UnassignedCodeword_0001": "Unassigned Codeword",
        "CD45": "Protein Expression",
    }
    counts = np.column_stack([tissue.counts, np.random.default_rng(1).poisson([1, 1, 3000], (n, 3))])
    types = ["Gene Expression"] * len(GENES) + list(others.values())
    write_10x(folder / "cell_feature_matrix.h5", counts, ids, GENES + list(others), types)
    x, y = ((tissue.pixels + 0.5) * XENIUM_PIXEL).T
    cells = pd.DataFrame({"cell_id": ids, "x_centroid": x, "y_centroid": y, "cell_area": 0.4})
    cells.to_parquet(folder / "cells.parquet")
    corners, cell = shapely.get_coordinates(tissue.squares(XENIUM_PIXEL), return_index=True)
    outlines = pd.DataFrame(corners, columns=["vertex_x", "vertex_y"])
    outlines = outlines.assign(cell_id=np.array(ids)[cell], label_id=cell + 1)
    for part in ("cell", "nucleus"):
        outlines.to_parquet(folder / f"{part}_boundaries.parquet")
    with zarr.storage.ZipStore(folder / "cells.zarr.zip", mode="w") as store:
        root = zarr.open_group(store, mode="w", zarr_format=2)
        root.create_array("cell_id", data=np.column_stack([np.arange(n), np.ones(n)]).astype(np.uint32))
        root.create_array("cell_summary", data=np.zeros((n, 1)), attributes={"column_names": ["z_level"]})
        masks, polygon_sets = root.create_group("masks"), root.create_group("polygon_sets")
        for part in "01":
            masks.create_array(part, data=label_image(tissue.pixels, SIDE * PITCH))
            polygon_sets.create_group(part).create_array("cell_index", data=np.arange(n))


def write_cosmx(folder):
    """Four fields of view, each with coordinates, cell numbers and images of its own."""
    tissue, side = Tissue.new(), SIDE * PITCH // 2
    fov, local = tissue.pixels // side @ [2, 1] + 1, tissue.pixels % side
    cells = pd.DataFrame({"fov": fov, "cell_ID": pd.Series(fov).groupby(fov).cumcount() + 1})
    counts = cells.join(pd.DataFrame(tissue.counts, columns=GENES)).assign(Negative1=1, SystemControl1=0)
    counts.to_csv(folder / "run_exprMat_file.csv", index=False)
    cells[["CenterX_local_px", "CenterY_local_px"]] = local
    cells[["CenterX_global_px", "CenterY_global_px"]] = tissue.pixels + np.array([4000.25, -900.75])
    cells.to_csv(folder / "run_metadata_file.csv", index=False)
    pd.DataFrame({"fov": np.unique(fov), "x_global_px": 0}).to_csv(
        folder / "run_fov_positions_file.csv", index=False
    )
    for kind in ("CellComposite", "CellLabels"):
        (folder / kind).mkdir()
    for field in np.unique(fov):
        labels = label_image(local[fov == field], side)[::-1].astype(np.uint16)  # its y axis points up
        tifffile.imwrite(folder / f"CellLabels/CellLabels_F{field:03}.tif", labels)
        tifffile.imwrite(
            folder / f"CellComposite/CellComposite_F{field:03}.tif", np.zeros((side, side, 3), np.uint8)
        )


def write_merscope(folder):
    """Micrometres throughout, and one boundary that the reader drops as invalid."""
    tissue = Tissue.new()
    ids = pd.Index(10**17 + np.arange(SIDE**2))
    counts = pd.DataFrame(tissue.counts, ids.rename("cell"), GENES).assign(**{"Blank-1": 1})
    counts.to_csv(folder / "cell_by_gene.csv")
    cells = pd.DataFrame(tissue.pixels + 0.5, ids.rename("EntityID"), ["center_x", "center_y"])
    cells.assign(fov=tissue.pixels // 80 @ [3, 1]).to_csv(folder / "cell_metadata.csv")
    squares = tissue.squares()
    squares[7] = shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)])
    boundaries = {"EntityID": ids, "ZIndex": 0, "Geometry": [shapely.MultiPolygon([one]) for one in squares]}
    gpd.GeoDataFrame(boundaries, geometry="Geometry").to_parquet(folder / "cell_boundaries.parquet")
    (folder / "images").mkdir()
    np.savetxt(folder / "images/micron_to_mosaic_pixel_transform.csv", MERSCOPE_TO_PIXELS)


def write_visium_hd(folder):
    """Square bins with coordinates, and segmented cells that have only their outlines."""
    with h5py.File(folder / "hd_feature_slice.h5", "w") as file:
        file.attrs["metadata_json"] = json.dumps({"hd_layout_json": json.dumps({"file_format": "1.0"})})
    scales = {"tissue_hires_scalef": HIRES_SCALE, "tissue_lowres_scalef": 0.03, "bin_size_um": 8.0}
    scales |= {"spot_diameter_fullres": PITCH, "microns_per_pixel": 8 / PITCH}
    binned, segmented = folder / "binned_outputs/square_008um", folder / "segmented_outputs"
    for outputs in (binned, segmented):
        (outputs / "spatial").mkdir(parents=True)
        (outputs / "spatial/scalefactors_json.json").write_text(json.dumps(scales))
    bins, cells, types = Tissue.new(jitter=0), Tissue.new(), ["Gene Expression"] * len(GENES)
    column, row = (bins.pixels // PITCH).T
    barcodes = [f"s_008um_{r:05}_{c:05}-1" for r, c in zip(row, column, strict=True)]
    write_10x(binned / "filtered_feature_bc_matrix.h5", bins.counts, barcodes, GENES, types)
    positions = pd.DataFrame({"barcode": barcodes, "in_tissue": 1, "array_row": row, "array_col": column})
    positions[["pxl_row_in_fullres", "pxl_col_in_fullres"]] = bins.pixels[:, ::-1].astype(float)
    positions.to_parquet(binned / "spatial/tissue_positions.parquet")
    numbers = np.arange(SIDE**2) + 1
    barcodes = [f"cellid_{number:09}-1" for number in numbers]
    write_10x(segmented / "filtered_feature_cell_matrix.h5", cells.counts, barcodes, GENES, types)
    outlines = gpd.GeoDataFrame({"cell_id": numbers}, geometry=cells.squares())
    (segmented / "cell_segmentations.geojson").write_text(outlines.to_json())
