"""The benchmark's cohort, patient order and resample count for each profile."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.splits import FOLDS, benchmark_splits, sample_patients

LAST_FOLD = f"fold_{FOLDS}"  # held out from all feature and hyperparameter selection

CHALLENGE_PATIENT_COUNT = 40_336
CHALLENGE_DIGEST = "12d9c18059d560bef00e9eb5f079bc4e03f18ab586b575fd68475b0f5541f9da"  # of the sorted stay keys
HOSPITAL_A_MAX_ID = 100_000


class Profile(NamedTuple):
    patient_count: int | None  # None selects all patients
    resamples: int


PROFILES = {"quick": Profile(1000, 50), "standard": Profile(None, 500), "paper": Profile(None, 2000)}


def hash_lines(lines: Iterable[object]) -> str:
    return hashlib.sha256("\n".join(map(str, lines)).encode()).hexdigest()


def normalize_ids(ids: pd.Series) -> pd.Series:
    """Strip the prefix and zero padding: copies of the Challenge data write p000042 as 42, among other forms."""
    return ids.str.replace(r"^p?0*(\d+)$", r"\1", regex=True)


def build_stay_keys(cohort: Cohort) -> list[str]:
    """Return one string per stay with all that a metric depends on: id, first hour, length and onset."""
    ids = normalize_ids(cohort.patients["patient_id"])
    records = zip(ids, cohort.hour[cohort.starts[:-1]], cohort.lengths, cohort.onset, strict=True)
    return [f"{patient_id} {first_hour} {length} {onset:.0f}" for patient_id, first_hour, length, onset in records]


def is_challenge_cohort(cohort: Cohort) -> bool:
    return len(cohort) == CHALLENGE_PATIENT_COUNT and hash_lines(sorted(build_stay_keys(cohort))) == CHALLENGE_DIGEST


def convert_ids(cohort: Cohort, ids: pd.Series) -> pd.Series:
    """Convert `ids` to the format of `cohort` if it is the Challenge. In other data, 007 and 7 may be two patients."""
    if not is_challenge_cohort(cohort):
        return ids
    codes, unique_ids = pd.factorize(ids)
    id_map = cohort.patients["patient_id"].set_axis(normalize_ids(cohort.patients["patient_id"]))
    return (
        normalize_ids(pd.Series(unique_ids)).map(id_map).fillna(pd.Series(unique_ids)).iloc[codes].set_axis(ids.index)
    )


def restore_published_layout(cohort: Cohort) -> Cohort:
    """Restore the published order and hospitals of a copy of the Challenge. Return any other cohort unchanged.

    Folds and resamples are assigned by index, so they would otherwise depend on the copy.
    """
    if not is_challenge_cohort(cohort):
        return cohort
    numeric_ids = normalize_ids(cohort.patients["patient_id"]).astype(int).to_numpy()
    hospital = pd.Series(np.where(numeric_ids <= HOSPITAL_A_MAX_ID, "A", "B"), dtype="str")
    if not hospital.equals(cohort.patients["hospital"]):
        cohort = replace(cohort, patients=cohort.patients.assign(hospital=hospital))
    return cohort if np.all(np.diff(numeric_ids) > 0) else cohort.take(np.argsort(numeric_ids))


def select_benchmark_cohort(cohort: Cohort, profile: str) -> Cohort:
    return sample_patients(restore_published_layout(cohort), PROFILES[profile].patient_count)


def get_last_fold(cohort: Cohort) -> np.ndarray:
    """Return the indices of the test patients of LAST_FOLD."""
    return benchmark_splits(cohort)[LAST_FOLD][1]
