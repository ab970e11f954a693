"""`sepsis compare`: rank a file of out-of-fold predictions against the benchmark's entries, without training."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from sepsislib.audit.cohort_flags import check_feature_file, check_scores
from sepsislib.audit.reading import TableSource
from sepsislib.audit.score_checks import METRIC_LABELS
from sepsislib.benchmark.cross_validation import score_predictions
from sepsislib.benchmark.profiles import LAST_FOLD, convert_ids, get_last_fold, select_benchmark_cohort
from sepsislib.benchmark.resample_files import (
    POOLED,
    Draws,
    PairingError,
    ResampleBasis,
    ResampleStore,
    read_resample_files,
    select_cv_key,
)
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.execution.manifest import PUBLISHED
from sepsislib.hospital.predictions import Scores, read_predictions
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.mapping import MappingSource, read_mapping
from sepsislib.ingestion.load import Source, load_source
from sepsislib.ingestion.outcomes import LabeledCohort
from sepsislib.metrics.summary import summarize_draws
from sepsislib.metrics.utility import compute_alarm_gain, find_best_threshold
from sepsislib.splits import FOLDS, assign_folds

METRICS = [*METRIC_LABELS, "auroc_before_onset", "caught", "warning_hours", "false_alarms_per_day"]
TIE_TOLERANCE = 5e-4  # the published risks are rounded, and must not rank below their own entry
REFERENCE_MODEL = "best_predictor"


def _read_basis(run_directory: Path) -> ResampleBasis:
    if not (entries := read_resample_files(run_directory)):
        raise InputError(
            f"{run_directory} has no resampled metrics. Set --against to a run directory with a benchmark entry, such "
            "as the output of `sepsis run --only 10`. Rerun a run from release 0.1.0."
        )
    return entries[0].basis


def _load_entries(cohort: Cohort, basis: ResampleBasis, against: Path | None) -> dict[str, Draws]:
    """Return the draws of the entries in `against`, and of the published entries that also pair with `cohort`."""
    store = ResampleStore(cohort, basis.profile, basis.resamples)
    if cause := store.basis.find_mismatch(basis):
        raise PairingError(
            f"The source does not pair with {against or 'the published run'} because {cause}. Set --against to a run "
            "of `sepsis run --data SOURCE --profile standard`, or use `sepsis evaluate` for the file's metrics alone."
        )
    run_directories = [against, PUBLISHED] if against else [PUBLISHED]
    return {model: store.decode_draws(stored) for model, stored in store.find_entries(*run_directories).items()}


def _read_scores(source: Source, cohort: Cohort, predictions: Data, mapping: MappingSource) -> Scores:
    labeled = LabeledCohort(cohort, admission_times=pd.DataFrame(), flow={}, labelled_by="")
    convert = partial(convert_ids, source.cohort)
    scores = read_predictions(labeled, predictions, read_mapping(mapping), normalize_ids=convert)
    if not scores.is_hourly:
        raise InputError(f"{scores.name} has scores that are not hourly. Give one row per patient and integer `hour`.")
    return scores


def compute_out_of_fold_alarms(cohort: Cohort, score: np.ndarray) -> np.ndarray:
    """Return the alarms, using for each fold the threshold that maximizes utility on the other four."""
    fold, gain = assign_folds(cohort)[cohort.patient], compute_alarm_gain(cohort)
    thresholds = np.array([find_best_threshold(gain[fold != index], score[fold != index]) for index in range(FOLDS)])
    return score >= thresholds[fold]


def _compute_draws(cohort: Cohort, predictions: pd.DataFrame, resamples: int, pool_folds: bool) -> Draws:
    last_fold = predictions.loc[cohort.rows(get_last_fold(cohort))]
    return {
        split: score_predictions(cohort.without_measurements(), table, resamples, pool_folds)[METRICS]
        for split, table in {"cv": predictions, LAST_FOLD: last_fold}.items()
    }


def _rank_against_entries(file_draws: Draws, entries: dict[str, Draws]) -> dict[str, Any]:
    def summarize_differences(split: str) -> dict[str, dict[str, float]]:
        return {model: summarize_draws(file_draws[split] - draws[split][METRICS]) for model, draws in entries.items()}

    summary = summarize_draws(file_draws["cv"])
    models = {model: summarize_draws(draws["cv"][METRICS]) for model, draws in entries.items()}
    cutoffs = {name: summary[name] + TIE_TOLERANCE for name in METRIC_LABELS}
    ranks = {name: 1 + sum(metrics[name] > cutoffs[name] for metrics in models.values()) for name in cutoffs}
    return {
        "rank": ranks["utility"],
        "out_of": len(models) + 1,
        "ranks": ranks,
        **summary,
        "differences": summarize_differences("cv"),
        "last_fold_differences": summarize_differences(LAST_FOLD),
        "models": models,
    }


def compare(
    data: str,
    predictions: Data,
    against: Path | None = None,
    mapping: MappingSource = None,
    note: Callable[[str], None] = print,
    onsets: str | Path | None = None,
    features: TableSource | None = None,
) -> dict[str, Any]:
    """Return the metrics of `predictions`, their rank, paired differences from each entry, and leakage checks.

    `features` is the model's input table, with `patient_id` and `hour`. It is checked for values from later hours.
    """
    basis = _read_basis(against or PUBLISHED)
    if isinstance(predictions, str | Path):
        Path(predictions).stat()  # report a missing file before the source is loaded
    feature_checks = {} if features is None else check_feature_file(features)
    source = load_source(data, mapping, onsets)
    cohort = select_benchmark_cohort(source.cohort, basis.profile)
    entries = _load_entries(cohort, basis, against)
    cv_key = select_cv_key(entries.values())
    entries = {model: draws | {"cv": draws[cv_key]} for model, draws in entries.items()}
    scores = _read_scores(source, cohort, predictions, mapping)
    if scores.unused_row_count:
        note(f"Predictions for patients or hours outside the benchmark were not scored: {scores.unused_row_count:,}.")

    rank = rankdata(scores.risk) / len(scores.risk)  # the metrics depend only on order, so any scale is valid
    alarm = compute_out_of_fold_alarms(cohort, rank) if scores.alarm is None else scores.alarm
    file_draws = _compute_draws(cohort, pd.DataFrame({"risk": rank, "alarm": alarm}), basis.resamples, cv_key == POOLED)
    has_reference = REFERENCE_MODEL in entries and basis.profile != "quick"
    references = {model: draws["cv"] for model, draws in entries.items()} if has_reference else {}
    checks = check_scores(cohort, rank, file_draws["cv"], references, has_alarms=scores.alarm is not None)
    for name, check in feature_checks.items():
        checks.add_check(name, check)
    metadata = {
        "name": scores.name,
        "data": source.name,
        "simulated": source.simulated,
        "profile": basis.profile,
        "patients": len(cohort),
        "method": "pooled" if cv_key == POOLED else "by fold",
        "threshold": "from the other folds" if scores.alarm is None else "the file's own",
    }
    return metadata | _rank_against_entries(file_draws, entries) | asdict(checks)
