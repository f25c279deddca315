"""Reading tables of a million cells, beside `pandas.read_csv`. Run it on an idle machine."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import hgw


def counts(n_cells, rng):
    """100 genes, mostly zeros, with ids as text and a cell type, as from an imaging-based RNA assay."""
    genes = {f"Gene{number}": rng.poisson(rng.gamma(0.7, 0.5), n_cells) for number in range(100)}
    return {
        "cell_id": np.char.add("cell-", np.arange(n_cells).astype(str)),
        "x": rng.uniform(0, 10_000, n_cells),
        "y": rng.uniform(0, 10_000, n_cells),
        "cell_type": rng.choice([f"Type {number}" for number in range(20)], n_cells),
        **genes,
    }


def intensities(n_cells, rng):
    """30 markers and 7 measures of shape, with four decimals, under MCMICRO's names."""
    markers = [f"CD{number}" for number in range(30)]
    shapes = [
        "Area",
        "MajorAxisLength",
        "MinorAxisLength",
        "Eccentricity",
        "Solidity",
        "Extent",
        "Orientation",
    ]
    return {
        "CellID": np.arange(1, n_cells + 1),
        **{name: rng.lognormal(6, 1, n_cells).round(4) for name in markers},
        **{name: rng.uniform(0, 10_000, n_cells).round(4) for name in ["X_centroid", "Y_centroid"]},
        **{name: rng.lognormal(2, 0.5, n_cells).round(4) for name in shapes},
    }


def seconds(read, path):
    """Return the time on the clock, and that of all cores together."""
    wall, cpu = time.perf_counter(), time.process_time()
    read(path)
    return time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    readers = [hgw.io.read, pd.read_csv]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cells.csv")
        for make in (counts, intensities):
            for n_cells, repeats in [(1000, 1), (arguments.cells, arguments.repeats)]:  # the first imports
                table = pa.table(make(n_cells, np.random.default_rng(0)))
                pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
                del table
                ours, theirs = np.min(
                    [[seconds(read, path) for read in readers] for _ in range(repeats)], axis=0
                )
            print(
                f"{make.__name__}, {path.stat().st_size / 1e6:.0f} MB: hgw {ours[0]:.1f} s, pandas {theirs[0]:.1f} s, "
                f"{ours[0] / theirs[0]:.2f}x; in CPU time {ours[1] / theirs[1]:.2f}x",
                flush=True,
            )
