"""Format the result of `sepsis compare` as text."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any

from tabulate import tabulate

from sepsislib.audit.score_checks import METRIC_LABELS
from sepsislib.tables import with_interval

LINE_WIDTH = 110
CAVEATS = {
    "best_predictor": "Our two predictors were designed on folds 1 to 4 of the Challenge, which flatters them there. ",
    "news": "NEWS, MEWS, qSOFA and SOFA are partial, as the hourly data lack some of their inputs. ",
}
METHOD_NOTES = {
    "by fold": (
        "AUROC and AUPRC are means over the five folds. Differences are paired, with 95% intervals from resampling "
        "patients and folds. They cover training if each fold had its own seed. "
    ),
    "pooled": (
        "Some entries are from an earlier release, so every figure uses its method: AUROC and AUPRC pool the five "
        "folds, and the paired 95% intervals resample patients only. Rerun those entries for the current method. "
    ),
}
THRESHOLD_NOTES = {
    "from the other folds": (
        "The file has no alarm column, so each fold alarms at the threshold that earns the most utility in the other "
        "four, never in itself. Scores must therefore be on one scale in all folds."
    ),
    "the file's own": "The alarms are the file's own.",
}


def _format_difference(result: dict[str, float], metric: str) -> str:
    return "{:+z.3f} ({:+z.3f} to {:+z.3f})".format(*(result[metric + suffix] for suffix in ("", "_low", "_high")))


def _format_table(result: dict[str, Any]) -> str:
    rows = []
    for model, metrics in sorted(result["models"].items(), key=lambda item: -item[1]["utility"]):
        utility, auroc = (_format_difference(result["differences"][model], metric) for metric in ("utility", "auroc"))
        rows.append([model, f"{metrics['utility']:.3f}", utility, f"{metrics['auroc']:.3f}", auroc])
    rows.insert(result["rank"] - 1, ["> this file", f"{result['utility']:.3f}", "", f"{result['auroc']:.3f}", ""])
    headers = ["", "model", "utility", "this file less the model", "AUROC", "this file less the model"]
    return tabulate([[str(rank), *row] for rank, row in enumerate(rows, 1)], headers, disable_numparse=True)


def _format_list(title: str, items: dict[str, str]) -> str:
    return "\n".join([title, *(fill(f"- {text}", LINE_WIDTH, subsequent_indent="  ") for text in items.values())])


def _generate_paragraphs(result: dict[str, Any]) -> Iterator[str]:
    if result["simulated"]:
        yield "Simulated data: nothing here is a finding."
    elif result["profile"] == "quick":
        yield "The run is in the quick profile, which barely trains its models. Do not cite this rank."
    for text in result["flags"].values():
        yield fill(f"FLAG. {text}", LINE_WIDTH)
    caveat = " Do not rely on that until each flag is explained." if result["flags"] else ""
    ranking = f"{result['name']} ranks {result['rank']} of {result['out_of']} in utility"
    yield fill(f"{ranking}, on {result['patients']:,} patients of {result['data']}.{caveat}", LINE_WIDTH)
    yield "\n".join(
        f"{label:19}{with_interval(result, metric):27}rank {result['ranks'][metric]}"
        for metric, label in METRIC_LABELS.items()
    )
    yield _format_table(result)
    yield fill(
        METHOD_NOTES[result["method"]]
        + "".join(caveat for model, caveat in CAVEATS.items() if model in result["models"])
        + THRESHOLD_NOTES[result["threshold"]],
        LINE_WIDTH,
    )
    if result["passed"]:
        yield _format_list("Checked:", result["passed"])
    yield _format_list("Could not be checked on a file:", result["not_checked"])


def format_comparison(result: dict[str, Any]) -> str:
    return "\n\n".join(_generate_paragraphs(result))
