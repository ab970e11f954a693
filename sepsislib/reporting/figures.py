"""The figures that notebook 21 and the manuscript share. Each is narrow enough for a phone or a journal's column."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sepsislib import plots
from sepsislib.tables import number

WIDTH = 4.2  # inches; on a 390 px screen, FONT_SIZE is then about 12 px
FONT_SIZE = 10
ROW_HEIGHT = 0.25  # inches
NOISE_STYLE: Any = {"facecolor": "#E2E2E2", "edgecolor": "#8A8A8A", "hatch": "/////", "linewidth": 0}
COLUMN_OFFSETS = {"real": 38, "noise": 76}  # points, from the axis to the right edge of each column of numbers

type Estimate = Sequence[float]  # the value, then the bounds of its interval
MISSING: Estimate = (np.nan, np.nan, np.nan)


class BarRow(NamedTuple):
    """A row of a bar chart. One without a `color` is a heading."""

    label: str
    color: str | tuple[float, ...] | None = None
    real: Estimate = MISSING
    noise: Estimate = MISSING


def _get_estimate(row: pd.Series, metric: str) -> Estimate:
    return [row.get(metric + suffix, np.nan) for suffix in ("", "_low", "_high")]


def _add_axis(figure: Figure, labels: list[str], row_height: float = ROW_HEIGHT) -> Axes:
    """Resize `figure` for one row per label, and return its axis, with the first row at the top."""
    figure.set_size_inches(WIDTH, 1 + row_height * len(labels))
    axis = figure.add_subplot()
    axis.set_yticks(range(len(labels)), labels)
    axis.set_ylim(len(labels) - 0.4, -0.6)
    axis.tick_params(labelsize=FONT_SIZE)
    axis.tick_params(axis="y", length=0)
    axis.spines["left"].set_visible(False)
    axis.grid(False, axis="y")
    return axis


def _draw_heading(axis: Axes, position: int, text: str) -> None:
    transform = axis.get_yaxis_transform()
    options: Any = {"va": "center", "fontsize": FONT_SIZE, "fontweight": "bold", "in_layout": False, "zorder": 4}
    axis.axhspan(position - 0.6, position + 0.5, color="white", linewidth=0, zorder=2)
    axis.annotate(text, (0.01, position + 0.1), xycoords=("figure fraction", transform), **options)


def _draw_bars(figure: Figure, rows: list[BarRow], baseline: float, label: str, row_height: float = ROW_HEIGHT) -> Axes:
    """Draw each row's bar from `baseline`, with its noise control below it and both values in columns."""
    axis = _add_axis(figure, [row.label if row.color else "" for row in rows], row_height)

    def write_in_column(text: str, column: str, position: float, **options: Any) -> None:
        coordinates: Any = {
            "xycoords": axis.get_yaxis_transform(),
            "textcoords": "offset points",
            "annotation_clip": False,
        }
        options |= {"ha": "right", "va": "center_baseline", "fontsize": FONT_SIZE}
        axis.annotate(text, (1, position), (COLUMN_OFFSETS[column], 0), **coordinates, **options)

    for position, row in enumerate(rows):
        if row.color is None:
            _draw_heading(axis, position, row.label)
            continue
        edge_color = "#444444" if row.color == "white" else "none"
        offset = 0 if np.isnan(row.noise[0]) else 0.2
        bars: dict[str, Any] = {
            "real": (row.real, -offset, {"facecolor": row.color, "edgecolor": edge_color}),
            "noise": (row.noise, offset, NOISE_STYLE),
        }
        for column, ((value, low, high), shift, style) in bars.items():
            if not np.isnan(value):
                axis.barh(position + shift, value - baseline, 0.4, left=baseline, **style)
                axis.plot([low, high], [position + shift] * 2, color="#222222", linewidth=1)
                write_in_column(number(value), column, position)
    for column in COLUMN_OFFSETS:
        write_in_column(column, column, -0.1 if rows[0].color is None else -0.9, fontstyle="italic")
    axis.axvline(baseline, color=plots.GRAY, linewidth=0.8, zorder=1)
    axis.set_xlabel(label, fontsize=FONT_SIZE)
    handles = [Patch(facecolor="#555555", label="real values"), Patch(label="noise in their place", **NOISE_STYLE)]
    figure.legend(handles=handles, loc="outside upper center", ncols=2, fontsize=FONT_SIZE)
    return axis


