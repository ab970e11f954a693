import numpy as np
import pandas as pd
import pytest

from sepsislib.models.feature_groups import build_feature_table
from sepsislib.models.recipes import RECIPES, TrainingConfig, build_training_table
from sepsislib.notebooks import model_cells
from sepsislib.splits import sample_patients
from sepsislib.trees import bin_features

RECIPE = RECIPES["challenge"]


@pytest.fixture(scope="module")
def notebook():
    return model_cells("16")


@pytest.fixture(scope="module")
def small_cohort(cohort):
    return sample_patients(cohort, 150)


def test_no_tree_splits_on_an_excluded_group(notebook, small_cohort):
    table, rows, weight = build_training_table(RECIPE, small_cohort, 1_000)
    assert table.columns.is_unique
    in_group = table.columns.isin(build_feature_table(small_cohort, ["vital windows"]).columns)
    binned = bin_features(table, 0, min_data_in_leaf=1)
    with_group, without_group = (
        notebook.fit_trial_trees(small_cohort, RECIPE, binned, rows, weight, 5, 0, "label", group).feature_importance()
        for group in (None, "vital windows")
    )
    assert with_group[in_group].any()
    assert not without_group[in_group].any()
    assert without_group.any()


def test_a_trial_depends_on_the_seed_but_not_on_earlier_trials(notebook, small_cohort):
    def run_last_trial(trials, seed):
        trials = trials | {"last": {"target": "label"}}
        return notebook.run_recipe_trials(small_cohort, RECIPE, trials, TrainingConfig(1_000, 3), seed)["last"]

    alone, other_seed = run_last_trial({}, seed=0), run_last_trial({}, seed=1)
    pd.testing.assert_frame_equal(run_last_trial({"first": {"target": "hazard", "excluded_group": "clock"}}, 0), alone)
    pd.testing.assert_frame_equal(other_seed.drop(columns="score"), alone.drop(columns="score"))
    assert not np.allclose(other_seed["score"], alone["score"])
