from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sepsislib.cohort import select_hospital
from sepsislib.metrics.alarms import compute_classification_metrics
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.notebooks import model_cells
from sepsislib.protocols import Predictions
from tests.helpers import make_cohort


@pytest.fixture(scope="module")
def sensitivity():
    return model_cells("41")


@pytest.fixture(scope="module")
def paper(sensitivity):
    return sensitivity.PAPER


@pytest.fixture(scope="module")
def config(paper):
    return paper.Config(max_trees=500, early_stopping_rounds=10, feature_fraction=1.0)


@pytest.fixture(scope="module")
def identifiable_patients():
    """Each patient has a label and three constant features that are independent of it."""
    rng, patient = np.random.default_rng(0), np.arange(300).repeat(15)
    table = pd.DataFrame(rng.normal(size=(300, 3))[patient])
    return {"table": table, "label": (rng.random(300) < 0.5)[patient], "patient": patient}


def compute_fit_auroc(fit):
    return compute_auroc(fit.predictions.label, fit.predictions.score)


def test_horizon_sets_the_label_and_defaults_to_that_of_the_data(paper):
    cohort = make_cohort([14, 4], [10, None])
    assert np.array_equal(paper.select_septic(cohort, paper.Config()).label, cohort.label[:14])
    assert paper.select_septic(cohort, paper.Config(horizon=2)).label.tolist() == [False] * 8 + [True] * 6


def test_window_sets_both_feature_windows(paper):
    cohort = make_cohort([10], MAP=[99, *[70] * 9])
    table = paper.build_features(cohort, paper.forward_fill(cohort), paper.Config(window=8))
    assert table.shape[1] == 149 and "ICULOS" not in table
    assert ((table["MAP max 4h"] == 99).sum(), (table["MAP max 8h"] == 99).sum()) == (4, 8)


@pytest.mark.parametrize(("split_by", "subsets_per_patient"), [("patient", 1), ("row", 3)])
def test_test_set_is_a_quarter_of_the_units(paper, split_by, subsets_per_patient):
    patient = np.arange(200).repeat(30)
    subset = paper.split_rows(patient, split_by)
    assert ((subset == "test").mean(), (subset == "validation").mean()) == (0.25, 0.075)
    assert pd.Series(subset).groupby(patient).nunique().max() == subsets_per_patient


def test_seed_changes_the_imputer_and_the_trees_but_not_the_split(paper, identifiable_patients):
    config, table = paper.CONFIGS["quick"], identifiable_patients["table"].add_prefix("column_")
    incomplete = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    first, repeat, other = (paper.impute(incomplete, config, seed) for seed in (0, 0, 1))
    assert first.equals(repeat) and not first.equals(other)
    first, other = (paper.fit_and_score(**identifiable_patients, config=config, seed=seed) for seed in (0, 1))
    assert np.array_equal(first.is_test, other.is_test)
    assert not np.array_equal(first.predictions.score, other.predictions.score)


@pytest.mark.parametrize("library", ["LightGBM", "XGBoost"])
def test_early_stopping_is_independent_of_test_labels(sensitivity, paper, config, identifiable_patients, library):
    options = {"config": config, "seed": 0, "train_trees": sensitivity.LIBRARIES[library]}
    fit = paper.fit_and_score(**identifiable_patients, **options)
    assert 10 < len(fit.curve) < 500
    assert fit.curve.max() - fit.curve.iloc[-11] <= config.min_gain
    tree_count = fit.booster.num_trees() if library == "LightGBM" else fit.booster.num_boosted_rounds()
    assert tree_count == fit.curve.idxmax()
    assert compute_fit_auroc(fit) > 0.95
    flipped = identifiable_patients | {"label": identifiable_patients["label"] ^ fit.is_test}
    assert np.array_equal(paper.fit_and_score(**flipped, **options).predictions.score, fit.predictions.score)


def test_the_two_splits_are_compared_on_the_same_hours(sensitivity, paper, config, identifiable_patients):
    by_row, by_patient = (
        [paper.fit_and_score(**identifiable_patients, config=config, seed=0, split_by=unit)]
        for unit in ("row", "patient")
    )
    (seen,) = sensitivity.select_shared_hours(by_row, by_patient)
    (unseen,) = sensitivity.select_shared_hours(by_patient, by_row)
    shared = identifiable_patients["patient"][by_row[0].is_test & by_patient[0].is_test]
    assert seen.patient.tolist() == unseen.patient.tolist() == shared.tolist()
    assert compute_auroc(seen.label, seen.score) > 0.95
    assert compute_auroc(unseen.label, unseen.score) < 0.7


