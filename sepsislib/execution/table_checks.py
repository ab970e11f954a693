"""Compare a result table with a reference, cell by cell, within the variation between training seeds."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype
from scipy import stats

from sepsislib.metrics.bootstrap import MIN_SEED_COUNT

RELATIVE_TOLERANCE = 1e-5  # tables store seven digits; in the same environment two runs are identical
FALSE_FAILURE_RATE = 0.001  # of one figure, between two sound runs with different seeds
MIN_SEED_TOLERANCE = 0.002  # for a model whose seeds barely differ, but whose library may round differently
# A retrained model selects another alarm threshold, which has moved these metrics by up to 4.4 interval widths.
THRESHOLD_WIDTH_COUNT = 5
THRESHOLD_METRICS = {"accuracy", "f_measure", "f1", "precision", "recall", "specificity", "caught", "warning_hours"}
THRESHOLD_METRICS |= {"false_alarms_per_day", "patients_alerted", "septic_alerted", "alerted_who_are_septic"}
THRESHOLD_METRICS |= {"number_to_evaluate", "alerts_per_day", "alerts_that_are_false"}
UNDECIDED_VERDICTS = {"inconclusive", "cannot be said to beat"}
BOUND_SUFFIXES = ("_low", "_high")


class Check(NamedTuple):
    """One compared cell. The status "changed" marks a difference that does not fail the verification."""

    table: str
    row: str
    column: str
    actual: Any
    expected: Any
    tolerance: float
    status: Literal["ok", "changed", "failed"]

    def describe(self) -> str:
        values = self.actual, self.expected
        actual, expected = (f"{value:.6g}" if isinstance(value, float) else value for value in values)
        margin = f" ± {self.tolerance:.2g}" if self.tolerance > 0 else ""
        return f"{self.table}: {self.column} of {self.row} is {actual}, expected {expected}{margin}."


def compute_tolerance(table: pd.DataFrame, metric: str) -> np.ndarray:
    """Return the tolerance of `metric` in each row of the reference `table`, or NaN for a row without an interval.

    It is the width of the interval, which resamples seeds as well as patients. Where the standard deviation between
    seeds is known, it is a t bound on the difference between two means of that many seeds, if that is narrower.
    """
    widths = (table[f"{metric}_high"] - table[f"{metric}_low"]).astype(float)
    # A zero width, as for a model that never alarms, does not bound the effect of retraining: use the maximum.
    widths = widths.mask(widths == 0, widths[widths > 0].max())
    tolerance = widths * (THRESHOLD_WIDTH_COUNT if metric in THRESHOLD_METRICS else 1)
    if f"{metric}_seed_sd" in table and "seeds" in table:
        seed_count = table["seeds"].where(table["seeds"] >= MIN_SEED_COUNT)
        factor = stats.t.isf(FALSE_FAILURE_RATE / 2, seed_count - 1) * np.sqrt(2 / seed_count)
        tolerance = np.fmin(tolerance, (factor * table[f"{metric}_seed_sd"]).clip(lower=MIN_SEED_TOLERANCE))
    return tolerance.to_numpy()


def _compare_cells(actual: pd.Series, expected: pd.Series, tolerance: np.ndarray) -> np.ndarray:
    if not (is_numeric_dtype(actual) and is_numeric_dtype(expected)):
        return (actual.fillna("").astype(str) == expected.fillna("").astype(str)).to_numpy()
    relative = 0 if is_integer_dtype(expected) else RELATIVE_TOLERANCE
    return np.isclose(actual, expected, relative, np.nan_to_num(tolerance) + 1e-9, equal_nan=True)


def check_table(
    name: str, actual: pd.DataFrame, expected: pd.DataFrame, exact: bool, unchecked: set[str]
) -> Iterator[Check]:
    """Yield a check of each estimate and verdict, and of any other cell that differs.

    Unless `exact`, the columns that have no tolerance are added to `unchecked`. Then a descriptive row, which has too
    few seeds for a tolerance, may change, and so may a finding's verdict to or from an undecided one.
    """
    if not set(expected) <= set(actual) or len(actual) != len(expected):  # a later release may add columns
        shapes = [f"{len(table)} rows of {list(table)}" for table in (actual, expected)]
        yield Check(name, "the table", "shape", shapes[0], shapes[1], 0, "failed")
        return
    keys = [column for column in expected if not is_numeric_dtype(expected[column]) and column != "verdict"][:2]
    keys = keys or list(expected)[:1]
    if not exact:  # rows that are sorted by a result may be in a different order
        actual, expected = (table.sort_values(keys, kind="stable", ignore_index=True) for table in (actual, expected))
    labels = [", ".join(map(str, row)) for row in expected[keys].fillna("").to_numpy()]
    is_descriptive = np.broadcast_to(expected.get("seeds", MIN_SEED_COUNT) < MIN_SEED_COUNT, len(expected))
    for column in (column for column in expected if "seconds" not in column):
        values, reference, tolerance = actual[column], expected[column], np.zeros(len(expected))
        is_estimate, may_change = f"{column}_low" in expected, is_descriptive & (not exact)
        if column == "verdict":
            values, reference = (cells.fillna("").str.partition(":")[0] for cells in (values, reference))
            is_undecided = values.isin(UNDECIDED_VERDICTS) | reference.isin(UNDECIDED_VERDICTS)
            may_change = may_change | (is_undecided.to_numpy() & ("difference" in expected and not exact))
        elif is_estimate and not exact:
            tolerance = compute_tolerance(expected, column)
        elif not exact and column != "seeds":
            unchecked |= set() if column in keys or column.endswith((*BOUND_SUFFIXES, "_seed_sd")) else {column}
            continue
        is_unbounded = np.isnan(tolerance) & (values.notna() & reference.notna()).to_numpy()
        unchecked |= {f"some rows of {column}"} if is_unbounded.any() else set()
        is_equal = _compare_cells(values, reference, tolerance)
        is_figure = column == "verdict" or (is_numeric_dtype(reference) and not column.endswith(BOUND_SUFFIXES))
        for row in np.flatnonzero(~is_unbounded & (~is_equal | (is_figure & reference.notna().to_numpy()))):
            status: Any = "ok" if is_equal[row] else "changed" if may_change[row] else "failed"
            yield Check(name, labels[row], column, values.iloc[row], reference.iloc[row], tolerance[row], status)
