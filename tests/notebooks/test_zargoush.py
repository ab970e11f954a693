from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from sepsislib.benchmark.verdicts import judge_finding, read_fidelity, read_papers
from sepsislib.core.fingerprint import Fingerprint
from sepsislib.metrics.alarms import compute_classification_metrics
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.windows import Windows
from sepsislib.notebooks import model_cells
from sepsislib.protocols import Predictions
from sepsislib.variables import COLUMNS
from tests.helpers import make_cohort
from tests.notebooks.checks import check_imputer, check_learns_from_its_labels, make_noisy_inputs


@pytest.fixture(scope="module")
def notebook():
    return model_cells("12")


@pytest.fixture(scope="module")
def sensitivity():
    return model_cells("42")


@pytest.fixture(scope="module")
def cohort():
    """200 stays of 20 hours at two hospitals. One in four has its onset at position 16; HR is the stay index."""
    cohort = make_cohort([20] * 200, [16, None, None, None] * 50, HR=np.arange(200).repeat(20))
    cohort.patients["hospital"] = ["A"] * 100 + ["B"] * 100
    return cohort


def get_patients(cohort, rows):
    return set(cohort.patient[rows])


def test_an_hour_is_positive_from_the_horizon_before_onset(notebook):
    cohort = make_cohort([20, 20], [16, None])
    assert np.flatnonzero(notebook.label_hours(cohort, 0)).tolist() == [16, 17, 18, 19]
    assert np.flatnonzero(notebook.label_hours(cohort, 3)).tolist() == list(range(13, 20))
    assert np.array_equal(notebook.label_hours(cohort, 6), cohort.label)


def test_normal_scores_follow_rank_and_preserve_nan(notebook):
    scale = notebook.fit_normal_scores(pd.Series([1, 2, 1_000, np.nan]))
    np.testing.assert_allclose(
        scale(np.array([1, 2, 1_000, 1e6, np.nan])), [-0.967, 0, 0.967, 0.967, np.nan], atol=1e-3
    )


def test_imputation_beats_the_mean_on_held_out_cells(notebook):
    def impute(train, test):
        return notebook.fit_preprocessing(train)(test)["Hct"] * train.values["Hct"].std() + train.values["Hct"].mean()

    check_imputer(impute)


@pytest.mark.parametrize("options", [{}, {"forward_fill": False}, {"rounds": 0}, {"inputs": COLUMNS}])
def test_preprocessing_imputes_every_value_without_future_hours(notebook, options):
    rng = np.random.default_rng(0)
    sparse = {name: np.where(rng.random(600) < 0.7, np.nan, rng.normal(size=600)) for name in ("HR", "WBC")}
    cohort, patients, lengths = make_cohort([12] * 50, **sparse), np.arange(50), np.full(50, 4)
    preprocess = notebook.fit_preprocessing(cohort, **options)
    expected = preprocess(cohort).to_numpy()
    assert np.isfinite(expected).all()
    actual = preprocess(cohort.take(patients, lengths))
    np.testing.assert_allclose(actual, expected[cohort.rows(patients, lengths)], atol=1e-6)


def test_preprocessing_is_fitted_on_training_patients_only(notebook, cohort):
    train_rows = notebook.split_by_patient(cohort).train
    is_train = np.isin(np.arange(4_000), train_rows)
    changed = replace(cohort, values=cohort.values.assign(HR=cohort.values["HR"].where(is_train, 500)))
    expected, actual = (notebook.preprocess_cohort(source).values.iloc[train_rows] for source in (cohort, changed))
    pd.testing.assert_frame_equal(actual, expected)


def test_only_the_split_by_row_shares_patients(notebook, sensitivity, cohort):
    by_patient, by_row = notebook.split_by_patient(cohort), sensitivity.split_by_row(4_000)
    for split in (by_patient, by_row):
        assert [len(rows) for rows in split] == [3_200, 400, 400]
        assert len(np.unique(np.concatenate(split))) == 4_000
    assert sum(len(get_patients(cohort, rows)) for rows in by_patient) == 200
    assert get_patients(cohort, by_row.test) <= get_patients(cohort, by_row.train)


