"""Batches of whole sequences in a few fixed shapes, for causal networks that give a risk at every hour.

`segments` has a row for each sequence: its first row in the table, its length, and the number of leading hours that
are only history, because another segment scores them. `lengths` are the ascending lengths to which segments are padded.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sepsislib.models.networks import PREDICTION_BATCH_SIZE, keras

PREDICTION_BATCH_HOURS = 4 * PREDICTION_BATCH_SIZE


def get_padded_lengths(segments: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
    return np.array(lengths)[np.searchsorted(lengths, segments[:, 1])]


def pad_segments(segments: np.ndarray, lengths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return one batch: the table's row at each step, and whether the step is scored. Padding follows the last hour."""
    first_row, length, history_length = segments.T[..., None]
    steps = np.arange(get_padded_lengths(segments, lengths).max())
    return np.where(steps < length, first_row + steps, 0), (steps >= history_length) & (steps < length)


def batch_by_length(
    segments: np.ndarray, lengths: Sequence[int], batch_hours: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `pad_segments` for batches of at most `batch_hours` steps, with one shape for each of `lengths`."""
    padded_lengths = get_padded_lengths(segments, lengths)
    for length in lengths:
        group, batch_size = segments[padded_lengths == length], batch_hours // length
        group = np.pad(group, [(0, -len(group) % batch_size), (0, 0)])  # empty segments fill the last batch
        for batch in group.reshape(-1, batch_size, 3):
            yield pad_segments(batch, lengths)


def predict_segments(model: keras.Model, table: np.ndarray, segments: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
    """Return `model`'s first output for each row of `table`, or NaN where no segment scores the row."""
    table, risk = np.ascontiguousarray(table, np.float32), np.full(len(table), np.nan, np.float32)
    for rows, is_scored in batch_by_length(segments, lengths, PREDICTION_BATCH_HOURS):
        outputs = model.predict_on_batch(table.take(rows, axis=0))
        risk[rows[is_scored]] = outputs.reshape(*rows.shape, -1)[is_scored, 0]
    return risk
