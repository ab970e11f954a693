import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, sem
from sklearn import metrics as sklearn

from sepsislib.cohort import select_hospital
from sepsislib.metrics.alarms import compute_classification_metrics, find_episode_starts, find_threshold_for_budget
from sepsislib.metrics.bootstrap import draw_patient_weights
from sepsislib.metrics.calibration import sigmoid
from sepsislib.metrics.ranking import compute_ranking_metrics
from sepsislib.metrics.summary import bootstrap_cross_validated_metrics, bootstrap_metrics, bootstrap_selected_hours
from sepsislib.metrics.utility import compute_alarm_gain, compute_utility, find_best_threshold
from sepsislib.splits import assign_folds
from tests.helpers import make_cohort


def test_physionet_counts_match_the_publication(physionet):
    assert (physionet.name, physionet.shareable) == ("physionet2019", True)
    for hospital, counts in {"A": (20_336, 790_215, 1_790, 17_136), "B": (20_000, 761_995, 1_142, 10_780)}.items():
        subset = select_hospital(physionet.cohort, hospital)
        assert (len(subset), len(subset.label), subset.septic.sum(), subset.label.sum()) == counts


def test_metrics_equal_the_challenges_scorer(physionet, real_data):
    cohort, a, b = physionet.cohort, *(select_hospital(physionet.cohort, name) for name in "AB")
    heart_rate, ones = a.values["HR"].fillna(0).to_numpy(), np.ones(len(b.label))
    rules = {
        "clock": (cohort, cohort.hour / 400, cohort.hour > 60),
        "heart_rate": (a, heart_rate / 300, heart_rate > 100),
        "always": (b, ones, ones > 0),
    }
    reference = pd.read_csv(real_data / "reference" / "challenge_scores.csv", index_col="rule").loc[:, "auroc":]
    actual = pd.DataFrame({name: bootstrap_metrics(*rule, resamples=0).iloc[0] for name, rule in rules.items()}).T
    np.testing.assert_allclose(actual.loc[reference.index, reference.columns], reference, rtol=0, atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([2, 10, 10_000]))
def test_each_resample_equals_scikit_learn(seed, level_count):
    rng = np.random.default_rng(seed)
    label, score, patient, strata = (
        rng.random(300) < 0.3,
        *(rng.integers(upper_bound, size=300) for upper_bound in (level_count, 30, 3)),
    )
    weights = draw_patient_weights(30, 3)
    (auroc, precision), stratified_auroc = (
        compute_ranking_metrics(label, score, patient, weights),
        compute_ranking_metrics(label, score, patient, weights, strata)[0],
    )
    for column, row_weights in enumerate(weights[patient].T.astype(float)):
        assert auroc[column] == pytest.approx(sklearn.roc_auc_score(label, score, sample_weight=row_weights))
        assert precision[column] == pytest.approx(
            sklearn.average_precision_score(label, score, sample_weight=row_weights)
        )
        pairs = np.outer(row_weights * label, row_weights * ~label) * (strata[:, None] == strata)
        assert stratified_auroc[column] == pytest.approx(
            np.average((np.sign(score[:, None] - score) + 1) / 2, weights=pairs)
        )


def test_utility_is_0_without_alarms_and_1_for_optimal_alarms():
    cohort = make_cohort([24, 10], [20, None])
    gain, offset = compute_alarm_gain(cohort), cohort.hours_from_onset
    assert compute_utility(gain, np.zeros(34, bool)) == 0
    assert compute_utility(gain, offset >= -12) == pytest.approx(1)
    assert gain[[0, 8, 14, 23, 30]] == pytest.approx([-0.05, 0, 1, 2, -0.05])


def test_detection_rate_lead_time_and_false_alarm_rate():
    cohort = make_cohort([24, 24, 8, 24], [20, 20, 6, None])
    alarm = np.zeros(80, bool)
    alarm[[15, 24 + 20, 48, 56, 57, 62, 63]] = True  # five hours early; at onset; onset unknown; a control
    actual = bootstrap_metrics(cohort, alarm.astype(float), alarm, resamples=0).iloc[0]
    assert (actual["caught"], actual["warning_hours"]) == (0.5, 5)
    assert actual["false_alarms_per_day"] == pytest.approx(2 / (40 / 24))


def test_alarm_suppression_resets_at_each_stay():
    assert np.flatnonzero(find_episode_starts(make_cohort([9, 3]), np.ones(12, bool))).tolist() == [0, 7, 9]


def test_threshold_selection_by_utility_and_by_budget():
    assert find_best_threshold(np.array([-1, 2, -0.5, 1.0]), np.array([0.1, 0.3, 0.3, 0.9])) == pytest.approx(0.2)
    assert find_best_threshold(np.array([-1.0, -1]), np.array([0.1, 0.3])) == np.inf
    assert find_threshold_for_budget(make_cohort([1] * 48), np.arange(48.0), false_alarms_per_day=1) == 46


def test_classification_metrics_equal_scikit_learn():
    label, alarm = np.random.default_rng(0).random((2, 200)) < 0.4
    actual = compute_classification_metrics(label, alarm)
    for name, function in {
        "f1": sklearn.f1_score,
        "kappa": sklearn.cohen_kappa_score,
        "mcc": sklearn.matthews_corrcoef,
    }.items():
        assert actual[name] == pytest.approx(function(label, alarm))


def test_cross_validated_interval_widens_with_the_variation_between_folds(cohort):
    fold, rng = assign_folds(cohort), np.random.default_rng(0)
    noise = rng.normal(size=len(cohort.label))

    def estimate_auroc(signal_by_fold):
        risk = sigmoid(noise + np.array(signal_by_fold)[fold[cohort.patient]] * cohort.label)
        draws = bootstrap_cross_validated_metrics(cohort, risk, risk > 0.9, fold, 100)
        assert draws["utility"][0] == pytest.approx(bootstrap_metrics(cohort, risk, risk > 0.9, 0)["utility"][0])
        return draws["auroc"]

    stable, unstable = estimate_auroc([1] * 5), estimate_auroc([0.2, 0.6, 1, 1.4, 1.8])
    fold_aurocs = norm.cdf(np.array([0.2, 0.6, 1, 1.4, 1.8]) / np.sqrt(2))
    assert unstable[0] == pytest.approx(fold_aurocs.mean(), abs=0.02)
    assert unstable.std() == pytest.approx(sem(fold_aurocs), rel=0.3) and unstable.std() > 3 * stable.std()


def test_detection_after_onset_has_no_utility_before_onset():
    cohort = make_cohort([34, 24, 40, 40] * 5, [30, 20, None, None] * 5)
    after_onset = cohort.hours_from_onset >= 0
    predictions = {"late": pd.DataFrame({"risk": after_onset.astype(float), "alarm": after_onset})}
    all_hours, before_onset = (
        bootstrap_selected_hours(cohort, predictions, rows, 20)["late"]
        for rows in (np.arange(len(after_onset)), np.flatnonzero(~after_onset))
    )
    expected = bootstrap_cross_validated_metrics(cohort, after_onset * 1.0, after_onset, assign_folds(cohort), 20)
    pd.testing.assert_frame_equal(all_hours, expected[["utility", "auroc"]])
    assert all_hours["utility"][0] > 0.3 and all_hours["auroc"][0] == pytest.approx(0.7)
    assert before_onset.iloc[0].to_dict() == {"utility": 0, "auroc": 0.5}
