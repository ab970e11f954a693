import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsislib import features
from sepsislib.features import clinical_scores
from sepsislib.models.feature_groups import FEATURE_GROUPS, build_feature_table
from sepsislib.models.windows import Windows
from tests.helpers import make_cohort

records = st.lists(st.lists(st.none() | st.integers(30, 200), min_size=1, max_size=40), min_size=1, max_size=4)


def make_inputs(record):
    stays = make_cohort([len(stay) for stay in record], HR=np.array(sum(record, []), float))
    return stays, stays.values[["HR"]], stays.values["HR"].astype(float).groupby(stays.patient)


@given(records, st.integers(1, 50))
def test_rolling_equals_pandas(record, hours):
    stays, table, groups = make_inputs(record)
    window = groups.rolling(hours, min_periods=0)
    expected = [
        window.count(),
        window.mean(),
        window.std(ddof=0),
        window.min(),
        window.max(),
        window.max() - window.min(),
    ]
    actual = features.rolling(stays, table, hours, ["count", "mean", "std", "min", "max", "range"])
    np.testing.assert_allclose(actual, np.column_stack(expected), atol=1e-4)


@given(records, st.lists(st.integers(1, 50), min_size=2, max_size=3, unique=True))
def test_multi_window_rolling_equals_separate_calls(record, hours):
    stays, table, _ = make_inputs(record)
    statistics = ["count", "mean", "std", "range"]
    separate = features.side_by_side(features.rolling(stays, table, width, statistics) for width in hours)
    assert features.rolling(stays, table, hours, statistics).equals(separate)


@given(records)
def test_forward_fill_and_lags_equal_pandas(record):
    stays, table, groups = make_inputs(record)
    np.testing.assert_array_equal(features.last_value(stays, table)["HR"], groups.ffill())
    np.testing.assert_array_equal(features.last_value(stays, table, 2)["HR"], groups.ffill(limit=2))
    np.testing.assert_array_equal(features.lagged(stays, table, 3).iloc[:, 0], groups.shift(3))


def test_timing_features_reset_at_each_stay():
    stays, table, _ = make_inputs([[80, None, 90, None], [None, 70, None]])
    nan = np.nan
    np.testing.assert_array_equal(features.hours_since(stays, table).iloc[:, 0], [0, 1, 0, 1, nan, 0, 1])
    np.testing.assert_array_equal(features.last_change(stays, table).iloc[:, 0], [nan, nan, 10, 10, nan, nan, nan])
    np.testing.assert_array_equal(features.running_count(stays, table).iloc[:, 0], [1, 1, 2, 2, 0, 1, 1])


def test_windows_do_not_cross_stay_boundaries():
    stays, table, _ = make_inputs([[1, 2, 3], [7, 8]])
    assert Windows(stays, table, 3)[:][..., 0].tolist() == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [7, 7, 7], [7, 7, 8]]


def test_features_are_independent_of_later_rows_and_other_patients(cohort):
    full_table, rng = build_feature_table(cohort, FEATURE_GROUPS), np.random.default_rng(0)
    patients = rng.permutation(len(cohort))[:200]
    lengths = rng.integers(1, cohort.lengths[patients] + 1)
    np.testing.assert_array_equal(
        build_feature_table(cohort.take(patients, lengths), FEATURE_GROUPS),
        full_table.iloc[cohort.rows(patients, lengths)],
    )