def test_window_features_leak_on_independent_noise_only_when_split_by_row(sensitivity, paper):
    """Each patient's label is constant, so the position within the stay is uninformative."""
    cohort = make_cohort([30] * 120)
    cohort = replace(cohort, label=cohort.patient % 2 == 0)
    noise, config = sensitivity.draw_independent_noise(cohort), paper.Config(max_trees=20)

    def compute_noise_auroc(groups, split_by):
        return compute_fit_auroc(sensitivity.fit_hours(cohort, noise, config, 0, groups, split_by=split_by))

    assert compute_noise_auroc(["windows"], "row") > 0.9
    assert max(compute_noise_auroc([], "row"), compute_noise_auroc(["windows"], "patient")) < 0.7


def test_mean_processing_gives_a_control_one_row_and_a_case_three(sensitivity):
    cohort = make_cohort([14, 4], [10, None], HR=[*range(14), 70, np.nan, 80, 90])
    means = sensitivity.average_periods(cohort, sensitivity.assign_periods(cohort, 6))
    assert means["patient"].tolist() == [0, 0, 0, 1]
    assert means["label"].tolist() == [False, True, True, False]
    assert means["hours"].tolist() == [4, 6, 4, 4]
    assert means["HR"].tolist() == [1.5, 6.5, 11.5, 80]


@pytest.mark.parametrize(("block_hours", "expected"), [(3, [4, 3, 3, 4]), (2, [4, 2, 2, 2, 4])])
def test_finer_blocks_split_only_the_warning_period(sensitivity, block_hours, expected):
    cohort = make_cohort([14], [10])
    period = sensitivity.assign_periods(cohort, block_hours)
    assert sensitivity.average_periods(cohort, period)["hours"].tolist() == expected


@pytest.mark.slow
def test_mean_processing_reproduces_the_published_counts(sensitivity, physionet):
    hospital = select_hospital(physionet.cohort, "A")
    label = sensitivity.average_periods(hospital, sensitivity.assign_periods(hospital, 6))["label"]
    assert ((~label).sum(), label.sum()) == (20_133, 3_578)


def test_equal_lengths_remove_the_period_length_signal(sensitivity):
    """Heart rate is pure noise, so only a period's length can make a positive mean more extreme."""
    cohort = make_cohort([60] * 900, [56, None, None] * 300, HR=np.random.default_rng(0).normal(size=54_000))
    whole = sensitivity.assign_periods(cohort, 2)
    before, after = (
        sensitivity.average_periods(cohort, period) for period in (whole, sensitivity.equalize_lengths(cohort, whole))
    )
    label = before["label"]
    assert after[["patient", "period"]].to_numpy().tolist() == before[["patient", "period"]].to_numpy().tolist()
    np.testing.assert_allclose(after["HR"][label], before["HR"][label], atol=1e-6)
    assert compute_auroc(label, before["HR"].abs()) > 0.8
    assert compute_auroc(label, after["HR"].abs()) == pytest.approx(0.5, abs=0.04)


def test_alarm_metric_draws_have_one_row_per_seed_with_the_estimate_first(sensitivity):
    rng, patient = np.random.default_rng(0), np.arange(0, 100, 2).repeat(4)
    label = rng.random(200) < 0.4
    fits = [Predictions(label, rng.random(200), patient) for _ in range(3)]
    recall = sensitivity.bootstrap_alarm_metrics(fits, 10)["recall"]
    assert recall.shape == (3, 11) and (recall.std(axis=1) > 0).all()
    assert recall[:, 0].tolist() == [compute_classification_metrics(label, fit.score >= 0.5)["recall"] for fit in fits]


def test_ranks_count_the_top_ten_over_seeds_and_measures(sensitivity):
    descending = pd.Series(range(12, 0, -1), list("lkjihgfedcba"))
    first = pd.DataFrame({"importance": descending, "SHAP": descending})
    ranks = sensitivity.summarize_ranks([first, first, first.assign(SHAP=-descending)])
    assert ranks.loc["l"].tolist() == [1, 1, "5 of 6"]
    assert ranks.loc["a"].tolist() == [12, 12, "1 of 6"]


@pytest.mark.slow
def test_seed_changes_both_benchmark_entries(cohort):
    fit_zhao, train, validation = (
        model_cells("18").fit_zhao,
        cohort.take(np.arange(300)),
        cohort.take(np.arange(300, 400)),
    )
    settings = {"negative_hours": 2_000, "rounds": 5, "imputer": {"iterations": 1, "trees": 2, "rows": 100}}
    first, other = (fit_zhao(train, validation, **settings, seed=seed).predict(validation) for seed in (0, 1))
    assert list(first) == ["zhao_lightgbm", "zhao_xgboost"]
    assert not any(np.array_equal(first[name], other[name]) for name in first)
