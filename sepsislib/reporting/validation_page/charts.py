"""The validation page's charts, as SVG data URIs. Legends are in the HTML, so no user-supplied text is plotted."""

import base64
import io
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sepsislib import plots

COLORS = [plots.BLUE, plots.GRAY, plots.GREEN, plots.PURPLE, plots.ORANGE, plots.SKY]
DASHES = [(), (4, 2), (1, 1.5), (6, 1.5, 1, 1.5)]  # distinguishes the lines in grayscale

Point = tuple[float, float]


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "dashes": DASHES[index % len(DASHES)]}


def _format_percent(fraction: float, _tick_index: float) -> str:
    return f"{round(100 * fraction, 6):g}%"


def _render_svg(draw_chart: Callable[[Axes], None]) -> str:
    """Render at the width of a phone screen, so that the text is never scaled down."""
    with matplotlib.rc_context({"svg.hashsalt": "page"}):
        plots.apply_theme()
        figure, buffer = Figure(figsize=(3.9, 2.9)), io.BytesIO()
        draw_chart(figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def plot_trade_off(curves: list[list[Point]], in_use: Point, recommended: Point) -> str:
    """Plot points of (alerts per day on the unit, fraction of cases caught)."""

    def draw_chart(axis: Axes) -> None:
        for index, points in enumerate(curves):
            axis.plot(*zip(*sorted(points), strict=True), **get_line_style(index))
        axis.plot(*in_use, "o", color="black", markersize=6)
        axis.plot(*recommended, "D", color=plots.RED, markersize=9, markerfacecolor="none", markeredgewidth=1.6)
        axis.set(xlabel="alerts a day on the unit", ylabel="cases caught", xlim=(0, None), ylim=(0, 1.02))
        axis.yaxis.set_major_formatter(_format_percent)

    return _render_svg(draw_chart)


def plot_decision_curve(thresholds: np.ndarray, benefits: list[np.ndarray], prevalence: float) -> str:
    def draw_chart(axis: Axes) -> None:
        treat_all_benefit = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
        axis.plot(thresholds, 1000 * treat_all_benefit, color="black", linewidth=0.7)
        axis.axhline(0, color="black", linewidth=0.7)
        for index, benefit in enumerate(benefits):
            axis.plot(thresholds, 1000 * benefit, **get_line_style(index))
        axis.set(xlabel="risk at which you would act", ylabel="net benefit, in 1,000 hours")
        axis.set(xlim=(0, thresholds[-1]), ylim=(-150 * prevalence, 1050 * prevalence))
        axis.xaxis.set_major_formatter(_format_percent)

    return _render_svg(draw_chart)


def plot_calibration(label: np.ndarray, risk: np.ndarray) -> str:
    def draw_chart(axis: Axes) -> None:
        plots.plot_calibration(axis, label, risk, "")
        axis.set(xlabel="risk that was given", ylabel="share of hours in which it came true")
        axis.xaxis.set_major_formatter(_format_percent)
        axis.yaxis.set_major_formatter(_format_percent)

    return _render_svg(draw_chart)
