import numpy as np
from numpy.testing import assert_allclose

from sepsislib.metrics.net_benefit import compute_net_benefit

LABEL, RISK, THRESHOLDS = np.array([0, 1, 0, 1], bool), np.array([0.1, 0.15, 0.3, 0.6]), np.array([0.2, 0.9])


def test_false_positives_are_weighted_by_threshold_odds():
    assert_allclose(compute_net_benefit(LABEL, RISK, THRESHOLDS), [0.75 / 4, 0])


def test_non_probability_score_uses_its_best_cutoff():
    assert_allclose(compute_net_benefit(LABEL, RISK, THRESHOLDS, is_probability=False), [1.75 / 4, 1 / 4])


def test_rows_excluded_by_may_alarm_are_predicted_negative():
    assert_allclose(compute_net_benefit(LABEL, RISK, THRESHOLDS, may_alarm=np.array([1, 1, 0, 1], bool)), [1 / 4, 0])
