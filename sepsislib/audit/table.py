"""Audit a table of repeated measurements, and optionally the predictions that were made from it."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from sepsislib.audit import cohort_checks, feature_checks, filling_checks, split_checks
from sepsislib.audit.baselines import TREE_COUNT, fit_baselines, summarize_scores
from sepsislib.audit.checks import Check
from sepsislib.audit.panel import Panel
from sepsislib.audit.reading import TableSource, read_scores, read_table
from sepsislib.audit.result import AuditResult, count_rows
from sepsislib.audit.score_checks import SCORE_CHECKS, check_predictions
from sepsislib.core.errors import InputError
from sepsislib.ingestion.export.mapping import MappingSource

MAX_SAMPLE_ROWS = 200_000
SPLIT_CHECKS = {
    "patient_overlap": split_checks.check_patient_overlap,
    "duplicate_patients": split_checks.check_duplicate_patients,
    "duplicate_rows": split_checks.check_duplicate_rows,
    "synthetic_rows": split_checks.check_synthetic_rows,
}
FEATURE_CHECKS = {
    "backward_filling": filling_checks.check_backward_filling,
    "interpolation": filling_checks.check_interpolation,
    "label_in_feature": feature_checks.check_label_in_feature,
    "record_end_in_feature": feature_checks.check_record_end_in_feature,
}
COHORT_CHECKS = {"observation_time": cohort_checks.check_observation_time, "cases_only": cohort_checks.check_cases_only}
TABLE_CHECKS = (*SPLIT_CHECKS, *FEATURE_CHECKS, *COHORT_CHECKS)
SKIPPED = Check("not_checked", "It was skipped on request.")


def check_panel(panel: Panel, skip: Collection[str] = ()) -> dict[str, Check]:
    """Split checks see every row. The others see no oversampled rows, and feature checks a sample of patients."""
    records = panel.drop_oversampled()
    groups = (SPLIT_CHECKS, panel), (FEATURE_CHECKS, records.sample_patients(MAX_SAMPLE_ROWS)), (COHORT_CHECKS, records)
    return {
        name: SKIPPED if name in skip else run_check(rows)
        for checks, rows in groups
        for name, run_check in checks.items()
    }


def audit_table(
    table: TableSource,
    id: str,
    time: str,
    label: str,
    split: str | None = None,
    predictions: TableSource | None = None,
    ignore: Sequence[str] = (),
    mapping: MappingSource = None,
    skip: Collection[str] = (),
    baselines: bool = True,
    tree_count: int = TREE_COUNT,
) -> AuditResult:
    """Check `table` for leakage, and fit the baselines unless `baselines` is False.

    `id`, `time`, `label` and `split` name columns. Every other column that is not in `ignore` is a feature.
    `predictions` has the `id` and `time` columns and a score. The checks in `skip` are reported as `not_checked`.
    """
    skip = [skip] if isinstance(skip, str) else skip
    if unknown := [name for name in skip if name not in (*TABLE_CHECKS, *SCORE_CHECKS)]:
        raise InputError(f"`skip` has {unknown[0]!r}. Choose from {', '.join((*TABLE_CHECKS, *SCORE_CHECKS))}.")
    panel, keys, _, is_train, notes = read_table(table, id, time, label, split, ignore, mapping)
    if repeated_count := int((~panel.is_new_time).sum()):
        notes.append(f"Rows that repeat a patient and time were left out of the feature checks: {repeated_count:,}.")
    own_score, score_checks = {}, dict.fromkeys(SCORE_CHECKS, Check("not_checked", "No predictions were given."))
    if predictions is not None:
        score, unmatched_count = read_scores(predictions, keys, [id, time, label, *filter(None, [split])], mapping)
        for count, reason in (
            (unmatched_count, "that match no row"),
            (np.isfinite(score[is_train]).sum(), "outside the test partition"),
        ):
            if count:
                notes.append(f"Predictions {reason} were not scored: {count:,}.")
        score[is_train] = np.nan
        rows = np.flatnonzero(np.isfinite(score))
        own_score["predictions"] = summarize_scores(panel, rows, score[rows])
        score_checks = {
            name: SKIPPED if name in skip else check for name, check in check_predictions(panel, score).items()
        }
    name = Path(table).name if isinstance(table, str | Path) else "the table"
    scores = own_score | (fit_baselines(panel, tree_count) if baselines else {})
    return AuditResult("table", name, count_rows(panel), check_panel(panel, skip) | score_checks, scores, notes)