CUTOFFS = [
    (clinical_scores.compute_sirs, "Temp", {35.9: 1, 36: 0, 38: 0, 38.1: 1}),
    (clinical_scores.compute_sirs, "HR", {90: 0, 91: 1}),
    (clinical_scores.compute_sirs, "Resp", {20: 0, 21: 1}),
    (clinical_scores.compute_sirs, "PaCO2", {31: 1, 32: 0}),
    (clinical_scores.compute_sirs, "WBC", {3.9: 1, 4: 0, 12: 0, 12.1: 1}),
    (clinical_scores.compute_qsofa, "Resp", {21: 0, 22: 1}),
    (clinical_scores.compute_qsofa, "SBP", {100: 1, 101: 0}),
    (clinical_scores.compute_qsofa, "GCS", {14: 1, 15: 0}),
    (clinical_scores.compute_mews, "SBP", {70: 3, 71: 2, 80: 2, 81: 1, 100: 1, 101: 0, 199: 0, 200: 2}),
    (clinical_scores.compute_mews, "HR", {40: 2, 41: 1, 50: 1, 51: 0, 100: 0, 101: 1, 110: 1, 111: 2, 129: 2, 130: 3}),
    (clinical_scores.compute_mews, "Resp", {8: 2, 9: 0, 14: 0, 15: 1, 20: 1, 21: 2, 29: 2, 30: 3}),
    (clinical_scores.compute_mews, "Temp", {34.9: 2, 35: 0, 38.4: 0, 38.5: 2}),
    (clinical_scores.compute_news, "Resp", {8: 3, 9: 1, 11: 1, 12: 0, 20: 0, 21: 2, 24: 2, 25: 3}),
    (clinical_scores.compute_news, "O2Sat", {91: 3, 92: 2, 93: 2, 94: 1, 95: 1, 96: 0}),
    (clinical_scores.compute_news, "FiO2", {0.21: 0, 0.24: 2}),
    (clinical_scores.compute_news, "Temp", {35: 3, 35.1: 1, 36: 1, 36.1: 0, 38: 0, 38.1: 1, 39: 1, 39.1: 2}),
    (clinical_scores.compute_news, "SBP", {90: 3, 91: 2, 100: 2, 101: 1, 110: 1, 111: 0, 219: 0, 220: 3}),
    (clinical_scores.compute_news, "HR", {40: 3, 41: 1, 50: 1, 51: 0, 90: 0, 91: 1, 110: 1, 111: 2, 130: 2, 131: 3}),
    (clinical_scores.compute_sofa, "PaO2_FiO2", {400: 0, 399: 1, 300: 1, 299: 2, 99: 2}),
    (clinical_scores.compute_sofa, "Platelets", {150: 0, 149: 1, 100: 1, 99: 2, 50: 2, 49: 3, 20: 3, 19: 4}),
    (clinical_scores.compute_sofa, "Bilirubin_total", {1.1: 0, 1.2: 1, 1.9: 1, 2: 2, 5.9: 2, 6: 3, 11.9: 3, 12: 4}),
    (clinical_scores.compute_sofa, "MAP", {70: 0, 69: 1}),
    (clinical_scores.compute_sofa, "Dopamine", {0: 0, 5: 2, 5.1: 3, 15: 3, 15.1: 4}),
    (clinical_scores.compute_sofa, "Dobutamine", {0: 0, 1: 2}),
    (clinical_scores.compute_sofa, "Norepinephrine", {0: 0, 0.1: 3, 0.11: 4}),
    (clinical_scores.compute_sofa, "Epinephrine", {0: 0, 0.1: 3, 0.11: 4}),
    (clinical_scores.compute_sofa, "GCS", {15: 0, 14: 1, 13: 1, 12: 2, 10: 2, 9: 3, 6: 3, 5: 4}),
    (clinical_scores.compute_sofa, "Creatinine", {1.1: 0, 1.2: 1, 1.9: 1, 2: 2, 3.4: 2, 3.5: 3, 4.9: 3, 5: 4}),
    (clinical_scores.compute_sofa, "Urine_24h", {500: 0, 499: 3, 200: 3, 199: 4}),
]


@pytest.mark.parametrize(("score", "variable", "points"), CUTOFFS)
def test_scores_match_published_cutoffs(score, variable, points):
    assert score(pd.DataFrame({variable: [*points, np.nan]})).tolist() == [*points.values(), 0]


def test_sofa_respiration_above_2_requires_ventilation():
    table = pd.DataFrame({"PaO2_FiO2": [200, 199, 100, 99], "Ventilated": 1})
    assert clinical_scores.compute_sofa(table).tolist() == [2, 3, 3, 4]
