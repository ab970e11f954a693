"""Each flag is raised by an injected leak, and not by a leak-free model."""

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier

from sepsislib import features
from sepsislib.audit.cohort_flags import check_scores, flag_scores
from sepsislib.benchmark.cross_validation import pool_predictions
from sepsislib.execution.jobs import Jobs
from sepsislib.metrics.summary import bootstrap_metrics
from sepsislib.models.recipes import RECIPES, TrainingConfig, fit_recipe
from sepsislib.scoreboard.compare import compute_out_of_fold_alarms
from sepsislib.splits import assign_folds
from sepsislib.study import run_benchmark
from tests.benchmark.conftest import get_last_values
from tests.helpers import make_cohort


def compute_rank_and_draws(cohort, score, alarm=None):
    rank = rankdata(score) / len(score)
    return rank, bootstrap_metrics(
        cohort, rank, compute_out_of_fold_alarms(cohort, rank) if alarm is None else alarm, 50
    )


def run_checks(cohort, score, alarm=None, reference=None):
    references = {} if reference is None else {"best_predictor": compute_rank_and_draws(cohort, reference)[1]}
    return check_scores(cohort, *compute_rank_and_draws(cohort, score, alarm), references, has_alarms=alarm is not None)


def get_stay_lengths(cohort):
    return np.repeat(cohort.lengths, cohort.lengths)


def get_remaining_hours(cohort):
    return get_stay_lengths(cohort) - cohort.position - 1


def score_vital_signs(cohort):
    return get_last_values(cohort, "HR") + 3 * get_last_values(cohort, "Resp")


def predict_with_tree(cohort, *inputs):
    """Return the out-of-fold scores of a decision tree on `inputs`."""
    inputs_matrix, fold, score = (
        np.column_stack(inputs),
        assign_folds(cohort, 2)[cohort.patient],
        np.empty(len(cohort.label)),
    )
    for test_fold in (0, 1):
        tree = DecisionTreeClassifier(min_samples_leaf=300, random_state=0).fit(
            inputs_matrix[fold != test_fold], cohort.label[fold != test_fold]
        )
        score[fold == test_fold] = tree.predict_proba(inputs_matrix[fold == test_fold])[:, 1]
    return score


LEAK_FREE_SCORES = {
    "the clock": lambda cohort: cohort.hour,
    "vital signs": score_vital_signs,
    "a tree on both": lambda cohort: predict_with_tree(cohort, score_vital_signs(cohort), cohort.hour),
    "a count of tests": lambda cohort: features.running_count(cohort, cohort.values[["Lactate"]]).iloc[:, 0],
    "a constant": lambda cohort: np.zeros(len(cohort.label)),
    "noise": lambda cohort: np.random.default_rng(0).random(len(cohort.label)),
}
RECORD_END_SCORES = {
    "hours to the end": lambda cohort: -get_remaining_hours(cohort),
    "the record's length": get_stay_lengths,
    "the share of the record gone": lambda cohort: cohort.position / get_stay_lengths(cohort),
    "a tree on hours to the end": lambda cohort: predict_with_tree(
        cohort, score_vital_signs(cohort), get_remaining_hours(cohort)
    ),
    "a small lift in the final hours": lambda cohort: (
        score_vital_signs(cohort) + 6 * (get_remaining_hours(cohort) < 10)
    ),
}


@pytest.mark.parametrize("name", LEAK_FREE_SCORES)
def test_leak_free_scores_raise_no_flag(cohort, name):
    checks = run_checks(cohort, LEAK_FREE_SCORES[name](cohort), reference=LEAK_FREE_SCORES["a tree on both"](cohort))
    assert not checks.flags and set(checks.passed) == {"follows_record_end", "too_good"}


@pytest.mark.slow
def test_recipes_raise_no_flag(cohort):
    risks = {}
    for name, recipe in RECIPES.items():
        results = run_benchmark(
            fit_recipe, cohort, [name], Jobs(), name=name, recipe=recipe, config=TrainingConfig(3_000, 25, 2)
        )
        risks[name] = pool_predictions(cohort, results, name)["cv"]["risk"].to_numpy()
    for risk in risks.values():
        assert not run_checks(cohort, risk, reference=risks["challenge"]).flags


@pytest.mark.parametrize("name", RECORD_END_SCORES)
def test_scores_that_depend_on_the_record_end_are_flagged(cohort, name):
    checks = run_checks(cohort, RECORD_END_SCORES[name](cohort))
    assert "follows_record_end" in checks.flags and "follows_record_end" not in checks.passed


def test_label_leak_in_scores_or_alarms_is_flagged_without_a_reference(cohort):
    assert list(run_checks(cohort, score_vital_signs(cohort) + 100 * cohort.label).flags) == ["too_good"]
    assert "its utility is" in run_checks(cohort, score_vital_signs(cohort), alarm=cohort.label).flags["too_good"]


def test_small_label_leak_is_flagged_only_with_a_reference(cohort):
    leaky_score = score_vital_signs(cohort) + 12 * cohort.label
    assert (
        "for best_predictor" in run_checks(cohort, leaky_score, reference=score_vital_signs(cohort)).flags["too_good"]
    )
    without_reference = run_checks(cohort, leaky_score)
    assert not without_reference.flags and "too_good" in without_reference.not_checked


def test_reversed_score_is_flagged(cohort):
    assert list(run_checks(cohort, -score_vital_signs(cohort)).flags) == ["reversed"]


def test_record_end_check_is_skipped_for_equal_lengths():
    cohort = make_cohort([30] * 80, [None] * 60 + [26] * 20)
    checks = run_checks(cohort, cohort.hour)
    assert "follows_record_end" in checks.not_checked and "follows_record_end" not in checks.passed


def test_flag_scores_accepts_any_scale_and_unscored_hours(cohort):
    risk = 1000 * score_vital_signs(cohort).astype(float)
    assert flag_scores(cohort, risk, compute_rank_and_draws(cohort, risk)[1]) == {}
    leaking = risk + 1e6 * cohort.label
    draws = compute_rank_and_draws(cohort, leaking)[1]
    assert list(flag_scores(cohort, np.where(cohort.position < 2, np.nan, leaking), draws)) == ["too_good"]
