"""Agreement with the Challenge's scorer, without the real data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsislib.metrics.summary import bootstrap_metrics
from sepsislib.metrics.utility import compute_alarm_gain
from tests.helpers import make_cohort


def compute_reference_utility(label, alarm):
    """Return one patient's utility from the piecewise linear function in Reyna et al. (2020)."""
    if not label.any():
        return -0.05 * alarm.sum()
    total = 0
    for hour, alarmed in enumerate(alarm):
        from_onset = hour - (label.argmax() + 6)
        if from_onset <= 3:
            breakpoints = ([-12.3, -6, 3], [-0.05, 1, 0]) if alarmed else ([-6, 3], [0, -2])
            total += np.interp(from_onset, *breakpoints)
    return total


def test_metrics_match_the_scorers_documented_example():
    cohort, alarm = make_cohort([6], [10]), np.array([0, 0, 1, 1, 1, 1], bool)
    assert cohort.label.tolist() == [0, 0, 0, 0, 1, 1]
    assert compute_reference_utility(cohort.label, alarm) == pytest.approx(3.388888888888889)
    assert compute_alarm_gain(cohort)[alarm].sum() + compute_reference_utility(
        cohort.label, ~np.ones(6, bool)
    ) == pytest.approx(3.388888888888889)
    actual = bootstrap_metrics(cohort, np.array([0.3, 0.4, 0.6, 0.7, 0.8, 0.8]), alarm, resamples=0).iloc[0]
    assert list(actual[["auroc", "auprc", "accuracy", "f_measure"]]) == pytest.approx([1, 1, 2 / 3, 2 / 3])


@given(st.lists(st.tuples(st.integers(1, 40), st.none() | st.integers(0, 45)), max_size=6), st.integers(0, 99))
def test_utility_equals_the_definition_on_any_records(stays, seed):
    cohort = make_cohort(*map(list, zip((30, 20), *stays, strict=True)))
    alarm = np.random.default_rng(seed).random(len(cohort.label)) < 0.4
    labels = np.split(cohort.label, cohort.starts[1:-1])

    def sum_utility(alarms):
        return sum(map(compute_reference_utility, labels, np.split(alarms, cohort.starts[1:-1]), strict=True))

    optimal_alarm = np.concatenate([label.any() & (np.arange(len(label)) >= label.argmax() - 6) for label in labels])
    no_alarm_utility = sum_utility(np.zeros(len(alarm), bool))
    actual = bootstrap_metrics(cohort, alarm.astype(float), alarm, resamples=0).iloc[0]
    assert actual["utility"] == pytest.approx(
        (sum_utility(alarm) - no_alarm_utility) / (sum_utility(optimal_alarm) - no_alarm_utility)
    )
