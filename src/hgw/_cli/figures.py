"""Saving a plot as PNG and SVG files. The page holds the SVG, in which the reader's own fonts draw the names."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import Collection
from matplotlib.font_manager import fontManager

from hgw._cli.console import Run

_DPI, _MOST_PIXELS = 160, 6000
_MOST_VECTOR_MARKS = 500
_WIDER_SCRIPTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render(run: Run, draw: Callable[[], Any], path: Path) -> str:
    """Save the figure that `draw` makes at `path`, with each suffix, and return it as a data URL."""
    installed = set(fontManager.get_font_names())
    families = ["DejaVu Sans", *filter(installed.__contains__, _WIDER_SCRIPTS), "sans-serif"]
    settings: Any = {
        "font.family": families,
        "svg.fonttype": "none",
        "svg.hashsalt": "hgw",
        "text.usetex": False,
    }
    plt.switch_backend("agg")
    svg = io.StringIO()
    with mpl.rc_context(settings), warnings.catch_warnings(record=True) as caught:
        try:
            draw()
            figure: Any = plt.gcf()
            dpi = min(_DPI, _MOST_PIXELS / figure.get_size_inches().max())
            for marks in figure.findobj(Collection):
                if max(len(marks.get_paths()), len(marks.get_offsets())) > _MOST_VECTOR_MARKS:
                    marks.set_rasterized(True)
            figure.set(dpi=dpi, facecolor="white")
            figure.canvas.draw()
            pixels = np.array(figure.canvas.buffer_rgba())
            with ThreadPoolExecutor(1) as beside:  # the PNG is compressed while the SVG is drawn
                png = beside.submit(plt.imsave, path.with_suffix(".png"), pixels, dpi=dpi)
                figure.savefig(svg, format="svg", dpi=dpi, metadata={"Date": None})
            png.result()
        finally:
            plt.close()
    for message in (str(warning.message) for warning in caught):
        if message.startswith("Glyph") or "does not support" in message:
            message = "No installed font has the letters of some names, so the PNG files show boxes for them."
        run.warn(message)
    drawing = _NOT_IN_XML.sub("", svg.getvalue()).encode()
    path.with_suffix(".svg").write_bytes(drawing)
    return "data:image/svg+xml;base64," + base64.b64encode(drawing).decode()
