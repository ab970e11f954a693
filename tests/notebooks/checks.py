"""Checks that several papers' notebooks must pass."""

import numpy as np

from sepsislib.metrics.ranking import compute_auroc
from sepsislib.splits import split_patients
from tests.helpers import make_cohort


def check_imputer(impute_hematocrit):
    """Assert that `impute_hematocrit(train, test)` beats the training mean on masked values."""

    def make_patients(seed):
        rng = np.random.default_rng(seed)
        hemoglobin = rng.normal(11, 2, 1_500)
        columns = {name: rng.normal(80, 9, 1_500) for name in ("HR", "MAP", "SBP")}
        return make_cohort([1] * 1_500, Hgb=hemoglobin, Hct=3 * hemoglobin + rng.normal(0, 1, 1_500), **columns)

    train, test = make_patients(0), make_patients(1)
    expected, masked = test.values["Hct"].copy(), np.arange(1_500) % 3 == 0
    test.values.loc[masked, "Hct"] = np.nan
    error = np.abs(impute_hematocrit(train, test) - expected)[masked].mean()
    assert error < 0.6 * np.abs(train.values["Hct"].mean() - expected)[masked].mean()


def make_noisy_inputs(stays, width):
    """Return `width` input columns: heart rate followed by Gaussian noise."""
    table = np.random.default_rng(len(stays)).normal(0, 0.3, (len(stays.values), width)).astype(np.float32)
    table[:, 0] = stays.values["HR"]
    return table


def check_learns_from_its_labels(fit_and_score):
    """Assert that `fit_and_score(train, validation, test, get_labels)` learns a synthetic signal only from labels.

    A network trained on shuffled labels still correlates with the signal by chance, in either direction. The check
    therefore uses the difference in mean risk between the true classes, which stays near zero unless labels leak.
    """
    cohort = make_cohort([16] * 450, HR=np.random.default_rng(0).normal(size=450).repeat(16))
    development, test = split_patients(cohort, 3)

    def get_signal_labels(subset):
        return subset.values["HR"].to_numpy() > 0.5

    def get_shuffled_labels(subset):
        return np.random.default_rng(len(subset)).permutation(get_signal_labels(subset))

    def compute_separation(risk):
        return risk[get_signal_labels(test)].mean() - risk[~get_signal_labels(test)].mean()

    signal_risk, shuffled_risk = (
        fit_and_score(*split_patients(development, 4), test, labels)
        for labels in (get_signal_labels, get_shuffled_labels)
    )
    assert compute_auroc(get_signal_labels(test), signal_risk) > 0.9
    assert abs(compute_separation(shuffled_risk)) < compute_separation(signal_risk) / 3
