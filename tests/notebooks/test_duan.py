from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from sepsislib.benchmark.cross_validation import Fit
from sepsislib.metrics.calibration import sigmoid
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.windows import Windows
from sepsislib.notebooks import model_cells
from sepsislib.protocols import Predictions
from sepsislib.splits import split_patients
from tests.helpers import make_cohort
from tests.notebooks.checks import check_learns_from_its_labels, make_noisy_inputs

NAN = np.nan


@pytest.fixture(scope="module")
def notebook():
    return model_cells("15")


@pytest.fixture(scope="module")
def sensitivity():
    return model_cells("45")


def with_labels(stays, label):
    return replace(stays, label=np.array(label, bool))


def test_interpolation_uses_future_values_of_the_same_stay_and_forward_fill_uses_none(notebook):
    stays = make_cohort([6, 1, 2], HR=[NAN, 60, NAN, NAN, 90, NAN, NAN, NAN, 50])
    np.testing.assert_allclose(notebook.interpolate(stays).values["HR"], [60, 60, 70, 80, 90, 90, NAN, 50, 50])
    np.testing.assert_array_equal(notebook.carry_forward(stays).values["HR"], [NAN, 60, 60, 60, 90, 90, NAN, NAN, 50])


def test_interpolation_towards_other_values_leaks_the_measurement_time_but_not_its_value(notebook):
    other = make_cohort([4], HR=[0, NAN, 100, NAN])
    for next_value in (20, 140):
        filled = notebook.interpolate(make_cohort([4], HR=[60, NAN, next_value, NAN]), towards=other)
        np.testing.assert_array_equal(filled.values["HR"], [60, 80, next_value, next_value])


def test_interpolation_towards_noise_changes_only_hours_before_a_later_measurement(notebook, sensitivity, cohort):
    awaiting = cohort.values["WBC"].isna() & sensitivity.carry_forward_with_flags(cohort).values["WBC to come"].astype(
        bool
    )
    real, noise = (fill(cohort).values["WBC"] for fill in (notebook.interpolate, sensitivity.interpolate_towards_noise))
    np.testing.assert_array_equal(real[~awaiting], noise[~awaiting])
    assert (real != noise)[awaiting].mean() > 0.9


def test_future_measurement_flags_are_in_the_handcrafted_features(notebook, sensitivity):
    stays = make_cohort([4, 2], HR=[NAN, 60, 70, NAN, NAN, 80])
    np.testing.assert_array_equal(
        notebook.compute_handcrafted(sensitivity.carry_forward_with_flags(stays))["HR to come"], [1, 1, 0, 0, 1, 0]
    )


def test_there_are_313_features_and_counts_ignore_filled_values(notebook):
    table = notebook.compute_handcrafted(notebook.interpolate(make_cohort([3], HR=[60, NAN, 80])))
    assert table.shape == (3, 313)
    np.testing.assert_array_equal(table["HR count 6h"], [1, 1, 2])
    np.testing.assert_array_equal(table["HR mean 6h"], [60, 65, 70])


@pytest.mark.parametrize(("keep_after_onset", "case_hours"), [(False, 9), (True, 12)])
def test_hours_are_positive_from_the_horizon_to_onset(notebook, keep_after_onset, case_hours):
    stays = with_labels(make_cohort([12, 3] * 8), ([0] * 2 + [1] * 10 + [0] * 3) * 8)  # onset is at position 8
    config, fit = notebook.Config(horizon=3, fold_count=8), lambda *_: Fit(lambda test: {"risk": test.hour})
    hours, _ = notebook.run_fold(fit, stays, config, 0, 0, keep_after_onset=keep_after_onset)
    assert sorted(hours["patient"].value_counts()) == [3, case_hours]
    assert hours.query("label")["position"].tolist() == [5, 6, 7, 8]


def test_sepsis_2_begins_at_the_first_hour_with_two_criteria(sensitivity):
    heart_rate, temperature = np.full(24, 80.0), np.full(24, NAN)
    heart_rate[[3, 9, 15]], temperature[7] = 120, 39  # the fever is carried forward, but not into the next stay
    np.testing.assert_array_equal(
        sensitivity.label_sepsis_2(make_cohort([12, 12], HR=heart_rate, Temp=temperature)).onset, [9, NAN]
    )


