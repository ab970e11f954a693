"""Net benefit: true positives minus false positives weighted by the threshold's odds, per prediction."""

import numpy as np


def compute_net_benefit(
    label: np.ndarray,
    risk: np.ndarray,
    thresholds: np.ndarray,
    is_probability: bool = True,
    may_alarm: np.ndarray | bool = True,
) -> np.ndarray:
    """Return the net benefit at each of `thresholds`. Unless `is_probability`, use the best score cutoff for each."""
    levels, level_index = np.unique(risk, return_inverse=True)
    true_positives, false_positives = (
        np.append(np.cumsum(np.bincount(level_index, mask & may_alarm)[::-1])[::-1], 0) for mask in (label, ~label)
    )
    odds = thresholds / (1 - thresholds)
    if is_probability:
        index = np.searchsorted(levels, thresholds)
        return (true_positives[index] - odds * false_positives[index]) / len(label)
    is_candidate = np.append(np.diff(true_positives) < 0, True)  # the best cutoff is a positive row's score
    return (true_positives[is_candidate] - odds[:, None] * false_positives[is_candidate]).max(axis=1) / len(label)
