"""The colorblind-safe theme, one color per model, and the plots that several notebooks share."""

from collections.abc import Mapping
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sepsislib.metrics.net_benefit import compute_net_benefit

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GRAY = "#CC79A7", "#56B4E9", "#777777"
PALETTE = [BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GRAY, "#332288"]
OUTCOME_COLORS = {"control": BLUE, "septic": ORANGE}
FAMILY_COLORS = {
    **{"zhao": GREEN, "zargoush": SKY, "sakri": PURPLE, "lauritsen": ORANGE, "duan": BLUE},
    **{"best": "#000000", "bedside": RED, "winner": "#332288"},
    **{"gru": "#44AA99", "causal": "#44AA99", "blend": "#882255"},
}
MAIN_MODELS = ["zhao_lightgbm", "zargoush_bilstm", "sakri_cnn_bdlstm", "lauritsen_cnn_lstm", "duan_dfsp"]
OUR_MODELS = ["best_predictor", "bedside_predictor"]
LINE_STYLES = {"news": "--", "noise": "-."}  # these share gray with `clock`


def get_color(model: str) -> str:
    """Return the color of the model's family (its name prefix), or gray for a baseline."""
    return FAMILY_COLORS.get(model.split("_")[0], GRAY)


def get_line_style(model: str) -> dict[str, str]:
    return {"color": get_color(model), "linestyle": LINE_STYLES.get(model, "-")}


def apply_theme() -> None:
    plt.rcParams.update(
        {
            "axes.prop_cycle": plt.cycler(color=PALETTE),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "axes.axisbelow": True,
            "axes.titlesize": 10,
            "grid.color": "#E8E8E8",
            "font.size": 9,
            "legend.frameon": False,
            "figure.dpi": 100,
            "figure.constrained_layout.use": True,
        }
    )


def panels(columns: int = 1, rows: int = 1, width: float = 9, height: float = 3.4, **options: Any) -> Any:
    """Create a figure and return its Axes, or a flat array of them if there are several."""
    axes = plt.subplots(rows, columns, figsize=(width, height), squeeze=False, **options)[1].ravel()
    return axes if len(axes) > 1 else axes[0]


def forest(axis: Axes, table: pd.DataFrame, metric: str, colors: Any = None, shift: float = 0, **options: Any) -> None:
    """Plot one point and interval per row, top to bottom, from the columns `metric`, `metric_low` and `metric_high`."""
    positions = np.arange(len(table)) + shift
    colors = [get_color(str(name)) for name in table.index] if colors is None else colors
    axis.hlines(positions, table[f"{metric}_low"], table[f"{metric}_high"], colors=colors)
    axis.scatter(table[metric], positions, c=colors, s=22, zorder=3, **options)
    axis.set_yticks(np.arange(len(table)), table.index)
    axis.set_ylim(len(table) - 0.5, -0.5)


def plot_band(axis: Axes, table: pd.DataFrame, metric: str, label: str, **options: Any) -> None:
    """Plot `metric` against the index of `table`, and shade its interval."""
    (curve,) = axis.plot(table.index, table[metric], label=label, marker="o", markersize=3, **options)
    low, high = table[f"{metric}_low"], table[f"{metric}_high"]
    axis.fill_between(table.index, low, high, color=curve.get_color(), alpha=0.15, linewidth=0)


def plot_roc_curve(
    axis: Axes, label: np.ndarray, score: np.ndarray, name: str, show_auroc: bool = True, **options: Any
) -> None:
    from sklearn import metrics

    false_positive_rate, true_positive_rate, _ = metrics.roc_curve(label, score)
    legend_label = f"{name} ({metrics.auc(false_positive_rate, true_positive_rate):.3f})" if show_auroc else name
    axis.plot(false_positive_rate, true_positive_rate, label=legend_label, **options)
    axis.set(xlabel="1 - specificity", ylabel="sensitivity")
    axis.legend(title="AUROC" if show_auroc else None, loc="lower right", fontsize=8)


