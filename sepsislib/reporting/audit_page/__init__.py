"""Render an audit's findings as one self-contained HTML file."""

from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.axes import Axes

from sepsislib import __version__, plots
from sepsislib.core.errors import InputError
from sepsislib.core.files import check_replaceable, write_text
from sepsislib.reporting.validation_page.charts import _render_svg

GENERATOR_TAG = '<meta name="generator" content="sepsis audit">'
BASELINE_COLORS = {"predictions": "black", "as_split": plots.RED, "split_by_patient": plots.BLUE}


def check_output_directory(output_directory: Path) -> None:
    """An audit report replaces an earlier audit report, and no other index.html."""
    path = output_directory / "index.html"
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--report is {output_directory}, which is a file. Give a directory.")
    check_replaceable(path)
    if path.exists() and GENERATOR_TAG.encode() not in path.read_bytes():
        raise InputError(f"{path} is not an audit report, and would be overwritten. Give --report another directory.")


def _render_chart(content: dict[str, Any]) -> str | None:
    table = pd.DataFrame({name: baseline for name, baseline in content["baselines"].items() if baseline}).T
    if table.empty:
        return None

    def draw_baselines(axis: Axes) -> None:
        plots.forest(axis, table, "auroc", [BASELINE_COLORS.get(name, plots.GRAY) for name in table.index])
        axis.set_yticks(range(len(table)), [content["baseline_labels"][name][0] for name in table.index])
        axis.axvline(0.5, color="black", linewidth=0.7)
        axis.set(xlabel="AUROC, with 95% interval", xlim=(min(0.45, table["auroc_low"].min() - 0.02), 1.02))

    return _render_svg(draw_baselines)


def write_audit_page(output_directory: Path, content: dict[str, Any]) -> Path:
    check_output_directory(output_directory)
    source = resources.files(__name__).joinpath("template.html").read_text(encoding="utf-8")
    style = resources.files("sepsislib.reporting.validation_page").joinpath("style.css").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    page = template.render(
        content, chart=_render_chart(content), style=style, generator_tag=GENERATOR_TAG, version=__version__
    )
    write_text(output_directory / "index.html", page)
    return output_directory / "index.html"
