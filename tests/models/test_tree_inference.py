import lightgbm
import numpy as np
import pytest

from sepsislib.models.tree_inference import BLOCK_ROWS, predict_raw_scores
from sepsislib.trees import Sample, fit_lightgbm


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"objective": "regression", "extra_trees": True},
        {"num_leaves": 300},
        {"min_data_in_leaf": 10_000},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5},
    ],
    ids=["classifier", "random splits", "more than 256 leaves", "no split", "random forest"],
)
def test_scores_are_bit_identical_to_lightgbm(settings):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(BLOCK_ROWS + 100, 5)).round(1).astype(np.float32)
    x[:, :3][rng.random((len(x), 3)) < 0.3] = np.nan
    label = np.nansum(x[:, 1:], axis=1) + 2 * np.isnan(x[:, 0]) + rng.normal(size=len(x)) > 1
    settings = {"min_data_in_leaf": 2, "lambda_l2": 0, "feature_fraction": 1} | settings
    booster = fit_lightgbm(Sample(x[:4_000], label[:4_000]), None, 8, **settings)
    # Values absent from training: NaN in complete columns, infinities, and both neighbors of every threshold.
    thresholds = booster.trees_to_dataframe()["threshold"].dropna().to_numpy(float).clip(-9, 9).astype(np.float32)
    edge_values = np.concatenate(
        [[np.nan, np.inf, -np.inf] * 50, thresholds, np.nextafter(thresholds, 99), np.nextafter(thresholds, -99)]
    )
    x[-20_000:] = rng.choice(edge_values, (20_000, 5))
    np.testing.assert_array_equal(predict_raw_scores(booster, x), booster.predict(x, raw_score=True))


@pytest.mark.parametrize(
    "settings",
    [
        {"zero_as_missing": True},
        {"linear_tree": True},
        {"categorical_feature": [0]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_unsupported_trees_fall_back_to_lightgbm(settings):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, size=(6_000, 3)).astype(np.float32)
    x[:, 0] += 3
    label = np.isin(x[:, 0], [1, 4]) * 2 + (x[:, 1] == 0) * 2 + x[:, 2] + rng.normal(size=len(x)) > 1
    settings = dict(settings)
    data = lightgbm.Dataset(x, label, categorical_feature=settings.pop("categorical_feature", "auto"))
    booster = lightgbm.train({"objective": "binary", "num_threads": 1, "verbosity": -1, **settings}, data, 8)
    np.testing.assert_array_equal(predict_raw_scores(booster, x), booster.predict(x, raw_score=True))