class IcuHourNetwork:
    """A stub whose risk depends on the last input, the ICU hour, alone."""

    def predict(self, windows):
        return (windows[:][:, -1, -1] > 0).astype(float)


def test_smote_balances_training_and_validation_but_not_the_test_set(notebook, cohort, monkeypatch):
    prevalences = []

    def record_prevalences(train, validation, *_):
        prevalences.extend([train[1].mean(), validation[1].mean()])
        return IcuHourNetwork()

    monkeypatch.setitem(notebook.run_cell.__globals__, "train_bilstm", record_prevalences)
    split = notebook.split_by_patient(cohort)
    result = notebook.run_cell(notebook.preprocess_cohort(cohort), split, notebook.Config(), seed=0)
    assert prevalences == [0.5, 0.5]
    np.testing.assert_array_equal(result.predictions.label, cohort.label[split.test])


def test_learning_rate_search_scores_only_validation_patients(sensitivity, cohort, monkeypatch):
    paper = sensitivity.PAPER
    monkeypatch.setitem(paper.run_cell.__globals__, "train_bilstm", lambda *_: IcuHourNetwork())
    split = paper.split_by_patient(cohort)
    predictions = sensitivity.score_validation(paper.preprocess_cohort(cohort), split, paper.Config(), 0, 0.001)
    assert set(predictions.patient) == get_patients(cohort, split.validation)


def test_every_profile_stops_on_the_loss_as_the_fidelity_table_states(notebook):
    assert {config.monitor for config in notebook.CONFIGS.values()} == {"loss"}
    assert read_fidelity("zargoush").loc["stopping rule", "status"] == "as described"


@pytest.mark.parametrize(("control_hour", "positions"), [("last", {19}), ("random", set(range(20)))])
def test_aligned_windows_end_at_the_horizon_and_skip_unknown_onsets(sensitivity, control_hour, positions):
    cohort = make_cohort([20] * 302, [16, 6] + [None] * 300)
    rows = sensitivity.align_on_onset(cohort, [np.arange(20 * 302)] * 3, 3, control_hour).test
    assert cohort.patient[rows].tolist() == [0, *range(2, 302)]
    assert cohort.position[rows[0]] == 13
    assert set(cohort.position[rows[1:]]) == positions


def test_smote_before_splitting_balances_the_test_set_and_keeps_its_real_rows(sensitivity, cohort, monkeypatch):
    paper, split = sensitivity.PAPER, sensitivity.split_by_row(4_000)
    monkeypatch.setattr(paper, "train_bilstm", lambda *_: IcuHourNetwork())
    result = sensitivity.run_smote_first(paper.preprocess_cohort(cohort), split, paper.Config(), 0, None)
    assert result.predictions.label.mean() == pytest.approx(0.5, abs=0.03)
    assert cohort.septic[result.predictions.patient[result.predictions.label]].all()
    np.testing.assert_array_equal(result.real_predictions.label, cohort.label[split.test])
    for rows, real_rows in zip(sensitivity.add_synthetic_rows(split, 7_000), split, strict=True):
        assert sorted(rows[rows < 4_000]) == real_rows.tolist()


def test_hospital_mixture_has_the_given_fraction_and_a_local_test_set(notebook, sensitivity, cohort):
    hospital, split = cohort.patients["hospital"].to_numpy(), notebook.split_by_patient(cohort)
    size = min(pd.Series(hospital[np.unique(cohort.patient[split.train])]).value_counts())
    for fraction in (0, 0.1, 0.5):
        mixed = sensitivity.mix_hospitals(cohort, split, "B", fraction)
        train, _, test = (hospital[list(get_patients(cohort, rows))] for rows in mixed)
        assert (len(train), (train == "B").sum()) == (size, round(fraction * size))
        assert set(test) == {"B"}
        assert all(set(rows) <= set(whole) for rows, whole in zip(mixed, split, strict=True))


