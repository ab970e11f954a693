"""Metrics by hospital, unit, sex and age, and at fixed false alarm budgets."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.metrics.alarms import compute_alarm_metrics, find_threshold_for_budget
from sepsislib.metrics.bootstrap import draw_patient_weights
from sepsislib.metrics.ranking import compute_ranking_metrics
from sepsislib.metrics.summary import summarize_draws
from sepsislib.splits import assign_folds

MIN_SUBGROUP_CASES = 10


def find_subgroups(cohort: Cohort) -> dict[str, np.ndarray]:
    last_rows = cohort.values.iloc[cohort.starts[1:] - 1]
    hospital, age = cohort.patients["hospital"], last_rows["Age"]
    groups = {f"hospital {name}": hospital == name for name in sorted(set(hospital))}
    groups |= {"medical ICU": last_rows["Unit1"] == 1, "surgical ICU": last_rows["Unit2"] == 1}
    groups |= {"unit unknown": last_rows["Unit1"].isna()}
    groups |= {"female": last_rows["Gender"] == 0, "male": last_rows["Gender"] == 1}
    groups |= {"under 50": age < 50, "50 to 69": (age >= 50) & (age < 70), "70 or over": age >= 70}
    return {name: np.flatnonzero(mask) for name, mask in groups.items() if mask.any()}


def evaluate_subgroups(cohort: Cohort, risk: np.ndarray, alarm: np.ndarray, resamples: int) -> pd.DataFrame:
    """Score cross-validated predictions in each subgroup. AUROC compares rows of the same fold only."""
    rows, fold = {}, assign_folds(cohort)[cohort.patient]
    for name, patients in find_subgroups(cohort).items():
        group, hour_rows = cohort.take(patients), cohort.rows(patients)
        rows[name] = {"patients": len(group), "septic": int(group.septic.sum()), "auroc": np.nan}
        if group.septic.sum() >= MIN_SUBGROUP_CASES:
            weights = draw_patient_weights(len(group), resamples)
            auroc, _ = compute_ranking_metrics(group.label, risk[hour_rows], group.patient, weights, fold[hour_rows])
            draws = {"auroc": auroc}
            rows[name] |= summarize_draws(pd.DataFrame(draws | compute_alarm_metrics(group, alarm[hour_rows], weights)))
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("subgroup")


def evaluate_alarm_budgets(cohort: Cohort, risk: np.ndarray, budgets: list[float], resamples: int) -> pd.DataFrame:
    """Return the alarm metrics at each of `budgets`. The thresholds are selected on `cohort` itself."""
    weights, rows = draw_patient_weights(len(cohort), resamples), {}
    for budget in budgets:
        threshold = find_threshold_for_budget(cohort, risk, budget)
        draws = pd.DataFrame(compute_alarm_metrics(cohort, risk >= threshold, weights))
        rows[budget] = {"threshold": threshold} | summarize_draws(draws)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("false alarms allowed a patient-day")
