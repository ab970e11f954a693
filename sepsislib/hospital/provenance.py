"""Infer whether a model produced a predictions table, and whether it was trained on the evaluated patients."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.hospital.predictions import Scores
from sepsislib.models.membership import HASHED_VARIABLES, estimate_overlap
from sepsislib.models.serialization import SHIPPED_MODEL_DIRECTORY, Model, resolve_model
from sepsislib.reporting.validation_page.formatting import format_patient_share

PROBE_PATIENT_COUNT = 40
MAX_TRAINING_OVERLAP = 0.05  # above this fraction of patients, in-sample scores would bias the calibration


@dataclass
class Provenance:
    model: Model
    model_name: str
    matched_names: list[str]  # of the tables that contain the model's risks, possibly rescaled
    matches_primary: bool
    primary_is_rescaled: bool
    training_overlap: float | None  # fraction of the cohort; None if no table matches or membership is unknown
    recalibration_overlap: float | None


def _estimate_record_overlap(record: dict[str, Any], cohort: Cohort) -> float | None:
    """Fall back on totals if the membership filter is absent or cannot be tested. They detect only full overlap."""
    overlap = estimate_overlap(record, cohort)
    totals = {"patients": len(cohort), "hours": len(cohort.label)}
    return 1.0 if overlap is None and totals.items() <= record.items() else overlap


def estimate_training_overlap(model: Model, cohort: Cohort) -> float | None:
    """Estimate the fraction of `cohort` that trained `model` or a model that it was adapted from. None is unknown."""
    records = [model.training, *model.training.get("parents", [])]
    overlaps = [_estimate_record_overlap(record, cohort) for record in records]
    return min(sum(filter(None, overlaps)), 1.0) or (None if None in overlaps else 0.0)


def check_unseen_patients(model: Model, cohort: Cohort, note: Callable[[str], None]) -> None:
    """Raise InputError if over MAX_TRAINING_OVERLAP of `cohort` trained `model`, and warn if that is unknown."""
    overlap = estimate_training_overlap(model, cohort)
    if overlap is None:
        note(
            "We cannot tell whether the model was trained on these patients: it has no record of its training set, "
            f"or the data lack one of {', '.join(HASHED_VARIABLES)}. If it was, use other patients."
        )
    elif overlap > MAX_TRAINING_OVERLAP:
        raise InputError(
            f"The model was trained on {format_patient_share(overlap)}. In-sample scores would bias its risks and "
            "threshold. Pass patients outside its training set."
        )


def _describe_model(model_source: Model | str | Path | None, model: Model) -> str:
    if isinstance(model_source, Model):
        return f"your {model.recipe} model"
    path = Path(model_source or SHIPPED_MODEL_DIRECTORY).resolve()
    return (
        "the shipped bedside model"
        if path == SHIPPED_MODEL_DIRECTORY.resolve()
        else f"the {model.recipe} model in {path.name}"
    )


def _classify_match(model_risk: np.ndarray, scores: Scores, rows: np.ndarray) -> str | None:
    expected, actual = (risk[scores.covered[rows]] for risk in (model_risk, scores.risk[rows]))
    if len(expected) and np.allclose(expected, actual, rtol=0, atol=1e-6):
        return "same"
    # Rounding and recalibration are monotonic: they change the risks but not their order.
    sorted_actual = actual[np.lexsort((actual, expected))]
    return "rescaled" if len(np.unique(actual)) > 5 and np.mean(np.diff(sorted_actual) < 0) < 0.01 else None


def infer_provenance(model_source: Model | str | Path | None, cohort: Cohort, all_scores: list[Scores]) -> Provenance:
    """Rescore up to PROBE_PATIENT_COUNT patients and compare, since a table does not record its model."""
    model = resolve_model(model_source)
    patients = np.unique(np.linspace(0, len(cohort) - 1, PROBE_PATIENT_COUNT).astype(int))
    model_risk = model.predict_risk(cohort.take(patients))
    matches = [_classify_match(model_risk, scores, cohort.rows(patients)) for scores in all_scores]
    recalibration = model.training.get("recalibration")
    return Provenance(
        model,
        _describe_model(model_source, model),
        matched_names=[scores.name for scores, match in zip(all_scores, matches, strict=True) if match],
        matches_primary=matches[0] is not None,
        primary_is_rescaled=matches[0] == "rescaled",
        training_overlap=estimate_training_overlap(model, cohort) if any(matches) else None,
        recalibration_overlap=estimate_overlap(recalibration, cohort) if any(matches) and recalibration else None,
    )
