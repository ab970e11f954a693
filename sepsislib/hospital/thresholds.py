"""Alarm thresholds whose printed form gives the same alarms when passed to `--threshold`."""

from bisect import bisect_left
from decimal import ROUND_FLOOR, Decimal
from typing import NamedTuple

import numpy as np

from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.hospital.alerts import AlarmMixture
from sepsislib.hospital.predictions import Scores
from sepsislib.metrics.alarms import WARNING_WINDOW, find_episode_starts, find_threshold_for_budget

RISK_DECIMALS = 7  # precision of the risks that `sepsis predict` writes


def check_alarm_budget(budget: float) -> None:
    if not 0 <= budget < np.inf:
        raise InputError(f"--alarm-budget {budget} must be finite and non-negative, such as 0.5.")


def _shorten_threshold(threshold: float, risk: np.ndarray, min_decimals: int = 3) -> float:
    """Return the number with the fewest decimals that gives the same alarms on `risk` as `threshold`."""
    next_lower_risk = risk[risk < threshold].max(initial=-np.inf)
    exact = Decimal(repr(float(threshold)))
    for decimals in range(min_decimals, -int(exact.as_tuple().exponent)):
        rounded = float(exact.quantize(Decimal(10) ** -decimals, ROUND_FLOOR))
        if rounded > next_lower_risk:
            return rounded
    return float(threshold)


def find_threshold(cohort: Cohort, scores: Scores, budget: float) -> float:
    """Return the lowest threshold within `budget` false alerts per patient-day. It may exceed every score."""
    threshold = max(find_threshold_for_budget(cohort, scores.risk, budget), scores.risk[scores.covered].min())
    if np.isinf(threshold):
        return 1.0 if scores.risk.max() < 1 else float(np.floor(scores.risk.max()) + 1)
    return _shorten_threshold(threshold, scores.risk, RISK_DECIMALS)


def infer_threshold(risk: np.ndarray, alarm: np.ndarray, candidate: float | None) -> float | None:
    """Return a threshold on `risk` that reproduces `alarm`, preferring `candidate`, or None if there is none."""
    if candidate is not None:
        rounded = float(np.ceil(round(candidate * 10**RISK_DECIMALS, 3)) / 10**RISK_DECIMALS)
        if np.array_equal(risk >= rounded, alarm):
            return rounded
    if alarm.any() and np.array_equal(risk >= risk[alarm].min(), alarm):
        return _shorten_threshold(risk[alarm].min(), risk)
    return None


class OperatingPoint(NamedTuple):
    """Each patient alarms from `threshold` with `probability`, and otherwise from `upper_threshold`.

    A discrete score matches most alert counts only through such a mixture. Its metrics are expectations.
    """

    threshold: float | None  # None for the table's own alarms, and infinity for no alarm
    upper_threshold: float = np.inf
    probability: float = 1

    def list_alarms(self, scores: Scores) -> AlarmMixture:
        if self.threshold is None:
            assert scores.alarm is not None
            return [(1, scores.alarm)]
        choices = [(self.probability, self.threshold), (1 - self.probability, self.upper_threshold)]
        return [(share, scores.covered & (scores.risk >= threshold)) for share, threshold in choices if share]


def match_false_alerts(cohort: Cohort, scores: Scores, false_alert_count: float) -> OperatingPoint:
    """Return the operating point that raises `false_alert_count` in expectation, or as many as `scores` can."""
    levels = np.append(np.unique(scores.risk[scores.covered]), np.inf)
    may_be_false = scores.covered & ~(cohort.hours_from_onset >= -WARNING_WINDOW)

    def count_false_alerts(index: int) -> int:
        return int(find_episode_starts(cohort, may_be_false & (scores.risk >= levels[index])).sum())

    def get_threshold(index: int) -> float:
        return _shorten_threshold(levels[index], levels) if np.isfinite(levels[index]) else np.inf

    index = bisect_left(range(len(levels)), True, key=lambda index: count_false_alerts(index) <= false_alert_count)
    if not index or not (shortfall := false_alert_count - count_false_alerts(index)):
        return OperatingPoint(get_threshold(index))
    probability = shortfall / (count_false_alerts(index - 1) - count_false_alerts(index))
    return OperatingPoint(get_threshold(index - 1), get_threshold(index), probability)
