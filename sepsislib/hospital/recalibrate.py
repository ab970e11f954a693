"""`sepsis recalibrate`: refit a model's calibration to a hospital's patients and its threshold to an alarm budget."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.hospital.alerts import compute_alert_metrics
from sepsislib.hospital.comparison import CachedOutcomes
from sepsislib.hospital.evaluate import DEFAULT_ALARM_BUDGET
from sepsislib.hospital.model_inputs import ModelInputReader
from sepsislib.hospital.predictions import Scores
from sepsislib.hospital.provenance import check_unseen_patients
from sepsislib.hospital.thresholds import RISK_DECIMALS, check_alarm_budget, find_threshold
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.mapping import MappingSource
from sepsislib.ingestion.outcomes import build_labeled_cohort
from sepsislib.ingestion.pipeline import SIMULATED
from sepsislib.metrics.alarms import compute_alarm_metrics
from sepsislib.metrics.bootstrap import RESAMPLES, draw_patient_weights
from sepsislib.metrics.calibration import Calibration, compute_calibration_metrics, fit_calibration
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.metrics.summary import summarize_draws
from sepsislib.models.membership import build_membership_filter
from sepsislib.models.serialization import (
    SHIPPED_MODEL_DIRECTORY,
    Model,
    check_output_directory,
    load_model,
    save_model,
)
from sepsislib.reporting.validation_page.formatting import format_threshold
from sepsislib.splits import FOLDS, assign_folds, require_cases

METRIC_LABELS = {
    "observed_over_expected": "observed over expected (1 is right)",
    "false_alarms_per_day": "false alerts a patient-day",
    "caught_by_alert": "share of cases caught",
    "patients_alerted": "share of patients alerted",
    "alerted_who_are_septic": "share of those who are septic",
}


def _compute_risk(calibration: Calibration, score: np.ndarray) -> np.ndarray:
    return calibration(score).round(RISK_DECIMALS)


def _fit_alarm_rule(cohort: Cohort, score: np.ndarray, budget: float) -> tuple[Calibration, float]:
    calibration = fit_calibration(score, cohort.label)
    scores = Scores("", _compute_risk(calibration, score), covered=np.ones(len(score), bool))
    return calibration, find_threshold(cohort, scores, budget)


def predict_out_of_fold(cohort: Cohort, score: np.ndarray, budget: float) -> tuple[np.ndarray, np.ndarray]:
    """Return hourly (risk, alarm) from a calibration and threshold fitted without the patient's fold."""
    fold, risk, alarm = assign_folds(cohort), np.zeros(len(score)), np.zeros(len(score), bool)
    for fold_index in range(FOLDS):
        is_held_out = (fold == fold_index)[cohort.patient]
        calibration, threshold = _fit_alarm_rule(
            cohort.take(np.flatnonzero(fold != fold_index)), score[~is_held_out], budget
        )
        risk[is_held_out] = _compute_risk(calibration, score[is_held_out])
        alarm[is_held_out] = risk[is_held_out] >= threshold
    return risk, alarm


def _compute_metrics(cohort: Cohort, risk: np.ndarray, alarm: np.ndarray) -> dict[str, Any]:
    weights = draw_patient_weights(len(cohort), RESAMPLES)
    draws = pd.DataFrame(
        compute_calibration_metrics(cohort, risk, weights) | compute_alarm_metrics(cohort, alarm, weights)
    )
    metrics = summarize_draws(draws.join(compute_alert_metrics(cohort, alarm, weights).draws)[list(METRIC_LABELS)])
    return {name: None if np.isnan(value) else value for name, value in metrics.items()}  # JSON has no NaN


def recalibrate(
    data: Data,
    out: str | Path,
    model: str | Path | None = None,
    alarm_budget: float = DEFAULT_ALARM_BUDGET,
    mapping: MappingSource = None,
    onsets: Data | None = None,
    note: Callable[[str], None] = print,
) -> Model:
    """Save a recalibrated copy of `model` in `out`. `training["recalibration"]` has the before/after metrics."""
    if Path(out).resolve() in (Path(model or SHIPPED_MODEL_DIRECTORY).resolve(), SHIPPED_MODEL_DIRECTORY.resolve()):
        raise InputError(f"--out {out} would overwrite the input model or the shipped model. Use another directory.")
    check_alarm_budget(alarm_budget)
    check_output_directory(Path(out))
    original = load_model(model)
    reader = ModelInputReader(data, mapping, original.extra_inputs)
    labeled = build_labeled_cohort(reader, onsets)
    cohort, outcomes = labeled.cohort, CachedOutcomes.from_cohort(labeled.cohort)
    require_cases(cohort, "recalibrating")
    check_unseen_patients(original, cohort, note)
    score = original.ensemble(cohort)
    if not (site_auroc := compute_auroc(cohort.label, score)) > 0.5:
        raise InputError(
            f"The model's AUROC on these patients is {site_auroc:.2f}, not above 0.5, and recalibration cannot "
            "change the ranking. Check the onsets, or train a new model with `sepsis train`."
        )
    original_risk = _compute_risk(original.calibration, score)
    calibration, threshold = _fit_alarm_rule(outcomes, score, alarm_budget)
    record = {
        "date": date.today().isoformat(),
        "simulated": reader.origin.kind == SIMULATED,
        "patients": len(cohort),
        "septic": int(cohort.septic.sum()),
        "alarm_budget": alarm_budget,
        "before": _compute_metrics(outcomes, original_risk, original_risk >= original.threshold),
        "held_out": _compute_metrics(outcomes, *predict_out_of_fold(outcomes, score, alarm_budget)),
        "patients_seen": build_membership_filter(cohort),
    }
    training = original.training | {"recalibration": record}
    recalibrated = replace(original, calibration=calibration, threshold=threshold, training=training)
    save_model(recalibrated, Path(out))
    for line in [*reader.format_summary(), *labeled.format_summary()]:
        note(line)
    if record["simulated"]:
        note("Simulated data: nothing here is a finding, and the saved model is for practice only.")
    threshold_text = format_threshold(threshold)
    note(f"Saved in {out}, fitted to all {len(cohort):,} patients. Alarms start at a risk of {threshold_text}.")
    return recalibrated
