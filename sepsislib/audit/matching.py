"""Find rows with equal values, and tell a copy from a coincidence."""

import numpy as np
import pandas as pd


def find_shared_keys(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a mask of the elements whose key occurs in more than one group."""
    codes = pd.factorize(keys)[0]
    any_group = np.empty(len(keys), groups.dtype)
    any_group[codes] = groups
    return (np.bincount(codes, groups != any_group[codes]) > 0)[codes]


def hash_rows(table: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()


def drop_row_counters(features: pd.DataFrame) -> pd.DataFrame:
    """A row counter would make every copy differ from its original."""
    return features[[name for name, values in features.items() if not ((values % 1 == 0).all() and values.is_unique)]]


def compute_surprisal(features: pd.DataFrame, changes_only: bool = False) -> np.ndarray:
    """Return each row's negative log probability under independent columns. A column's mode and NaN count zero."""
    surprisal = np.zeros(len(features))
    for _, values in features.items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        counts = np.bincount(codes)
        is_counted = values.notna().to_numpy() & (codes != counts.argmax())
        if changes_only:
            is_counted &= codes != np.roll(codes, 1)
        surprisal += np.log(len(codes) / counts)[codes] * is_counted
    return surprisal


def compute_surprisal_threshold(row_count: int) -> float:
    """Above this surprisal, a chance match is not expected in any pair of rows."""
    return float(2 * np.log(row_count) + 3)


def find_distinctive_rows(features: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows that are too improbable to recur by chance."""
    return compute_surprisal(features) > compute_surprisal_threshold(len(features))
