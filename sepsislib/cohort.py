"""The hourly table that every source is converted to: consecutive rows, grouped by stay."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

LABEL_LEAD = 6  # the Challenge's label is positive from this many hours before onset
HOURS_AFTER_ONSET = 3


@dataclass(frozen=True, eq=False)
class Stays:
    """A predictor's only input: hourly values without outcomes. Stay i spans rows starts[i] to starts[i + 1]."""

    values: pd.DataFrame
    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __repr__(self) -> str:
        return f"<{len(self):,} stays, {len(self.values):,} hours>"

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def patient(self) -> np.ndarray:
        """The stay index of each row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def position(self) -> np.ndarray:
        """The zero-based index of each row within its stay."""
        return np.arange(self.starts[-1]) - np.repeat(self.starts[:-1], self.lengths)

    @property
    def hour(self) -> np.ndarray:
        return self.values["ICULOS"].to_numpy().astype(np.int64)

    def rows(self, patients: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        """Return the row indices of the stays `patients`, truncated to `lengths` rows if given."""
        lengths = self.lengths[patients] if lengths is None else lengths
        return np.repeat(self.starts[:-1][patients] - compute_offsets(lengths)[:-1], lengths) + np.arange(lengths.sum())

    def take(self, patients: np.ndarray, lengths: np.ndarray | None = None) -> Stays:
        lengths = self.lengths[patients] if lengths is None else lengths
        return Stays(self.values.take(self.rows(patients, lengths)).reset_index(drop=True), compute_offsets(lengths))

    def batches(self, hours: int = 100_000) -> Iterator[tuple[slice, Stays]]:
        """Yield (row slice, whole stays without labels) of about `hours` rows, to bound the size of feature tables."""
        boundaries = np.unique([*np.searchsorted(self.starts, np.arange(0, self.starts[-1], hours)), len(self)])
        for first, last in zip(boundaries[:-1], boundaries[1:], strict=True):
            rows = slice(self.starts[first], self.starts[last])
            yield rows, Stays(self.values[rows].reset_index(drop=True), self.starts[first : last + 1] - rows.start)


@dataclass(frozen=True, eq=False, repr=False)
class Cohort(Stays):
    """Stays with an hourly `label`, and a `patients` table of `patient_id` and `hospital` with one row per stay."""

    label: np.ndarray
    patients: pd.DataFrame

    @property
    def septic(self) -> np.ndarray:
        return np.logical_or.reduceat(self.label, self.starts[:-1])

    @property
    def onset(self) -> np.ndarray:
        """The row position of onset within each stay, or NaN for a control."""
        first = np.minimum.reduceat(np.where(self.label, self.position, np.inf), self.starts[:-1])
        return np.where(np.isfinite(first), first + LABEL_LEAD, np.nan)

    @property
    def onset_known(self) -> np.ndarray:
        """False for a control, and for a label that is positive from the first row, which only bounds the onset."""
        return self.onset > LABEL_LEAD

    @property
    def hours_from_onset(self) -> np.ndarray:
        """Each row's offset from onset: negative before onset, NaN for a control."""
        return self.position - np.repeat(self.onset, self.lengths)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.patients.to_csv(index=False, lineterminator="\n").encode())
        for array in (self.starts, self.label, *(self.values[name].to_numpy() for name in self.values)):
            digest.update(np.nan_to_num(array.astype(np.float32), nan=-1e30).tobytes())
        return digest.hexdigest()

    def take(self, patients: np.ndarray, lengths: np.ndarray | None = None) -> Cohort:
        stays = super().take(patients, lengths)
        label = self.label[self.rows(patients, lengths)]
        return Cohort(stays.values, stays.starts, label, self.patients.iloc[patients].reset_index(drop=True))

    def without_measurements(self) -> Cohort:
        """Return a copy with only the columns that metrics need, which is cheap to send to a worker."""
        return Cohort(self.values[["ICULOS"]], self.starts, self.label, self.patients)


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def truncate_after_onset(cohort: Cohort) -> Cohort:
    """Truncate each septic stay HOURS_AFTER_ONSET hours after onset, as the Challenge does."""
    lengths = np.fmin(cohort.lengths, cohort.onset + HOURS_AFTER_ONSET + 1).astype(np.int64)
    return cohort if np.array_equal(lengths, cohort.lengths) else cohort.take(np.arange(len(cohort)), lengths)


def join(cohorts: list[Cohort]) -> Cohort:
    return Cohort(
        pd.concat([cohort.values for cohort in cohorts], ignore_index=True),
        compute_offsets(np.concatenate([cohort.lengths for cohort in cohorts])),
        np.concatenate([cohort.label for cohort in cohorts]),
        pd.concat([cohort.patients for cohort in cohorts], ignore_index=True),
    )


def select_hospital(cohort: Cohort, hospital: str) -> Cohort:
    return cohort.take(np.flatnonzero(cohort.patients["hospital"] == hospital))
