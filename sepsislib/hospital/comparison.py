"""Local validation metrics: the primary score at its own threshold, and comparators at the same false alert rate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sepsislib.audit.cohort_flags import flag_scores
from sepsislib.cohort import Cohort, Stays
from sepsislib.features import last_value
from sepsislib.features.clinical_scores import compute_news
from sepsislib.hospital.alerts import AlertMetrics, compute_alert_metrics
from sepsislib.hospital.census import NEWS_INPUTS, Census
from sepsislib.hospital.predictions import Scores
from sepsislib.hospital.provenance import Provenance
from sepsislib.hospital.suppression import find_stale_hours
from sepsislib.hospital.thresholds import OperatingPoint, find_threshold, infer_threshold, match_false_alerts
from sepsislib.ingestion.outcomes import get_sites
from sepsislib.metrics.alarms import find_episode_starts
from sepsislib.metrics.bootstrap import RESAMPLES, draw_patient_weights
from sepsislib.metrics.ranking import compute_ranking_metrics
from sepsislib.metrics.summary import bootstrap_metrics, summarize_draws
from sepsislib.metrics.treatment import build_treatment_history
from sepsislib.metrics.workload import sum_counts_by_resample

CALIBRATION_METRICS = ["observed_over_expected", "calibration_error", "brier"]
PAIRED_METRICS = ["auroc", "auprc", "caught_by_alert", "alerted_who_are_septic"]
PAIRED_METRICS += ["caught_before_treatment", "alerts_after_treatment", "alerts_on_antibiotics"]


class CachedOutcomes(Cohort):
    """A cohort for repeated evaluation: it drops the measurements and caches the per-row properties."""

    septic = cached_property(Cohort.septic.fget)  # type: ignore[attr-defined, assignment]
    hour = cached_property(Cohort.hour.fget)  # type: ignore[attr-defined, assignment]
    patient = cached_property(Cohort.patient.fget)  # type: ignore[attr-defined, assignment]
    onset = cached_property(Cohort.onset.fget)  # type: ignore[attr-defined, assignment]
    hours_from_onset = cached_property(Cohort.hours_from_onset.fget)  # type: ignore[attr-defined, assignment]

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> CachedOutcomes:
        return cls(**vars(cohort.without_measurements()))


def compute_partial_news(stays: Stays) -> Scores:
    """Compute NEWS from the latest vital signs. It is partial because hourly data have no level of consciousness."""
    points = compute_news(last_value(stays, stays.values[NEWS_INPUTS])).astype(float)
    return Scores("partial NEWS", points, covered=np.ones(len(points), bool))


def _count_census_alerts(census: Census, scores: Scores, point: OperatingPoint) -> pd.DataFrame:
    """Return each stay's expected alerts and monitored hours.

    An hour that an hourly table omits is unknown. An irregular score is silent there, unless it omits the whole stay.
    """
    first_rows, alert_counts = census.starts[:-1], np.zeros(len(census))
    for probability, alarm in point.list_alarms(scores):
        alert_counts += probability * np.add.reduceat(find_episode_starts(census, alarm), first_rows, dtype=np.int64)
    covered_hours = np.add.reduceat(scores.covered, first_rows, dtype=np.int64)
    hours = covered_hours if scores.is_hourly else census.lengths * (covered_hours > 0)
    return pd.DataFrame({"alerts_all_stays": alert_counts, "hours_all_stays": hours})


@dataclass
class Comparator:
    prefix: str  # of its JSON keys
    scores: Scores
    operating_point: OperatingPoint
    alerts: AlertMetrics  # at the primary score's false alert rate
    metrics: dict[str, float]  # PAIRED_METRICS, and `<metric>_difference`: primary minus comparator
    draws: pd.DataFrame  # of `metrics`, except the median lead time


class Comparison:
    """All intervals on the cohort use the same patient resamples, so all differences are paired."""

    def __init__(self, cohort: Cohort, census: Census, scores: Scores, other_scores: list[Scores], budget: float):
        self.outcomes, self.scores, self.budget = CachedOutcomes.from_cohort(cohort), scores, budget
        self.census, self._has_recent_vitals = census, ~find_stale_hours(cohort)
        self.history = build_treatment_history(
            self.outcomes, census.treatments, census.patients.set_index("patient_id")
        )
        self.weights = draw_patient_weights(len(cohort), RESAMPLES)
        self.budget_threshold = find_threshold(self.outcomes, scores, budget)
        self.operating_point = OperatingPoint(self.budget_threshold if scores.alarm is None else None)
        [(_, self.alarm)] = self.operating_point.list_alarms(scores)
        self.alerts = self.evaluate_operating_point(scores, self.operating_point)
        self.draws = bootstrap_metrics(self.outcomes, scores.risk, self.alarm).join(self.alerts.draws)
        if not scores.is_probability:
            self.draws[CALIBRATION_METRICS] = np.nan
        news = replace(compute_partial_news(cohort), on_census=compute_partial_news(census))
        self.comparators = [self._build_comparator("news", news)]
        self.comparators += [self._build_comparator(f"file{n}", other) for n, other in enumerate(other_scores, 2)]

    def evaluate_operating_point(self, scores: Scores, point: OperatingPoint, resample: bool = True) -> AlertMetrics:
        """Return the cohort's alert metrics, with the alert rate in all stays of the census."""
        columns = slice(None if resample else 1)
        alerts = compute_alert_metrics(self.outcomes, point.list_alarms(scores), self.weights[:, columns], self.history)
        assert scores.on_census
        counts = _count_census_alerts(self.census, scores.on_census, point)
        totals = sum_counts_by_resample(counts, draw_patient_weights(len(self.census), RESAMPLES)[:, columns])
        alerts.counts |= counts.sum().to_dict()
        alerts.draws["alerts_per_day_all_stays"] = 24 * totals["alerts_all_stays"] / totals["hours_all_stays"]
        return alerts

    def infer_threshold_in_use(self, provenance: Provenance) -> float | None:
        """Return the threshold that gives the primary score's alarms, or None if no threshold does."""
        candidate = provenance.model.threshold if provenance.matches_primary else None
        risk, alarm = self.scores.risk, self.scores.alarm
        rows = self._has_recent_vitals  # `predict` raises no alarm in the other hours
        return self.budget_threshold if alarm is None else infer_threshold(risk[rows], alarm[rows], candidate)

    def _compute_ranking(self, scores: Scores, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        return compute_ranking_metrics(
            self.outcomes.label[rows], scores.risk[rows], self.outcomes.patient[rows], self.weights
        )

    def _build_comparator(self, prefix: str, scores: Scores) -> Comparator:
        operating_point = match_false_alerts(self.outcomes, scores, self.alerts.counts["false_alerts"])
        alerts = self.evaluate_operating_point(scores, operating_point)
        auroc, auprc = self._compute_ranking(scores)
        draws = alerts.draws.assign(auroc=auroc, auprc=auprc)[PAIRED_METRICS]
        draws = draws.join((self.draws[PAIRED_METRICS] - draws).add_suffix("_difference"))
        if not (both_covered := self.scores.covered & scores.covered).all():
            primary_auroc = self._compute_ranking(self.scores, both_covered)[0]
            draws["auroc_where_both_score_difference"] = primary_auroc - self._compute_ranking(scores, both_covered)[0]
        metrics = summarize_draws(draws) | {"hours_before_treatment": alerts.median_hours_before_treatment}
        return Comparator(prefix, scores, operating_point, alerts, metrics, draws)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """All results, by JSON key. Those that need treatment records are absent if the source has none."""
        metrics = summarize_draws(self.draws) | {"threshold_for_budget": self.budget_threshold}
        metrics |= {name: self.alerts.counts[name] for name in ("patients", "septic", "alerts", "false_alerts")}
        metrics["hospitals"] = get_sites(self.outcomes).nunique()
        metrics["hours_before_treatment"] = self.alerts.median_hours_before_treatment
        metrics["hours_covered"] = float(self.scores.covered.mean())
        metrics["hours_covered_all_stays"] = self.alerts.counts["hours_all_stays"] / len(self.census.values)
        for comparator in self.comparators:
            metrics |= {f"{comparator.prefix}_{name}": value for name, value in comparator.metrics.items()}
            metrics[f"{comparator.prefix}_hours_covered"] = float(comparator.scores.covered.mean())
        is_recorded = {"_treatment": self.history.has_records, "_on_antibiotics": self.history.has_medication_records}
        unknown = [part for part, mask in is_recorded.items() if not mask.any()]
        return {name: value for name, value in metrics.items() if not any(part in name for part in unknown)}

    def find_flags(self) -> list[tuple[str, Scores, dict[str, str]]]:
        """Return (JSON key, scores, message by flag name) for each table, with the flags of `sepsis compare`."""
        tables = [("flag_count", self.scores, self.draws)]
        tables += [(f"{other.prefix}_flag_count", other.scores, other.draws) for other in self.comparators[1:]]
        return [
            (key, scores, flag_scores(self.outcomes, np.where(scores.covered, scores.risk, np.nan), draws))
            for key, scores, draws in tables
        ]

    def evaluate_subgroup(self, patients: np.ndarray) -> tuple[AlertMetrics, dict[str, float]]:
        """Return the alert metrics and the AUROC for the stay indices `patients`."""
        group, rows, weights = self.outcomes.take(patients), self.outcomes.rows(patients), self.weights[patients]
        draws = pd.DataFrame(
            {"auroc": compute_ranking_metrics(group.label, self.scores.risk[rows], group.patient, weights)[0]}
        )
        return compute_alert_metrics(CachedOutcomes.from_cohort(group), self.alarm[rows], weights), summarize_draws(
            draws
        )
