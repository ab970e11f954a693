"""Compute the figures of the validation page, which shows no patient's id or values."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sepsislib.hospital.alerts import AlertMetrics
from sepsislib.hospital.census import NEWS_INPUTS
from sepsislib.hospital.comparison import Comparator, Comparison
from sepsislib.hospital.drift import compute_drift
from sepsislib.hospital.predictions import Scores
from sepsislib.hospital.provenance import Provenance
from sepsislib.hospital.subgroups import MIN_GROUP_SIZE, Grouping
from sepsislib.hospital.thresholds import OperatingPoint, find_threshold, match_false_alerts
from sepsislib.hospital.timed_scores import CARRY_FORWARD_HOURS
from sepsislib.ingestion.outcomes import LabeledCohort, get_sites
from sepsislib.ingestion.pipeline import SIMULATED, SourceReader
from sepsislib.metrics.bootstrap import RESAMPLES
from sepsislib.metrics.net_benefit import compute_net_benefit
from sepsislib.metrics.subgroups import MIN_SUBGROUP_CASES
from sepsislib.metrics.treatment import COURSE_GAP_HOURS, CULTURES
from sepsislib.variables import VARIABLES

BED_COUNT = 20
ALARM_BUDGETS = (0.1, 0.25, 0.5, 1.0)
SLIDER_ALARM_SHARES = np.geomspace(0.002, 0.6, 28)  # of all hours


class ThresholdRow(NamedTuple):
    budget: float | None  # None for the threshold in use
    threshold: float | None
    alerts: AlertMetrics


def compute_confusion_counts(counts: dict[str, float]) -> dict[str, float]:
    """Return the patient-level confusion matrix."""
    true_positive = counts["alerted_and_septic"]
    return {
        "true_positive": true_positive,
        "false_negative": counts["septic"] - true_positive,
        "false_positive": counts["alerted"] - true_positive,
        "true_negative": counts["patients"] - counts["septic"] - counts["alerted"] + true_positive,
    }


def allocate_icons(confusion: dict[str, float]) -> dict[str, int]:
    """Divide 100 icons by alert and then by outcome, so that the alerted ones match the page's rounded rate.

    A cell with any patient gets at least one icon.
    """

    def divide(icon_count: int, first: list[float], second: list[float]) -> tuple[int, int]:
        rounded = round(icon_count * sum(first) / max(sum(first + second), 1))
        first_count = int(np.clip(rounded, np.count_nonzero(first), icon_count - np.count_nonzero(second)))
        return first_count, icon_count - first_count

    septic_alerted, septic_silent, other_alerted, other_silent = confusion.values()
    alerted, silent = divide(100, [septic_alerted, other_alerted], [septic_silent, other_silent])
    true_positive, false_positive = divide(alerted, [septic_alerted], [other_alerted])
    false_negative, true_negative = divide(silent, [septic_silent], [other_silent])
    return dict(zip(confusion, (true_positive, false_negative, false_positive, true_negative), strict=True))


def _format_admission_period(labeled: LabeledCohort) -> str | None:
    """Return months only, and None below MIN_GROUP_SIZE patients, since an admission date is identifying."""
    if "admitted" not in labeled.admission_times or len(labeled.cohort) < MIN_GROUP_SIZE:
        return None
    local_times = labeled.admission_times["admitted"]
    if "utc_offset" in labeled.admission_times:
        local_times = local_times + pd.to_timedelta(labeled.admission_times["utc_offset"].fillna(0), unit="h")
    return " to ".join(dict.fromkeys(f"{time:%B %Y}" for time in (local_times.min(), local_times.max())))


def _build_threshold_rows(comparison: Comparison, provenance: Provenance) -> list[ThresholdRow]:
    """Return the threshold in use, then one row per budget."""
    scores = comparison.scores
    rows = [ThresholdRow(None, comparison.infer_threshold_in_use(provenance), comparison.alerts)]
    for budget in sorted({*ALARM_BUDGETS, comparison.budget}):
        threshold = find_threshold(comparison.outcomes, scores, budget)
        rows.append(
            ThresholdRow(budget, threshold, comparison.evaluate_operating_point(scores, OperatingPoint(threshold)))
        )
    return rows


def _build_slider_rows(comparison: Comparison, marked_rows: list[ThresholdRow]) -> list[ThresholdRow]:
    """Return totals at thresholds from highest to lowest. Those not in `marked_rows` are rounded quantiles."""
    scores = comparison.scores
    quantiles = np.quantile(scores.risk[scores.covered], 1 - SLIDER_ALARM_SHARES, method="higher")
    rows = {row.threshold: row for row in marked_rows if row.threshold is not None}
    for threshold in {float(f"{quantile:.3g}") for quantile in quantiles} - set(rows):
        alerts = comparison.evaluate_operating_point(scores, OperatingPoint(threshold), resample=False)
        rows[threshold] = ThresholdRow(None, threshold, alerts)
    return [rows[threshold] for threshold in sorted(rows, reverse=True)]


def judge_lead(comparator: Comparator, metric: str) -> str:
    """Return whether the primary score is "better" or "worse" in `metric`, or the interval leaves it "unclear"."""
    low, high = (comparator.metrics[f"{metric}_difference_{bound}"] for bound in ("low", "high"))
    if comparator.alerts.counts["septic" if metric == "auroc" else "onset_known"] < MIN_SUBGROUP_CASES:
        return "too few cases"
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def _compute_trade_off(comparison: Comparison, rows: list[ThresholdRow], recommended: ThresholdRow) -> dict[str, Any]:
    def get_point(alerts: AlertMetrics) -> tuple[float, float]:
        estimate = alerts.draws.iloc[0]
        return BED_COUNT * estimate["alerts_per_day_all_stays"], estimate["caught_by_alert"]

    def evaluate_budget(scores: Scores, budget: float) -> AlertMetrics:
        false_alert_count = budget * comparison.alerts.counts["sepsis_free_hours"] / 24
        point = match_false_alerts(comparison.outcomes, scores, false_alert_count)
        return comparison.evaluate_operating_point(scores, point, resample=False)

    curves = [[row.alerts for row in rows if row.threshold is not None]]
    for comparator in comparison.comparators:
        curves.append([comparator.alerts, *(evaluate_budget(comparator.scores, budget) for budget in ALARM_BUDGETS)])
    points = [list(map(get_point, curve)) for curve in curves]
    return {"curves": points, "in_use": get_point(comparison.alerts), "recommended": get_point(recommended.alerts)}


def compute_decision_curve(label: np.ndarray, all_scores: list[Scores]) -> dict[str, Any]:
    """Return each score's net benefit by threshold, and an example at about twice the prevalence.

    Every score gets its best cutoff, so a curve depends on neither its scale nor its calibration.
    """
    percent = int(np.clip(np.round(200 * label.mean()), 1, 30))
    thresholds = np.arange(1, 61) * percent / 2000

    def compute_benefit(scores: Scores, risk_thresholds: np.ndarray) -> np.ndarray:
        return compute_net_benefit(label, scores.risk, risk_thresholds, is_probability=False, may_alarm=scores.covered)

    benefits = [compute_benefit(scores, thresholds) for scores in all_scores]
    examples = [1000 * compute_benefit(scores, np.array([percent / 100]))[0] for scores in all_scores]
    return {"thresholds": thresholds, "benefits": benefits, "example_percent": percent, "example_benefits": examples}


def _build_subgroup_rows(comparison: Comparison, groupings: list[Grouping]) -> list[dict[str, Any]]:
    rows, septic = [], comparison.outcomes.septic
    for title, groups in groupings:
        for name in groups.cat.categories:
            patients = np.flatnonzero(groups == name)
            has_enough_cases = septic[patients].sum() >= MIN_SUBGROUP_CASES
            alerts, metrics = comparison.evaluate_subgroup(patients) if has_enough_cases else (None, None)
            rows.append({"title": title, "name": name, "patients": len(patients), "alerts": alerts, "metrics": metrics})
    return rows


def summarize_validation(
    reader: SourceReader,
    labeled: LabeledCohort,
    comparison: Comparison,
    provenance: Provenance,
    groupings: list[Grouping],
    notes: list[str],
) -> dict[str, Any]:
    """Return the variables of the validation page's template."""
    cohort, scores, comparators = labeled.cohort, comparison.scores, comparison.comparators
    all_scores = [scores, *(comparator.scores for comparator in comparators)]
    threshold_rows = _build_threshold_rows(comparison, provenance)
    recommended = next(row for row in threshold_rows if row.budget == comparison.budget)
    hospitals = get_sites(cohort).unique()
    confusion = compute_confusion_counts(comparison.alerts.counts)
    drift = compute_drift(provenance.model.training["measurements"], cohort)
    return {
        "simulated": reader.origin.kind == SIMULATED,
        "period": _format_admission_period(labeled),
        "hospital": hospitals[0] if len(hospitals) == 1 and hospitals[0] != "site" else None,
        "label_source": labeled.labelled_by.replace("`", '"'),
        "provenance": provenance,
        "scores": scores,
        "all_scores": all_scores,
        "alerts": comparison.alerts,
        "metrics": comparison.metrics,
        "confusion": confusion,
        "icon_counts": allocate_icons(confusion),
        "comparators": comparators,
        "native_alerts": {
            comparator.prefix: comparison.evaluate_operating_point(comparator.scores, OperatingPoint(None), False)
            for comparator in comparators
            if comparator.scores.alarm is not None
        },
        "missing_news_inputs": [VARIABLES[name].words for name in NEWS_INPUTS if cohort.values[name].isna().all()],
        "in_use": threshold_rows[0],
        "recommended": recommended,
        "threshold_rows": sorted(threshold_rows, key=lambda row: row.alerts.counts["alerts"]),
        "slider_rows": _build_slider_rows(comparison, [threshold_rows[0], recommended]),
        "judge_lead": judge_lead,
        "records_cultures": bool(comparison.census.treatments["variable"].isin(CULTURES).any()),
        "records_antibiotics": bool(comparison.history.has_medication_records.any()),
        "trade_off": _compute_trade_off(comparison, threshold_rows, recommended),
        "decision": compute_decision_curve(cohort.label, all_scores),
        "labels": cohort.label,
        "positive_hours": int(cohort.label.sum()),
        "expected_hours": float(scores.risk.sum()),
        "subgroups": _build_subgroup_rows(comparison, groupings),
        "drift": [(VARIABLES[str(name)].words, VARIABLES[str(name)].unit, row) for name, row in drift.iterrows()],
        "notes": [*reader.format_shareable_summary(), *notes],
        "BED_COUNT": BED_COUNT,
        "COURSE_GAP_HOURS": COURSE_GAP_HOURS,
        "CARRY_FORWARD_HOURS": CARRY_FORWARD_HOURS,
        "MIN_CASE_COUNT": MIN_SUBGROUP_CASES,
        "MIN_GROUP_SIZE": MIN_GROUP_SIZE,
        "RESAMPLE_COUNT": RESAMPLES,
    }
