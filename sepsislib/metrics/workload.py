"""Alert workload: how many patients are alerted, and how many of those are septic."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.metrics.alarms import WARNING_WINDOW, find_episode_starts


def count_alerts_by_patient(cohort: Cohort, alert: np.ndarray) -> pd.DataFrame:
    """Return one row per patient, with the counts from which `compute_workload_rates` derives its metrics.

    `alert` is the mask from `find_episode_starts`. An alert is false in a patient who never becomes septic, or more
    than WARNING_WINDOW hours before onset.
    """
    false_alert = alert & ~(cohort.hours_from_onset >= -WARNING_WINDOW)
    alert_counts = np.bincount(cohort.patient[alert], minlength=len(cohort))
    counts = {
        "patients": 1,
        "hours": cohort.lengths,
        "septic": cohort.septic,
        "alerted": alert_counts > 0,
        "alerted_and_septic": (alert_counts > 0) & cohort.septic,
        "alerts": alert_counts,
        "false_alerts": np.bincount(cohort.patient[false_alert], minlength=len(cohort)),
    }
    return pd.DataFrame(counts).astype(np.int64)


def workload(cohort: Cohort, alarm: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """Return one column per metric and one row per column of `weights`: the point estimate, then the resamples."""
    counts = count_alerts_by_patient(cohort, find_episode_starts(cohort, np.asarray(alarm, bool)))
    return compute_workload_rates(sum_counts_by_resample(counts, weights))


def sum_counts_by_resample(counts: pd.DataFrame, weights: np.ndarray) -> pd.DataFrame:
    """Resamples use the precision of `weights`, which is too large to convert. The point estimate uses float64."""
    totals = (weights.T @ counts.to_numpy(weights.dtype)).astype(np.float64)
    totals[0] = weights[:, 0] @ counts.to_numpy(np.float64)
    return pd.DataFrame(totals, columns=counts.columns)


def compute_workload_rates(totals: pd.DataFrame) -> pd.DataFrame:
    rates = {
        "patients_alerted": totals["alerted"] / totals["patients"],
        "alerted_who_are_septic": totals["alerted_and_septic"] / totals["alerted"],
        "number_to_evaluate": totals["alerted"] / totals["alerted_and_septic"],
        "septic_alerted": totals["alerted_and_septic"] / totals["septic"],
        "alerts_per_day": 24 * totals["alerts"] / totals["hours"],
        "alerts_that_are_false": totals["false_alerts"] / totals["alerts"],
    }
    return pd.DataFrame(rates).replace(np.inf, np.nan)
