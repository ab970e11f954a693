from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from sepsislib import papers
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.networks import keras, predict_in_batches, train_on_examples
from sepsislib.models.windows import Windows
from sepsislib.notebooks import model_cells
from sepsislib.protocols import Predictions, as_noise
from sepsislib.variables import ROUTINE_VITALS
from tests.helpers import make_cohort
from tests.notebooks.checks import check_learns_from_its_labels, make_noisy_inputs


@pytest.fixture(scope="module")
def sensitivity():
    return model_cells("43")


@pytest.fixture(scope="module")
def paper(sensitivity):
    return sensitivity.PAPER


@pytest.fixture(scope="module")
def config(paper):
    return paper.Config(folds=3)


@pytest.fixture(scope="module")
def matched(sensitivity, paper, config, cohort):
    return sensitivity.match_controls(cohort, *paper.shuffle_eligible(cohort, config), None, 12)


def match_by_outcome(sensitivity, cohort, case_count=None, window_hours=12):
    """Return the matched windows, with `patient` as an index into `cohort`."""
    groups = np.flatnonzero(cohort.septic), np.flatnonzero(~cohort.septic)
    sample, windows = sensitivity.match_controls(cohort, *groups, case_count, window_hours)
    ids = cohort.patients["patient_id"].tolist()
    return windows.assign(patient=[ids.index(patient_id) for patient_id in sample.patients["patient_id"]])


def test_patient_is_excluded_at_the_first_failed_criterion(paper, config):
    lengths, onsets = [20, 20, 20, 20, 11, 20, 20, 12], [None, None, 6, 11, None, 21, 12, None]
    vitals = np.repeat([1, np.nan, 1, 1, 1, 1, 1, 1], lengths)
    ages = np.repeat([13, 50, 50, 50, 50, 50, 14, np.nan], lengths)
    cohort = make_cohort(lengths, onsets, Age=ages, **dict.fromkeys(ROUTINE_VITALS, vitals))
    assert paper.check_eligibility(cohort, config).sum(axis=1).tolist() == [1, 2, 3, 4, 4, 4, 5, 5]


def test_undersampling_gives_the_configured_counts(paper, config, cohort):
    sample = paper.undersample(cohort, replace(config, case_count=10, control_count=35))
    assert (sample.septic.sum(), (~sample.septic).sum()) == (10, 35)
    assert paper.check_eligibility(sample, config).all(axis=None)


def test_window_position_affects_only_controls(sensitivity, paper, config):
    cohort = make_cohort([24, 30, 12], [20, None, None])
    windows = paper.select_windows(cohort, config)
    ends = {
        position: sensitivity.move_controls(cohort, windows, position, 12)["end"].tolist()
        for position in ("start", "end", "random")
    }
    assert ends["end"] == windows["end"].tolist() == [19, 29, 11]
    assert ends["start"] == [19, 11, 11]
    assert ends["random"][::2] == [19, 11] and 11 <= ends["random"][1] <= 29


def test_a_case_not_yet_admitted_at_the_horizon_has_no_window(paper, config):
    windows = paper.select_windows(make_cohort([24, 34, 30], [20, 30, None]), replace(config, horizon=24))
    assert windows[["patient", "end"]].to_numpy().tolist() == [[1, 6], [2, 29]]


def test_matched_set_has_one_case_and_three_unique_controls_at_one_hour(sensitivity, matched):
    sample, windows = matched
    sets = windows.assign(hour=sensitivity.get_icu_hours(sample, windows)).groupby("unit")
    assert len(sets) > 20 and sample.patients["patient_id"].is_unique
    assert (sets.size() == 4).all() and (sets["label"].sum() == 1).all() and (sets["hour"].nunique() == 1).all()
    assert np.array_equal(windows["label"], sample.septic)
    assert windows["end"].between(11, sample.lengths - 1).all()
    assert np.array_equal(windows["end"][sample.septic], sample.onset[sample.septic] - 1)


def test_matching_uses_the_icu_hour_and_not_the_row_index(sensitivity):
    cohort = make_cohort([24, 30, 30, 30, 30], [20, None, None, None, None])
    cohort.values["ICULOS"] += np.repeat([0, 15, 5, 0, 0], cohort.lengths).astype(np.float32)
    windows = match_by_outcome(sensitivity, cohort)
    # The first control's record begins too late to hold a whole window at hour 20.
    assert windows[["patient", "end"]].to_numpy().tolist() == [[0, 19], [2, 14], [3, 19], [4, 19]]


