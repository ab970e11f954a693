"""Causal features: row t of every result depends only on rows up to t of the same stay.

Each function takes `stays` and a `table` aligned with their rows. Result columns are named "<variable> <statistic>".
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays

type RowLookup = Callable[[int], np.ndarray]  # hours -> the rows with fewer preceding rows in their stay
BLOCK = 16_384  # rows per block in `rolling`, so that its passes stay in the CPU cache


def _map_columns(table: pd.DataFrame, suffix: str, compute: Callable[[np.ndarray], np.ndarray]) -> pd.DataFrame:
    result = np.empty(table.shape[::-1], np.float32)
    for column_index, name in enumerate(table):
        result[column_index] = compute(table[name].to_numpy(np.float32))
    return pd.DataFrame(result.T, columns=[f"{name}{suffix}" for name in table], copy=False)


def _find_latest_rows(column: np.ndarray, is_first_row: np.ndarray) -> np.ndarray:
    """Return the row index of each hour's latest measurement, or of the stay's first row if there is none yet."""
    rows = np.flatnonzero(is_first_row | ~np.isnan(column))
    return np.repeat(rows, np.diff(rows, append=len(column)))


def last_value(stays: Stays, table: pd.DataFrame, hours: float = np.inf) -> pd.DataFrame:
    """Forward-fill each column for at most `hours`."""
    is_first_row, row = stays.position == 0, np.arange(len(table))

    def forward_fill(column: np.ndarray) -> np.ndarray:
        latest = _find_latest_rows(column, is_first_row)
        return column[latest] if hours == np.inf else np.where(row - latest <= hours, column[latest], np.nan)

    return _map_columns(table, "", forward_fill)


def hours_since(stays: Stays, table: pd.DataFrame) -> pd.DataFrame:
    is_first_row, row = stays.position == 0, np.arange(len(table))

    def compute_age(column: np.ndarray) -> np.ndarray:
        latest = _find_latest_rows(column, is_first_row)
        return np.where(np.isnan(column[latest]), np.nan, row - latest)

    return _map_columns(table, " hours since", compute_age)


def last_change(stays: Stays, table: pd.DataFrame) -> pd.DataFrame:
    """Return the latest measurement minus the previous one."""
    is_first_row = stays.position == 0

    def compute_change(column: np.ndarray) -> np.ndarray:
        latest = _find_latest_rows(column, is_first_row)
        return column[latest] - np.where(is_first_row[latest], np.nan, column[latest[latest - 1]])

    return _map_columns(table, " last change", compute_change)


def running_count(stays: Stays, table: pd.DataFrame) -> pd.DataFrame:
    def count_measurements(column: np.ndarray) -> np.ndarray:
        total = np.concatenate([[0], np.cumsum(~np.isnan(column))])
        return total[1:] - np.repeat(total[stays.starts[:-1]], stays.lengths)

    return _map_columns(table, " count", count_measurements)


def lagged(stays: Stays, table: pd.DataFrame, hours: int) -> pd.DataFrame:
    """Return the value `hours` earlier, or NaN in a stay's first `hours` rows."""
    is_too_early = stays.position < hours
    return _map_columns(table, f" {hours}h ago", lambda column: np.where(is_too_early, np.nan, np.roll(column, hours)))


def difference(stays: Stays, table: pd.DataFrame, hours: int) -> pd.DataFrame:
    return (table - lagged(stays, table, hours).to_numpy()).add_suffix(f" change {hours}h")


def _make_window_reducer(column: np.ndarray, combine: np.ufunc, get_early_rows: RowLookup) -> Callable:
    """Return a function that reduces trailing windows of `hours` rows with `combine`, by doubling the window width.

    This takes O(log(hours)) passes and, unlike a cumulative sum, propagates no rounding error between stays.
    """
    results_by_width = {1: column}

    def reduce_window(hours: int) -> np.ndarray:
        width = 1
        for next_width in _list_intermediate_widths(hours):
            if next_width not in results_by_width:
                recent, earlier = results_by_width[width], results_by_width[next_width - width]
                results_by_width[next_width] = result = np.empty_like(column)
                combine(recent[width:], earlier[:-width], out=result[width:])
                result[get_early_rows(width)] = recent[get_early_rows(width)]
            width = next_width
        return results_by_width[hours]

    return reduce_window


def _list_intermediate_widths(hours: int) -> list[int]:
    return [*_list_intermediate_widths(hours - 1 if hours % 2 else hours // 2), hours] if hours > 1 else []


def _make_statistics(column: np.ndarray, get_early_rows: RowLookup, names: Sequence[str]) -> list[Callable]:
    maximum, minimum = (_make_window_reducer(column, combine, get_early_rows) for combine in (np.fmax, np.fmin))
    functions = {"max": maximum, "min": minimum, "range": lambda hours: maximum(hours) - minimum(hours)}
    if set(names) - set(functions):
        is_measured = ~np.isnan(column)
        values = np.where(is_measured, column, 0).astype(np.float64)
        terms = (is_measured.astype(np.float32), values, values**2)
        count, total, squares = (_make_window_reducer(term, np.add, get_early_rows) for term in terms)
        functions["count"] = count
        functions["mean"] = mean = lambda hours: total(hours) / count(hours)
        functions["std"] = lambda hours: np.sqrt(np.maximum(squares(hours) / count(hours) - mean(hours) ** 2, 0))
    return [functions[name] for name in names]


def _make_early_row_lookup(position: np.ndarray) -> RowLookup:
    return cache(lambda hours: np.flatnonzero(position < hours))


def rolling(stays: Stays, table: pd.DataFrame, hours: int | Sequence[int], statistics: Sequence[str]) -> pd.DataFrame:
    """Compute `statistics` (count, mean, population std, min, max, range) over trailing windows of `hours` rows.

    Passing several window lengths in one call is faster, because they share intermediate results.
    """
    windows = [int(width) for width in np.atleast_1d(hours)]
    columns, position = [table[name].to_numpy(np.float32) for name in table], stays.position
    result = np.empty((len(windows), len(columns), len(statistics), len(table)), np.float32)
    boundaries = np.unique([*stays.starts[np.searchsorted(stays.starts, np.arange(0, len(table), BLOCK))], len(table)])
    with np.errstate(invalid="ignore", divide="ignore"):
        for rows in map(slice, boundaries[:-1], boundaries[1:], strict=True):
            get_early_rows = _make_early_row_lookup(position[rows])
            for column_index, column in enumerate(columns):
                for statistic_index, statistic in enumerate(_make_statistics(column[rows], get_early_rows, statistics)):
                    for window_index, window in enumerate(windows):
                        result[window_index, column_index, statistic_index, rows] = statistic(window)
    names = [f"{name} {statistic} {window}h" for window in windows for name in table for statistic in statistics]
    return pd.DataFrame(result.reshape(len(names), -1).T, columns=names, copy=False)


def side_by_side(tables: Iterable[pd.DataFrame | pd.Series]) -> pd.DataFrame:
    return pd.concat(list(tables), axis=1).astype(np.float32)


def features_at(features: Callable[[Stays], pd.DataFrame], stays: Stays, rows: np.ndarray) -> pd.DataFrame:
    """Return `features(stays)` at the ascending indices `rows`, in batches to bound memory."""
    blocks = []
    for span, batch in stays.batches():
        table = features(batch)
        blocks.append(table.to_numpy(np.float32)[rows[(rows >= span.start) & (rows < span.stop)] - span.start])
    return pd.DataFrame(np.concatenate(blocks), columns=table.columns, copy=False)
