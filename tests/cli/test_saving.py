"""What would stop a command from writing."""

import errno
import shutil

import pytest

import hgw
from hgw._cli.console import running


@pytest.fixture
def no_analysis(monkeypatch):
    monkeypatch.setattr(hgw.tl, "niches", lambda *_, **__: pytest.fail("found only after the analysis"))


@pytest.mark.usefixtures("no_analysis")
def test_too_little_room_for_the_cells_is_found_before_the_analysis(hgw_run, table, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    result = hgw_run("niches", table, "--out", tmp_path / "out")
    assert "niches.h5ad and the report need at least 2 MB, and the disk of --out has 1 MB" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_analysis")
def test_what_anndata_cannot_save_is_found_before_the_analysis(
    hgw_run, awkward, table, tmp_path, monkeypatch
):
    adata = awkward.copy()
    adata.uns["odd"] = {1, 2}
    monkeypatch.setattr(hgw.io, "read", lambda *_, **__: adata)
    stderr = hgw_run("niches", table, "--out", tmp_path / "out").stderr
    assert "cannot be saved as niches.h5ad" in stderr
    assert "'odd'" in stderr


@pytest.mark.parametrize(
    "error",
    [OSError(errno.ENOSPC, ""), RuntimeError(f"Can't decrement id ref count (errno = {errno.ENOSPC}, error")],
)
def test_a_disk_that_fills_later_is_named_with_the_file(tmp_path, error):
    def fill():
        with running("niches", tmp_path, overwrite=False) as run:
            (run.folder / "niche_cells.csv").write_text("cell,")
            raise error

    with pytest.raises(OSError, match=r"niche_cells\.csv cannot be written: No space left on device"):
        fill()
    assert not list(tmp_path.iterdir())
