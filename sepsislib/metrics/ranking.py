"""Exact AUROC and average precision under the patient-level bootstrap, with one sort for all resamples."""

import numpy as np

from sepsislib.metrics.bootstrap import compute_interval, draw_patient_weights

RESAMPLE_BATCH_SIZE = 64


def compute_ranking_metrics(
    label: np.ndarray, score: np.ndarray, patient: np.ndarray, weights: np.ndarray, strata: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (AUROC, average precision) per resample. With `strata`, AUROC is within-stratum and precision is NaN."""
    from scipy import sparse  # network training needs only `compute_auroc`, and must work without SciPy

    label = np.asarray(label, bool)
    auroc, precision = np.full((2, weights.shape[1]), np.nan)
    if label.all() or not label.any():
        return auroc, precision
    stride = len(score) + 1
    key = -np.asarray(score, np.float64)
    if strata is not None:
        key = strata.astype(np.int64) * stride + np.unique(key, return_inverse=True)[1] + 1
    # Only the positives' scores define levels. Each negative is counted at the first level that it outranks or ties.
    boundaries = np.unique(key // stride) * stride if strata is not None else key[:0]
    levels = np.unique(np.concatenate([key[label], boundaries, boundaries + stride]))
    level = np.searchsorted(levels, key)
    is_tied = np.append(levels, np.nan)[level] == key
    shape = len(levels) + 1, len(weights)
    positives, negatives, ties = (  # row counts by level and patient
        sparse.csr_array((np.ones(mask.sum(), np.float32), (level[mask], patient[mask])), shape)
        for mask in (label, ~label, ~label & is_tied)
    )
    if strata is not None:
        stratum_start = np.append(np.searchsorted(levels, levels // stride * stride), 0)
        stratum_end = np.append(np.searchsorted(levels, levels // stride * stride + stride).clip(max=len(levels)), 0)
    for start in range(0, weights.shape[1], RESAMPLE_BATCH_SIZE):
        columns = slice(start, start + RESAMPLE_BATCH_SIZE)
        batch = np.ascontiguousarray(weights[:, columns])
        positive_count, fp = (positives @ batch).astype(float), np.cumsum(negatives @ batch, axis=0, dtype=float)
        fp_end, fp_start = (fp[-1], 0) if strata is None else (fp[stratum_end], fp[stratum_start])
        with np.errstate(invalid="ignore"):
            concordant = np.einsum("ij,ij->j", positive_count, fp_end - fp + (ties @ batch) / 2)
            auroc[columns] = concordant / (positive_count * (fp_end - fp_start)).sum(axis=0)
            if strata is None:
                tp = np.cumsum(positive_count, axis=0)
                precision[columns] = np.einsum("ij,ij->j", positive_count, tp / np.maximum(tp + fp, 1)) / tp[-1]
    return auroc, precision


def compute_auroc_interval(
    label: np.ndarray, score: np.ndarray, patient: np.ndarray, resamples: int = 500
) -> dict[str, float]:
    patient_ids, patient = np.unique(patient, return_inverse=True)
    draws = compute_ranking_metrics(label, score, patient, draw_patient_weights(len(patient_ids), resamples))[0]
    return dict(zip(("auroc", "auroc_low", "auroc_high"), compute_interval(draws), strict=True))


def compute_auroc(label: np.ndarray, score: np.ndarray) -> float:
    """Return the probability that a positive row outranks a negative one, counting ties as half."""
    label, score = np.asarray(label, bool), np.asarray(score)
    if label.all() or not label.any():
        return np.nan
    negatives = np.sort(score[~label])
    below, not_above = (np.searchsorted(negatives, score[label], side) for side in ("left", "right"))
    return float((below + not_above).mean() / 2 / len(negatives))