def draw_headlines(figure: Figure, headlines: pd.DataFrame) -> None:
    """Draw the table of `findings.read_headlines`."""
    rows = []
    for name, row in headlines.iterrows():
        color, verdict = plots.get_color(row["model"]), row["verdict"].partition(":")[0]
        rows.append(BarRow(f"{name.title()}: {verdict}" if verdict else "Our predictor"))
        bars = [
            BarRow("claimed", "white", _get_estimate(row, "headline")),
            BarRow(
                "as described", to_rgba(color, 0.45), _get_estimate(row, "as_described"), _get_estimate(row, "noise")
            ),
            BarRow(
                "benchmark", to_rgba(color, 0.8), _get_estimate(row, "benchmark"), _get_estimate(row, "benchmark_noise")
            ),
        ]
        rows += [bar for bar in bars if not np.isnan(bar.real[0])]
    axis = _draw_bars(figure, rows, 0.5, "AUROC (0.5 is chance)")
    axis.set_xlim(min(0.5, axis.dataLim.x0), 1)
    axis.set_xticks([0.5, 0.75, 1], ["0.5", "0.75", "1"])


def draw_utilities(figure: Figure, table: pd.DataFrame) -> None:
    """Draw the columns `utility` and `noise_utility` of `table`, which is indexed by model and has a `label`."""
    rows = [
        BarRow(
            row["label"],
            to_rgba(plots.get_color(model), 0.8),
            _get_estimate(row, "utility"),
            _get_estimate(row, "noise_utility"),
        )
        for model, row in table.iterrows()
    ]
    _draw_bars(figure, rows, 0, "utility (0 is no alarms)", row_height=0.32)


def draw_variant_ranges(figure: Figure, variants: pd.DataFrame, headlines: pd.DataFrame) -> None:
    """Draw the table of `findings.read_variants`: for each paper, a row for each side of `contradicts_text`."""
    groups: list[tuple[str, str, pd.DataFrame | None]] = []
    for paper, rows in variants.groupby("paper", sort=False):
        groups.append((paper, "", None))
        for contradicts_text, group in rows.groupby(rows["contradicts_text"] != "no"):
            groups.append((paper, "against the text" if contradicts_text else "allowed by the text", group))
    axis = _add_axis(figure, [label for _, label, _ in groups], row_height=0.4)
    for position, (paper, _, group) in enumerate(groups):
        if group is None:
            _draw_heading(axis, position, paper.title())
            continue
        for column, shift, color, marker in (
            ("auroc", -0.17, plots.get_color(paper), "o"),
            ("noise", 0.2, plots.GRAY, "x"),
        ):
            values = group[column].dropna()
            axis.hlines(position + shift, values.min(), values.max(), color=color, linewidth=5, alpha=0.3)
            axis.plot(values, [position + shift] * len(values), marker, color=color, markersize=4.5, clip_on=False)
        axis.vlines(headlines.loc[paper, "headline"], position - 0.5, position + 0.5, color="black", linewidth=1.3)
    axis.set_xlim(min(0.5, axis.dataLim.x0) - 0.02, 1.02)
    axis.set_xlabel("AUROC (0.5 is chance)", fontsize=FONT_SIZE)
    markers = {"a variant": ("o", "#555555", 5), "on noise": ("x", plots.GRAY, 5), "claimed": ("|", "black", 12)}
    handles = [
        Line2D([], [], linestyle="", marker=marker, color=color, markersize=size, label=label)
        for label, (marker, color, size) in markers.items()
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, fontsize=FONT_SIZE, handletextpad=0.1)


def draw_leaks(figure: Figure, leaks: pd.DataFrame) -> None:
    """Draw the paired `difference` of each row of `leaks`, which are ablations indexed by paper."""
    labels = [fill(f"{paper.title()}: {name}", 34) for paper, name in leaks["ablation"].items()]
    line_count = max(label.count("\n") + 1 for label in labels)
    axis = _add_axis(figure, labels, row_height=0.06 + 0.14 * line_count)
    plots.forest(axis, leaks.set_axis(labels), "difference", list(map(plots.get_color, leaks.index)))
    axis.axvline(0, color=plots.GRAY, linewidth=0.8)
    axis.tick_params(axis="y", labelsize=FONT_SIZE - 1)
    axis.set_xlabel("AUROC added", fontsize=FONT_SIZE)
