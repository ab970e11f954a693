"""Checks for gaps that were filled from later rows. They see only the filled table, so they rely on its patterns."""

import numpy as np
import pandas as pd
import scipy

from sepsislib.audit.checks import Check, format_columns
from sepsislib.audit.gaps import (
    FLOAT32_TOLERANCE,
    MIN_DISTINCT_VALUES,
    compute_steps,
    find_collinear,
    is_filled,
    mask_imputed_constant,
)
from sepsislib.audit.panel import Panel, is_static

MIN_OBSERVATIONS = 30  # patients, runs or rows behind one column's statistic
SIGNIFICANCE = 1e-5  # small, because each of many columns gets several tests
MAX_MOVING_AVERAGE_ROWS, CURVE_ROWS = 72, 5


def _select_time_varying(panel: Panel) -> dict[str, np.ndarray]:
    """Return the features with enough variation for filling to leave a pattern."""
    columns = {str(name): values.to_numpy() for name, values in panel.features.items()}
    return {
        name: values
        for name, values in columns.items()
        if len(pd.unique(values)) > MIN_DISTINCT_VALUES and not is_static(values, panel)
    }


def _encode_runs(values: np.ndarray, panel: Panel) -> pd.DataFrame:
    """Return one row per run of equal values, or of NaN, within a patient."""
    is_gap = np.isnan(values)
    starts = np.flatnonzero((panel.position == 0) | (values != np.roll(values, 1)) & ~(is_gap & np.roll(is_gap, 1)))
    is_first = panel.position[starts] == 0
    return pd.DataFrame(
        {
            "value": values[starts],
            "length": np.diff(starts, append=len(values)),
            "is_gap": is_gap[starts],
            "is_first": is_first,
            "is_last": np.roll(is_first, -1),
        }
    )


def _is_excess(count: int, reference_count: int, ratio: float) -> bool:
    """Return whether `count` is over `ratio` times `reference_count`, and significantly above it in a sign test."""
    if count <= ratio * reference_count:
        return False
    return bool(scipy.special.bdtrc(count - 1, count + reference_count, 0.5) < SIGNIFICANCE)


def _describe_missing_leading_gaps(runs: pd.DataFrame, has_constant: bool) -> str | None:
    """Forward filling leaves a gap before a first measurement and none after the last. Backward filling does not."""
    leading, trailing = runs.is_gap[runs.is_first & ~runs.is_last], runs.is_gap[runs.is_last & ~runs.is_first]
    interior = runs.is_gap[~runs.is_first & ~runs.is_last]
    if min(len(leading), len(interior)) < MIN_OBSERVATIONS or interior.mean() > (0.1 if has_constant else 0.005):
        return None
    # A measured value can equal the imputed constant, at the rate that the interior runs show.
    chance_count = 1.5 * interior.mean() * len(leading)
    excess_count = leading.sum() - chance_count
    empty_count = (runs.is_gap & runs.is_first & runs.is_last).sum()
    if trailing.mean() >= 0.2 + 2 * interior.mean() and (not has_constant or excess_count <= 0.05 * trailing.sum()):
        return f"{trailing.mean():.0%} of records end in a gap, but gaps between measurements are filled"
    if empty_count >= max(10, 0.05 * len(leading), 3 * chance_count) and excess_count <= 0.02 * min(
        empty_count, len(leading)
    ):
        return f"{empty_count:,} patients have no value at all, yet the others have one from their first row"
    return None


def _describe_limited_backward_fill(runs: pd.DataFrame) -> str | None:
    """Filling at most k rows backward makes every run after a gap longer than k, and not every run before one."""
    after_gap = runs.length[~runs.is_gap & ~runs.is_first & np.roll(runs.is_gap, 1)]
    before_gap = runs.length[~runs.is_gap & ~runs.is_last & np.roll(runs.is_gap, -1)]
    if min(len(after_gap), len(before_gap)) < MIN_OBSERVATIONS:
        return None
    shortest = int(after_gap.min())
    short_share = (before_gap < shortest).mean()
    if (1 - short_share) ** min(len(after_gap), len(before_gap)) >= SIGNIFICANCE:
        return None
    return f"every value after a gap spans at least {shortest} rows, and {short_share:.0%} before a gap span fewer"


def _describe_long_first_runs(runs: pd.DataFrame) -> str | None:
    """Filling the start of a record from its first measurement makes the first run longer than the second."""
    first = np.flatnonzero(runs.is_first & ~runs.is_last)
    values, lengths, is_gap = (runs[name].to_numpy() for name in ("value", "length", "is_gap"))
    # A first value that many patients share may be an imputed constant, such as the median of a subgroup.
    codes = pd.factorize(values[first], use_na_sentinel=False)[0]
    first = first[np.bincount(codes)[codes] <= max(0.05 * len(first), 2)]
    first = first[~is_gap[first] & ~is_gap[first + 1] & ~runs.is_last.to_numpy()[first + 1]]
    # A moving average also starts with a long run. Its second value is transient, and is none that was measured.
    first_values, second_values = pd.Series(values[first]), pd.Series(values[first + 1])
    is_on_grid = second_values.isin(first_values).sum() > 0.8 * first_values.duplicated(keep=False).sum() > 0
    if not is_on_grid and 2 * (lengths[first + 1] > 1).sum() < len(first):
        return None
    longer_count, shorter_count = (int((sign * (lengths[first] - lengths[first + 1]) > 0).sum()) for sign in (1, -1))
    if not _is_excess(longer_count, shorter_count, ratio=3):
        return None
    return f"the first value lasts longer than the second in {longer_count:,} records, and shorter in {shorter_count:,}"