def plot_precision_recall(axis: Axes, label: np.ndarray, score: np.ndarray, name: str, **options: Any) -> None:
    from sklearn import metrics

    precision, recall, _ = metrics.precision_recall_curve(label, score, drop_intermediate=True)
    mask = recall >= 0.01  # at lower recall, precision depends on very few rows
    axis.plot(recall[mask], precision[mask], label=name, **options)
    axis.set(xlabel="sensitivity (recall)", ylabel="PPV (precision)")


def plot_calibration(axis: Axes, label: np.ndarray, risk: np.ndarray, name: str, **options: Any) -> None:
    edges = np.quantile(risk, [0.2, 0.4, 0.6, 0.75, 0.85, 0.92, 0.96, 0.99])
    means = pd.DataFrame({"risk": risk, "label": label}).groupby(np.searchsorted(edges, risk)).mean()
    axis.plot(means["risk"], means["label"], marker="o", markersize=3, label=name, **options)
    axis.axline((0, 0), slope=1, color=GRAY, linewidth=0.5)
    axis.set(xlabel="predicted risk", ylabel="observed proportion positive")


def plot_decision_curve(
    axis: Axes, label: np.ndarray, risk: np.ndarray, name: str, max_threshold: float, **options: Any
) -> None:
    thresholds = np.linspace(max_threshold / 50, max_threshold, 50)
    axis.plot(thresholds, compute_net_benefit(label, risk, thresholds), label=name, **options)
    axis.set(xlabel="risk threshold", ylabel="net benefit", ylim=(-0.15 * label.mean(), 1.05 * label.mean()))


def plot_learning_curves(networks: Mapping[str, Any], model: str) -> None:
    training_axis, loss_axis, auroc_axis = panels(3, height=3)
    for network in networks.values():
        for axis, column in ((training_axis, "loss"), (loss_axis, "validation_loss"), (auroc_axis, "validation_auroc")):
            axis.plot(network.curve["steps"], network.curve[column], color=get_color(model), alpha=0.7)
        best_step = network.curve.loc[network.curve["validation_auroc"].idxmax()]
        auroc_axis.scatter(best_step["steps"], best_step["validation_auroc"], color="black", s=12, zorder=3)
    plt.suptitle(f"{model}: one line per split. A dot marks the weights that early stopping kept.", fontsize=10)
    training_axis.set_ylabel("training loss (resampled)")
    loss_axis.set_ylabel("validation loss (uncalibrated)")
    auroc_axis.set_ylabel("validation AUROC")
    for axis in (training_axis, loss_axis, auroc_axis):
        axis.set_xlabel("training steps")
        axis.locator_params(axis="x", integer=True, nbins=4)


def plot_variants(table: pd.DataFrame, paper: str, headline: float) -> None:
    """Plot each protocol variant's AUROC on real values and on noise, against the published `headline`."""
    contradicts_text = table["contradicts_text"] != "no"
    labels = [
        fill(str(name), 40) + "\n(contradicts the paper's text)" * flag for name, flag in contradicts_text.items()
    ]
    row_height = 0.2 + 0.15 * max(label.count("\n") + 1 for label in labels)
    axis = panels(width=8, height=1.2 + row_height * len(table))
    forest(axis, table, "auroc", get_color(paper), shift=-0.12, label="real values")
    forest(axis, table, "noise", GRAY, shift=0.12, marker="x", label="noise control")
    axis.axvline(headline, color="black", linestyle="--", linewidth=1, label=f"published, {headline:g}")
    axis.axvline(0.5, color=GRAY, linewidth=0.6)
    axis.set_yticks(range(len(table)), labels)
    for position in np.flatnonzero(contradicts_text):
        axis.axhspan(position - 0.5, position + 0.5, color=RED, alpha=0.12, linewidth=0)
    axis.set_xlim(min(0.45, axis.get_xlim()[0]), 1.01)
    axis.set_xlabel("AUROC, with 95% confidence interval (0.5 is chance)")
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
