"""Decide whether one benchmark entry outperforms another."""

from typing import Any

import numpy as np

from sepsislib.benchmark.verdicts import DESCRIPTIVE
from sepsislib.metrics.bootstrap import MIN_SEED_COUNT
from sepsislib.metrics.summary import summarize_draws
from sepsislib.papers import format_metric_name
from sepsislib.study import Study
from sepsislib.tables import with_interval


def contest(study: Study, model: str, other: str, metric: str) -> dict[str, Any]:
    """Return the paired difference on the last fold, with its interval over seeds and patients, and the verdict.

    `seeds` is the smaller seed count of the two entries. Below MIN_SEED_COUNT, the verdict is DESCRIPTIVE.
    """
    difference = study.last_fold_draws(model)[metric] - study.last_fold_draws(other)[metric]
    result = summarize_draws(difference.to_frame("difference"))
    seed_count = min(study.count_seeds(model), study.count_seeds(other))
    spread = float(np.fmax(study.seed_spread(model, metric), study.seed_spread(other, metric)))
    if seed_count < MIN_SEED_COUNT:
        verdict = DESCRIPTIVE
    elif result["difference_low"] > 0:
        verdict = "beats"
    else:
        verdict = "is beaten by" if result["difference_high"] < 0 else "cannot be said to beat"
    return result | {"seeds": seed_count, "seed_spread": spread, "verdict": verdict}


def describe_contest(study: Study, model: str, other: str, metric: str) -> str:
    result = contest(study, model, other, metric)
    label, difference = format_metric_name(metric), with_interval(result, "difference")
    if result["verdict"] == DESCRIPTIVE:
        return (
            f"In {label}, for `{model}` minus `{other}` on the held-out fifth fold, the paired difference is "
            f"{difference}. This is descriptive: a verdict needs {MIN_SEED_COUNT} training seeds of each model there."
        )
    seed_clause = f", over {result['seeds']} training seeds" if np.isfinite(result["seeds"]) else ""
    return (
        f"In {label}, `{model}` {result['verdict']} `{other}`: on the held-out fifth fold{seed_clause}, the paired "
        f"difference is {difference}."
    )
