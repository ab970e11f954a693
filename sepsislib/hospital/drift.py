"""Distribution shift between a site's measurements and a model's training data."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays
from sepsislib.variables import MEASUREMENTS

MIN_PATIENT_COUNT = 20  # a mean over fewer patients could disclose one patient's value


def summarize_measurements(stays: Stays) -> dict[str, dict[str, float]]:
    summary = {}
    for name in MEASUREMENTS:
        values = stays.values[name].astype(float).dropna()
        summary[name] = {"per_day": round(24 * len(values) / len(stays.values), 4)}
        if len(np.unique(stays.patient[values.index])) >= MIN_PATIENT_COUNT:
            summary[name] |= {"mean": round(values.mean(), 4), "sd": round(values.std(), 4)}
    return summary


def compute_drift(training_summary: dict[str, dict[str, float]], stays: Stays) -> pd.DataFrame:
    """Return one row per variable, largest shift first. `shift` is the mean difference in training SDs."""
    training, site = (
        pd.DataFrame(summary).T.reindex(columns=["mean", "sd", "per_day"])
        for summary in (training_summary, summarize_measurements(stays))
    )
    shift = (site["mean"] - training["mean"]) / training["sd"]
    columns = {"training mean": training["mean"], "your mean": site["mean"], "shift": shift}
    columns |= {"training values a day": training["per_day"], "your values a day": site["per_day"]}
    return pd.DataFrame(columns).sort_values("shift", key=np.abs, ascending=False)
