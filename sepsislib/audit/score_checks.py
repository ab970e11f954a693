"""Checks that need only a model's scores. `sepsis audit`, `compare` and `evaluate` share them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sepsislib.audit.baselines import MIN_TEST_CASES, RESAMPLES, has_enough_patients
from sepsislib.audit.checks import Check
from sepsislib.audit.panel import Panel
from sepsislib.cohort import HOURS_AFTER_ONSET, LABEL_LEAD
from sepsislib.metrics.bootstrap import compute_interval, draw_patient_weights
from sepsislib.metrics.ranking import compute_ranking_metrics

SCORE_CHECKS = ("too_good", "follows_record_end", "reversed")
METRIC_LABELS = {"utility": "utility", "auroc": "AUROC", "auprc": "AUPRC", "auroc_within_hour": "AUROC within hour"}

# A septic record's last ten hours are positive, so a model that sees record ends scores them high in controls too.
FINAL_ROWS = LABEL_LEAD + 1 + HOURS_AFTER_ONSET
RISE_WINDOW_ROWS = 3
# Leak-free scores are slightly below 0.5 on both tests, because most patients near discharge are recovering.
EXPECTED_LEVEL_AUROC, EXPECTED_RISE_AUROC = (0.25, 0.6), (0.35, 0.55)
MIN_CONTROL_COUNT = 30

METRIC_LIMITS = {"auroc": 0.95, "utility": 0.8}  # upper bounds for any data set
MAX_GAP_FRACTION = 0.2  # of the gap between the best entry and a perfect score


def check_record_end(panel: Panel, rank: np.ndarray, strata: np.ndarray, resamples: int) -> Check:
    """Test whether the score, or its change over FINAL_ROWS, predicts the end of a control's record within `strata`.

    `rank` is each row's score as a quantile, or NaN if the row was not scored.
    """
    is_control, is_ending = ~panel.is_case[panel.patient] & ~np.isnan(rank), panel.remaining_rows < FINAL_ROWS
    rise = np.where(panel.position >= FINAL_ROWS, rank - np.roll(rank, FINAL_ROWS), np.nan)
    rise_mask = is_control & ~np.isnan(rise) & (~is_ending | (panel.remaining_rows < RISE_WINDOW_ROWS))
    weights = draw_patient_weights(panel.patient_count, resamples)

    def estimate_auroc(score: np.ndarray, mask: np.ndarray) -> tuple[float, float, float]:
        # Rounding to three decimals has a negligible effect and makes resampling several times faster.
        columns = is_ending[mask], score[mask].round(3), panel.patient[mask]
        return compute_interval(compute_ranking_metrics(*columns, weights, strata[mask])[0])

    level = estimate_auroc(rank, is_control)
    if len(np.unique(panel.patient[is_control])) < MIN_CONTROL_COUNT or np.isnan(level[0]):
        return Check(
            "not_checked", f"The check needs {MIN_CONTROL_COUNT} controls whose records end at different times."
        )
    for subject, (estimate, low, high), (minimum, maximum) in (
        ("The score", level, EXPECTED_LEVEL_AUROC),
        ("The score's recent change", estimate_auroc(rise, rise_mask), EXPECTED_RISE_AUROC),
    ):
        if low > maximum or high < minimum:
            evidence = (
                f"{subject} shows when a record is about to end, in patients who never have the outcome: against "
                f"others at the same time its AUROC is {estimate:.2f}, where an honest model's is {minimum} to "
                f"{maximum}."
            )
            return Check("fail", evidence, estimate)
    return Check("pass", f"The score predicts the end of a control's record with an AUROC of {level[0]:.2f}.", level[0])


def check_plausibility(draws: pd.DataFrame, references: Mapping[str, pd.DataFrame]) -> Check:
    """Flag metrics above METRIC_LIMITS or far above `references`, which are leak-free entries and may be empty."""
    findings, auroc = {}, float(draws["auroc"].iloc[0])
    for metric, label in METRIC_LABELS.items():
        if metric not in draws:
            continue
        estimate, low, _ = compute_interval(draws[metric].to_numpy())
        if references:
            best_model, best_draws = max(references.items(), key=lambda item: item[1][metric][0])
            limit = best_draws[metric] + MAX_GAP_FRACTION * (1 - best_draws[metric])
            if compute_interval((draws[metric] - limit).to_numpy())[1] > 0:
                findings[metric] = (
                    f"its {label} is {estimate:.3f}, against {best_draws[metric][0]:.3f} for {best_model}"
                )
        if low > METRIC_LIMITS.get(metric, np.inf):
            findings.setdefault(metric, f"its {label} is {estimate:.3f}, which is above {METRIC_LIMITS[metric]}")
    if findings:
        return Check("fail", f"The result is too good to be taken as it stands: {'; '.join(findings.values())}.", auroc)
    return Check("pass", f"The AUROC is {auroc:.3f}, and is not significantly above {METRIC_LIMITS['auroc']}.", auroc)


def check_direction(draws: pd.DataFrame) -> Check:
    auroc, _, high = compute_interval(draws["auroc"].to_numpy())
    if high < 0.5:
        return Check("fail", f"The AUROC is {auroc:.3f}, which is worse than chance.", auroc)
    return Check("pass", f"The AUROC is {auroc:.3f}, and is not significantly below 0.5.", auroc)


def check_predictions(panel: Panel, score: np.ndarray) -> dict[str, Check]:
    """`score` has an element per row of `panel`, which is NaN if the row was not scored."""
    rows = np.flatnonzero(~np.isnan(score))
    if not has_enough_patients(panel, rows):
        reason = f"The check needs predictions for {MIN_TEST_CASES} test patients in each class."
        return dict.fromkeys(SCORE_CHECKS, Check("not_checked", reason))
    patient = pd.factorize(panel.patient[rows])[0]
    weights = draw_patient_weights(int(patient.max()) + 1, RESAMPLES)
    draws = pd.DataFrame({"auroc": compute_ranking_metrics(panel.label[rows], score[rows], patient, weights)[0]})
    records, rank = panel.select_rows(panel.is_new_time), pd.Series(score).rank(pct=True).to_numpy()[panel.is_new_time]
    return {
        "too_good": check_plausibility(draws, {}),
        "follows_record_end": check_record_end(records, rank, records.position, RESAMPLES),
        "reversed": check_direction(draws),
    }
