import numpy as np
import pytest

from sepsislib.metrics.ranking import compute_auroc
from sepsislib.protocols import Predictions, as_noise, bootstrap_aurocs
from tests.helpers import make_cohort

PATIENT_COUNT, HOUR_COUNT = 600, 12


@pytest.fixture(scope="module")
def informative_cohort():
    """HR and Age predict the outcome. Lactate and Age have missing values."""
    rng, septic = np.random.default_rng(0), np.arange(PATIENT_COUNT) % 2 == 0
    row_count = PATIENT_COUNT * HOUR_COUNT
    age = np.where(np.arange(PATIENT_COUNT) % 7 == 0, np.nan, 40 + 30 * septic + rng.normal(size=PATIENT_COUNT))
    return make_cohort(
        [HOUR_COUNT] * PATIENT_COUNT,
        [10 if case else None for case in septic],
        HR=80 + 40 * septic.repeat(HOUR_COUNT) + rng.normal(size=row_count),
        Lactate=np.where(rng.random(row_count) < 0.2, rng.lognormal(size=row_count), np.nan),
        Age=age.repeat(HOUR_COUNT),
    )


def test_noise_preserves_labels_icu_hour_missingness_and_distribution(informative_cohort):
    original = informative_cohort.values.copy()
    noise = as_noise(informative_cohort)
    assert informative_cohort.values.equals(original)
    assert np.array_equal(noise.label, informative_cohort.label)
    assert noise.values["ICULOS"].equals(original["ICULOS"])
    assert noise.values.isna().equals(original.isna())
    assert np.array_equal(np.sort(noise.values["Lactate"]), np.sort(original["Lactate"]), equal_nan=True)


@pytest.mark.parametrize("variable", ["HR", "Age"])
def test_noise_is_independent_of_the_outcome(informative_cohort, variable):
    is_known = informative_cohort.values[variable].notna().to_numpy()
    septic = informative_cohort.septic[informative_cohort.patient][is_known]
    assert compute_auroc(septic, informative_cohort.values[variable][is_known]) > 0.99
    assert compute_auroc(septic, as_noise(informative_cohort).values[variable][is_known]) == pytest.approx(
        0.5, abs=0.06
    )


def test_noise_has_half_its_variance_between_patients_and_constant_age(informative_cohort):
    noise = as_noise(informative_cohort).values
    ranks = noise["HR"].rank().to_numpy().reshape(PATIENT_COUNT, HOUR_COUNT)
    assert np.corrcoef(ranks[:, 0], ranks[:, -1])[0, 1] == pytest.approx(0.5, abs=0.1)
    assert noise["Age"].groupby(informative_cohort.patient).nunique().max() == 1


def test_noise_digest_is_determined_by_the_seed(informative_cohort):
    assert as_noise(informative_cohort).digest == as_noise(informative_cohort).digest
    assert (
        len(
            {
                informative_cohort.digest,
                as_noise(informative_cohort).digest,
                as_noise(informative_cohort, seed=1).digest,
            }
        )
        == 3
    )


def test_duplicate_rows_do_not_narrow_the_patient_level_bootstrap():
    rng = np.random.default_rng(0)
    predictions = Predictions(rng.random(80) < 0.4, rng.random(80), np.arange(80) * 7)
    repeated = Predictions(*(column.repeat(20) for column in predictions))
    draws = bootstrap_aurocs([predictions, repeated], 30)
    assert draws[0, 0] == pytest.approx(compute_auroc(predictions.label, predictions.score))
    assert draws[1] == pytest.approx(draws[0])
    assert draws[0].std() > 0.03
