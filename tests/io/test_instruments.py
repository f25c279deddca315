import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hgw
from hgw.io import _instruments

COUNTS = np.array([[1, 0, 9], [2, 3, 9], [0, 4, 9]])


def write_10x(path, barcodes):
    matrix = sparse.csr_array(COUNTS)
    with h5py.File(path, "w") as file:
        for name, values in {
            "data": matrix.data.astype(np.int32),
            "indices": matrix.indices,
            "indptr": matrix.indptr,
            "shape": COUNTS.shape[::-1],
            "barcodes": np.array(barcodes, "S"),
            "features/id": np.array(["1", "2", "3"], "S"),
            "features/name": np.array(["Gad1", "Gad1", "UnassignedCodeword_1"], "S"),
            "features/feature_type": np.array(["Gene Expression"] * 2 + ["Unassigned Codeword"], "S"),
        }.items():
            file[f"matrix/{name}"] = values


def write_cosmx(folder):
    """As AtoMx exports it: gzipped, with cell 0 for the transcripts outside cells, and with new controls."""
    counts = {"fov": [1, 1, 2, 2], "cell_ID": [0, 1, 1, 2], "A": [99, 1, 2, 0], "B": [99, 0, 3, 4]}
    controls = {"Negative1": 1, "SystemControl1": 1}
    pd.DataFrame(counts | controls).to_csv(folder / "Run_exprMat_file.csv.gz", index=False)
    cells = {
        "fov": [2, 1, 2],
        "cell_ID": [2, 1, 1],
        "cell_id": ["c_2_2", "c_1_1", "c_2_1"],
        "Mean.B2M/CD298": 1,
    }
    places = {
        "CenterX_local_px": 0,
        "CenterY_local_px": 0,
        "CenterX_global_px": [5, 1, 3],
        "CenterY_global_px": [6, 2, 4],
    }
    pd.DataFrame(cells | places).to_csv(folder / "Run_metadata_file.csv.gz", index=False)


def write_xenium(folder, ids=("aa-1", "ab-1", "ac-1")):
    write_10x(folder / "cell_feature_matrix.h5", ["aa-1", "ab-1", "ac-1"])
    cells = pd.DataFrame(
        {"cell_id": ids, "x_centroid": [1, 3, 5], "y_centroid": [2, 4, 6], "method": "nucleus"}
    )
    cells[::-1].to_parquet(folder / "cells.parquet", index=False)


def write_visium(folder, name="tissue_positions.csv"):
    (folder / "outs" / "spatial").mkdir(parents=True)
    write_10x(folder / "outs" / "filtered_feature_bc_matrix.h5", ["A-1", "C-1", "G-1"])
    spots = pd.DataFrame(
        {"barcode": ["T-1", "G-1", "A-1", "C-1"], "in_tissue": [0, 1, 1, 1], "array_row": 0, "array_col": 0}
    )
    spots = spots.assign(pxl_row_in_fullres=[0, 6, 2, 4], pxl_col_in_fullres=[0, 5, 1, 3])
    (spots.to_csv if name.endswith("csv") else spots.to_parquet)(
        folder / "outs" / "spatial" / name, index=False
    )


def write_merscope(folder):
    ids = [str(10**30 + number) for number in range(3)]  # as long as in Vizgen's first releases
    pd.DataFrame(COUNTS[:, :2], ids, ["A", "B"]).to_csv(folder / "region_0_cell_by_gene.csv")
    cells = pd.DataFrame({"fov": 1, "center_x": [1, 3, 5], "center_y": [2, 4, 6]}, ids)
    (folder / "region_0_cell_metadata.csv").write_text(cells[::-1].to_csv().replace("\n", ",\n") + ",,,,\n")


def write_new_merscope(folder):
    (folder / "cell_by_gene.csv").write_text("cell,A,B\n11,1,0\n12,2,3\n13,0,4\n")
    (folder / "cell_metadata.csv").write_text(
        "EntityID,volume,center_x,center_y\n13,0.5,5.0,6.0\n12,1.5,3.0,4.0\n11,2.5,1.0,2.0\n"
    )


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        write_cosmx,
        write_merscope,
        write_xenium,
        lambda folder: write_xenium(folder, [b"aa-1", b"ab-1", b"ac-1"]),
        write_visium,
        lambda folder: write_visium(folder, "tissue_positions.parquet"),
    ],
)
def test_cells_are_matched_by_id_in_each_layout(tmp_path, write, zipped):
    path = tmp_path / "run"
    path.mkdir()
    write(path)
    if zipped:
        with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
            for file in path.rglob("*.*"):
                archive.write(file, f"../../{file.relative_to(tmp_path)}")  # a member's folder is never used
        path = tmp_path / "run.zip"
    adata = hgw.io.read(path)
    assert adata.to_df().to_numpy().tolist() == COUNTS[:, :2].tolist()
    assert adata.obsm["spatial"].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert adata.var_names.is_unique
    assert set(adata.obs["section"]) == {"run"}
    adata.write_h5ad(tmp_path / "saved.h5ad")