@pytest.mark.parametrize("patients", [np.inf, 20])
def test_sample_has_40_percent_prevalence_and_known_onsets(notebook, cohort, patients):
    sample = cohort.take(notebook.sample_cohort(cohort, patients))
    assert sample.septic.sum() == sample.onset_known.sum() == (8 if patients == 20 else cohort.onset_known.sum())
    assert sample.septic.mean() == pytest.approx(0.4, abs=0.01)


def test_fold_tests_exactly_the_held_out_patients(notebook, cohort):
    training_ids = set()

    def fit(train, validation, config, seed):
        training_ids.update(train.patients["patient_id"], validation.patients["patient_id"])
        return Fit(lambda stays: {"age": stays.values["Age"]})

    hours, _ = notebook.run_fold(fit, cohort, notebook.Config(fold_count=3), fold=1, seed=0)
    assert set(cohort.patients["patient_id"][hours["patient"]]) == set(cohort.patients["patient_id"]) - training_ids
    rows = cohort.starts[hours["patient"]] + hours["position"]
    np.testing.assert_array_equal(hours["age"], cohort.values["Age"][rows])


def test_training_batches_cover_each_hour_with_its_own_label(notebook, monkeypatch):
    stays = with_labels(make_cohort([30, 3, 12]), [0] * 11 + [1] * 10 + [0] * 17 + [1] * 7)
    namespace = notebook.fit_networks.__globals__
    monkeypatch.setitem(namespace, "train_networks", lambda build, table, draw_epoch, *_: draw_epoch)
    draw_epoch = notebook.fit_networks(stays, stays, lambda subset: subset.values, notebook.Config(), seeds=[0])
    (batches,) = draw_epoch(np.random.default_rng(0))
    rows = batches.rows[..., -notebook.RUN_LENGTH :][batches.weights]
    assert batches.labels.shape == (70, 64, 8) and batches.labels.mean() == 0.5
    assert set(rows) == set(range(45))
    np.testing.assert_array_equal(batches.labels[batches.weights], stays.label[rows])


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [{}, {"filters": ()}, {"has_gru": False}])
def test_shared_convolutions_match_per_window_prediction(notebook, cohort, architecture):
    stays = notebook.carry_forward(cohort.take(np.flatnonzero(cohort.lengths >= 17)[:5]))
    shared, single = notebook.build_hybrid(**architecture), notebook.build_hybrid(run_length=1, **architecture)
    table = notebook.fit_network_inputs(stays)(stays)
    single.set_weights(shared.get_weights())
    expected, sampled_rows = single.predict_on_batch(Windows(stays, table, 10)[:])[:, 0], np.arange(3, len(table), 11)
    np.testing.assert_allclose(shared(Windows(stays, table, 17)[16:17])[0], expected[9:17], atol=1e-5)
    np.testing.assert_allclose(notebook.predict_outputs(shared, stays, table), expected, atol=1e-5)
    np.testing.assert_allclose(
        notebook.predict_outputs(shared, stays, table, sampled_rows), expected[sampled_rows], atol=1e-5
    )


def fit_fusion(notebook, training, validation, label):
    """Fit late fusion to each member's `training` and `validation` risks."""
    tables = [pd.DataFrame(dict(enumerate(risks))).assign(label=label) for risks in (training, validation)]
    fusion = notebook.fit_fusion(*tables, list(range(len(training))), seed=0)
    return lambda risks: fusion(pd.DataFrame(dict(enumerate(risks))))


def simulate_risks(rng, label, *effect_sizes):
    """Simulate one member's risks per effect size: the class separation in standard deviations."""
    return [sigmoid(effect_size * (label - 0.5) + rng.normal(size=len(label))) for effect_size in effect_sizes]


def test_late_fusion_weights_the_informative_member(notebook):
    rng = np.random.default_rng(0)
    label = rng.random(3_000) < 0.3
    training, validation, test = (simulate_risks(rng, label, 0, 1.5) for _ in range(3))
    assert (
        compute_auroc(label, fit_fusion(notebook, training, validation, label)(test))
        > compute_auroc(label, test[1]) - 0.01
    )


