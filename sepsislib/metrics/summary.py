"""All metrics of the common benchmark, with their bootstrap resamples."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.metrics.alarms import compute_alarm_metrics
from sepsislib.metrics.bootstrap import (
    RESAMPLES,
    compute_interval,
    draw_patient_weights,
    draw_seed_weights,
    sum_by_resample,
)
from sepsislib.metrics.calibration import compute_calibration_metrics
from sepsislib.metrics.ranking import compute_ranking_metrics
from sepsislib.metrics.utility import compute_alarm_gain
from sepsislib.splits import assign_folds

PROPORTIONS = ["auroc", "auprc", "auroc_before_onset", "auroc_within_hour", "caught", "accuracy", "f_measure"]


def _compute_ranking_draws(cohort: Cohort, risk: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    label, patient, pre_onset = cohort.label, cohort.patient, ~(cohort.hours_from_onset >= 0)
    auroc, auprc = compute_ranking_metrics(label, risk, patient, weights)
    pre_onset_auroc, _ = compute_ranking_metrics(label[pre_onset], risk[pre_onset], patient[pre_onset], weights)
    within_hour, _ = compute_ranking_metrics(label, risk, patient, weights, strata=cohort.hour)
    return pd.DataFrame(
        {"auroc": auroc, "auprc": auprc, "auroc_before_onset": pre_onset_auroc, "auroc_within_hour": within_hour}
    )


def _join_draws(
    ranking: pd.DataFrame, cohort: Cohort, risk: np.ndarray, alarm: np.ndarray, weights: np.ndarray
) -> pd.DataFrame:
    alarm_draws = compute_alarm_metrics(cohort, np.asarray(alarm, bool), weights)
    calibration_draws = compute_calibration_metrics(cohort, risk, weights)
    return pd.DataFrame({"utility": alarm_draws.pop("utility"), **ranking, **alarm_draws, **calibration_draws})


def bootstrap_metrics(cohort: Cohort, risk: np.ndarray, alarm: np.ndarray, resamples: int = RESAMPLES) -> pd.DataFrame:
    """Return one column per metric. Row 0 is the point estimate, and each later row is a resample of the patients."""
    weights = draw_patient_weights(len(cohort), resamples)
    return _join_draws(_compute_ranking_draws(cohort, risk, weights), cohort, risk, alarm, weights)


def bootstrap_over_folds(
    compute_metrics: Callable[[np.ndarray], pd.DataFrame], fold: np.ndarray, resamples: int
) -> pd.DataFrame:
    """Return the draws of `compute_metrics(weights)` over patients and folds. `fold` is each patient's fold index.

    Each resample of the patients is shifted by a resample of the folds' estimates, which vary with the training seed.
    They also vary with their patients, whose variance is thus counted twice. Multiplying the two weights would count
    it three times.
    """
    # Each fold's indicator column acts as one more resample, which gives that fold's estimate.
    weights = np.hstack(
        [draw_patient_weights(len(fold), resamples), fold[:, None] == np.unique(fold)], dtype=np.float32
    )
    draws = compute_metrics(weights)
    draws, estimates = draws.iloc[: resamples + 1], draws.iloc[resamples + 1 :]
    deviations = (estimates - estimates.mean()).where(np.isfinite, 0).to_numpy()
    draws = draws + (draw_seed_weights(len(estimates), resamples) - 1).T @ deviations / len(estimates)
    # The shift can take a resample outside the range of its metric.
    names = draws.columns.get_level_values(-1)
    return draws.clip(np.where(names == "utility", -np.inf, 0), np.where(names.isin(PROPORTIONS), 1, np.inf), axis=1)


def _list_fold_patients(fold: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(fold == index) for index in np.unique(fold)]


def bootstrap_cross_validated_metrics(
    cohort: Cohort, risk: np.ndarray, alarm: np.ndarray, fold: np.ndarray, resamples: int = RESAMPLES
) -> pd.DataFrame:
    """Return `bootstrap_metrics` for out-of-fold predictions, over patients and folds.

    A ranking metric is the mean over folds, so it does not depend on each fold's calibration.
    """

    def compute_metrics(weights: np.ndarray) -> pd.DataFrame:
        rankings = [
            _compute_ranking_draws(cohort.take(patients), risk[cohort.rows(patients)], weights[patients])
            for patients in _list_fold_patients(fold)
        ]
        return _join_draws(pd.concat(rankings).groupby(level=0).mean(), cohort, risk, alarm, weights)

    return bootstrap_over_folds(compute_metrics, fold, resamples)


def bootstrap_selected_hours(
    cohort: Cohort,
    predictions: Mapping[str, pd.DataFrame],
    rows: np.ndarray,
    resamples: int,
    strata: np.ndarray | None = None,
    label: np.ndarray | None = None,
) -> dict[str, pd.DataFrame]:
    """Return each model's cross-validated `utility` and `auroc` on the row indices `rows`, over patients and folds.

    `strata` and `label` have an element for each of `rows`. AUROC compares rows within a stratum, and `label` replaces
    the cohort's.
    """
    fold, patient, gain = assign_folds(cohort), cohort.patient[rows], compute_alarm_gain(cohort)[rows]
    label = cohort.label[rows] if label is None else label

    def compute_metrics(weights: np.ndarray) -> pd.DataFrame:
        aurocs: dict[str, list[np.ndarray]] = {name: [] for name in predictions}
        for patients in _list_fold_patients(fold):
            mask = np.isin(patient, patients)
            grouping = (
                np.searchsorted(patients, patient[mask]),
                weights[patients],
                None if strata is None else strata[mask],
            )
            for name, table in predictions.items():
                aurocs[name].append(
                    compute_ranking_metrics(label[mask], table["risk"].to_numpy()[rows[mask]], *grouping)[0]
                )
        maximum, columns = pd.Series(sum_by_resample(gain.clip(min=0), patient, weights)), {}
        for name, table in predictions.items():
            columns[name, "utility"] = (
                sum_by_resample(gain * table["alarm"].to_numpy()[rows], patient, weights) / maximum
            )
            columns[name, "auroc"] = pd.DataFrame(aurocs[name]).mean()
        return pd.DataFrame(columns)

    draws = bootstrap_over_folds(compute_metrics, fold, resamples)
    return {name: pd.DataFrame(draws[name]) for name in predictions}


def summarize_draws(draws: pd.DataFrame) -> dict[str, float]:
    """Return each metric's point estimate, followed by `<metric>_low` and `<metric>_high` for each."""
    intervals = {name: compute_interval(draws[name].to_numpy()) for name in draws}
    bounds = {f"{name}_{end}": intervals[name][i] for name in intervals for end, i in (("low", 1), ("high", 2))}
    return {name: intervals[name][0] for name in intervals} | bounds
