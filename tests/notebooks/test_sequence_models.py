"""Notebook 17: the three sequence networks, their inputs, and the blend."""

from functools import cache, partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest

from sepsislib.benchmark.cross_validation import Fit, run_split, score_stays
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.sequences import batch_by_length
from sepsislib.notebooks import model_cells
from sepsislib.splits import benchmark_splits, split_patients
from tests.helpers import make_cohort

pytestmark = pytest.mark.slow  # the notebook's cells import Keras
parametrize_networks = pytest.mark.parametrize("name", ["gru", "causal_convolution", "causal_transformer"])


@pytest.fixture(scope="module")
def notebook():
    return model_cells("17")


@pytest.fixture(scope="module")
def build_untrained(notebook):
    return cache(lambda name: getattr(notebook, f"build_{name}")(width=5, units=8))


class EagerModel:
    """Calls a model eagerly, to avoid the cost of tracing."""

    def __init__(self, model):
        self.predict_on_batch = lambda x: np.asarray(model(x))


def make_synthetic_cohort(patient_count=400):
    """Every fourth patient is septic, and their heart rate is high in positive hours. All stays have 16 hours."""
    onsets = [12 + index % 7 if index % 4 == 0 else None for index in range(patient_count)]
    label, rng = make_cohort([16] * patient_count, onsets).label, np.random.default_rng(0)
    return make_cohort([16] * patient_count, onsets, HR=rng.normal(80, 5, len(label)) + 25 * label)


@parametrize_networks
def test_network_is_causal(build_untrained, name):
    x = np.random.default_rng(0).normal(size=(1, 12, 5)).astype(np.float32)
    changed = x.copy()
    changed[:, 6] += 3
    output_change = np.abs(np.asarray(build_untrained(name)(changed) - build_untrained(name)(x))).max(axis=(0, 2, 3))
    assert not output_change[:6].any()
    assert output_change[6:9].all()


def test_convolution_receptive_field_is_27_hours(notebook):
    x = np.random.default_rng(0).normal(size=(1, 30, 5)).astype(np.float32)
    changed, model = x.copy(), notebook.build_causal_convolution(width=5)
    changed[:, 0] += 30
    output_change = np.abs(np.asarray(model(changed) - model(x))).max(axis=(0, 2, 3))
    assert np.flatnonzero(output_change > 1e-7).max() == 26


@parametrize_networks
def test_risk_is_independent_of_padding_and_other_patients(notebook, build_untrained, name):
    stays, model = make_cohort([3, 8, 11]), build_untrained(name)
    x = np.random.default_rng(0).normal(size=(22, 5)).astype(np.float32)
    unbatched = [np.asarray(model(stay[None]))[0, :, 0, 0] for stay in np.split(x, stays.starts[1:-1])]
    batched = notebook.predict_hourly_risk(EagerModel(model), stays, pd.DataFrame(x), lengths=(8, 16))
    np.testing.assert_allclose(batched, np.concatenate(unbatched), rtol=1e-4)


@parametrize_networks
def test_network_learns_a_synthetic_signal(notebook, name):
    development, test = split_patients(make_synthetic_cohort(), 4)
    settings = {
        "config": notebook.Config(8, epochs=2, min_batch_count=60, lengths=(16,)),
        "learning_rate": 0.02,
        "seed": 0,
    }
    fit = notebook.fit_sequence_model(*split_patients(development, 4), getattr(notebook, f"build_{name}"), **settings)
    late = test.position >= 12  # where the ICU hour is uninformative
    assert compute_auroc(test.label[late], fit.predict(test)[late]) > 0.95

    # An external stay may be very long, and measure different variables from the training data.
    external_stay = make_cohort([3_000], Lactate=np.full(3_000, 4.0))
    risk = fit.predict(external_stay)
    assert np.isfinite(risk).all()
    assert np.array_equal(risk, fit.predict(make_cohort([3_000])))


def test_batches_contain_each_hour_once_and_segment_long_stays(notebook):
    stays, patient_indices = make_cohort([1, 8, 9, 40, 16, 5]), np.array([3, 0, 2, 4, 1])
    batches = list(batch_by_length(notebook.split_into_segments(stays, patient_indices, 16), (8, 16), 32))
    assert {rows.shape for rows, _ in batches} == {(4, 8), (2, 16)}
    segments = [row[real] for rows, is_real in batches for row, real in zip(rows, is_real, strict=True) if real.any()]
    assert sorted(np.concatenate(segments)) == sorted(stays.rows(patient_indices))
    assert sorted(len(segment) for segment in segments if stays.patient[segment[0]] == 3) == [8, 16, 16]
    assert all(len(set(stays.patient[segment])) == 1 for segment in segments)