def test_early_stopping_keeps_late_fusion_from_favoring_an_overfitted_member(notebook):
    rng = np.random.default_rng(0)
    label = rng.random(3_000) < 0.3
    training = simulate_risks(rng, label, 5, 1.5)
    validation, test = (simulate_risks(rng, label, 0.5, 1.5) for _ in range(2))
    stopped = fit_fusion(notebook, training, validation, label)
    stopped_on_training = fit_fusion(notebook, training, training, label)
    assert compute_auroc(label, stopped(test)) > compute_auroc(label, stopped_on_training(test)) + 0.03


def test_patient_score_is_the_maximum_hourly_score(sensitivity):
    result = sensitivity.aggregate_by_patient(
        Predictions(np.array([0, 1, 0, 0], bool), np.array([0.9, 0.2, 0.1, 0.4]), np.array([7, 7, 3, 3]))
    )
    assert [column.tolist() for column in result] == [[False, True], [0.4, 0.9], [3, 7]]


def test_metrics_are_computed_at_80_percent_sensitivity(sensitivity):
    score = np.array([*range(1, 12), 0, 1, 2, 5])
    result = sensitivity.compute_alarm_metrics([Predictions(np.arange(15) < 11, score, np.arange(15))])
    expected = {"sensitivity": 9 / 11, "specificity": 0.75, "accuracy": 0.8, "LR+": 36 / 11, "LR-": 8 / 33}
    assert result == pytest.approx(expected)


def simulate_variances(sensitivity, fusion_sd, fold_count):
    """Return the estimated variances of three fused members of six, and of one member, whose SD is 0.01."""
    rng, groups = np.random.default_rng(0), list(combinations(range(6), 3))
    single = rng.normal(0.8, 0.05, (fold_count, 1)) + rng.normal(0, 0.01, (fold_count, 6))
    fused = single[:, groups].mean(axis=2) + rng.normal(0, fusion_sd, (fold_count, len(groups)))
    variances = sensitivity.estimate_fused_variance(fused), single.var(axis=1, ddof=1)
    return [variance[:, None].repeat(201, axis=1) for variance in variances]


@pytest.mark.parametrize("fusion_sd", [0, 0.01])
def test_variance_between_disjoint_groups_is_unbiased(sensitivity, fusion_sd):
    fused, _ = simulate_variances(sensitivity, fusion_sd, fold_count=2_000)
    assert fused.mean() == pytest.approx(0.01**2 / 3 + fusion_sd**2, rel=0.05)


def test_stability_holds_for_averaging_and_fails_for_a_noisy_fusion(sensitivity):
    averaged, noisy = (sensitivity.compare_stability(*simulate_variances(sensitivity, sd, 5)) for sd in (0, 0.02))
    assert averaged["difference"] == pytest.approx(1 - 3**-0.5) and averaged["difference_low"] > 0
    assert noisy["difference_high"] < 0 and noisy["seeds"] == 5


@pytest.mark.slow
def test_learns_a_synthetic_signal_but_not_from_shuffled_labels(notebook):
    config = notebook.Config(epoch_steps=25, epochs=3, negative_hours=15_000)

    def fit_and_score(train, validation, test, get_labels):
        make_inputs = partial(make_noisy_inputs, width=22)
        labelled = (with_labels(part, get_labels(part)) for part in (train, validation))
        (network,) = notebook.fit_networks(*labelled, make_inputs, config, seeds=[0])
        return network.run(notebook.predict_outputs, test, make_inputs(test))[:, 0]

    check_learns_from_its_labels(fit_and_score)


@pytest.mark.slow
def test_search_trains_on_the_given_seed(notebook, sensitivity, cohort):
    first, repeat, other = (sensitivity.try_learning_rate(cohort, notebook.QUICK, 3e-3, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.score, repeat.score) and not np.array_equal(first.score, other.score)


@pytest.mark.slow
def test_benchmark_fit_exposes_the_inputs_of_its_trees(notebook, cohort):
    train, validation = split_patients(cohort, 4)
    fit = model_cells("18").fit_duan(train, validation, notebook.QUICK, seed=0)
    assert set(fit.predict(validation)) == set(fit.record) == {"duan_dfsp", "duan_lightgbm"}
    assert fit.parts["inputs"](validation).shape[1] == fit.parts["trees"].num_feature() == 313 + 40