def test_unmatched_case_is_skipped_without_consuming_controls(sensitivity):
    cohort = make_cohort([54, 24, 24, 60, 60, 30, 30, 30, 30], [50, 20, 20, *[None] * 6])
    assert match_by_outcome(sensitivity, cohort, case_count=1)["patient"].tolist() == [1, 3, 4, 5]
    assert match_by_outcome(sensitivity, cohort)["unit"].unique().tolist() == [1, 2]
    assert match_by_outcome(sensitivity, cohort, window_hours=35).empty


def test_design_without_windows_has_no_predictions(sensitivity, config):
    sample, windows = sensitivity.match_controls(make_cohort([24, 12], [20, None]), np.array([0]), np.array([1]), 1, 12)
    assert len(sensitivity.score_fold(sample, windows, config, 0, 0)[0].label) == 0


def test_icu_hour_scores_chance_only_after_matching(sensitivity, paper, config, cohort, matched):
    def compute_hour_auroc(sample, windows, fold):
        fit, _ = sensitivity.score_fold(sample, windows, config, fold, 0, sensitivity.ICU_HOUR)
        return compute_auroc(fit.label, fit.score)

    assert [compute_hour_auroc(*matched, fold) for fold in range(3)] == [0.5] * 3
    sample = paper.undersample(cohort, config)
    at_start = sensitivity.move_controls(sample, paper.select_windows(sample, config), "start", 12)
    assert compute_hour_auroc(sample, at_start, 0) > 0.8


def test_noise_changes_the_measured_inputs_and_keeps_the_icu_hour(paper, config, matched):
    sample, windows = matched
    is_test = paper.assign_folds(windows, 3) == 0
    real, noise = (paper.split_inputs(stays, windows, is_test, config)[1][:] for stays in (sample, as_noise(sample)))
    hour, heart_rate = paper.COLUMNS.index("ICULOS"), paper.COLUMNS.index("HR")
    assert np.array_equal(real[..., hour], noise[..., hour])
    assert abs(np.corrcoef(real[:, -1, heart_rate], noise[:, -1, heart_rate])[0, 1]) < 0.4


def test_folds_are_grouped_by_unit_and_stratified(sensitivity, paper, cohort):
    by_patient, by_row = (
        sensitivity.select_every_hour(cohort.take(np.arange(300)), unit) for unit in ("patient", "row")
    )
    patients = by_patient.assign(fold=paper.assign_folds(by_patient, 5)).groupby("patient")
    assert (patients["fold"].nunique() == 1).all()
    cases_in_fold = patients["label"].any().groupby(patients["fold"].first()).sum()
    assert len(cases_in_fold) == 5 and np.ptp(cases_in_fold) <= 1
    assert by_row.assign(fold=paper.assign_folds(by_row, 5)).groupby("patient")["fold"].nunique().min() > 1


def test_training_inputs_are_independent_of_test_patients_and_future_hours(sensitivity, paper, config):
    def get_training_inputs(heart_rate):
        cohort = make_cohort([24] * 6, [20, 20, None, None, None, None], HR=heart_rate)
        windows = sensitivity.move_controls(cohort, paper.select_windows(cohort, config), "start", 12)
        return paper.split_inputs(cohort, windows, (windows["patient"] == 5).to_numpy(), config)[0][:]

    heart_rate, row = np.random.default_rng(0).normal(80, 9, 144), np.arange(144)
    unchanged = get_training_inputs(heart_rate)
    assert np.array_equal(get_training_inputs(heart_rate + 50 * ((row >= 120) | (row % 24 >= 20))), unchanged)
    assert not np.array_equal(get_training_inputs(heart_rate + 50 * (row == 19)), unchanged)