def test_leakage_is_paired_on_rows_in_both_test_sets(sensitivity):
    rows = np.array([2, 5, 7])
    shared = sensitivity.select_rows(Predictions(rows > 4, rows / 10, rows), rows, np.array([1, 5, 7]))
    assert shared.score.tolist() == [0.5, 0.7]


def test_resampled_metrics_match_the_reference_implementations(sensitivity):
    rng = np.random.default_rng(0)
    label, risk = rng.random(300) < 0.2, rng.random(300)
    draws = sensitivity.bootstrap_predictions(Predictions(label, risk, 7 * (np.arange(300) // 10)), 20)
    expected = compute_classification_metrics(label, risk >= 0.5) | {"auroc": compute_auroc(label, risk)}
    assert draws.iloc[0].to_dict() == pytest.approx({name: expected[name] for name in draws})
    assert (draws.std() > 0).all()


def judge_simulated_grid(sensitivity, get_value, training_sd):
    """Judge the findings on simulated cells that share their resamples, so that only `training_sd` separates them."""
    rng, config = np.random.default_rng(1), sensitivity.Config()
    resampling_error = np.append(0, rng.normal(0, 0.02, 400))
    cell_draws = {
        (horizon, window): pd.DataFrame(
            {
                metric: get_value(metric, horizon, window) + rng.normal(0, training_sd) + resampling_error
                for metric in sensitivity.METRICS
            }
        )
        for horizon in config.horizons + config.extra_horizons
        for window in config.windows
    }
    findings = sensitivity.compute_grid_findings(cell_draws, config).values()
    return [judge_finding(read_papers()["zargoush"], finding, is_challenge=True) for finding in findings]


@pytest.mark.parametrize(("sign", "expected"), [(1, "supported"), (-1, "does not hold in our implementation")])
def test_findings_follow_a_synthetic_pattern(sensitivity, sign, expected):
    def get_claimed_value(metric, horizon, window):
        gain = (9 - horizon) / 10 if metric in ("auroc", "recall") else 1
        return 0.7 + sign * (-0.004 * horizon + 0.005 * window * gain)

    assert judge_simulated_grid(sensitivity, get_claimed_value, training_sd=0.002) == [expected] * 10


def test_training_variance_is_not_reported_as_a_finding(sensitivity):
    verdicts = judge_simulated_grid(sensitivity, lambda *_: 0.7, training_sd=0.03)
    assert verdicts.count("inconclusive") >= 9  # one 95% interval in ten may exclude zero by chance


def test_sensitivity_is_computed_at_a_given_specificity(sensitivity):
    score = np.append(np.arange(100), [50, 89, 91, 200])
    assert sensitivity.compute_sensitivity(Predictions(np.arange(104) >= 100, score, np.arange(104)), 0.9) == 0.5


def test_permutation_importance_is_nonzero_only_for_the_used_variable(notebook, sensitivity, cohort):
    arguments = notebook.preprocess_cohort(cohort), np.arange(4_000), notebook.Config(window=2), (200, 400)
    importance = sensitivity.compute_permutation_importance(IcuHourNetwork(), *arguments)
    assert importance.loc["ICULOS", "auroc"] > 0.2
    assert (importance.drop("ICULOS") == 0).all(axis=None)


@pytest.mark.parametrize(("number", "name"), [("12", "run_cell"), ("42", "run_smote_first"), ("18", "fit_zargoush")])
def test_training_functions_have_a_stable_cache_key(number, name):
    function = getattr(model_cells(number), name)
    first, second = Fingerprint(function), Fingerprint(function)
    assert first.digest == second.digest
    assert "sepsislib.models.networks" in first.module_digests


@pytest.mark.slow
def test_learns_a_synthetic_signal_but_not_from_shuffled_labels(notebook):
    def fit_and_score(train, validation, test, get_labels):
        make_inputs = partial(make_noisy_inputs, width=25)
        examples = [(Windows(part, make_inputs(part), 2), get_labels(part)) for part in (train, validation)]
        network = notebook.train_bilstm(*examples, notebook.Config(epoch_steps=15, max_epochs=4), seed=0)
        return network.predict(Windows(test, make_inputs(test), 2))

    check_learns_from_its_labels(fit_and_score)
