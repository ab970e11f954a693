from dataclasses import replace

import numpy as np
import pytest

from sepsislib import features
from sepsislib.benchmark.cross_validation import pool_predictions, run_split
from sepsislib.core.errors import InputError, LeakError
from sepsislib.execution.jobs import Jobs
from sepsislib.models.recipes import RECIPES, TrainingConfig, fit_recipe
from sepsislib.splits import benchmark_splits, sample_hours
from sepsislib.study import run_benchmark


def score_heart_rate(stays):
    return features.last_value(stays, stays.values[["HR"]])["HR"].fillna(80).to_numpy()


def run_predictor(cohort, predict):
    return run_benchmark(lambda train, validation: predict, cohort, ["model"], Jobs())


LEAKY_PREDICTORS = {
    "truncated. Use neither later rows": lambda stays: stays.values["Lactate"].groupby(stays.patient).bfill().fillna(1),
    "the stay length": lambda stays: stays.position - np.repeat(stays.lengths, stays.lengths),
    "other test patients change": lambda stays: (
        (score_heart_rate(stays) - score_heart_rate(stays).mean()) / score_heart_rate(stays).std()
    ),
}


@pytest.mark.parametrize("message", LEAKY_PREDICTORS)
def test_leaky_predictors_are_rejected(cohort, message):
    with pytest.raises(LeakError, match=message):
        run_predictor(cohort, LEAKY_PREDICTORS[message])


@pytest.mark.parametrize("attribute", ["label", "onset", "septic", "patients"])
def test_predictor_cannot_read_labels_onsets_or_ids(cohort, attribute):
    with pytest.raises(LeakError, match=f"may not read `{attribute}`"):
        run_predictor(cohort, lambda stays: getattr(stays, attribute))


def test_closure_over_the_labeled_cohort_is_rejected(cohort):
    with pytest.raises(LeakError, match="labelled cohort"):
        run_predictor(cohort, lambda stays: cohort.label[: len(stays.values)])


def test_nan_score_is_rejected(cohort):
    with pytest.raises(InputError, match="one finite score"):
        run_predictor(cohort, lambda stays: stays.values["Lactate"])


def test_every_hour_is_scored_exactly_once(cohort):
    results = run_predictor(cohort, score_heart_rate)
    assert pool_predictions(cohort, results, "model")["cv"].index.tolist() == list(range(len(cohort.label)))
    rows = cohort.rows(benchmark_splits(cohort)["fold_2"][1])
    np.testing.assert_allclose(
        results["fold_2"].risk["model"], results["fold_2"].calibration["model"](score_heart_rate(cohort)[rows])
    )


def test_splits_are_disjoint_and_stratified(cohort):
    splits = benchmark_splits(cohort)
    assert list(splits) == ["fold_1", "fold_2", "fold_3", "fold_4", "fold_5", "A_to_B", "B_to_A"]
    assert np.ptp([cohort.septic[test].sum() for _, test in list(splits.values())[:5]]) <= 1
    for train, test in splits.values():
        training_ids = []

        def fit(training, validation, training_ids=training_ids):
            training_ids += [*training.patients["patient_id"], *validation.patients["patient_id"]]
            return score_heart_rate

        run_split(fit, cohort, train, test, ["model"], {})
        assert sorted([*training_ids, *cohort.patients["patient_id"].iloc[test]]) == sorted(
            cohort.patients["patient_id"]
        )
    with pytest.raises(LeakError, match="both"):
        run_split(fit, cohort, train, np.append(test, train[0]), ["model"], {})


@pytest.mark.parametrize("recipe", RECIPES)
def test_threshold_and_risk_are_independent_of_test_labels(cohort, recipe):
    train, test = benchmark_splits(cohort)["fold_1"]
    flipped = replace(cohort, label=cohort.label ^ np.isin(cohort.patient, test))
    settings = {"name": "model", "recipe": RECIPES[recipe], "config": TrainingConfig(2_000, 10, 2)}
    original, changed = (
        run_split(fit_recipe, variant, train, test, ["model"], settings) for variant in (cohort, flipped)
    )
    assert original.threshold == changed.threshold
    assert np.isfinite(original.threshold["model"])
    np.testing.assert_array_equal(original.risk["model"], changed.risk["model"])


def test_sample_weights_restore_the_prevalence(cohort):
    rows, weight = sample_hours(cohort.label, 500)
    assert cohort.label[rows].sum() == cohort.label.sum()
    assert np.average(cohort.label[rows], weights=weight) == pytest.approx(cohort.label.mean())
