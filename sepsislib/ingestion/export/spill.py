"""Group records by stay, spilling to a scratch file beyond `MAX_MEMORY_BYTES`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple

import numpy as np

from sepsislib.scratch import scratch_folder

MAX_MEMORY_BYTES = 64_000_000


class Run(NamedTuple):
    """Records sorted by stay id, held in memory or at byte offset `start` of the scratch file."""

    records: np.ndarray | None
    dtype: np.dtype
    start: int
    length: int


class SpillBuffer(ExitStack):
    """Records are structured arrays with a field `stay`. Leaving the `with` block removes the scratch file."""

    def __init__(self) -> None:
        super().__init__()
        self._runs: list[Run] = []
        self._file: BinaryIO | None = None
        self._memory_bytes = 0

    def add_records(self, records: np.ndarray) -> None:
        """Append `records`, which must be sorted by stay id."""
        if self._memory_bytes + records.nbytes <= MAX_MEMORY_BYTES:
            self._memory_bytes += records.nbytes
            self._runs.append(Run(records, records.dtype, 0, len(records)))
            return
        if self._file is None:
            self._file = self.enter_context((self.enter_context(scratch_folder()) / "rows").open("w+b"))
        self._runs.append(Run(None, records.dtype, self._file.tell(), len(records)))
        self._file.write(records.view(np.uint8).data)

    def _read_run(self, run: Run, start: int, stop: int) -> np.ndarray:
        if run.records is not None:
            return run.records[start:stop]
        assert self._file
        self._file.seek(run.start + start * run.dtype.itemsize)
        return np.frombuffer(self._file.read((stop - start) * run.dtype.itemsize), run.dtype)

    def read_batches(self, batch_of_stay: np.ndarray) -> Iterator[list[np.ndarray]]:
        """Yield each batch's records as one array per dtype. Batches are in stay id order."""
        batch_indices = np.arange(batch_of_stay.max() + 2)
        stays = (self._read_run(run, 0, run.length)["stay"] for run in self._runs)
        run_bounds = [np.searchsorted(batch_of_stay[stay], batch_indices) for stay in stays]
        for batch in batch_indices[:-1]:
            by_dtype = defaultdict(list)
            for run, bounds in zip(self._runs, run_bounds, strict=True):
                if bounds[batch] < bounds[batch + 1]:
                    by_dtype[run.dtype].append(self._read_run(run, bounds[batch], bounds[batch + 1]))
            yield [np.concatenate(parts) for parts in by_dtype.values()]
