import lightgbm
import numpy as np
import pytest

from sepsislib.trees import DEFAULTS, DENSE_STORAGE, REPEATABLE, Sample, bin_features, fit_lightgbm

SETTINGS = {"min_data_in_leaf": 5, "lambda_l2": 1, "feature_fraction": 0.8}


@pytest.fixture(scope="module")
def sample():
    """Two of the five columns are mostly NaN, so that LightGBM stores them as sparse by default."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2_000, 5)).astype(np.float32)
    x[:, :2][rng.random((len(x), 2)) < 0.9] = np.nan
    return Sample(x, np.nansum(x, axis=1) + rng.normal(size=len(x)) > 1, rng.uniform(1, 9, len(x)))


def test_trees_equal_those_of_lightgbms_default_storage(sample):
    defaults = {name: value for name, value in DEFAULTS.items() if name not in DENSE_STORAGE}
    data = lightgbm.Dataset(sample.x, sample.y, weight=sample.weight)
    expected = lightgbm.train(defaults | REPEATABLE | SETTINGS | {"seed": 1}, data, 10).predict(sample.x)
    np.testing.assert_allclose(fit_lightgbm(sample, None, 10, 1, **SETTINGS).predict(sample.x), expected, rtol=1e-12)


@pytest.mark.parametrize("weight", [None, np.ones(2_000), np.arange(1, 2_001)], ids=["none", "ones", "varied"])
def test_reused_bins_keep_no_label_or_weight_of_the_previous_fit(sample, weight):
    binned = bin_features(sample.x, **SETTINGS)
    fit_lightgbm(sample._replace(x=binned), None, 5, **SETTINGS)
    actual, expected = (fit_lightgbm(Sample(x, ~sample.y, weight), None, 5, **SETTINGS) for x in (binned, sample.x))
    np.testing.assert_array_equal(actual.predict(sample.x), expected.predict(sample.x))
