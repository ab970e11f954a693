"""A table of repeated measurements as numeric arrays, sorted by patient and time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sepsislib.splits import SEED


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """Every array has one element per row. `patient` counts from 0 in row order, without skipping a number."""

    features: pd.DataFrame
    patient: np.ndarray
    time: np.ndarray  # the table's own numbers, or hours since 1970 if `has_dates`
    label: np.ndarray
    partition: np.ndarray | None = None  # a code for each value of the split column
    is_test: np.ndarray | None = None
    has_dates: bool = False

    def __len__(self) -> int:
        return len(self.patient)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each patient's row count."""
        return np.bincount(self.patient)

    @property
    def patient_count(self) -> int:
        return len(self.lengths)

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def position(self) -> np.ndarray:
        """For each row, the number of earlier rows of its patient."""
        return np.arange(len(self)) - self.first_rows[self.patient]

    @cached_property
    def remaining_rows(self) -> np.ndarray:
        """For each row, the number of later rows of its patient."""
        return self.lengths[self.patient] - self.position - 1

    @cached_property
    def elapsed_time(self) -> np.ndarray:
        """Numeric times as given, or hours since the patient's first row if the times are dates."""
        return self.time - self.time[self.first_rows][self.patient] if self.has_dates else self.time

    @cached_property
    def is_case(self) -> np.ndarray:
        """For each patient, whether any row is positive."""
        return np.logical_or.reduceat(self.label, self.first_rows)

    @cached_property
    def is_new_time(self) -> np.ndarray:
        """False for a row with the same patient and time as the row before it."""
        return (self.position == 0) | (self.time != np.roll(self.time, 1))

    def select_rows(self, mask: np.ndarray) -> Panel:
        if mask.all():
            return self
        arrays = {name: getattr(self, name) for name in ("time", "label", "partition", "is_test")}
        return replace(
            self,
            features=self.features[mask].reset_index(drop=True),
            patient=pd.factorize(self.patient[mask])[0],
            **{name: array[mask] for name, array in arrays.items() if array is not None},
        )

    def drop_oversampled(self) -> Panel:
        """Drop rows that repeat a patient and time, and one-row cases that were added to a table of longer records."""
        is_single = self.lengths == 1
        are_controls_longer = is_single[~self.is_case].sum() < 0.05 * (~self.is_case).sum()
        is_added = is_single & self.is_case & are_controls_longer & (self.is_case & ~is_single).any()
        return self.select_rows(self.is_new_time & ~is_added[self.patient])

    def sample_patients(self, max_rows: int) -> Panel:
        """Return a seeded sample of whole patients with about `max_rows` rows."""
        is_sampled = np.random.default_rng(SEED).random(self.patient_count) * len(self) < max_rows
        is_sampled[0] = True
        return self.select_rows(is_sampled[self.patient])


def is_static(values: np.ndarray, panel: Panel) -> bool:
    """Return whether no patient has two different non-missing `values`."""
    minimum, maximum = (extreme.reduceat(values, panel.first_rows) for extreme in (np.fmin, np.fmax))
    return not (minimum < maximum).any()