def test_truncating_a_stay_does_not_change_its_inputs(notebook):
    cohort = make_synthetic_cohort(8)
    cohort.values.loc[::3, "HR"] = np.nan
    inputs, patient_indices, lengths = notebook.fit_inputs(cohort), np.array([4, 1]), np.array([5, 9])
    assert np.array_equal(
        inputs(cohort.take(patient_indices, lengths)), inputs(cohort).iloc[cohort.rows(patient_indices, lengths)]
    )
    assert inputs(cohort).shape[1] == notebook.build_gru.__defaults__[0]


def test_rank_scaling_clips_outliers_and_preserves_nan(notebook):
    scale = notebook.fit_rank_scale(pd.Series(np.arange(1_001.0)))
    np.testing.assert_allclose(scale(np.array([500, 975, 1e9, np.nan])), [0, 1.96, 2.576, np.nan], atol=1e-3)


def test_first_target_is_the_label_and_forecasts_stay_within_a_patient(notebook):
    cohort = make_synthetic_cohort(8)
    targets = notebook.build_targets(cohort, notebook.fit_inputs(cohort)(cohort))
    assert np.array_equal(targets[:, 0], cohort.label)
    has_forecast_weight = notebook.compute_target_weights(cohort, targets)[:, len(notebook.HORIZONS) :].any(axis=1)
    assert np.array_equal(has_forecast_weight, cohort.position < 10)


def test_sample_weights_correct_for_control_subsampling(notebook):
    cohort = make_synthetic_cohort()
    epoch = notebook.build_epoch_sampler(cohort, notebook.fit_inputs(cohort)(cohort), (24,), min_batch_count=60)
    _, y, weight = (np.hstack(arrays)[0] for arrays in zip(*epoch(np.random.default_rng(0)), strict=True))
    assert np.average(y[..., 0, 0], weights=weight[..., 0]) == pytest.approx(cohort.label.mean(), rel=0.05)


def test_learning_rate_falls_linearly_in_the_last_four_epochs(notebook):
    rate_after_epoch = np.cumprod(notebook.compute_decay_factors(7))
    assert rate_after_epoch == pytest.approx([1, 1, 0.8, 0.6, 0.4, 0.2, 0])


def test_search_trial_reports_its_validation_auroc(notebook):
    settings = {
        "config": notebook.Config(8, epochs=1, min_batch_count=60, lengths=(16,)),
        "learning_rate": 0.02,
        "seed": 0,
    }
    trial = notebook.run_trial(make_synthetic_cohort(), architecture=notebook.build_gru, **settings)
    assert trial["validation AUROC"] > 0.9
    assert (trial["epochs"], trial["stopped"]) == (1, "limit")


def test_the_blend_averages_log_odds(notebook):
    odds = (1 / 9) ** 0.7 * 1**0.3
    assert notebook.blend_risks(0.1, 0.5) == pytest.approx(odds / (1 + odds))
    assert notebook.blend_thresholds(0.1, 0.5) == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize("trees, network, blend", [(0.03, np.inf, 0.03), (np.inf, 0.02, 0.02), (np.inf,) * 3])
def test_infinite_member_threshold_does_not_disable_blend_alarms(notebook, trees, network, blend):
    assert notebook.blend_thresholds(trees, network) == blend


def test_unpickled_blend_reproduces_the_scored_risks(notebook):
    def fit_column(train, validation, column):
        return Fit(lambda stays: stays.values[column].to_numpy())

    cohort = make_synthetic_cohort()
    train, test = benchmark_splits(cohort)["fold_1"]
    run_member = partial(run_split, fit_column, cohort, train, test)
    trees, network = run_member(["trees"], {"column": "HR"}), run_member(["network"], {"column": "ICULOS"})
    blend = cloudpickle.loads(cloudpickle.dumps(notebook.blend_split(trees, network)))
    scores = score_stays(blend.fit, cohort.take(test), ["blend"])["blend"]
    np.testing.assert_allclose(blend.calibration["blend"](scores), blend.risk["blend"], atol=1e-7)
    np.testing.assert_allclose(blend.risk["blend"], notebook.blend_risks(trees.risk["trees"], network.risk["network"]))
    assert blend.threshold["blend"] == notebook.blend_thresholds(trees.threshold["trees"], network.threshold["network"])
