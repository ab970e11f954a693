"""Check that an hourly cohort is plausible ICU data: its variables, their frequency, and signs of imputation."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays
from sepsislib.ingestion.report import IngestionReport
from sepsislib.variables import CONTEXT, LABS, MEASUREMENTS, ROUTINE_VITALS

MIN_STAYS = 20  # smaller samples are too variable to check
MIN_LAB_VARIABLES = 3  # required if there is no vital sign
MAX_TYPICAL_STAY, MAX_VITALS_INTERVAL = 30 * 24, 13  # hours
SAMPLE_HOURS = 10_000  # per batch, checked for imputation
# These variables have a dominant mode in real data.
MODAL_VARIABLES = ("FiO2", "BaseExcess", "SaO2", "TroponinI", "Bilirubin_direct")
GAP_REMEDY = "Gaps must be left empty: the model uses missingness, and reads imputed values as measurements."


def _is_constant_imputed(name: str, values: np.ndarray, stay: np.ndarray) -> bool:
    """Return whether one constant, such as a mean or median, replaces the missing values of most stays."""
    observed = ~np.isnan(values)
    if observed.mean() < 0.15:
        return False
    distinct, counts = np.unique(values[observed], return_counts=True)
    if len(distinct) < 4 or counts.max() < 4 * np.sort(counts)[-2]:
        return False
    mode = distinct[counts.argmax()]
    stays_with_mode = len(np.unique(stay[values == mode]))
    if stays_with_mode < max(3, 0.6 * len(np.unique(stay[observed]))):
        return False
    is_unrounded = np.float32(round(float(mode), 2)) != mode and counts.max() > 0.05 * len(values)
    is_frequent_lab = name in LABS and name not in MODAL_VARIABLES and counts.max() > 0.15 * len(values)
    return bool(is_unrounded or is_frequent_lab and stays_with_mode >= 5)


def _is_interpolated(values: np.ndarray, stay: np.ndarray) -> bool:
    """Return whether many hours are collinear with both neighboring hours, at a nonzero slope."""
    before, after = np.diff(values)[:-1], np.diff(values)[1:]
    collinear = (stay[:-2] == stay[2:]) & (before != 0) & (np.abs(after - before) < 0.02 * np.abs(before))
    return bool(collinear.sum() > 0.25 * len(values))


class PlausibilityCheck:
    def __init__(self, report: IngestionReport, source_name: str):
        self.report, self.source_name = report, source_name
        self.value_counts = pd.Series(0, MEASUREMENTS + CONTEXT)
        self.stay_count = self.hour_count = 0
        self._long_stays = self._hours_with_vitals = 0
        self._placeholders = pd.DataFrame(0, MEASUREMENTS, [0, -1, 999])
        self._imputed_names: set[str] = set()
        self._interpolated_names: set[str] = set()

    def add(self, stays: Stays) -> None:
        self.stay_count += len(stays)
        self.hour_count += len(stays.values)
        self._long_stays += int((stays.lengths > MAX_TYPICAL_STAY).sum())
        columns = {name: stays.values[name].to_numpy() for name in self.value_counts.index}
        observed = {name: ~np.isnan(values) for name, values in columns.items()}
        self.value_counts += [np.count_nonzero(mask) for mask in observed.values()]
        self._hours_with_vitals += int(np.logical_or.reduce([observed[name] for name in ROUTINE_VITALS]).sum())
        counts = [[np.count_nonzero(columns[name] == value) for value in self._placeholders] for name in MEASUREMENTS]
        self._placeholders += np.array(counts)
        stay = stays.patient[:SAMPLE_HOURS]
        for name in MEASUREMENTS if len(stays) >= 3 else ():
            if _is_constant_imputed(name, columns[name][:SAMPLE_HOURS], stay):
                self._imputed_names.add(name)
            if name in LABS and len(stays) >= MIN_STAYS and _is_interpolated(columns[name][:SAMPLE_HOURS], stay):
                self._interpolated_names.add(name)

    def _check_placeholders(self, out_of_range: dict[float, int]) -> None:
        """Detect sentinel values, which can be out of range for one variable and valid for another."""
        for value, counts in self._placeholders.items():
            widespread = (counts >= 0.3 * self.hour_count) & (out_of_range.get(value, 0) >= 0.1 * self.hour_count)
            suspect = widespread | (value == 999) & (counts >= 2) & (counts >= 0.1 * self.value_counts[MEASUREMENTS])
            if suspect.any():
                self.report.report_anomaly(
                    "placeholders",
                    f"{self.source_name}: {value} seems to mean missing in {', '.join(suspect.index[suspect])}. "
                    f"Leave gaps empty, or add `missing: [{value}]` to the --mapping file.",
                )

    def _compute_vitals_interval(self) -> float:
        """Return the mean interval, excluding each stay's first hour, or the total hours if there are no vitals."""
        if not self._hours_with_vitals:
            return self.hour_count
        return (self.hour_count - self.stay_count) / max(self._hours_with_vitals - self.stay_count, 1)

    def validate(self, out_of_range_placeholders: dict[float, int]) -> None:
        report, source = self.report, self.source_name
        present = [name for name in MEASUREMENTS if self.value_counts[name]]
        if not present:
            report.report_error(
                f"{source} has no vital sign or test with a known name. Add them to the --mapping file."
            )
        elif not self._hours_with_vitals and len(present) < MIN_LAB_VARIABLES:
            report.report_error(
                f"{source} has too little to score: only {' and '.join(present)}. Vital signs are required. "
                "Add them, or map their names in the --mapping file."
            )
        elif self.stay_count >= MIN_STAYS and self._compute_vitals_interval() > MAX_VITALS_INTERVAL:
            report.report_anomaly(
                "sparse vitals",
                f"{source}: only {self._hours_with_vitals:,} of {self.hour_count:,} hours have a vital sign. "
                "An ICU charts them every few hours. Check the unit of time, and that the vital signs are mapped.",
            )
        if self.stay_count >= MIN_STAYS and 2 * self._long_stays > self.stay_count:
            report.report_anomaly("stay lengths", f"{source}: most stays last over 30 days. Check the unit of time.")
        self._check_placeholders(out_of_range_placeholders)
        if self._imputed_names:
            names = ", ".join(name for name in MEASUREMENTS if name in self._imputed_names)
            report.report_anomaly(
                "filled gaps", f"{source}: in {names}, one value fills the gaps of most stays. {GAP_REMEDY}"
            )
        if len(self._interpolated_names) >= 3:
            report.report_anomaly("filled gaps", f"{source}: interpolated labs leak future values. {GAP_REMEDY}")
        if absent := [name for name, count in self.value_counts.items() if not count]:
            report.notes.append(f"Absent variables: {', '.join(absent)}.")
