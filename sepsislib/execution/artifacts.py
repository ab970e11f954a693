"""Save a notebook's figures and tables in the run directory."""

import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sepsislib import plots
from sepsislib.core.files import write_atomically
from sepsislib.execution.options import RUNNER_VARIABLE, SAVED_FILE_MIME_TYPE, should_write_format
from sepsislib.tables import write_csv

PNG_DPI = 150  # 1.5 times the display resolution, so that a figure can be enlarged
VECTOR_METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}  # no dates, so a rerun writes the same bytes
VECTOR_RC_PARAMS: Any = {"svg.hashsalt": "sepsislib", "pdf.fonttype": 42}  # journals reject the default Type 3 fonts


def report_saved_file(relative_path: str) -> None:
    """Emit an output that the runner converts to a link to `relative_path`."""
    if get_ipython() and RUNNER_VARIABLE in os.environ:
        display({SAVED_FILE_MIME_TYPE: relative_path}, raw=True)


def _render_palette_image(figure: Figure) -> Image.Image:
    """Render `figure` with 256 colors, for a PNG of 40% the size. MAXCOVERAGE preserves rare colors best."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight", dpi=PNG_DPI, pil_kwargs={"compress_level": 0})
    return Image.open(buffer).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def _make_png_metadata(figure: Figure) -> PngInfo:
    """Record the size in points of the smallest text, from which the site derives the figure's minimum width."""
    metadata = PngInfo()
    if sizes := [text.get_fontsize() for text in figure.findobj(Text) if text.get_visible() and text.get_text()]:
        metadata.add_text("min_font_size", str(min(sizes)))
    return metadata


def save_figure(run_directory: Path, name: str, alt_text: str, simulated: bool, formats: Collection[str]) -> None:
    figure, png_path = plt.gcf(), f"figures/{name}.png"
    if simulated:
        figure.supxlabel("simulated data", color=plots.RED, x=0.99, ha="right", fontsize=9)
    image = _render_palette_image(figure)
    png_options = {"optimize": True, "dpi": (PNG_DPI, PNG_DPI), "pnginfo": _make_png_metadata(figure)}
    with write_atomically(run_directory / png_path) as temporary_path:
        image.save(temporary_path, format="png", **png_options)
    for extension, metadata in VECTOR_METADATA.items():
        if should_write_format(path := run_directory / "figures" / f"{name}.{extension}", formats):
            with write_atomically(path) as temporary_path, plt.rc_context(VECTOR_RC_PARAMS):
                figure.savefig(temporary_path, format=extension, bbox_inches="tight", metadata=metadata)
    plt.close(figure)
    if get_ipython():
        image_metadata = {"alt": alt_text, "file": png_path, "width": round(image.width * figure.dpi / PNG_DPI)}
        # The PNG is embedded, so that a notebook shows its figures on GitHub and when downloaded alone.
        bundle = {"image/png": (run_directory / png_path).read_bytes(), "text/plain": alt_text or name}
        display(bundle, raw=True, metadata={"image/png": image_metadata})
    report_saved_file(png_path)


def save_table(run_directory: Path, name: str, table: pd.DataFrame) -> None:
    csv_path = f"tables/{name}.csv"
    write_csv(table.reset_index(drop=table.index.names == [None]), run_directory / csv_path)
    report_saved_file(csv_path)
