"""This checkout beside a released one, each in processes of its own and in turns. Run it on an idle Linux machine.

git worktree add ../hgw-0.1.0 83dde72
python benchmarks/against_release.py atlas first command --release ../hgw-0.1.0 --folder SCRATCH
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from atlases import atlas_file

HERE = Path(__file__).parents[1]
DATA = Path(os.environ.get("HGW_DATA", HERE.parent / "shared" / "data"))

TIMED_NICHES = """
import json, sys, time, anndata, hgw
niches = lambda adata: hgw.tl.niches(adata, library_key="section", labels="Subclass")
small = hgw.datasets.simulate_tissue(2000)
adata = anndata.read_h5ad(sys.argv[1]) if sys.argv[1:] else small.copy()
if sys.argv[1:]:
    niches(small)  # imports, and loads the kernels
start = time.perf_counter()
niches(adata)
seconds = time.perf_counter() - start
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
print(json.dumps({"seconds": seconds, "peak GB": peak}))
"""


def python(checkout, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")} | variables
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def atlas(checkout, folder):
    """`tl.niches` with its defaults on two million cells in 69 sections."""
    return json.loads(python(checkout, "-c", TIMED_NICHES, atlas_file(folder, 2_000_000, 69)))


def first(checkout, folder):
    """The first `tl.niches` after installing, on 2,000 cells: nearly all of it is compilation."""
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        return {"seconds": json.loads(python(checkout, "-c", TIMED_NICHES, NUMBA_CACHE_DIR=empty))["seconds"]}


def command(checkout, folder):
    """`hgw niches` on the Xenium mouse brain, from start to exit."""
    with tempfile.TemporaryDirectory(dir=folder) as out:
        start = time.perf_counter()
        python(checkout, "-m", "hgw._cli", "niches", DATA / "vendor/xenium_mouse_brain", "--out", out)
        return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (atlas, first, command)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--release", type=Path, required=True, help="a checkout of the release")
    parser.add_argument("--folder", type=Path, required=True, help="for the atlas")
    parser.add_argument("--repeats", type=int, default=3, help="the best of these counts")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    checkouts = {"release": arguments.release.resolve(), "this": HERE}
    for part in arguments.parts:
        runs = [
            {"checkout": name, **parts[part](path, arguments.folder)}
            for _ in range(arguments.repeats)
            for name, path in checkouts.items()
        ]
        best = pd.DataFrame(runs).groupby("checkout").min()
        best.loc["release / this"] = best.loc["release"] / best.loc["this"]
        print(parts[part].__doc__, best.round(2).to_string(), sep="\n", end="\n\n", flush=True)
