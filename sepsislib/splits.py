"""Seeded splits and samples. Patient splits are stratified by hospital and outcome."""

import numpy as np

from sepsislib.cohort import Cohort
from sepsislib.core.errors import TooFewCases

SEED = 2019
FOLDS = 5
FEWEST_CASES = 30  # about five septic patients in each test fold and three in each validation set


def require_cases(cohort: Cohort, task: str = "training a model") -> None:
    septic_count = int(cohort.septic.sum())
    if min(septic_count, len(cohort) - septic_count) < FEWEST_CASES:
        raise TooFewCases(
            f"Too few cases: {septic_count} of {len(cohort):,} patients are septic, and {task} takes at least "
            f"{FEWEST_CASES} with sepsis and {FEWEST_CASES} without. Use a larger cohort."
        )


def dealing_order(cohort: Cohort, seed: int) -> np.ndarray:
    """Sort patients by outcome and hospital, shuffling within strata, so that a systematic sample is stratified."""
    hospital = cohort.patients["hospital"].factorize(sort=True)[0]
    return np.lexsort((np.random.default_rng(seed).random(len(cohort)), hospital, cohort.septic))


def assign_folds(cohort: Cohort, folds: int = FOLDS, seed: int = SEED) -> np.ndarray:
    """Return each patient's zero-based fold index."""
    return np.argsort(dealing_order(cohort, seed)) % folds


def split_patients(cohort: Cohort, folds: int, fold: int = 0, seed: int = SEED) -> tuple[Cohort, Cohort]:
    """Return (the patients outside `fold`, the patients in `fold`)."""
    is_held_out = assign_folds(cohort, folds, seed) == fold
    return cohort.take(np.flatnonzero(~is_held_out)), cohort.take(np.flatnonzero(is_held_out))


def sample_patients(cohort: Cohort, count: int | None, seed: int = SEED) -> Cohort:
    if count is None or count >= len(cohort):
        return cohort
    indices = np.linspace(0, len(cohort) - 1, count).astype(int)
    return cohort.take(np.sort(dealing_order(cohort, seed + 1)[indices]))


def benchmark_splits(cohort: Cohort) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return (train, test) patient indices for each fold and, given two hospitals, for each transfer direction."""
    fold = assign_folds(cohort)
    test_masks = {f"fold_{index + 1}": fold == index for index in range(FOLDS)}
    hospital = cohort.patients["hospital"].to_numpy()
    names = sorted(set(hospital))
    if len(names) == 2 and all(cohort.septic[hospital == name].sum() >= 2 * FOLDS for name in names):
        test_masks |= {"A_to_B": hospital == names[1], "B_to_A": hospital == names[0]}
    return {name: (np.flatnonzero(~test), np.flatnonzero(test)) for name, test in test_masks.items()}


def sample_hours(keep: np.ndarray, others: int | None, seed: int = SEED) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in the mask `keep` plus `others` random other rows, and their inverse-probability weights."""
    candidates = np.flatnonzero(~keep)
    sampled = np.random.default_rng(seed).permutation(candidates)[:others]
    rows = np.sort(np.concatenate([np.flatnonzero(keep), sampled]))
    return rows, np.where(keep[rows], 1, len(candidates) / max(len(sampled), 1))


def derive_seeds(seed: int, count: int) -> list[int]:
    """Return `count` training seeds. Unlike `seed + index`, those of consecutive values of `seed` do not overlap."""
    return (np.random.SeedSequence(seed).generate_state(count) % 2**30).tolist()
