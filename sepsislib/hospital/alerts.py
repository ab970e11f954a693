"""Alert counts for the validation page, and the rates derived from them with bootstrap resamples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.metrics import treatment
from sepsislib.metrics.alarms import WARNING_WINDOW, compute_lead_times, find_episode_starts, find_timely_rows
from sepsislib.metrics.summary import summarize_draws
from sepsislib.metrics.treatment import TreatmentHistory
from sepsislib.metrics.workload import compute_workload_rates, count_alerts_by_patient, sum_counts_by_resample

AlarmMixture = list[tuple[float, np.ndarray]]  # (probability, hourly alarms); each patient gets one of them


@dataclass
class AlertMetrics:
    counts: dict[str, float]  # expected values, so fractional for a mixture
    draws: pd.DataFrame  # one column per rate; row 0 is the point estimate, later rows are patient resamples
    median_lead_time: float  # hours before onset, among caught cases
    median_hours_before_treatment: float  # among cases caught before treatment

    @cached_property
    def rates(self) -> dict[str, float]:
        return summarize_draws(self.draws)


def count_alerts(cohort: Cohort, alert: np.ndarray, history: TreatmentHistory | None = None) -> pd.DataFrame:
    """Return one row of counts per patient. `alert` is the mask from `find_episode_starts`.

    A case is caught only on an alert. The benchmark's `caught` also credits a suppressed alarm.
    """
    counts, first_rows, onset_known = count_alerts_by_patient(cohort, alert), cohort.starts[:-1], cohort.onset_known
    timely_alerts = np.bincount(cohort.patient[find_timely_rows(cohort, alert)], minlength=len(cohort))
    counts = counts.assign(
        onset_known=onset_known,
        caught=timely_alerts > 0,
        sepsis_free_hours=np.add.reduceat(~(cohort.hours_from_onset >= -WARNING_WINDOW), first_rows, dtype=np.int64),
        never_alerted_with_known_onset=onset_known & (counts["alerts"] == 0),
        not_alerted=1 - counts["alerted"],
        not_alerted_nor_septic=(1 - counts["alerted"]) * (1 - counts["septic"]),
        timely_alerts=timely_alerts,
        early_alerts=counts["false_alerts"] * counts["septic"],
        alerts_with_onset_unknown=counts["alerts"] * counts["septic"] * ~onset_known,
    )
    return counts.join(treatment.count_alerts_by_treatment(cohort, alert, history)) if history else counts


def _compute_median_lead(leads: list[np.ndarray], probabilities: list[float]) -> float:
    """Return the median of the positive values, where each array of `leads` is weighted by its probability."""
    values, weights = np.concatenate(leads), np.repeat(probabilities, len(leads[0]))
    values, weights = values[values > 0], weights[values > 0]
    if not len(values):
        return np.nan
    lower, negated_upper = (np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1))
    return float(lower - negated_upper) / 2


def compute_alert_metrics(
    cohort: Cohort, alarm: np.ndarray | AlarmMixture, weights: np.ndarray, history: TreatmentHistory | None = None
) -> AlertMetrics:
    """Return the metrics of hourly alarms, or their expectation under a mixture. `history` adds those of treatment."""
    mixture = alarm if isinstance(alarm, list) else [(1, alarm)]
    probabilities = [probability for probability, _ in mixture]
    alerts = [find_episode_starts(cohort, np.asarray(alarms, bool)) for _, alarms in mixture]
    first, *rest = (count_alerts(cohort, alert, history) * p for alert, p in zip(alerts, probabilities, strict=True))
    counts = sum(rest, first)
    totals = sum_counts_by_resample(counts, weights)
    rates = {
        "caught_by_alert": totals["caught"] / totals["onset_known"],
        "not_alerted_who_are_not_septic": totals["not_alerted_nor_septic"] / totals["not_alerted"],
        "alerts_that_are_timely": totals["timely_alerts"] / totals["alerts"],
    }
    draws, hours_before_treatment = pd.DataFrame(rates).join(compute_workload_rates(totals)), np.nan
    if history:
        draws = draws.join(treatment.compute_treatment_rates(totals))
        leads = [treatment.compute_hours_before_treatment(cohort, alert, history) for alert in alerts]
        hours_before_treatment = _compute_median_lead(leads, probabilities)
    lead_time = _compute_median_lead([compute_lead_times(cohort, alert) for alert in alerts], probabilities)
    return AlertMetrics(counts.sum().round(6).to_dict(), draws, lead_time, hours_before_treatment)
