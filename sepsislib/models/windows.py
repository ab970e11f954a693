"""Network inputs: standardization, and look-back windows that are gathered lazily for each batch."""

from collections.abc import Callable
from copy import copy

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays


def fit_scaler(table: pd.DataFrame) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a function that standardizes by `table`'s statistics, clips to [-5, 5] and preserves NaN."""
    mean, std = table.mean().fillna(0), table.std().fillna(1).clip(lower=1e-3)

    def scale(inputs: pd.DataFrame) -> pd.DataFrame:
        scaled = (inputs.to_numpy(np.float32) - mean.to_numpy(np.float32)) / std.to_numpy(np.float32)
        return pd.DataFrame(np.clip(scaled, -5, 5), columns=inputs.columns, copy=False)

    return scale


class Windows:
    """A lazy array of shape (rows, hours, columns). Each stay is left-padded with its first row."""

    def __init__(self, stays: Stays, table: pd.DataFrame | np.ndarray, hours: int, rows: np.ndarray | None = None):
        self.table = np.ascontiguousarray(table, np.float32)
        self.rows = np.arange(len(table)) if rows is None else rows
        self.position = stays.position[self.rows]
        self.lags = np.arange(hours)[::-1]

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, index: np.ndarray) -> Windows:
        """Return the windows at `index`, a mask or indices, as a lazy array over the same `table`."""
        subset = copy(self)
        subset.rows, subset.position = self.rows[index], self.position[index]
        return subset

    def get_rows(self, index: np.ndarray | slice) -> np.ndarray:
        """Return the rows of `table` that form each window at `index`, on a new last axis."""
        return self.rows[index, None] - np.minimum(self.lags, self.position[index, None])

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        return self.table.take(self.get_rows(index), axis=0)


def flatten_windows(windows: np.ndarray) -> np.ndarray:
    return windows.reshape(len(windows), -1)
