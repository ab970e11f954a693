import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort, compute_offsets
from sepsislib.variables import COLUMNS


def make_cohort(lengths, onsets=None, **columns):
    """Build a cohort with the stay `lengths`. Each of `onsets` is a row position in its stay, or None."""
    starts = compute_offsets(np.array(lengths))
    position = np.concatenate([np.arange(length) for length in lengths])
    onset = np.repeat(np.array(onsets or [None] * len(lengths), float), lengths)
    values = pd.DataFrame(columns | {"ICULOS": position + 1}).reindex(columns=COLUMNS).astype(np.float32)
    patients = pd.DataFrame({"patient_id": [f"p{index:04}" for index in range(len(lengths))], "hospital": "A"})
    return Cohort(values, starts, position >= onset - 6, patients)


def make_hourly_table(cohort):
    """Convert `cohort` to one hourly table, with values rounded to 3 decimals."""
    values = cohort.values.astype(float).round(3)
    ids = cohort.patients["patient_id"].str.zfill(5).to_numpy()[cohort.patient]
    return pd.concat([pd.Series(ids, name="patient_id"), values], axis=1).assign(SepsisLabel=cohort.label.astype(int))


def write_challenge_files(table, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for patient, rows in table.groupby("patient_id"):
        rows.drop(columns="patient_id").to_csv(directory / f"{patient}.psv", sep="|", index=False, na_rep="NaN")
    return directory
