"""The Challenge's utility score, and the alarm threshold that maximizes it."""

import numpy as np

from sepsislib.cohort import Cohort

FALSE_ALARM_COST = 0.05


def compute_alarm_gain(cohort: Cohort) -> np.ndarray:
    """Return each hour's utility with an alarm minus its utility without one.

    The normalized utility of a set of alarms is their total gain divided by the sum of all positive gains.
    """
    offset = cohort.hours_from_onset
    with_alarm = np.where(offset <= -6, np.maximum((offset + 12) / 6, -FALSE_ALARM_COST), (3 - offset) / 9)
    without_alarm = np.where(offset <= -6, 0, -2 * (offset + 6) / 9)
    return np.where(np.isnan(offset), -FALSE_ALARM_COST, np.where(offset > 3, 0, with_alarm - without_alarm))


def compute_utility(gain: np.ndarray, alarm: np.ndarray) -> float:
    return float(gain[alarm].sum() / gain.clip(min=0).sum())


def find_best_threshold(gain: np.ndarray, risk: np.ndarray) -> float:
    """Return the midpoint between two risks that maximizes utility, or infinity if no threshold has positive gain."""
    levels, level_index = np.unique(risk.astype(np.float64), return_inverse=True)
    total_gain = np.cumsum(np.bincount(level_index, gain)[::-1])[::-1]
    best_index = int(total_gain.argmax())
    return float(levels[max(best_index - 1, 0)] + levels[best_index]) / 2 if total_gain[best_index] > 0 else np.inf