def test_leakage_is_measured_on_hours_that_both_fits_held_out(sensitivity):
    hours = np.arange(12)
    is_test = hours % 2 == 0, hours >= 7
    first, second = (Predictions(hours[mask] > 8, hours[mask], hours[mask] // 3) for mask in is_test)
    shared = sensitivity.select_shared_hours(first, is_test[0], second, is_test[1])
    assert [fit.score.tolist() for fit in shared] == [[8, 10], [8, 10]]


def test_weighted_metrics_match_scikit_learn(sensitivity):
    rng = np.random.default_rng(0)
    label = rng.random(500) < 0.2
    for risk in (rng.random(500) * 0.6 + 0.3 * label, np.zeros(500)):
        counts = sensitivity.count_outcomes([Predictions(label, risk, np.arange(500))])
        actual = sensitivity.compute_weighted_metrics(**counts)
        expected = precision_recall_fscore_support(label, risk >= 0.5, average="weighted", zero_division=0)
        assert [actual["precision"], actual["recall"], actual["f1"]] == pytest.approx(expected[:3])


def test_published_f1_is_inconsistent_with_published_prevalence(sensitivity):
    published = papers.read_published_results("sakri")["CNNBDLSTM, 1 h"]
    lowest = sensitivity.enumerate_metrics(537 / 2377, published["accuracy"])["f1"].min()
    assert lowest == pytest.approx(0.9914, abs=1e-4) and published["f1"] < lowest - 0.002


@pytest.mark.parametrize(("matrix", "prevalence"), [((20, 80, 0, 9900), 0.01), ((2210, 50, 35, 7705), 0.226)])
def test_prevalence_is_recovered_from_rounded_metrics(sensitivity, matrix, prevalence):
    metrics = sensitivity.compute_weighted_metrics(*matrix)
    rounded = (round(metrics[name], 4) for name in ("accuracy", "precision", "f1"))
    candidates = sensitivity.find_consistent_matrices(*rounded)["prevalence"]
    assert candidates.min() <= prevalence <= candidates.max()
    assert (candidates.max() < 0.02) == (prevalence < 0.02)


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
def test_network_accepts_the_notebook_columns_and_round_trips_through_save(paper, tmp_path):
    model, windows = paper.build_cnn_bdlstm(4, 8), np.random.default_rng(0).normal(3, 1, (5, 4, len(paper.COLUMNS)))
    model.save(tmp_path / "model.keras")
    assert np.array_equal(keras.saving.load_model(tmp_path / "model.keras")(windows), model(windows))


@pytest.mark.slow
def test_each_selection_rule_scores_its_best_validation_epoch(sensitivity, paper, config, matched):
    (sample, windows), config = matched, replace(config, window=2, max_epochs=4, batch_size=64)
    results = sensitivity.score_by_selection_rule(sample, windows, config, 0, 7, "CNN")
    is_test = paper.assign_folds(windows, 3) == 0
    train_inputs, test_inputs = paper.split_inputs(sample, windows, is_test, config)
    checkpoints = sensitivity.train_checkpoints(train_inputs, windows[~is_test], config, 7, "CNN")
    curve = checkpoints[0].curve.set_index("epoch")
    risks = [network.run(predict_in_batches, test_inputs, paper.SCORING_BATCH_SIZE) for network in checkpoints]
    assert len({risk.tobytes() for risk in risks}) == 4
    for rule, best in (("loss", curve["validation_loss"].idxmin()), ("auroc", curve["validation_auroc"].idxmax())):
        selected_epoch, fit = results[rule]
        assert selected_epoch == best and np.array_equal(fit.score, risks[best - 1])


@pytest.mark.slow
def test_seed_changes_the_fit_but_not_the_test_fold(paper, config, matched):
    config = replace(config, window=2, max_epochs=1, batch_size=64)  # reuses the previous test's trace
    first, repeat, other = (paper.fit_and_score(*matched, config, 0, seed, has_lstm=False)[0] for seed in (1, 1, 2))
    assert np.array_equal(first.patient, other.patient)
    assert np.array_equal(first.score, repeat.score) and not np.array_equal(first.score, other.score)


@pytest.mark.slow
def test_learns_a_synthetic_signal_but_not_from_shuffled_labels(paper):
    def fit_and_score(train, validation, test, get_labels):
        make_inputs = partial(make_noisy_inputs, width=len(paper.COLUMNS))
        examples = [(Windows(part, make_inputs(part), 4), get_labels(part)) for part in (train, validation)]
        network = train_on_examples(partial(paper.build_cnn_bdlstm, 4, 32), *examples, 3, 64, seed=0)
        return network.predict(Windows(test, make_inputs(test), 4))

    check_learns_from_its_labels(fit_and_score)


@pytest.mark.slow
def test_benchmark_network_trains_on_the_given_seed(sensitivity, config, cohort):
    settings = cohort, replace(config, window=4), sensitivity.CONFIGS["quick"]
    first, repeat, other = (sensitivity.compute_validation_auroc(*settings, seed) for seed in (1, 1, 2))
    assert first == repeat != other
