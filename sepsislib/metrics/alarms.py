"""Alarm metrics: detected cases, lead time and false alarm rate."""

from bisect import bisect_left

import numpy as np

from sepsislib.cohort import Cohort, Stays
from sepsislib.metrics.bootstrap import sum_by_resample
from sepsislib.metrics.utility import compute_alarm_gain

WARNING_WINDOW = 12  # an alarm from this many hours to 1 hour before onset detects the case
SILENCE_HOURS = 6


def find_episode_starts(stays: Stays, alarm: np.ndarray) -> np.ndarray:
    """Return a mask of the alarms that remain when each one suppresses the next SILENCE_HOURS of its stay."""
    rows = np.append(np.flatnonzero(alarm), len(alarm))
    is_start = np.zeros(len(alarm), bool)
    search_start, stay_end = stays.starts[:-1], stays.starts[1:]
    while len(search_start):
        next_alarm = rows[np.searchsorted(rows, np.minimum(search_start, len(alarm)))]
        in_stay = next_alarm < stay_end
        is_start[next_alarm[in_stay]] = True
        search_start, stay_end = next_alarm[in_stay] + SILENCE_HOURS + 1, stay_end[in_stay]
    return is_start


def find_timely_rows(cohort: Cohort, mask: np.ndarray) -> np.ndarray:
    """Return the rows of `mask` that are from WARNING_WINDOW hours to 1 hour before a known onset."""
    rows = np.flatnonzero(mask)
    offset = cohort.hours_from_onset[rows]
    return rows[(offset >= -WARNING_WINDOW) & (offset <= -1) & cohort.onset_known[cohort.patient[rows]]]


def compute_lead_times(cohort: Cohort, alarm: np.ndarray) -> np.ndarray:
    """Return, per stay, the hours from its first timely alarm to onset, or 0 if it has none."""
    rows, lead_time = find_timely_rows(cohort, alarm), np.zeros(len(cohort))
    np.maximum.at(lead_time, cohort.patient[rows], -cohort.hours_from_onset[rows])
    return lead_time


def compute_alarm_metrics(cohort: Cohort, alarm: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    patient, label, offset, gain = cohort.patient, cohort.label, cohort.hours_from_onset, compute_alarm_gain(cohort)
    lead_time = compute_lead_times(cohort, alarm)
    is_negative = ~(offset >= -WARNING_WINDOW)  # hours in which any alarm is false

    def sum_hours(values: np.ndarray) -> np.ndarray:
        return sum_by_resample(values, patient, weights)

    def sum_patients(values: np.ndarray) -> np.ndarray:
        return sum_by_resample(values, np.arange(len(cohort)), weights)

    false_episodes = find_episode_starts(cohort, alarm & is_negative)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "utility": sum_hours(gain * alarm) / sum_hours(gain.clip(min=0)),
            "caught": sum_patients(lead_time > 0) / sum_patients(cohort.onset_known),
            "warning_hours": sum_patients(lead_time) / sum_patients(lead_time > 0),
            "false_alarms_per_day": 24 * sum_hours(false_episodes) / sum_hours(is_negative),
            "accuracy": sum_hours(alarm == label) / sum_patients(cohort.lengths),
            "f_measure": 2 * sum_hours(alarm & label) / (sum_hours(alarm) + sum_hours(label)),
        }


def find_threshold_for_budget(cohort: Cohort, risk: np.ndarray, false_alarms_per_day: float) -> float:
    """Return the lowest threshold whose rate of false alarm episodes is at most `false_alarms_per_day`."""
    is_negative = ~(cohort.hours_from_onset >= -WARNING_WINDOW)
    thresholds = np.append(np.unique(risk), np.inf)

    def is_within_budget(threshold: float) -> bool:
        episode_count = find_episode_starts(cohort, is_negative & (risk >= threshold)).sum()
        return bool(24 * episode_count <= false_alarms_per_day * is_negative.sum())

    return float(thresholds[bisect_left(thresholds, True, hi=len(thresholds) - 1, key=is_within_budget)])


def compute_classification_metrics(label: np.ndarray, alarm: np.ndarray) -> dict[str, float]:
    """Return the confusion-matrix metrics that the papers report."""
    label, alarm = np.asarray(label, bool), np.asarray(alarm, bool)
    tn, fp, fn, tp = np.bincount(2 * label + alarm, minlength=4).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "accuracy": (tp + tn) / len(label),
            "precision": tp / (tp + fp),
            "recall": tp / (tp + fn),
            "specificity": tn / (tn + fp),
            "f1": 2 * tp / (2 * tp + fp + fn),
            "kappa": 2 * (tp * tn - fp * fn) / ((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)),
            "mcc": (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)),
        }
