"""Checks of who is in the table, and when they are observed."""

import numpy as np
import scipy

from sepsislib.audit.checks import Check
from sepsislib.audit.feature_checks import MIN_CLASS_PATIENTS, compute_univariate_auroc
from sepsislib.audit.panel import Panel

MAX_CASE_SHARE = 0.95
MAX_TIME_AUROC = 0.85
MAX_START_DISTANCE = 0.2  # Kolmogorov-Smirnov distance between the first times of cases and of controls


def check_cases_only(panel: Panel) -> Check:
    share = float(panel.is_case.mean())
    evidence = f"{panel.is_case.sum():,} of {panel.patient_count:,} patients ({share:.1%}) have a positive row."
    return Check("fail" if share >= MAX_CASE_SHARE else "pass", evidence, share)


def check_observation_time(panel: Panel) -> Check:
    """Risk may change with time in a sound cohort, so time alone must be very predictive, or the starts must differ."""
    if min(panel.is_case.sum(), (~panel.is_case).sum()) < MIN_CLASS_PATIENTS:
        return Check("not_checked", f"The check needs {MIN_CLASS_PATIENTS} cases and {MIN_CLASS_PATIENTS} controls.")
    if np.ptp(panel.time) == 0:
        return Check("not_checked", "Every row has the same time.")
    start = panel.time[panel.first_rows]
    distance, p_value = scipy.stats.ks_2samp(start[panel.is_case], start[~panel.is_case], method="asymp")
    time_auroc = compute_univariate_auroc(panel.elapsed_time, panel)
    evidence = (
        f"Time alone has an AUROC of {time_auroc:.3f}. The times at which the records of cases and of controls begin "
        f"differ by a Kolmogorov-Smirnov distance of {distance:.2f} (0 is identical, 1 is disjoint)."
    )
    if distance > MAX_START_DISTANCE and p_value < 0.002:
        return Check("fail", evidence, float(distance))
    return Check("fail" if time_auroc > MAX_TIME_AUROC else "pass", evidence, time_auroc)
