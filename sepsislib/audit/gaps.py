"""Infer from a column's values which of its cells were measured, carried, interpolated or imputed."""

import numpy as np
import pandas as pd

from sepsislib.audit.panel import Panel

MIN_DISTINCT_VALUES = 10  # a column with fewer is a flag or a category, where repeats say nothing about filling
FLOAT32_TOLERANCE = 5e-7
MIN_FILLED_SHARE = 0.5  # unfilled ICU measurements repeat in 0.1 to 0.15 of consecutive hours


def mask_imputed_constant(values: np.ndarray) -> np.ndarray:
    """Replace with NaN the constant, such as a median or zero, that appears to stand for missing values.

    That is the mode of a column without NaN, if it is over twice as frequent as any other value.
    """
    if np.isnan(values).any():
        return values
    counts = pd.Series(values).value_counts()
    if len(counts) < MIN_DISTINCT_VALUES or counts.iloc[0] <= 2 * counts.iloc[1]:
        return values
    return np.where(values == counts.index[0], np.nan, values)


def find_repeats(values: np.ndarray, panel: Panel) -> np.ndarray:
    """Return a mask of the rows whose value equals that of the patient's previous row."""
    return (values == np.roll(values, 1)) & (panel.position > 0)


def compute_steps(values: np.ndarray, panel: Panel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's change from the previous row, its change to the next, and the rounding error of both."""
    step_in = np.where(panel.position > 0, values - np.roll(values, 1), np.nan)
    step_out = np.roll(step_in, -1)
    return step_in, step_out, FLOAT32_TOLERANCE * (np.abs(values) + np.abs(step_in))


def find_collinear(values: np.ndarray, panel: Panel) -> np.ndarray:
    """Return a mask of the rows that lie on a sloping line between their neighbours, by row index or by time."""
    step_in, step_out, tolerance = compute_steps(values, panel)
    interval = panel.time - np.roll(panel.time, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.roll(interval, -1) / interval
        is_linear_in_time = np.abs(step_out - step_in * ratio) <= tolerance * np.maximum(ratio, 1)
    is_linear = (np.abs(step_out - step_in) <= tolerance) | is_linear_in_time & np.isfinite(ratio)
    return is_linear & (np.abs(step_in) > 10 * tolerance)


def is_filled(columns: list[np.ndarray], panel: Panel) -> bool:
    """Return whether most values in `columns` that follow another one repeat it or continue its line."""
    filled_count = pair_count = 0
    for values in columns:
        filled_count += int((find_repeats(values, panel) | find_collinear(values, panel)).sum())
        pair_count += int((~np.isnan(values + np.roll(values, 1)) & (panel.position > 0)).sum())
    return filled_count > MIN_FILLED_SHARE * pair_count
