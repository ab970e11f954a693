"""Table formatting: estimates with confidence intervals, and escaping against spreadsheet formula injection."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sepsislib.core.files import write_atomically

FORMULA_START = r"^(?='*[=+\-@\t\r])"


def as_text(column: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each value that a spreadsheet would evaluate as a formula."""
    codes, unique_values = pd.factorize(column, use_na_sentinel=False)
    escaped = pd.Series(unique_values, dtype=object).replace(FORMULA_START, "'", regex=True)
    return pd.Series(escaped.to_numpy()[codes], index=column.index)


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    text_columns = [name for name in table if table[name].dtype.kind == "O"]
    return table.assign(**{name: as_text(table[name]) for name in text_columns})


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        spreadsheet_safe(table).to_csv(temporary_path, index=False, float_format="%.7g", lineterminator="\n")


def number(value: Any, missing: str = "too few cases") -> str:
    if not isinstance(value, float | int | np.number) or isinstance(value, bool):
        return str(value)
    if np.isnan(value):
        return missing
    if isinstance(value, int | np.integer) or abs(float(value)) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(float(value)) >= 10 else f"{value:z.3f}"


def with_interval(row: pd.Series | dict[str, float], metric: str, missing: str = "too few cases") -> str:
    """Format `metric` with its interval. If that excludes zero, no value is rounded to 0.000."""
    estimate, low, high = row[metric], row[f"{metric}_low"], row[f"{metric}_high"]
    if np.isnan(low):
        return number(estimate, missing)
    excludes_zero = low > 0 or high < 0
    texts = [
        f"{value:z.1g}" if excludes_zero and number(value) == "0.000" else number(value, missing)
        for value in (estimate, low, high)
    ]
    return "{} ({} to {})".format(*texts)


def readable(table: pd.DataFrame, missing: str = "too few cases") -> pd.DataFrame:
    formatted = {}
    for name in table:
        if f"{name}_low" in table:
            formatted[name] = [with_interval(row, str(name), missing) for row in table.to_dict("records")]
        elif not str(name).endswith(("_low", "_high", "_seed_sd")):
            formatted[name] = [number(value, missing) for value in table[name]]
    return pd.DataFrame(formatted, index=table.index).rename(columns=lambda name: str(name).replace("_", " "))


def choose(table: pd.DataFrame, *metrics: str) -> pd.DataFrame:
    """Select the columns `metrics` with their interval bounds."""
    return table[[name for metric in metrics for name in (metric, f"{metric}_low", f"{metric}_high") if name in table]]
