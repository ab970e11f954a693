"""Cross-validate a fitting function, with leakage checks, to give a risk for every hour of every patient."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort, Stays, join
from sepsislib.core.errors import InputError, LeakError
from sepsislib.metrics.calibration import Calibration, fit_calibration
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.metrics.summary import bootstrap_cross_validated_metrics, bootstrap_metrics
from sepsislib.metrics.utility import compute_alarm_gain, find_best_threshold
from sepsislib.splits import SEED, assign_folds, benchmark_splits, split_patients

VALIDATION_FOLDS = 8  # one training patient in eight is held out for early stopping, calibration and the threshold
PROBE_PATIENT_COUNT = 60

Scores = dict[str, np.ndarray]


@dataclass
class Fit:
    """The result of a fitting function. For models that share preprocessing, `predict` returns scores by name."""

    predict: Callable[[Stays], np.ndarray | Scores]
    record: dict[str, dict[str, Any]] = field(default_factory=dict)  # by model: rows, epochs, stopped
    parts: dict[str, Any] = field(default_factory=dict)  # arbitrary artifacts for the notebook to inspect
    # For a model that also trains on the validation patients: out-of-fold scores for join([train, validation]).
    out_of_fold: Scores | None = None


@dataclass
class SplitResult:
    fit: Fit
    risk: Scores  # calibrated, for the test patients' rows in cohort order
    calibration: dict[str, Calibration]
    threshold: dict[str, float]
    validation_auroc: dict[str, float]
    fit_seconds: float
    predict_seconds: float


def score_stays(fit: Fit, stays: Stays, names: list[str]) -> Scores:
    """Call `fit.predict` on batches of `stays`, which hold values only: no label, onset, hospital or id."""
    batch_scores: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for _, batch in stays.batches():
        try:
            scores = fit.predict(batch)
        except AttributeError as error:
            if isinstance(error.obj, Stays) and error.name in dir(stays):
                raise LeakError(f"A predictor may not read `{error.name}`. Use only `stays.values`.") from error
            raise
        for name in names:
            score = np.asarray(scores[name] if isinstance(scores, dict) else scores, np.float64)
            if score.shape != (len(batch.values),) or not np.isfinite(score).all():
                raise InputError(f"{name} must return one finite score per row, with shape ({len(batch.values)},).")
            batch_scores[name].append(score)
    return {name: np.concatenate(arrays) for name, arrays in batch_scores.items()}


def check_causal(fit: Fit, test: Cohort, scores: Scores) -> None:
    """Raise LeakError if `scores` change when a sample of `test` is scored in isolation, or truncated."""
    rng = np.random.default_rng(SEED)
    groups = [np.flatnonzero(test.septic), np.flatnonzero(~test.septic)]
    sample_sizes = [min(PROBE_PATIENT_COUNT // 2, (len(group) + 1) // 2) for group in groups]
    patients = np.concatenate([rng.permutation(group)[:size] for group, size in zip(groups, sample_sizes, strict=True)])
    full_lengths = test.lengths[patients]
    probes = {
        "the other test patients change. Fit nothing on the test set": full_lengths,
        "the stay is truncated. Use neither later rows nor the stay length": rng.integers(1, full_lengths.clip(min=2)),
    }
    for cause, lengths in probes.items():
        probe_scores = score_stays(fit, test.take(patients, lengths), list(scores))
        rows = test.rows(patients, lengths)
        for name, score in scores.items():
            if not np.allclose(probe_scores[name], score[rows], rtol=0, atol=1e-3 * score.std()):
                raise LeakError(f"{name}'s risk for a patient changes when {cause}.")


def fit_and_calibrate(
    fit_model: Callable[..., Any], cohort: Cohort, names: list[str], settings: dict[str, Any]
) -> SplitResult:
    """Fit on the training part of `cohort`, then select the calibration and threshold on its validation part."""
    start_time = time.process_time()
    train, validation = split_patients(cohort, VALIDATION_FOLDS)
    fit = fit_model(train, validation, **settings)
    fit = fit if isinstance(fit, Fit) else Fit(fit)
    if fit.out_of_fold is None:
        scores = score_stays(fit, validation, names)
    else:
        scores, validation, fit.out_of_fold = fit.out_of_fold, join([train, validation]), None
    calibration = {name: fit_calibration(scores[name], validation.label) for name in names}
    gain = compute_alarm_gain(validation)
    threshold = {name: find_best_threshold(gain, calibration[name](scores[name])) for name in names}
    validation_auroc = {name: compute_auroc(validation.label, scores[name]) for name in names}
    return SplitResult(fit, {}, calibration, threshold, validation_auroc, time.process_time() - start_time, 0)


def run_split(
    fit_model: Callable[..., Any],
    cohort: Cohort,
    train: np.ndarray,
    test: np.ndarray,
    names: list[str],
    settings: dict[str, Any],
) -> SplitResult:
    if overlap := np.intersect1d(train, test).size:
        raise LeakError(f"{overlap} patients are in both `train` and `test`. Pass disjoint patient indices.")
    result = fit_and_calibrate(fit_model, cohort.take(train), names, settings)
    # Sources are often sorted by outcome or hospital, so shuffle to keep the order from leaking.
    shuffled = np.random.default_rng(SEED).permutation(test)
    test_cohort, start_time = cohort.take(shuffled), time.process_time()
    scores = score_stays(result.fit, test_cohort, names)
    result.predict_seconds = time.process_time() - start_time
    check_causal(result.fit, test_cohort, scores)
    row_order = np.argsort(cohort.rows(shuffled))
    result.risk = {name: result.calibration[name](scores[name])[row_order] for name in names}
    return result


def pool_predictions(cohort: Cohort, results: dict[str, SplitResult], name: str) -> dict[str, pd.DataFrame]:
    """Return `risk` and `alarm`, indexed by cohort row, for `cv` (all five folds) and for each hospital transfer."""
    tables: dict[str, list[pd.DataFrame]] = {}
    splits = benchmark_splits(cohort)
    for split, result in results.items():
        risk, test = result.risk[name], splits[split][1]
        table = pd.DataFrame({"risk": risk, "alarm": risk >= result.threshold[name]}, index=cohort.rows(test))
        tables.setdefault("cv" if split.startswith("fold") else split, []).append(table)
    return {split: pd.concat(split_tables).sort_index() for split, split_tables in tables.items()}


def score_predictions(
    cohort: Cohort, predictions: pd.DataFrame, resamples: int, pool_folds: bool = False
) -> pd.DataFrame:
    """Return the draws of every metric. Predictions for all of `cohort` are scored by fold, unless `pool_folds`."""
    test_cohort = cohort.take(patients := pd.unique(cohort.patient[predictions.index]))
    risk, alarm = predictions["risk"].to_numpy(), predictions["alarm"].to_numpy()
    if pool_folds or len(patients) < len(cohort):
        return bootstrap_metrics(test_cohort, risk, alarm, resamples)
    return bootstrap_cross_validated_metrics(test_cohort, risk, alarm, assign_folds(cohort)[patients], resamples)