def _describe_record_mean_fill(values: np.ndarray, panel: Panel) -> str | None:
    """Filling with a patient's own mean, which includes later rows, leaves the filled cells equal to the new mean."""
    by_patient = pd.Series(values, dtype=np.float64).groupby(panel.patient)
    is_mean = np.isclose(values, by_patient.transform("mean"), rtol=2 * FLOAT32_TOLERANCE, atol=0)
    is_varying = (by_patient.min() < by_patient.max()).to_numpy()
    if is_varying.sum() < MIN_OBSERVATIONS:
        return None
    share = (np.bincount(panel.patient, is_mean)[is_varying] >= 2).mean()
    return f"{share:.0%} of records have cells that equal the mean of the whole record" if share > 0.5 else None


def _describe_backward_fill(values: np.ndarray, panel: Panel) -> str | None:
    masked = mask_imputed_constant(values)
    runs, has_constant = _encode_runs(masked, panel), masked is not values
    return (
        (_describe_missing_leading_gaps(runs, has_constant) if is_filled([masked], panel) else None)
        or _describe_limited_backward_fill(runs)
        or _describe_long_first_runs(runs)
        or _describe_record_mean_fill(values, panel)
    )


def _is_moving_average(values: np.ndarray, panel: Panel) -> bool:
    """A trailing mean of carried values is also piecewise linear.

    Unlike interpolation, it is curved while its window grows, and each bend is reversed one window later.
    """
    step_in, step_out, tolerance = compute_steps(values, panel)
    rounding_error = 1.5 * np.nanmin(np.diff(np.unique(values)))
    bend = np.where(np.abs(step_out - step_in) > tolerance + rounding_error, np.sign(step_out - step_in), 0)
    is_curved = np.abs(sum(np.roll(bend, lag) for lag in range(CURVE_ROWS))) == CURVE_ROWS
    if is_curved.sum() > 0.05 * find_collinear(values, panel).sum():
        return True
    bend_rows = np.flatnonzero(bend)
    window_limit = np.minimum(panel.position + 1, panel.remaining_rows - 1)[bend_rows]
    for window in range(2, MAX_MOVING_AVERAGE_ROWS + 1):
        is_inside = window_limit >= window
        bend_rows, window_limit = bend_rows[is_inside], window_limit[is_inside]
        if len(bend_rows) < MIN_OBSERVATIONS:
            break
        if np.mean(bend[bend_rows] * bend[bend_rows + window]) < -0.15 - 1 / np.sqrt(len(bend_rows)):
            return True
    return False


def _describe_interpolation(values: np.ndarray, panel: Panel) -> str | None:
    """Measured values return to the previous one at least as often as they continue in a straight line."""
    values = mask_imputed_constant(values)
    step_in, step_out, tolerance = compute_steps(values, panel)
    is_collinear, is_changing = find_collinear(values, panel), np.abs(step_in * step_out) > 0
    collinear_count = int(is_collinear.sum())
    new_value_count = int((~np.isnan(values) & (step_in != 0)).sum())
    if collinear_count < max(MIN_OBSERVATIONS, 0.05 * new_value_count):
        return None
    reversal_count = int((is_changing & (np.abs(step_in + step_out) <= tolerance)).sum())
    slopes = step_in[is_collinear]
    # Counters and cumulative totals are linear too, with one sign or with few slopes.
    if not 0.15 < (slopes > 0).mean() < 0.85 or len(np.unique(slopes.astype(np.float16))) < MIN_OBSERVATIONS:
        return None
    if not _is_excess(collinear_count, reversal_count, ratio=1.5) or _is_moving_average(values, panel):
        return None
    return f"{collinear_count / new_value_count:.0%} of new values lie on a straight line between their neighbours"


def _summarize_columns(descriptions: dict[str, str | None], panel: Panel, pattern: str) -> Check:
    if not descriptions or (panel.lengths >= 3).sum() < MIN_OBSERVATIONS:
        return Check(
            "not_checked",
            f"The check needs {MIN_OBSERVATIONS} patients with 3 rows or more, and a feature that changes over time "
            f"and has over {MIN_DISTINCT_VALUES} distinct values.",
        )
    names = [name for name, description in descriptions.items() if description]
    if not names:
        return Check("pass", f"None of {len(descriptions)} time-varying features shows {pattern}.", 0.0)
    evidence = (
        f"{len(names)} of {len(descriptions)} time-varying features show {pattern}: {format_columns(names)}. "
        f"In {names[0]}, {descriptions[names[0]]}."
    )
    return Check("fail", evidence, len(names) / len(descriptions), tuple(names))


def check_backward_filling(panel: Panel) -> Check:
    descriptions = {
        name: _describe_backward_fill(values, panel) for name, values in _select_time_varying(panel).items()
    }
    return _summarize_columns(descriptions, panel, "backward filling")


def check_interpolation(panel: Panel) -> Check:
    descriptions = {
        name: _describe_interpolation(values, panel) for name, values in _select_time_varying(panel).items()
    }
    return _summarize_columns(descriptions, panel, "linear interpolation")
