"""Saving test data."""

import shutil

from zarr.storage import MemoryStore


def write_zarr(adata, path, **options):
    """Write the files that `adata.write_zarr` does. On disk, zarr spends most of its time passing work to threads."""
    files = {}
    adata.write_zarr(MemoryStore(files), **options)
    shutil.rmtree(path, ignore_errors=True)
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content.to_bytes())