def test_folders_that_cannot_be_read_say_why(tmp_path):
    with pytest.raises(ValueError, match=r"lacks any of \*cell_feature_matrix.h5 \(Xenium\)"):
        hgw.io.read(tmp_path)
    write_xenium(tmp_path, ["x", "y", "aa-1"])
    with pytest.raises(ValueError, match=r"Most cells with counts are not in cells\.parquet"):
        hgw.io.read(tmp_path)
    (tmp_path / "cells.parquet").unlink()
    with pytest.raises(ValueError, match=r"Xenium output needs one file named .*cells\.csv"):
        hgw.io.read(tmp_path)
    (tmp_path / "other_cell_feature_matrix.h5").touch()
    with pytest.raises(ValueError, match="several Xenium runs"):
        hgw.io.read(tmp_path)


def test_a_few_cells_without_a_position_are_left_out_aloud(tmp_path, caplog):
    write_xenium(tmp_path, ["aa-1", "other", "ac-1"])
    assert list(hgw.io.read(tmp_path).obs_names) == ["aa-1", "ac-1"]
    assert "Left out 1 cells" in caplog.text


SAVED_ANEW = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and a title": lambda text: "Run 7\n\n" + text.replace(",", "\t"),
    "spaces around the fields": lambda text: text.replace(",", " , "),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "an index column": lambda text: "".join(
        f"{number - 1 if number else ''},{line}" for number, line in enumerate(text.splitlines(keepends=True))
    ),
}


@pytest.mark.parametrize("form", SAVED_ANEW)
@pytest.mark.parametrize("write", [write_visium, write_new_merscope])
def test_an_instruments_tables_saved_anew_give_the_same(tmp_path, write, form):
    write(tmp_path)
    before = hgw.io.read(tmp_path)
    for path in tmp_path.rglob("*.csv"):
        path.write_text(SAVED_ANEW[form](path.read_text()))
    after = hgw.io.read(tmp_path)
    pd.testing.assert_frame_equal(after.to_df(), before.to_df())
    pd.testing.assert_frame_equal(after.obs, before.obs)
    assert after.obsm["spatial"].tolist() == [[1, 2], [3, 4], [5, 6]]


def test_a_bad_value_is_named_with_its_file_and_line(tmp_path):
    write_new_merscope(tmp_path)
    path = tmp_path / "cell_metadata.csv"
    path.write_text(path.read_text().replace("3.0", ""))
    with pytest.raises(ValueError, match=r"cell_metadata\.csv: .*missing.*line 3, column 'center_x'"):
        hgw.io.read(tmp_path)


def test_an_archive_past_the_limit_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(_instruments, "MOST_UNZIPPED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "run.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("cell_by_gene.csv", "cell_metadata.csv"):
            archive.writestr(name, "0" * 1000)
    with pytest.raises(ValueError, match="the limit is"):
        hgw.io.read(tmp_path / "run.zip")


def test_the_public_folders_agree_with_squidpy(public_data, tmp_path):
    sq = pytest.importorskip("squidpy", exc_type=ImportError)  # 1.8.3 does not import beside scanpy 1.13
    vendor = public_data / "vendor"
    with zipfile.ZipFile(vendor / "cosmx_lung.zip") as archive:
        archive.extractall(tmp_path)
    stem = "small_lung_p9s1"
    cosmx = sq.read.nanostring(
        tmp_path / "NanostringCosMx",
        counts_file=f"{stem}_exprMat_file.csv",
        meta_file=f"{stem}_metadata_file.csv",
    )
    cosmx.obsm["spatial"] = cosmx.obsm["spatial_fov"]  # squidpy's name for the global coordinates
    for name, theirs in {
        "cosmx_lung.zip": cosmx,
        "merscope_crop": sq.read.vizgen(
            vendor / "merscope_crop", counts_file="cell_by_gene.csv", meta_file="cell_metadata.csv"
        ),
        "visium_v1_crop": sq.read.visium(vendor / "visium_v1_crop"),
    }.items():
        ours = hgw.io.read(vendor / name)
        np.testing.assert_array_equal(ours.obsm["spatial"], theirs.obsm["spatial"])
        np.testing.assert_array_equal(ours.to_df()[theirs.var_names], theirs.to_df())


def test_the_public_xenium_counts_add_up_to_the_instruments_totals(public_data):
    adata = hgw.io.read(public_data / "vendor" / "xenium_mouse_brain")
    assert adata.shape == (36_602, 248)
    np.testing.assert_array_equal(np.ravel(adata.X.sum(axis=1)), adata.obs["transcript_counts"])


def test_the_public_starmap_volume(public_data):
    folder = public_data / "vendor" / "starmap_3d_mini"
    adata = hgw.io.read(
        folder / "starmap_expr.txt.gz", genes_as_rows=True, cells=folder / "starmap_cell_loc.txt"
    )
    np.testing.assert_array_equal(adata.obsm["spatial"], np.loadtxt(folder / "starmap_cell_loc.txt"))
    expected = pd.read_csv(folder / "starmap_expr.txt.gz", sep=" ").T
    assert adata.to_df().to_dict("split") == expected.to_dict("split")
