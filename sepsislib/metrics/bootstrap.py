"""Bootstrap confidence intervals over patients and training seeds.

Every result is an array: element 0 is the point estimate, and the rest are resamples. Resamples depend only on the
patient count, so the arrays of two models on the same patients are paired and can be subtracted.
"""

from functools import lru_cache

import numpy as np

RESAMPLES = 1000
MIN_SEED_COUNT = 5  # for a finding about a trained model; a result from fewer seeds is descriptive


@lru_cache(maxsize=3)
def draw_patient_weights(patient_count: int, resamples: int) -> np.ndarray:
    """Return the multiplicity of each patient (row) in each resample (column). Column 0 is the original sample."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(patient_count, size=patient_count) for _ in range(resamples))
    counts = [np.bincount(draw, minlength=patient_count) for draw in draws]
    return np.array([np.ones(patient_count), *counts], np.float32).T


def draw_seed_weights(seed_count: int, resamples: int) -> np.ndarray:
    """Return the weight of each seed (row) in each resample (column). A column averages 1, and column 0 is all ones.

    A resample draws `seed_count - 1` seeds, because drawing all would understate the variance of their mean.
    """
    if seed_count == 1:
        return np.ones((1, resamples + 1))
    counts = np.random.default_rng(1).multinomial(seed_count - 1, np.full(seed_count, 1 / seed_count), resamples)
    return np.column_stack([np.ones(seed_count), counts.T * seed_count / (seed_count - 1)])


def average_over_seeds(draws: np.ndarray) -> np.ndarray:
    """Average `draws` (one row per seed) with resampled seeds, so that an interval covers seeds and patients."""
    return (draws * draw_seed_weights(len(draws), draws.shape[1] - 1)).mean(axis=0)


def sum_by_resample(values: np.ndarray, patient: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum the per-row `values` in each resample of `weights`. `patient` is each row's patient index."""
    patient_sums = np.bincount(patient, values, len(weights))
    sums = (patient_sums.astype(np.float32) @ weights).astype(np.float64)
    sums[0] = patient_sums.sum()
    return sums


def compute_interval(draws: np.ndarray) -> tuple[float, float, float]:
    """Return the point estimate and the bounds of its 95% percentile interval."""
    finite = draws[1:][np.isfinite(draws[1:])]
    low, high = np.percentile(finite, [2.5, 97.5]) if len(finite) else (np.nan, np.nan)
    return float(draws[0]), float(low), float(high)
