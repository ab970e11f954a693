"""Convert values to the Challenge's units, drop impossible ones, and report columns whose unit is suspect."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from sepsislib.ingestion.events import VALID_RANGES
from sepsislib.ingestion.export import names
from sepsislib.ingestion.report import IngestionReport
from sepsislib.variables import CONTEXT

# These ranges are impossible in the standard unit and normal in the other, so values convert individually.
UNAMBIGUOUS_RANGES = {"Temp": (77, 113, "F"), "FiO2": (20, 100, "%"), "Hgb": (40, 260, "g/L")}
PLACEHOLDERS = (0, -1, -9, -99, -999, -9999, 999, 9999, 99999)  # sentinels for "not measured"
NEVER_ZERO = ("WBC", "Bilirubin_total")
MIN_HOSPITAL_STAYS = 20


class TypicalRange(NamedTuple):
    """A stay is atypical if most of its values are outside `low` to `high`, as they would be in another unit."""

    low: float
    high: float
    table_min_stays: int  # stays needed to report a table in which most are atypical
    challenge_min_stays: int
    max_fraction: float  # a significantly larger fraction of atypical stays suggests mixed units


# Each max_fraction is at least 1.5 times the fraction at either of the Challenge's hospitals.
TYPICAL_RANGES = {
    "Creatinine": TypicalRange(0, 20, 1, 3, 0.005),
    "Glucose": TypicalRange(30, np.inf, 1, 1, 0.005),
    "Bilirubin_total": TypicalRange(0, 5, 1, 3, 0.1),
    "Bilirubin_direct": TypicalRange(0, 4, 30, 30, 0.3),
    "BUN": TypicalRange(9, np.inf, 20, 20, 0.2),
    "Calcium": TypicalRange(4, np.inf, 10, 10, 0.15),
    "Magnesium": TypicalRange(1.2, np.inf, 5, 5, 0.03),
    "Phosphate": TypicalRange(1.7, np.inf, 10, 10, 0.06),
    "Lactate": TypicalRange(0, 8, 1, 10, 0.06),
    "PaCO2": TypicalRange(13, np.inf, 1, 1, 0.005),
    "EtCO2": TypicalRange(10, np.inf, 1, 3, 0.01),
    "PaO2": TypicalRange(30, np.inf, 1, 1, 0.02),
    "AST": TypicalRange(5, np.inf, 1, 1, 0.01),
    "Alkalinephos": TypicalRange(15, np.inf, 1, 1, 0.01),
    "TroponinI": TypicalRange(0, 10, 10, 100, 0.5),
    "Urine": TypicalRange(2, np.inf, 1, 1, 0.02),
    "Norepinephrine": TypicalRange(0, 2, 3, 3, 0.05),
    "Epinephrine": TypicalRange(0, 2, 3, 3, 0.05),
}


def _convert(name: str, values: np.ndarray, factor: float) -> np.ndarray:
    if factor == 1:
        return values
    # Rounding stops a converted 38.0 from slightly exceeding a score's threshold. Only Fahrenheit needs a shift.
    return np.round((values.astype(float) - 32 * (name == "Temp")) * factor, 5).astype(np.float32)


def _is_within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (values >= low) & (values <= high)


class UnitValidator:
    """Cleans each value independently of other patients, and validates each variable's unit after the last batch."""

    def __init__(self, report: IngestionReport):
        self.report = report
        self.placeholders: Counter[float] = Counter()  # only impossible values, which are certainly sentinels
        self._conversions: Counter[tuple[str, str]] = Counter()
        self._impossible: Counter[str] = Counter()
        self._factors: dict[str, set[float | None]] = defaultdict(set)  # None where no unit was stated
        # By variable and hospital: stays, those with mostly impossible values, atypical stays, and values.
        self._stays: dict[tuple[str, str, bool], np.ndarray] = defaultdict(lambda: np.zeros(4, int))
        self._blood_counts = np.zeros(2, int)

    def _standardize(self, name: str, values: np.ndarray, unit: str | None) -> np.ndarray:
        factor = (unit and names.get_factor(name, unit)) or 1
        if name in UNAMBIGUOUS_RANGES:
            low, high, other = UNAMBIGUOUS_RANGES[name]
            other_factor = names.get_factor(name, other) or 1
            if factor in (1, other_factor):  # a value that is valid in only one unit overrides the stated unit
                in_other = _is_within(values, low, high)
                if factor != 1:
                    in_other = _is_within(_convert(name, values, factor), *VALID_RANGES[name])
                    in_other |= ~_is_within(values, *VALID_RANGES[name])
                self._conversions[name, other] += int(in_other.sum())
                return np.where(in_other, _convert(name, values, other_factor), values) if in_other.any() else values
        if factor != 1:
            spelling = next(candidate for candidate, value in names.get_units(name).items() if value == factor)
            self._conversions[name, spelling] += len(values)
        return _convert(name, values, factor)

    def clean_values(
        self, name: str, raw: np.ndarray, unit: str | None, stay: np.ndarray, hospitals: np.ndarray
    ) -> np.ndarray:
        """Convert `raw` (no NaN) and set impossible values to NaN. `stay` indexes `hospitals` for each value."""
        self._factors[name].add(names.get_factor(name, unit) if unit else None)
        values = self._standardize(name, raw, unit)
        impossible = ~_is_within(values, *VALID_RANGES[name])
        if name in NEVER_ZERO:
            impossible |= values == 0
        elif name == "Urine":  # irrigant that is subtracted before it drains would look like anuria
            impossible |= values < 0
        elif name == "FiO2" and (factor := unit and names.get_factor(name, unit)) != 1:  # 1 may be a flow in L/min
            percentages, fractions = (np.bincount(stay, mask) for mask in (raw >= 20, (raw > 0) & (raw < 1)))
            impossible |= (raw == 1) & (percentages + bool(factor) > fractions)[stay]
        counted = ~np.isin(raw, PLACEHOLDERS)
        if impossible.any():
            placeholder = impossible & ~counted
            self.placeholders.update(dict(zip(*np.unique(raw[placeholder], return_counts=True), strict=True)))
            self._impossible[name] += int(impossible.sum())
        if name not in CONTEXT or name == "Age":
            self._count_stays(name, values[counted], impossible[counted], stay[counted], hospitals, unit is not None)
        return np.where(impossible, np.float32(np.nan), values)

    def _count_stays(
        self, name: str, values: np.ndarray, impossible: np.ndarray, stay: np.ndarray, sites: np.ndarray, has_unit: bool
    ) -> None:
        value_counts = np.bincount(stay, minlength=len(sites))

        def is_majority(mask: np.ndarray) -> np.ndarray:
            return 2 * np.bincount(stay[mask], minlength=len(sites)) > value_counts

        typical = None if has_unit else TYPICAL_RANGES.get(name)
        outside = ~_is_within(values, typical.low, typical.high) if typical else np.zeros(len(values), bool)
        counts = np.column_stack([value_counts > 0, is_majority(impossible), is_majority(outside), value_counts])
        for site in np.unique(sites):
            self._stays[name, str(site), has_unit] += counts[sites == site].sum(axis=0)

    def compare_blood_counts(self, hematocrit: np.ndarray, hemoglobin: np.ndarray) -> None:
        ratio = hematocrit / hemoglobin  # it is near 3 in g/dL, and near 4.8 in mmol/L
        self._blood_counts += [np.count_nonzero(~np.isnan(ratio)), np.count_nonzero(ratio > 4.3)]

    def _describe_anomaly(self, name: str, counts: np.ndarray, has_unit: bool, challenge_files: bool) -> str | None:
        stays, impossible, atypical, values = counts
        typical = None if has_unit else TYPICAL_RANGES.get(name)
        is_sensitive = typical is not None and typical.table_min_stays == 1
        if (values >= 3 or is_sensitive) and impossible > stays * (0.1 if stays >= 30 and name != "Age" else 0.5):
            return f"{impossible:,} of {stays:,} stays have impossible values"
        if typical is None:
            return None
        min_stays = typical.challenge_min_stays if challenge_files else typical.table_min_stays
        is_majority = stays >= min_stays and 2 * atypical > stays
        expected = typical.max_fraction * stays
        mixed = not challenge_files and stays >= typical.table_min_stays and atypical > expected + 4 * np.sqrt(expected)
        bound = f"over {typical.high:g}" if typical.high < np.inf else f"under {typical.low:g}"
        return f"{atypical:,} of {stays:,} stays have values {bound}" if is_majority or mixed else None

    def report_findings(self, source_name: str, challenge_files: bool) -> None:
        """Report each variable whose unit is suspect, and log the conversions and dropped values."""
        for name, has_unit in dict.fromkeys((name, has_unit) for name, _, has_unit in self._stays):
            sites = [counts for key, counts in self._stays.items() if (key[0], key[2]) == (name, has_unit)]
            large = [counts for counts in sites if counts[0] >= MIN_HOSPITAL_STAYS and len(sites) > 1]
            for prefix, counts in [("", np.sum(sites, axis=0)), *(("at one hospital, ", site) for site in large)]:
                if reason := self._describe_anomaly(name, counts, has_unit, challenge_files):
                    self._report_unit(source_name, name, prefix + reason)
        for name, factors in self._factors.items():
            if None in factors and factors - {None, 1} and name not in UNAMBIGUOUS_RANGES:
                self._report_unit(source_name, name, "some have no unit, and others have another")
        pairs, high = self._blood_counts
        if pairs >= 3 and 2 * high > pairs and self._factors["Hgb"] == {None}:
            self._report_unit(source_name, "Hgb", "they are too low for the haematocrit", "mmol/L")
        converted = [f"{count:,} {name} values from {unit}" for (name, unit), count in (+self._conversions).items()]
        if converted:
            self.report.notes.append(f"Converted {', '.join(converted)}.")
        if +self._impossible:
            counts_by_name = ", ".join(f"{name} {count:,}" for name, count in (+self._impossible).items())
            self.report.notes.append(f"Impossible values were treated as missing: {counts_by_name}.")

    def _report_unit(self, source_name: str, name: str, reason: str, other: str | None = None) -> None:
        standard = next((unit for unit, factor in names.get_units(name).items() if factor == 1), "the standard unit")
        other = other or next((unit for unit, factor in names.get_units(name).items() if factor != 1), None)
        remedy = f'Add `{name}: {{unit: "{other}"}}` to the --mapping file' if other else "Convert the column"
        problem = f"{source_name}, column {name}: the values do not all look like {standard} ({reason})"
        alternative = f'add `{name}: {{unit: "{standard}"}}` if that is their unit. If mixed, give each row its unit'
        self.report.report_error(f"{problem}. {remedy}, or {alternative}.", f"{name} unit")
